"""From a user's table to samples. Files and tables in memory take the same path.

1. ``files`` and ``delimited`` read a file as a ``raw.RawTable``: a DataFrame of cells as they came.
2. ``kinds`` types each column as numbers, dates or categories, with ``words`` and ``times``.
3. ``samples`` pairs the rows with their ``targets``, and splits them.
4. ``encoding`` turns the typed columns into a matrix, by what the training rows show.

``from_arrays`` is in ``in_memory``, and ``from_file`` in ``in_file``.
"""
