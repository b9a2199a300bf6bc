"""The arrays from which a loaded model gives its intervals or its probabilities.

They take the place of the held-out predictions, which would give away the training targets.
"""

from collections.abc import Mapping

import numpy as np

from ...linalg.arrays import Array
from ...readouts.held_out import KNOTS
from ..estimators.intervals import Calibration, NoHeldOutError
from .entry import Expected


def stored_misses(calibration: Calibration) -> dict[str, Array]:
    """Return a regressor's arrays, or none if it has no intervals."""
    try:
        misses, weights, units = calibration.misses
    except NoHeldOutError:
        return {}
    return {"misses": misses, "miss_weights": weights, "miss_units": np.array(units)}


def stored_slopes(calibration: Calibration) -> dict[str, Array]:
    """Return a classifier's array, or none if it is not calibrated."""
    try:
        return {"slopes": calibration.slopes}
    except NoHeldOutError:
        return {}


def misses_shapes(rows: int, outputs: int) -> dict[str, Expected]:
    if not rows:
        return {}
    return {
        "misses": Expected((rows, outputs), nonnegative=True),
        "miss_weights": Expected((rows,), nonnegative=True),
        "miss_units": Expected((), integer=True),
    }


def slopes_shapes() -> dict[str, Expected]:
    return {"slopes": Expected((len(KNOTS) + 1,), nonnegative=True)}


def restored(arrays: Mapping[str, Array]) -> Calibration:
    """Make the calibration from whichever of its arrays are among these."""
    calibration = Calibration()
    if "slopes" in arrays:
        calibration.slopes = arrays["slopes"]
    if "misses" in arrays:
        if arrays["miss_units"] < 1 or not arrays["miss_weights"].any():
            raise ValueError("its held-out residuals count for nothing")
        calibration.misses = arrays["misses"], arrays["miss_weights"], int(arrays["miss_units"])
    return calibration
