"""Define the loss of logistic regression."""

import numpy as np
from scipy import special

from ...linalg.arrays import Array
from .base import WEIGHTS, Loss, Response, gaussian_nodes

_NEWTON_STEPS = 60


class Logistic(Loss):
    """The logistic loss is log(1 + exp(−margin))."""

    name = "logistic"
    gives_probabilities = True

    def __call__(self, margins: Array) -> Array:
        return np.asarray(-special.log_expit(margins))

    def derivatives(self, margins: Array) -> tuple[Array, Array, Array]:
        wrong = special.expit(-margins)
        return self(margins), -wrong, wrong * (1 - wrong)

    def probabilities(self, scores: Array) -> Array:
        return np.asarray(special.softmax(special.log_expit(scores), axis=1))

    def response(self, mean: Array, variance: Array, c: Array) -> Response:
        """Do the default's work faster: here Newton's method needs no bracket."""
        omega, c = gaussian_nodes(mean, variance), c[:, None]
        # The equation is convex below 0 and concave above, so Newton's method from 0 is monotone.
        z = np.clip(0, omega, omega + c)
        for _ in range(_NEWTON_STEPS):
            a = 1 / (1 + np.exp(z.clip(max=700)))
            step = (omega + c * a - z) / (1 + c * a * (1 - a))
            z += step
            if np.abs(step).max() < 1e-4:  # the error that remains is its square
                break
        a = special.expit(-z)
        pull, curvature = a @ WEIGHTS, a * (1 - a)
        return Response(
            mean=pull,
            variance=(a - pull[:, None]) ** 2 @ WEIGHTS,
            slope=curvature / (1 + c * curvature) @ WEIGHTS,
            loss=self(z) @ WEIGHTS,
        )


LOSS = Logistic()
