"""Compute Φ under weights that are not Gaussian, as the mean over one very wide network of those
weights.

No formula gives that Φ, and the Gaussian one is no substitute. With eight inputs, weights of ±1
make only 256 different neurons. On one-hot inputs they make ``abs`` a constant. Even in high
dimension their fourth moment decides whether a network sees the variances of single inputs.

A mean over m neurons is a kernel like any other, so every route can use it. It differs from the
true Φ as a network of width m differs from its limit, which changes the errors on T samples by a
share in the order of T/m.
"""

import numpy as np

from ..linalg import routines
from ..linalg.arrays import Array, beside, contiguous, spans
from ..linalg.pairs import Pairs, squared_norms
from .activations import Sigma
from .weights import WeightLaw

# Stored results depend on the next three: never change them.
_PURPOSE = 4  # keeps this network apart from every other
_LEAST_NEURONS = 2**16
_NEURONS_FOR_A_SAMPLE = 64
STRIP = 1024  # neurons whose features are made at a time


def neurons_for(samples: int) -> int:
    """Return the width that serves a training set of so many samples."""
    return max(_NEURONS_FOR_A_SAMPLE * samples, _LEAST_NEURONS)


def expected_kernel(sigma: Sigma, law: WeightLaw, neurons: int, pairs: Pairs) -> Array:
    """Average the product of each pair's features over so many neurons."""
    network = sigma.network(0, law, _PURPOSE)
    total = np.zeros((len(pairs.A), 1 if pairs.diagonal else len(pairs.B)), order="F", like=pairs.A)
    for strip in spans(0, neurons, STRIP):
        W = beside(pairs.A, network.weights(strip, pairs.A.shape[1]))
        left = sigma.activate((W @ pairs.A.T).T, network, strip, overwrite=True)
        if pairs.diagonal:
            total[:, 0] += squared_norms(left)
        elif pairs.B is pairs.A:
            routines.add_gram(total, left)
        else:
            right = sigma.activate((W @ pairs.B.T).T, network, strip, overwrite=True)
            routines.add_product(total, left, right, sign=1.0)
    if pairs.B is pairs.A and not pairs.diagonal:
        total += np.tril(total, -1).T  # the sum has only its lower triangle
    return contiguous(total / neurons)
