"""Inputs and targets in time order, for reservoirs."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .. import checks
from ..linalg import streams
from ..linalg.arrays import Array
from . import containers
from .data import Data
from .files import formats
from .files.delimited import FileOptions
from .report import Report, warn
from .sources import sampling
from .sources.table import Side, Table
from .specification import DataSpecification
from .tables import kinds, samples, totals
from .tables.encoding import Column
from .tables.raw import RawTable, names, row_name

_NARMA_ORDER = 10
_UNEVEN = 1.5  # times the median step, which months and daylight saving stay below


class Series(Table):
    """A series is tested on its last steps, and T counts back from them."""

    is_series = True

    def __init__(self, u: Array, y: Array, test_size: object, washout: object) -> None:
        tested = sampling.test_count(test_size, len(u), spare=1)
        washout = checks.whole("washout", washout, 0)
        if not tested or tested + washout >= len(u):
            raise ValueError(
                f"The series has {len(u):,} steps. test_size={tested} and washout={washout} must "
                "leave some to train on, and test_size must be 1 or more."
            )
        super().__init__(Side(u, y), None, None, tested)
        self.before_the_test = len(u) - tested
        self.size = self.before_the_test - washout

    def training_span(self, T: int) -> slice:
        return slice(self.before_the_test - T, self.before_the_test)

    def training_mean(self, T: int) -> Array:
        return np.asarray(self._sides["train"].y[self.training_span(T)].mean(axis=0))

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        return super().identity(digests) | {"series": True}

    def described(self) -> dict[str, Any]:
        return {"washout": self.before_the_test - (self.size or 0)}


def _data(name: str, source: Series, report: Report | None = None) -> Data:
    return Data(DataSpecification(name, source, "none", "random", None, report))


def _steps(name: str, values: Any) -> Array:
    array = containers.plain(values)
    return np.array(checks.matrix(name, array[:, None] if array.ndim == 1 else array))


def series(u: Any, y: Any, test_size: float = 500, washout: int = 100) -> Data:
    """Use inputs and targets in time order, for a ``ReservoirSweep``.

    A reservoir runs through all the steps. It is tested on the last ones, and trained on the T
    before those. The targets are centred on these T. The inputs are used as they are, so they
    should be of about size 1.

    Parameters
    ----------
    u : array-like of shape (steps,) or (steps, p)
        The inputs.
    y : array-like of shape (steps,) or (steps, outputs)
        What to predict at each step, from the inputs up to that step.
    test_size : int or float, default 500
        A count or a fraction of the steps.
    washout : int, default 100
        The first steps, which are never trained on, since the reservoir starts from rest.

    Returns
    -------
    Data
        Its T is all the steps between the washout and the test set.

    Examples
    --------
    >>> import numpy as np
    >>> import rmt_dask as rmt
    >>> wave = np.sin(np.arange(1001) / 7)
    >>> rmt.datasets.series(wave[:-1], wave[1:]).T
    400
    """
    inputs = containers.opened("u", u)
    steps, targets = (
        _steps("u", inputs.values),
        _steps("y", containers.paired("y", y, "u", inputs).values),
    )
    if len(steps) != len(targets):
        raise ValueError(f"u has {len(steps):,} steps and y has {len(targets):,}. Give both alike.")
    return _data("series", Series(steps, targets, test_size, washout))


def narma10(
    length: int = 5000, *, test_size: float = 500, washout: int = 100, data_seed: int = 0
) -> Data:
    """Generate the NARMA-10 series of Atiya and Parlos (2000), a usual test of reservoirs.

    The inputs u are uniform on [0, 0.5]. The target at step t is

        y(t + 1) = 0.3 y(t) + 0.05 y(t) Σᵢ₌₀⁹ y(t − i) + 1.5 u(t − 9) u(t) + 0.1

    Long series of it blow up. So y is capped at 1, which it reaches in about one step of 20,000.

    Parameters
    ----------
    length : int, default 5000
        The number of steps in all.
    test_size : int or float, default 500
        A count or a fraction of them.
    washout : int, default 100
        The first steps, which are never trained on.
    data_seed : int, default 0
        Draws the inputs.

    Returns
    -------
    Data
        A series, as from ``series``.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.narma10(2000).load(T=300).X.shape
    (300, 1)
    """
    state = streams.generator(checks.whole("data_seed", data_seed, 0), streams.Stream.SAMPLES, 2)
    u = state.random_sample(checks.size("length", length)) / 2
    pushes = 1.5 * u * np.r_[np.zeros(_NARMA_ORDER - 1), u][: len(u)] + 0.1
    y = [0.0] * _NARMA_ORDER
    for push in pushes.tolist():
        y.append(min(y[-1] * (0.3 + 0.05 * sum(y[-_NARMA_ORDER:])) + push, 1.0))
    # As float32 holds them, the targets are the same on any Python, and a store's hash is too.
    targets = np.array(y[_NARMA_ORDER:], np.float32).astype(np.float64)
    return _data(
        f"narma10(data_seed={data_seed})" if data_seed else "narma10",
        Series(u[:, None], targets[:, None], test_size, washout),
    )


def _numbers(table: RawTable) -> pd.DataFrame:
    """A series can skip no step, so nothing is filled in or dropped."""
    cure = "A series takes numbers. Choose them with features=, and name times with order=."
    as_numbers = {name: Column(name=name, kind="number") for name in table.names}
    frame, _ = kinds.typed(table, trained=as_numbers, cure=cure)
    if frame.isna().any(axis=None):
        row, column = np.argwhere(frame.isna())[0]
        raise ValueError(
            f"{table.source}, {row_name(table.cells.index, row)}, column "
            f"{table.names[column]!r} is empty. Fill the gaps of a series first."
        )
    return frame


def _in_order(table: RawTable, position: int | None, report: Report) -> Array | slice:
    rows = table.cells.index
    if position is None:
        # The reader skips blank rows, but each may be a missing step. Double spacing is harmless.
        spacing = np.diff(rows)
        if len(spacing) and spacing.max() > spacing.min():
            raise ValueError(
                f"{table.source} has a blank row after {row_name(rows, spacing.argmax())}. If a "
                "step is missing there, fill it. If not, remove the row, or give the times as "
                "order=."
            )
        return slice(None)
    times = pd.Series(samples.dependence_columns(table, {"order": position}, report)["order"])
    odd = times.isna() | times.duplicated()
    if odd.any():
        raise ValueError(
            f"{table.source}, {row_name(rows, odd.argmax())}: the time is missing, or repeats "
            "an earlier one. A series has one row for each step."
        )
    steps = np.diff(times.sort_values().to_numpy()).astype(float)
    if len(steps) and steps.max() > _UNEVEN * np.median(steps):
        last = row_name(rows, times.sort_values().index[steps.argmax()])
        warn(
            f"The times in {table.source} are not evenly spaced: after {last} comes "
            f"a gap of {steps.max() / np.median(steps):.3g} steps. Each row counts as one."
        )
    return np.asarray(times.argsort())


def _inputs_and_targets(
    table: RawTable,
    target: list[str],
    features: list[str],
    order: str | None,
    horizon: int,
    report: Report,
) -> tuple[Array, Array]:
    """Read the columns of a series, with its rows in the order of time."""
    targets = [table.find("target", name) for name in target]
    clock = None if order is None else table.find("order", str(order))
    taken = set() if horizon else set(targets)  # a target may be an input to its own future
    if clock is not None:
        taken.add(clock)
    rest = [i for i in table.other_columns(taken, report) if not table.is_empty(i)]
    inputs = [table.find("features", name) for name in features] or rest
    if not inputs or not targets or (not horizon and set(inputs) & set(targets)):
        raise ValueError("A series needs a target and an input. At horizon=0 they must differ.")
    rows = _in_order(table, clock, report)
    frames = [_numbers(table.select(some)) for some in (inputs, targets)]
    name_row = partial(row_name, table.cells.index)
    is_total = totals.find(frames[0], frames[1], name_row)
    if is_total.any():
        where = name_row(is_total.argmax())
        raise ValueError(f"{table.source}, {where} sums up the other rows. Remove it.")
    report.treatments |= {table.names[position]: "numbers" for position in inputs}
    u, y = (np.ascontiguousarray(frame.to_numpy(np.float64)[rows]) for frame in frames)
    return u, y


def series_from_file(
    path: str | os.PathLike[str],
    target: str | Sequence[str],
    features: str | Sequence[str] | None = None,
    *,
    horizon: int = 1,
    order: str | None = None,
    test_size: float = 0.25,
    washout: int = 100,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skiprows: int = 0,
    header: bool = True,
    date_format: str | None = None,
    sheet: str | None = None,
) -> Data:
    """Make a series of a table's columns, in any format that ``from_file`` reads.

    The inputs are standardised on the steps before the test set, to a mean squared norm of 1.

    Parameters
    ----------
    path : str or path
        The file, with one row for each step and no gaps.
    target : str or sequence of str
        The columns to predict.
    features : str or sequence of str, optional
        The input columns. By default all but ``order``, and the target unless ``horizon`` is 0.
    horizon : int, default 1
        How many steps ahead the target is predicted.
    order : str, optional
        A column of dates or numbers to sort the rows by. By default they are in order.
    test_size : int or float, default 0.25
        A count or a fraction of the steps.
    washout : int, default 100
        The first steps, which are never trained on.
    sep, decimal, encoding, skiprows, header, date_format, sheet : optional
        How the file is written, as in ``from_file``.

    Returns
    -------
    Data
        A series, as from ``series``.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import rmt_dask as rmt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "level.csv")
    ...     _ = path.write_text("\\n".join(["level", *"314159265"]))
    ...     rmt.datasets.series_from_file(path, "level", washout=2).raw().y_test
    array([6., 5.])
    """
    horizon, report = checks.whole("horizon", horizon, 0), Report()
    written = FileOptions(
        sep=sep,
        decimal=decimal,
        encoding=encoding,
        skiprows=skiprows,
        header=header,
        date_format=date_format,
        sheet=sheet,
        wanted=[*names(target), *names(features), *names(order)],
        only_wanted=bool(names(features)),
    )
    table = formats.read(path, written, report)
    u, y = _inputs_and_targets(table, names(target), names(features), order, horizon, report)
    if horizon >= len(u):
        raise ValueError(f"horizon={horizon} is past the end of the {len(u):,} rows. Lower it.")
    u, y = u[: len(u) - horizon], y[horizon:]
    known = u[: Series(u, y, test_size, washout).before_the_test]
    varies = np.ptp(known, axis=0) > 0
    deviations = np.where(varies, known.std(axis=0), np.inf) * np.sqrt(max(varies.sum(), 1))
    source = Series((u - known.mean(axis=0)) / deviations, y, test_size, washout)
    return _data(table.source, source, report)
