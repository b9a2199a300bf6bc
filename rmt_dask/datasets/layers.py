"""Random layers that a data set's samples pass through, after their preprocessing."""

import math
from dataclasses import dataclass
from typing import Any

from ..linalg.arrays import Array
from ..models.features import FeatureMap
from ..models.weights import GAUSSIAN

_FIRST_PURPOSE = 100  # keeps each layer's weights apart from the readout's own, whatever the seeds


@dataclass(frozen=True, kw_only=True)
class InnerLayer:
    features: FeatureMap
    width: int
    depth: int  # the layers before it
    seed: int | None  # None until the data seed is known, if it follows that

    def __call__(self, X: Array) -> Array:
        """Return the features over √width, so that a sample's norm stays about the same."""
        F = self.features.block(
            X, slice(0, self.width), self.seed or 0, purpose=_FIRST_PURPOSE + self.depth
        )
        F /= math.sqrt(self.width)
        return F

    def identity(self) -> dict[str, Any]:
        settings = {"sigma": self.features.label, "weights": self.features.law.label}
        return settings | {"width": self.width, "layer_seed": self.seed}

    def __str__(self) -> str:
        seed = "" if self.seed is None else f", layer_seed={self.seed}"
        law = "" if self.features.law == GAUSSIAN else f", weights={self.features.law.label!r}"
        return f"through({self.features.label!r}, {self.width}{seed}{law})"
