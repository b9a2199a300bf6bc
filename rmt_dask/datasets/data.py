"""A data set: a source of samples and how they are prepared."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import checks
from ..linalg.arrays import Array, Rows
from ..models.activations import Activation, activation
from ..models.features import FeatureMap
from ..models.kernels import PRECOMPUTED
from ..models.problem import Problem, class_codes
from ..models.weights import weight_law
from . import preprocessing
from .dependence import ENTRIES_TO_SEARCH, groups_of_copies
from .layers import InnerLayer
from .preprocessing import Preparation
from .report import Report
from .source import Source, Split


class Arrays(NamedTuple):
    X: Any  # an array, or from ``raw`` a frame
    y: Array
    X_test: Any
    y_test: Array


@dataclass(frozen=True)
class Recipe:
    """The private side of ``Data``, which sweeps use."""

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
        return self.source.probes(p) | {key: values for key, values in own.items() if values}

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
        return self.source.identity(digests) | options | {"test_size": self.source.test_size}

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
        return X if frame is None else frame, _flat(Y)

    def described(self, without: Collection[str] = ()) -> str:
        """Describe the data for people. ``without`` names the parameters that a sweep varies."""
        source = self.source
        task = f"{len(source.classes)} classes" if source.classes else "regression"
        shown = {"p": source.dimension or "any", "T": source.size or "any"}
        arguments = {"test_size": source.test_size, "preprocess": self.preprocess}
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


class Data:
    """Training and test data for any (p, T). The functions of ``rmt.datasets`` make one.

    T takes the first T samples, so training sets are nested and the test samples are fixed.

    Parameters
    ----------
    recipe : object
        Private: the source of the samples, and how they are prepared.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits(classes=(7, 9), test_size=100)
    >>> data.p, data.T, data.test_size, data.classes
    (64, 258, 100, (7, 9))
    """

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    @property
    def p(self) -> int | None:
        """The number of features, or None if the data have none of their own."""
        return self._recipe.source.dimension

    @property
    def T(self) -> int | None:
        """The number of training samples, or None if it is unlimited and T must be given."""
        return self._recipe.source.size

    @property
    def test_size(self) -> int:
        """The number of test samples."""
        return self._recipe.source.test_size

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The class labels in the order of their encoding, or None for a regression."""
        return self._recipe.source.classes

    @property
    def report(self) -> str:
        """What was done to each column of a user's table. It is empty for other data."""
        return str(self._recipe.report or "")

    def _rows(self, p: int, T: int | None) -> list[Rows]:
        recipe = self._recipe
        return [
            recipe.source.ordered(*s, p, recipe.seed) for s in recipe.spans(recipe.size("T", T))
        ]

    def load(self, p: int | None = None, T: int | None = None) -> Arrays:
        """Load the samples into memory, with the values that a sweep sees.

        Parameters
        ----------
        p : int, optional
            The input dimension. By default the data's own.
        T : int, optional
            The number of training samples, which are the first T. By default all.

        Returns
        -------
        X : ndarray of shape (T, p)
            The training inputs, preprocessed and projected.
        y : ndarray of shape (T,) or (T, outputs)
            Their preprocessed targets, 1-D for one output. Before any centring, two classes are
            −1 and +1, and more are 0/1 columns.
        X_test, y_test : ndarray
            The same for the test set. All four are fields of a named tuple.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> X, y, X_test, y_test = rmt.datasets.digits().load(p=16, T=100)
        >>> X.shape, y.shape, X_test.shape
        ((100, 16), (100, 10), (449, 16))
        """
        p = self._recipe.size("p", p)
        X, Y, X_test, Y_test, *_ = self._recipe.preparation(p)(*self._rows(p, T))
        return self._shown(Arrays(X, _flat(Y), X_test, _flat(Y_test)), centred=True)

    def _shown(self, arrays: Arrays, *, centred: bool = False) -> Arrays:
        """Centre a series' targets, and give a kernel's values at the training set for its rows."""
        if self._recipe.source.is_series and centred:
            mean = arrays.y.mean(axis=0)
            return arrays._replace(y=arrays.y - mean, y_test=arrays.y_test - mean)
        if not self._recipe.source.is_kernel:
            return arrays
        X, X_test = (PRECOMPUTED.matrix(A, arrays.X) for A in (arrays.X, arrays.X_test))
        return arrays._replace(X=X, X_test=X_test)

    def raw(self, p: int | None = None, T: int | None = None) -> Arrays:
        """Load the same samples as ``load``, before preprocessing and projection.

        Parameters
        ----------
        p : int, optional
            The input dimension, for data without one of their own. Others keep all their columns.
        T : int, optional
            The number of training samples, which are the first T. By default all.

        Returns
        -------
        X : ndarray or pandas.DataFrame of shape (T, columns)
            The training inputs. A table with text, dates or gaps gives a frame, before encoding.
        y : ndarray of shape (T,) or (T, outputs)
            Their targets, 1-D for one output. Classes have their own labels.
        X_test, y_test : ndarray or pandas.DataFrame
            The same for the test set. All four are fields of a named tuple.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.datasets.digits(classes=(7, 9)).raw(T=4).y
        array([7, 9, 7, 9])
        """
        recipe = self._recipe
        p, spans = recipe.size("p", p), recipe.spans(recipe.size("T", T))
        return self._shown(Arrays(*recipe.raw(*spans[0], p), *recipe.raw(*spans[1], p)))

    def through(
        self,
        sigma: str | Activation,
        width: int,
        layer_seed: int | None = None,
        *,
        weights: str = "gaussian",
    ) -> "Data":
        """Append a random layer, so that a sweep studies a deeper network.

        The preprocessed samples become σ(XWᵀ)/√width. The theory holds this W fixed, as it does
        the data, so average over a few ``data_seed``. p stays the dimension of the inputs.

        Parameters
        ----------
        sigma : str or Activation
            The layer's activation.
        width : int
            Its number of neurons.
        layer_seed : int, optional
            Draws W, apart from every other layer and from a sweep's own. By default it follows
            ``data_seed``, or is 0 where that is None.
        weights : str, default "gaussian"
            The law of the entries of W.

        Returns
        -------
        Data
            A new data set, which can take further layers.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.datasets.digits().through("relu", 256).load(T=100).X.shape
        (100, 256)
        """
        recipe = recipe_of(self, also=["layers"])
        layer = InnerLayer(
            features=FeatureMap(activation(sigma), weight_law(weights)),
            width=checks.size("width", width),
            depth=len(recipe.layers),
            seed=None if layer_seed is None else checks.whole("layer_seed", layer_seed, 0),
        )
        return Data(replace(recipe, layers=(*recipe.layers, layer)))

    def __repr__(self) -> str:
        return self._recipe.described()


def _flat(Y: Array) -> Array:
    return Y[:, 0] if Y.shape[1] == 1 else Y


def recipe_of(data: object, *, also: Collection[str] = ()) -> Recipe:
    """Return the private side of a data set. ``also`` admits "layers", "kernel" or "series"."""
    if not isinstance(data, Data):
        raise TypeError(
            f"data is a {type(data).__name__}, not a data set. Make one with rmt.datasets, "
            "for example rmt.datasets.from_arrays(X, y)."
        )
    if data._recipe.source.is_kernel and "kernel" not in also:
        raise ValueError(
            "These data are a kernel matrix, and this needs the samples' inputs. Give those, or "
            "use a sweep with the label 'precomputed'."
        )
    if data._recipe.source.is_series and "series" not in also:
        raise ValueError(
            "These data are a series. Use ReservoirSweep, or in a scenario kind = 'reservoir'."
        )
    if data._recipe.layers and "layers" not in also:
        raise ValueError("A model of one layer is chosen here. Give the data without through().")
    return data._recipe
