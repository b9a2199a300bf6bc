"""Which training samples stand in for new ones, so that dependent rows cannot flatter a model."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from ... import checks
from ...datasets.data import Data
from ...datasets.dependence import find_copies
from ...datasets.sources.sampling import nearest_cut, starts
from ...datasets.sources.table import Table
from ...datasets.sources.views import training_only, transformed
from ...datasets.specification import DataSpecification
from ...linalg.arrays import Array, Rows
from ..estimators.tables import QUANTILE_ROWS, Quantiles

Method = Literal["leave-one-out", "leave-group-out", "hold-out", "forward"]
TRANSFORMS = ("none", "quantile")

_FOLDS, _FORWARD_FOLDS = 5, 3
_MOST_HELD_OUT = 20_000
_MANY_GROUPS = 500  # of which one fifth are enough to judge by
_PAST = 0.75  # of the rows up to a fold's end, which it trains on. A data set's split is the same.
_ENTRIES_TO_READ = 2**27  # of a lazy array, beyond which it is not searched for copies
_STRADDLING = 0.1  # share of the rows with a copy in another group or time, which draws a warning
# The closed form costs T² times the size of a group. Beyond both of these, folds are cheaper.
_GROUP_SHARE, _GROUP_WORK = 1 / 30, 1.6e8


class Fold(NamedTuple):
    """Trains on the first ``size`` training samples of the data, and tests on others of them."""

    data_spec: DataSpecification
    size: int
    test: slice

    def rows(self, span: slice, p: int) -> Rows:
        return self.data_spec.source.ordered("train", span, p, self.data_spec.seed)

    def labels(self, span: slice) -> Array:
        """Return the group or the time of each sample, or else its position."""
        found = self.data_spec.source.labels("train", span, self.data_spec.seed)
        return np.arange(span.start, span.stop) if found is None else found

    def transformed(self, transform: str, p: int) -> DataSpecification:
        """Return the data under a transform that is fitted on the fold's training samples."""
        if transform == "none":
            return self.data_spec
        rows = min(self.size, QUANTILE_ROWS)
        fitted = Quantiles().set_output(transform="default").fit(self.rows(slice(0, rows), p)[0])
        name = f"{transform} of the first {rows} samples"
        return replace(
            self.data_spec, source=transformed(self.data_spec.source, name, fitted.transform)
        )

    def data(self, transform: str, p: int) -> Data:
        data_spec = self.transformed(transform, p)
        return Data(
            replace(data_spec, source=training_only(data_spec.source, self.size, self.test))
        )


@dataclass(frozen=True, kw_only=True)
class Validation:
    """Describes one way to judge models on the training samples.

    With a closed form for leaving out there is one fold, whose test samples play no part.
    """

    method: Method
    folds: list[Fold]
    T: int
    copies: int  # rows that repeat another
    units: int  # groups, moments or distinct rows
    straddling: float = 0.0  # the share of rows that repeat one of another group or time, if large
    by_theory: bool = False  # or else by simulation

    @property
    def has_closed_form(self) -> bool:
        return self.method in ("leave-one-out", "leave-group-out")


def _first_copies(data_spec: DataSpecification, p: int, T: int) -> Array:
    """Return for each sample the position of the first that it repeats, or else its own."""
    source = data_spec.source
    if not isinstance(source, Table) or (
        source.block_bytes and T * data_spec.width(p) > _ENTRIES_TO_READ
    ):
        return np.arange(T)
    X, Y = source.ordered("train", slice(0, T), p, data_spec.seed)
    if data_spec.preprocess != "none" and (X[0] == X).all():
        raise ValueError(
            f"The {T} training samples all have the same inputs, so nothing can be learnt."
        )
    return find_copies(X, Y)[0]


def _regrouped(data_spec: DataSpecification, first: Array) -> tuple[DataSpecification, int]:
    """Make each row and its copies a group, unless rows depend otherwise, and count the copies."""
    source = data_spec.source
    copies = 0 if source.dependence else int((first != np.arange(len(first))).sum())
    if copies and isinstance(source, Table):
        positions = np.argsort(first, kind="stable")
        data_spec = replace(
            data_spec, source=source.rearranged(positions, first[positions], data_spec.seed)
        )
    return data_spec, copies


def with_copies_in_groups(
    data_spec: DataSpecification, p: int, T: int
) -> tuple[DataSpecification, int]:
    """Group each of the first T samples with its copies, and count the copies."""
    return _regrouped(data_spec, _first_copies(data_spec, p, T))


def _varies(fold: Fold, p: int) -> bool:
    """Tell whether the fold's training inputs are not all the same."""
    X = fold.rows(slice(0, min(fold.size, _MOST_HELD_OUT)), p)[0]
    return bool((X[0] != X).any())


def _forward(data_spec: DataSpecification, times: Array, count: int) -> list[Fold]:
    """Make folds that each test on what follows their training samples, up to the last row."""
    folds, stop = list[Fold](), len(times)
    while len(folds) < count and times[0] != times[stop - 1]:
        cut = nearest_cut(times[:stop], max(_PAST * stop, stop - _MOST_HELD_OUT))
        if folds and cut < _FOLDS:
            break
        folds.insert(0, Fold(data_spec, cut, slice(cut, stop)))
        stop = cut
    return folds


def _held_out(data_spec: DataSpecification, labels: Array, count: int) -> list[Fold]:
    """Make folds that test on the last fifth, or on each fifth in turn, in whole groups."""
    T, source = len(labels), data_spec.source
    if count == 1 or not isinstance(source, Table):
        cut = nearest_cut(labels, T - min(T // _FOLDS, _MOST_HELD_OUT))
        return [Fold(data_spec, cut, slice(cut, T))]
    cuts = np.unique([0, *(nearest_cut(labels, T * k / count) for k in range(1, count)), T])
    folds = []
    for start, stop in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
        positions, size = np.r_[0:start, stop:T, start:stop], T - (stop - start)
        turned = source.rearranged(positions, labels[positions], data_spec.seed)
        folds.append(Fold(replace(data_spec, source=turned), size, slice(size, T)))
    return folds


def ways_to_validate(
    data_spec: DataSpecification, p: int, T: int, max_loo: int
) -> list[Validation]:
    """List the ways to validate on T samples, the best first. The last one assumes nothing."""
    dependence = data_spec.source.dependence
    first = _first_copies(data_spec, p, T)
    data_spec, copies = _regrouped(data_spec, first)
    whole = Fold(data_spec, T, slice(0, min(T, 128)))  # a sweep must have some test set
    labels = whole.labels(slice(0, T))
    sizes = np.diff(np.r_[starts(labels), T])
    if len(sizes) < 2:
        what = {"groups": "in one group", "order": "at one time", None: "the same"}[dependence]
        raise ValueError(f"The {T} training samples are all {what}, so none can judge the others.")
    if dependence == "order":
        folds = _forward(data_spec, labels, _FORWARD_FOLDS if max_loo >= T else 1)
    else:
        has_few_groups = dependence == "groups" and len(sizes) < _MANY_GROUPS
        folds = _held_out(data_spec, labels, _FOLDS if has_few_groups else 1)
    if dependence:
        folds = [fold for fold in folds if _varies(fold, p)]
        if not folds:
            asked = checks.argument(dependence)
            raise ValueError(f"Cut as {asked} asks, too few different rows are left to train on.")
    method: Method = "forward" if dependence == "order" else "hold-out"
    simulated = Validation(method=method, folds=folds, T=T, copies=copies, units=len(sizes))
    straddling = np.mean(labels[first] != labels)
    if dependence and straddling > _STRADDLING:
        simulated = replace(simulated, straddling=float(straddling))
    if max_loo < T:
        return [simulated]
    # The theory is a mean over all networks, so no lucky draw can win a small contest.
    predicted = replace(simulated, by_theory=True)
    has_small_groups = sizes @ sizes / T <= max(_GROUP_SHARE * T, _GROUP_WORK / T**2)
    if method == "hold-out" and has_small_groups:
        method = "leave-group-out" if dependence else "leave-one-out"
        predicted = replace(predicted, method=method, folds=[whole])
    return [predicted, simulated]
