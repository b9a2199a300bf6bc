"""Probes: a function's values on a fixed sample, which a model stores beside its parameters.

Loading makes a network or a kernel again from those parameters. The probe shows that it is still
the one that was trained.
"""

import numpy as np

from ...linalg.arrays import Array

_TOLERANCE = 1e-6  # as a share of the largest value. Another processor rounds far less than this.


def probe_input(p: int) -> Array:
    """Return the fixed sample, xⱼ = cos(j)/√p."""
    return np.asarray(np.cos(np.arange(p)) / np.sqrt(p))


def check_probe(what: str, found: Array, stored: Array) -> None:
    if not np.allclose(found, stored, rtol=0, atol=_TOLERANCE * np.abs(stored).max() + 1e-9):
        raise ValueError(f"its parameters do not give the {what} that was trained")
