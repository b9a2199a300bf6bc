"""Reading a user's file as a ``tables.raw.RawTable``, a block of rows at a time.

``formats`` chooses a reader by the ending of the name. Text and sheets go through ``delimited``,
which finds their header and their ``decimal_mark``. ``from_file`` is in ``loading``.
"""
