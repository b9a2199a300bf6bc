"""The random numbers of a table's fit."""

import enum

import numpy as np

from ...linalg import streams


class Draw(enum.IntEnum):
    """Each use has a stream of its own. Lower numbers belong to the data sets and estimators."""

    BATCHES = 3
    TRAINING = 4
    SUBSET = 5
    FOLDS = 6
    INFLUENCE = 7
    WEIGHTINGS = 8
    TEST_SET = 9

    def generator(self, seed: int) -> np.random.RandomState:
        return streams.generator(seed, streams.Stream.ORDER, self)
