"""From a user's table to samples. Files and tables in memory take the same path.

1. A ``raw.RawTable`` is a DataFrame of cells as they came, from a file or from ``in_memory``.
2. ``kinds`` types each column as numbers, dates or categories, with ``words`` and ``times``.
   ``roles`` finds the identifiers and the times among them.
3. ``samples`` pairs the rows with their ``targets``, drops the ``totals``, and splits the rest.
4. ``encoding`` turns the typed columns into a matrix, by what the training rows show.
"""
