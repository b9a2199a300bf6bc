"""From a raw table to a model with an honest error: ``TableRegressor`` and ``TableClassifier``.

1. ``preparing`` turns a typed table into ``samples``, and finds out how its rows may be ordered.
2. ``learning/`` trains on any rows: inputs, their scales, the theory's design, and the readout.
3. ``judging/`` repeats that on folds. Their predictions give the mix, the intervals, the
   probabilities and the ``report``.
4. ``fitting`` joins those steps into a ``fitted`` model, and ``estimators`` is its public face.
"""
