"""Every solver starts from these arrays, and scores its predictions on them."""

from typing import NamedTuple

import numpy as np

from ..linalg.arrays import Array, on_device
from ..linalg.devices.base import Device


class Targets(NamedTuple):
    """This records what preprocessing did to the targets, and what they stand for."""

    offset: Array  # (d,), subtracted from Y
    classes: bool
    centred: bool  # whether the training samples were made to sum to zero
    tests: tuple[int, ...] = ()  # the sizes of named test sets, whose samples follow each other

    def decide(self, outputs: Array) -> Array:
        """Return the index of the class that (..., d) outputs vote for. Ties go to the first."""
        votes = outputs + self.offset
        chosen: Array = votes.argmax(-1) if votes.shape[-1] > 1 else 1 * (votes[..., 0] > 0)
        return chosen


class Problem(NamedTuple):
    """A problem is preprocessed data: X (T, p), Y (T, d), X_test (T̂, p) and Y_test (T̂, d)."""

    X: Array
    Y: Array
    X_test: Array
    Y_test: Array
    targets: Targets
    groups: Array | None = None  # of the training samples, which are left out together

    def on(self, device: Device | None) -> "Problem":
        X, Y, X_test, Y_test = (on_device(device, samples) for samples in self[:4])
        return self._replace(X=X, Y=Y, X_test=X_test, Y_test=Y_test)

    def tested_on(self, rows: slice) -> "Problem":
        """Return the same training set, with only some of the test samples as its one test set."""
        targets = self.targets._replace(tests=())
        return self._replace(X_test=self.X_test[rows], Y_test=self.Y_test[rows], targets=targets)


def class_codes(outputs: Array) -> Array:
    """Return the class that each row of uncentred outputs, or of encoded labels, votes for."""
    return Targets(np.zeros(1), classes=True, centred=False).decide(outputs)


def signs(codes: Array) -> Array:
    """Turn encoded classes into −1 and +1. Of more than two, each stands against the rest."""
    return np.where(codes > 0, 1.0, -1.0)
