"""What a data set consists of, in the form that sweeps and solvers read."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import checks
from ..linalg.arrays import Array, consecutive
from ..models.problem import Problem, class_codes
from . import preprocessing
from .dependence import ENTRIES_TO_SEARCH, groups_of_copies
from .layers import InnerLayer
from .preprocessing import Preparation
from .report import Report
from .source import Source, Split


@dataclass(frozen=True)
class DataSpecification:
    """A source of samples, the seed that orders them, and their preprocessing.

    ``Data`` is the public face of this, as a sweep is of its ``Specification``.
    """

    name: str
    source: Source
    preprocess: str
    reduce: str
    seed: int | None
    report: Report | None = None  # of a user's table
    layers: tuple[InnerLayer, ...] = ()
    most_copies: int = 0  # of one training row, if some repeat and a plan must make room for that

    def __post_init__(self) -> None:
        checks.choice("preprocess", self.preprocess, preprocessing.PREPROCESS)
        checks.choice("reduce", self.reduce, preprocessing.REDUCE)
        if self.source.tests and self.preprocess == "separate":
            raise ValueError(
                "Named test sets share the training set's preprocessing, and preprocess='separate' "
                "would hide their shift. Use 'center'."
            )
        if self.seed is not None:
            object.__setattr__(self, "seed", checks.whole("data_seed", self.seed, 0))

    @property
    def classes(self) -> bool:
        return self.source.classes is not None

    def size(self, axis: str, value: object) -> int:
        """Check a p or a T, which is by default the data's own."""
        own = self.source.dimension if axis == "p" else self.source.size
        if value is None and own is None:
            raise ValueError(f"{axis}=None, but {self.name} has no {axis} of its own. Give {axis}.")
        size = checks.size(axis, own if value is None else value)
        if own is not None and size > own:
            has = "features" if axis == "p" else "training samples"
            cure = f"Use {axis} up to {own}" + ("." if axis == "p" else ", or a smaller test_size.")
            raise ValueError(f"{axis}={size} is more than the {own} {has} of {self.name}. {cure}")
        return size

    def width(self, p: int) -> int:
        """Count the columns of the raw samples."""
        return self.source.dimension or p

    def output_width(self, p: int) -> int:
        """Count the columns of the samples that a sweep sees."""
        return self.layers[-1].width if self.layers else p

    def probes(self, p: int) -> dict[str, list[float]]:
        """Return values that identify the user's functions behind the samples."""
        own = {f"data.layer{x.depth + 1}": x.features.sigma.probe() for x in self.layers}
        found = self.source.probes(p) | {key: values for key, values in own.items() if values}
        for layer, inputs in zip(self.layers, [p, *(x.width for x in self.layers)], strict=False):
            found |= layer.features.law.probes(inputs)
        return found

    def nests(self, p: int) -> bool:
        """Tell whether a smaller T gives the same samples after preprocessing too."""
        return self.preprocess == "none" and (self.reduce != "pca" or p == self.width(p))

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        options: dict[str, Any] = {
            "preprocess": self.preprocess,
            "reduce": self.reduce,
            "data_seed": self.seed,
        }
        options |= {f"layer{x.depth + 1}": x.identity() for x in self.layers}
        if not self.source.tests:  # of which a store may gain more
            options["test_size"] = self.source.test_size
        return self.source.identity(digests) | options

    def has_rounding_columns(self, sizes: Sequence[int]) -> bool:
        """Tell whether, at one of these ascending T, a column to scale varies by rounding alone."""
        if self.preprocess != "standardize":
            return False
        seen: list[Array] = []
        for start, stop in itertools.pairwise([0, *sizes]):
            ends = self.source.extremes(slice(start, stop), self.seed)
            if ends is None:
                return False
            low, high = seen = [np.min([*seen, *ends], axis=0), np.max([*seen, *ends], axis=0)]
            if (preprocessing.is_constant(low, high) & (low != high)).any():
                return True
        return False

    def spans(self, T: int) -> list[tuple[Split, slice]]:
        return [("train", self.source.training_span(T)), ("test", slice(0, self.source.test_size))]

    def spans_with_one_test(self, T: int, test: str | None) -> list[tuple[Split, slice]]:
        """Return ``spans`` with just one of the named test sets, by default the first."""
        sizes = self.source.tests
        if not sizes:
            if test is not None:
                raise ValueError(f"{test=}, but {self.name} has no named test sets. Leave it out.")
            return self.spans(T)
        index = 0 if test is None else list(sizes).index(checks.choice("test", test, sizes))
        return [self.spans(T)[0], ("test", consecutive(sizes.values())[index])]

    def preparation(self, p: int, T: int | None = None) -> Preparation:
        """Return the preprocessing to dimension p. Given T, it has the training groups too."""
        groups = None if T is None else self.source.groups(slice(0, T), self.seed)
        return Preparation(
            self.preprocess,
            self.reduce,
            self.classes,
            self.width(p),
            p,
            groups,
            self.source.is_encoded,
            tuple(replace(x, seed=self.seed) if x.seed is None else x for x in self.layers),
            may_repeat=T is not None and self.source.may_repeat,
            is_kernel=self.source.is_kernel,
            tests=tuple(self.source.tests.values()),
        )

    def count_copies(self, T: int) -> tuple[int, float]:
        """Return the most copies of one of T training rows, and the share of rows that repeat.

        Of a very large table only the first rows are read, and the share is extrapolated.
        """
        if not self.source.may_repeat:
            return 0, 0.0
        p = self.source.dimension or 1
        read = min(T, max(ENTRIES_TO_SEARCH // p, 2))
        rows = self.source.rows("train", slice(0, read), p, self.seed)
        groups = groups_of_copies(*rows, is_kernel=self.source.is_kernel)
        if groups is None:
            return 0, 0.0
        sizes = np.bincount(groups)
        return int(sizes.max()), float(np.mean(sizes[groups] > 1)) * T / read

    def may_have_copies(self, T: int) -> bool:
        """Tell whether one of T training rows repeats, or they are too many to search now."""
        if not self.source.may_repeat:
            return False
        return T * self.width(1) > ENTRIES_TO_SEARCH or self.count_copies(T)[0] > 0

    def raw(self, split: Split, span: slice, p: int) -> tuple[Any, Array]:
        """Return samples in their order, before any encoding, and with their own labels."""
        X, Y = self.source.ordered(split, span, p, self.seed)
        frame = self.source.raw_inputs(split, span, p, self.seed)
        if self.classes:
            Y = np.array(self.source.classes)[class_codes(Y), None]
        return X if frame is None else frame, flat_if_single(Y)

    def described(self, without: Collection[str] = ()) -> str:
        """Describe the data for people. ``without`` names the parameters that a sweep varies."""
        source = self.source
        task = f"{len(source.classes)} classes" if source.classes else "regression"
        shown = {"p": source.dimension or "any", "T": source.size or "any"}
        arguments: dict[str, Any] = (
            {"tests": dict(source.tests)} if source.tests else {"test_size": source.test_size}
        )
        arguments["preprocess"] = self.preprocess
        arguments |= source.described() | ({"data_seed": self.seed} if self.seed else {})
        arguments |= {"reduce": self.reduce} if self.reduce != preprocessing.REDUCE[0] else {}
        shown |= {key: repr(value) for key, value in arguments.items() if key not in without}
        split = {"groups": ", split by group", "order": ", split in order", None: ""}
        listed = ", ".join(f"{key}={value}" for key, value in shown.items())
        return f"{self.name}: {task}, {listed}{split[source.dependence]}" + "".join(
            f", {x}" for x in self.layers
        )

    def problem(self, p: int, T: int) -> Problem:
        """Load and preprocess T training samples and the test set."""
        train, test = (self.source.rows(*place, p, self.seed) for place in self.spans(T))
        return self.preparation(p, T)(train, test)

    def with_targets_at(
        self, each: Sequence[Mapping[str, Any]], p: int, problem: Problem
    ) -> list[Problem]:
        """Return a problem of these data again, with the targets of each set of parameters."""
        T, found = len(problem.X), []
        sides = (self.source.targets_at(each, *span, p, self.seed) for span in self.spans(T))
        for Y, Y_test in zip(*sides, strict=True):
            is_centred = self.preprocess in preprocessing.CENTRING_TARGETS
            offset = Y.mean(axis=0) if is_centred else np.zeros(Y.shape[1])
            targets = problem.targets._replace(offset=offset)
            found.append(problem._replace(Y=Y - offset, Y_test=Y_test - offset, targets=targets))
        return found


def flat_if_single(Y: Array) -> Array:
    """Return targets as users expect them: 1-D for one output."""
    return Y[:, 0] if Y.shape[1] == 1 else Y
