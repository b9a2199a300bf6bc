"""Features come in two precisions, and this module says what each is fine enough for.

Sums and solves are always in double precision. What single precision cannot resolve is left
unsolved, and is then computed in double.
"""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from .arrays import Array

# Squares of this mean size, and their sums, neither underflow nor overflow in float32.
_SMALLEST_SQUARE, _LARGEST_SQUARE = 1e-24, 1e24


@dataclass(frozen=True, kw_only=True)
class Precision:
    """A precision is a type of float, with the limits below which its results are not trusted."""

    name: str
    dtype: type[np.floating]
    # A Gram matrix squares the condition number. It is used only while its smallest eigenvalue
    # plus the penalty is above this share of its trace.
    gram_floor: float
    # The same as a share of its mean eigenvalue, for a matrix so small that rounding adds up.
    small_gram_floor: float
    # An MSE is right to four digits only while it is above this share of the mean square of the
    # terms that cancel in the residuals.
    error_floor: float

    @property
    def is_double(self) -> bool:
        return self.dtype == np.float64

    @property
    def speed(self) -> int:
        """Return the speed of matrix products, relative to double precision."""
        return 1 if self.is_double else 2

    def holds(self, mean_square: float) -> bool:
        """Tell whether numbers of this size can be multiplied and summed."""
        return self.is_double or bool(_SMALLEST_SQUARE < mean_square < _LARGEST_SQUARE)

    def overflow_unheard(self) -> AbstractContextManager[object]:
        """Silence float32's overflows, in work that is checked and then redone in double."""
        return nullcontext() if self.is_double else np.errstate(over="ignore", invalid="ignore")

    def resolves(self, squared_errors: Array | float, cancelled: Array | float) -> Array:
        """Tell which squared errors stand clear of the rounding in what ``cancelled`` in them."""
        return np.asarray(self.is_double | (squared_errors > self.error_floor * cancelled))


DOUBLE = Precision(
    name="double", dtype=np.float64, gram_floor=1e-9, small_gram_floor=0.0, error_floor=0.0
)
SINGLE = Precision(
    name="single", dtype=np.float32, gram_floor=1e-6, small_gram_floor=1e-3, error_floor=1e-6
)
PRECISIONS = {precision.name: precision for precision in (DOUBLE, SINGLE)}


def precision_of(array: Array) -> Precision:
    return SINGLE if array.dtype == np.float32 else DOUBLE
