"""Arrays as short text. ``unpack`` in scripts/arrays.js undoes each step.

The upper 32 bits of a float64 are nearly its logarithm, so along a smooth surface their second
differences are small numbers. Those deflate to a few bits each, and NaN and infinity stay as they
are.
"""

import base64
import zlib

import numpy as np

from ...linalg.arrays import Array

ROUNDED_DIGITS = 4
_DROPPED_BITS = 5  # of the upper word's 20 of mantissa. The rest are right to 1.5e-5.


def _deflated(words: Array) -> str:
    for _ in range(2):
        words = np.diff(words, prepend=np.int32(0))  # which wraps around, as the sums there do
    folded = (words << 1) ^ (words >> 31)  # so that a small negative number has few bits too
    planes = folded.astype("<i4").view(np.uint8).reshape(-1, 4).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def packed(values: Array, *, is_exact: bool) -> dict[str, str | int]:
    """Return the upper words of some numbers, and the lower ones too if they must be exact."""
    values = np.ravel(values).astype(np.float64)
    bits = np.where(np.isnan(values), np.nan, values).view(np.int64)  # with one kind of NaN
    if is_exact:
        upper, lower = (bits >> 32).astype(np.int32), bits.astype(np.int32)
        return {"upper": _deflated(upper), "lower": _deflated(lower), "shift": 0}
    shift = 32 + _DROPPED_BITS
    rounded = (bits + (1 << (shift - 1))) >> shift
    return {"upper": _deflated(rounded.astype(np.int32)), "shift": _DROPPED_BITS}
