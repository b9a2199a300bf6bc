"""A data set: a source of samples and how they are prepared."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from ..blocks.parts import Blocks, Layout, Part, Rows, join
from ..blocks.runner import Runner
from ..blocks.tasks import Allowance, task
from ..numerics import checks
from ..numerics.problem import Array, Problem, Targets
from . import _preprocess
from ._preprocess import Moments, Transform
from ._source import Source, Split


class Arrays(NamedTuple):
    X: Array
    y: Array
    X_test: Array
    y_test: Array


@dataclass(frozen=True)
class Recipe:
    """The private side of ``Data``, which sweeps use."""

    name: str
    source: Source
    preprocess: str
    reduce: str
    seed: int | None

    def __post_init__(self) -> None:
        checks.choice("preprocess", self.preprocess, _preprocess.PREPROCESS)
        checks.choice("reduce", self.reduce, _preprocess.REDUCE)
        if self.seed is not None:
            object.__setattr__(self, "seed", checks.whole("data_seed", self.seed, 0))

    @property
    def classes(self) -> bool:
        return self.source.classes is not None

    def size(self, axis: str, value: object) -> int:
        """A checked p or T, by default the data's own."""
        own = self.source.dimension if axis == "p" else self.source.size
        if value is None and own is None:
            raise ValueError(f"{axis}=None, but {self.name} has no {axis} of its own. Give {axis}.")
        size = checks.whole(axis, own if value is None else value)
        if own is not None and size > own:
            has = "features" if axis == "p" else "training samples"
            cure = f"Use {axis} up to {own}" + ("." if axis == "p" else ", or a smaller test_size.")
            raise ValueError(f"{axis}={size} is more than the {own} {has} of {self.name}. {cure}")
        return size

    def width(self, p: int) -> int:
        """The columns of the raw samples."""
        return self.source.dimension or p

    def nests(self, p: int) -> bool:
        """Whether a smaller T gives the same samples after preprocessing too."""
        return self.preprocess == "none" and (self.reduce != "pca" or p == self.width(p))

    def identity(self, runner: Runner | None) -> dict[str, Any]:
        options = {"preprocess": self.preprocess, "reduce": self.reduce, "data_seed": self.seed}
        return self.source.identity(runner) | options | {"test_size": self.source.test_size}

    def trimmed(self, T: int) -> "Recipe":
        return replace(self, source=self.source.trimmed(T, self.seed))

    def spans(self, T: int) -> list[tuple[Split, slice]]:
        return [("train", slice(0, T)), ("test", slice(0, self.source.test_size))]

    def prepare(self, p: int, train: Rows, test: Rows) -> Problem:
        return _prepare(self.preprocess, self.reduce, self.classes, p, train, test)

    def problem(self, p: int, T: int) -> Problem:
        return self.prepare(p, *(self.source.rows(*s, p, self.seed) for s in self.spans(T)))

    def problem_task(
        self, runner: Runner, p: int, T: int, call: Callable[..., Any] = operator.call
    ) -> Delayed:
        """``problem`` on a worker, through ``call``. Only the samples in use travel."""
        if runner.is_local and not self.source.block_bytes:
            return Allowance().task("prepare", partial(call, self.problem, p, T))
        size = max(2**22 // self.width(p), 1)
        sides = (self.source.parts(*span, p, self.seed, size) for span in self.spans(T))
        joins = (task("join-samples", join, *runner.ship([x.value for x in s])) for s in sides)
        prepare = partial(call, _prepare, self.preprocess, self.reduce, self.classes, p)
        return Allowance().task("prepare", prepare, *joins)

    def summarise(
        self, runner: Runner, layout: Layout, parts: Sequence[Part], *how: Any
    ) -> Moments:
        """``moments(*how)`` over the parts."""
        moments = partial(_preprocess.moments, *how)
        each = [layout.allowance.step("moments", moments, part.value) for part in parts]
        total = runner.reduce("moments", each, _preprocess.merge, runner.lanes(layout.lanes))
        merged: Moments = runner.compute([total])[0]
        return merged

    def blocks(self, runner: Runner, layout: Layout, p: int, sizes: Sequence[int]) -> Blocks:
        """Prepared parts for ascending training sizes; more than one needs ``nests``."""
        raw = partial(self.source.parts, p=p, seed=self.seed, size=layout.part_rows)
        train = [raw("train", slice(a, b)) for a, b in zip([0, *sizes], sizes, strict=False)]
        sides = {"train": train[0], "test": raw("test", slice(0, self.source.test_size))}
        transforms = _preprocess.fit(
            *(self.preprocess, self.reduce, self.width(p), p),
            lambda split, *how: self.summarise(runner, layout, sides[split], *how),
        )

        step = partial(Allowance(layout.allowance.threads).task, "preprocess")

        def prepared(parts: list[Part], transform: Transform) -> list[Part]:
            projection = [] if transform.projection is None else [transform.projection]
            shared = [runner.share("projection", matrix) for matrix in projection]
            apply = partial(_apply, transform._replace(projection=None))
            return [Part(x.size, step(apply, x.value, *shared)) for x in parts]

        return Blocks(
            [prepared(parts, transforms[0]) for parts in train],
            prepared(sides["test"], transforms[1]),
            _targets(self.preprocess, self.classes, self.source.outputs, transforms[0]),
        )


def _apply(transform: Transform, rows: Rows, projection: Array | None = None) -> Rows:
    return transform._replace(projection=projection).apply(rows)


def _targets(preprocess: str, classes: bool, outputs: int, transform: Transform) -> Targets:
    return Targets(np.zeros(outputs) + transform.offset, classes, preprocess != "none")


def _prepare(
    preprocess: str, reduce: str, classes: bool, p: int, train: Rows, test: Rows
) -> Problem:
    sides = {"train": train, "test": test}
    first, second = _preprocess.fit(
        *(preprocess, reduce, train[0].shape[1], p),
        lambda split, full, transform: _preprocess.moments(full, transform, sides[split]),
    )
    targets = _targets(preprocess, classes, train[1].shape[1], first)
    return Problem(*first.apply(train), *second.apply(test), targets)


class Data:
    """Training and test data for any (p, T). The functions of ``rmt.datasets`` make one."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    @property
    def p(self) -> int | None:
        """The number of features, if the data have one of their own."""
        return self._recipe.source.dimension

    @property
    def T(self) -> int | None:
        """The number of training samples, if it is limited."""
        return self._recipe.source.size

    @property
    def test_size(self) -> int:
        return self._recipe.source.test_size

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The class labels in the order of their encoding, or None for a regression."""
        return self._recipe.source.classes

    def _rows(self, p: int, T: int | None) -> list[Rows]:
        recipe = self._recipe
        return [
            recipe.source.ordered(*s, p, recipe.seed) for s in recipe.spans(recipe.size("T", T))
        ]

    def load(self, p: int | None = None, T: int | None = None) -> Arrays:
        """``X, y, X_test, y_test`` with the values that a sweep sees. y is 1-D for one output."""
        p = self._recipe.size("p", p)
        X, Y, X_test, Y_test, _ = self._recipe.prepare(p, *self._rows(p, T))
        return Arrays(X, _flat(Y), X_test, _flat(Y_test))

    def raw(self, p: int | None = None, T: int | None = None) -> Arrays:
        """The same samples before preprocessing and projection, with their own class labels."""
        (X, Y), (X_test, Y_test) = self._rows(self._recipe.size("p", p), T)
        if self.classes is not None:
            decide = Targets(np.zeros(Y.shape[1]), True, False).decide
            Y, Y_test = (np.array(self.classes)[decide(side), None] for side in (Y, Y_test))
        return Arrays(X, _flat(Y), X_test, _flat(Y_test))

    def __repr__(self) -> str:
        recipe = self._recipe
        task = f"{len(self.classes)} classes" if self.classes else "regression"
        return (
            f"{recipe.name}: {task}, p={self.p or 'any'}, T={self.T or 'any'}, "
            f"test_size={self.test_size}, preprocess={recipe.preprocess!r}"
        )


def _flat(Y: Array) -> Array:
    return Y[:, 0] if Y.shape[1] == 1 else Y


def recipe_of(data: object) -> Recipe:
    if not isinstance(data, Data):
        raise TypeError(
            f"data is a {type(data).__name__}, not a data set. Make one with rmt.datasets, "
            "for example rmt.datasets.from_arrays(X, y)."
        )
    return data._recipe
