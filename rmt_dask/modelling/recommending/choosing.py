"""``recommend``: search, pick, and confirm the pick with a real network."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from distributed import Client

from ... import checks
from ...cautions import caution, warn
from ...datasets.data import Data, data_spec_of
from ...datasets.report import DataWarning
from ...datasets.specification import DataSpecification
from ...models import activations
from ...readouts.held_out import HeldOut
from ...sweeps import axes
from ...sweeps.planning.routing import MemoryRefusal
from ..estimators.tables import TablePipeline
from . import confirmation, training
from .recommendation import NO_SKILL, Recommendation
from .scores import rounding_error, scores
from .search import Search, candidates, promising_doubtful_cells, trusted_errors, widths
from .validation import TRANSFORMS, Validation, ways_to_validate

# One network may exceed the predicted MSE by this share, or by so many standard errors.
_CONFIRMED, _STDERRS = 0.25, 2
_FAR_BETTER = 0.75  # share of the pick's MSE, below which a doubtful cell may take its place
_TRIES = 3  # widths that are simulated, at the most


class _FittedCandidate(NamedTuple):
    """Holds a cell of the search, its pipeline, and the real network's held-out predictions."""

    cell: xr.Dataset
    pipeline: TablePipeline
    held: HeldOut

    @property
    def is_confirmed(self) -> bool:
        """Tell whether the real network does about as well as predicted."""
        # An exact fit leaves only rounding, which contradicts nothing.
        rounding = 1e-9 * float(self.held.Y.var(axis=0).sum()) + rounding_error(self.held.Y)
        predicted, stderr = float(self.cell.error), scores(self.held, classes=False).error_stderr
        return self.held.mse - predicted <= max(_CONFIRMED * predicted, _STDERRS * stderr, rounding)


def _transforms(given: Any) -> list[str]:
    """Check the argument ``transforms``, and list those to try. The first is always none."""
    if isinstance(given, bool | np.bool_ | None):
        return list(TRANSFORMS) if given else ["none"]
    named = {
        checks.choice("transforms", one, TRANSFORMS) for one in axes.listed("transforms", given)
    }
    return [name for name in TRANSFORMS if name in named | {"none"}]


def _surface(search: Search, ways: list[Validation]) -> tuple[Validation, xr.Dataset]:
    """Return the first validation that fits in memory and trusts some cell, with its errors."""
    for validation in ways[:-1]:
        with suppress(MemoryRefusal):
            surface = search.surface(validation)
            if trusted_errors(surface).notnull().any():
                return validation, surface
    return ways[-1], search.surface(ways[-1])


def _attempt(
    search: Search, validation: Validation, data_spec: DataSpecification, cell: xr.Dataset
) -> _FittedCandidate:
    """Fit and validate the cell's network of seed 0."""
    pipeline = training.pipeline(
        data_spec,
        search.p,
        cell["transform"].item(),
        sigma=search.sigmas[cell.sigma.item()],
        n=int(cell.n),
        gamma=float(cell.gamma),
        weights=search.weights,
    )
    return _FittedCandidate(
        cell, pipeline, confirmation.held_out(validation, search.p, confirmation.network(pipeline))
    )


def _confirmed(
    attempt: Callable[[xr.Dataset], _FittedCandidate], cells: Iterable[xr.Dataset]
) -> _FittedCandidate:
    """Return the first of ``cells`` whose network does as predicted, or else the best tried."""
    trials = []
    for cell in itertools.islice(cells, _TRIES):
        trials.append(attempt(cell))
        if trials[-1].is_confirmed:
            return trials[-1]
    return min(trials, key=lambda trial: trial.held.mse)


def _rival(
    trial: _FittedCandidate, attempt: Callable[[xr.Dataset], _FittedCandidate], surface: xr.Dataset
) -> _FittedCandidate:
    """Try the doubtful cells that promise far better than ``trial``, and return the winner."""
    for cell in promising_doubtful_cells(surface, _FAR_BETTER * float(trial.cell.error)):
        other = attempt(cell)
        # A trusted pick gives way only to a far better one, and a doubtful pick to any better.
        share = _FAR_BETTER if trial.cell.trusted else 1
        if other.held.mse < share * trial.held.mse:
            trial = other
    return trial


def _notes(
    validation: Validation, data_spec: DataSpecification, p: int, trial: _FittedCandidate
) -> tuple[str, ...]:
    """List what a reader of the errors must know, and warn of the doubts among it."""
    notes = [
        data_spec.report.dependence if data_spec.report else "",
        confirmation.extrapolation(validation, p, training.feature_names(data_spec)),
    ]
    if validation.straddling:
        notes.append(
            f"{validation.straddling:.0%} of the training rows repeat one of another group or "
            "time. If they are copies, remove them: they make the error too hopeful."
        )
    for doubt in filter(None, notes):
        warn(doubt, DataWarning)
    if not trial.cell.trusted:
        notes.append("The theory does not hold for the pick, so its error is a simulated one.")
    elif not trial.is_confirmed:
        notes.append(
            "The theory is in doubt for the pick: it predicted an MSE of "
            f"{float(trial.cell.error):.4g}, but the network of seed 0 has {trial.held.mse:.4g}. "
            "That is the error reported."
        )
        caution(notes[-1])
    if validation.copies:
        notes.append(
            f"Training rows that repeat another's inputs: {validation.copies:,}. They were "
            "left out together, so the errors are those on new rows."
        )
    return tuple(filter(None, notes))


def recommend(
    data: Data,
    sigma: Any = ("linear", "relu", "erf", "relu(bias=1)"),
    max_n: int = 4096,
    tolerance: float = 0.02,
    *,
    gamma: Any = None,
    n: Any = None,
    p: int | None = None,
    T: int | None = None,
    weights: str = "gaussian",
    max_loo: int = 5000,
    client: Client | None = None,
    progress: bool = False,
    transforms: bool | str | Iterable[str] = False,
) -> Recommendation:
    """Find the narrowest network whose predicted MSE is at most (1 + tolerance) times the best.

    It never looks at the test set. Up to ``max_loo`` training samples, and while Φ fits in memory,
    it uses the theory's leave-one-out error with its correction for finite size, and passes over
    the candidates where that cannot be trusted. Beyond, it simulates two seeds with a fifth of the
    samples held out, at most 20,000.

    Groups, and the copies of a row, are left out together. Rows with an order are validated forward
    in time. A classifier's error rate must be near the least. The pick is confirmed by fitting its
    network, and if that does clearly worse than predicted, the next good width is tried.

    Parameters
    ----------
    data : Data
        A data set from ``rmt.datasets``.
    sigma : str, Activation or iterable, default ("linear", "relu", "erf", "relu(bias=1)")
        The activations to try.
    max_n : int, default 4096
        The greatest width to try.
    tolerance : float, default 0.02
        The relative excess over the best MSE that a narrower network may have.
    gamma : float or iterable, optional
        The ridges to try. By default four a decade from 1e-6 to 1e5.
    n : int or iterable, optional
        The widths to try, of which those above ``max_n`` are dropped. By default from 8 in steps
        of a factor √2, and ``max_n`` itself.
    p : int, optional
        The input dimension. By default the data's own.
    T : int, optional
        The number of training samples, at least 5. By default all.
    weights : str, default "gaussian"
        The law of the entries of W.
    max_loo : int, default 5000
        The most samples for the leave-one-out error, and for the infinitely wide network.
    client : distributed.Client, optional
        Where to compute, found as in ``Sweep.run`` by default.
    progress : bool, default False
        Show the progress of each sweep that it runs.
    transforms : bool, str or iterable, default False
        True, or ``"quantile"``, also tries each column's rank in place of its value. That helps
        where columns are skewed or have outliers, and takes twice as long.

    Returns
    -------
    Recommendation
        The activation, width and ridge, with their errors beside a linear model's.

    Warns
    -----
    UserWarning
        If no network beats the constant predictor by more than chance.
    DataWarning
        If the rows seem to depend on each other, or later rows leave the range of earlier ones.
    TheoryWarning
        If the pick's simulation contradicts its prediction.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> found = rmt.recommend(rmt.datasets.digits(), ["linear", "relu"], max_n=256, T=200)
    >>> found.sigma, found.n, found.method
    ('relu', 256, 'leave-one-out')
    """
    data_spec, tolerance = data_spec_of(data), checks.real("tolerance", tolerance, 0)
    p, T, max_loo = (
        data_spec.size("p", p),
        data_spec.size("T", T),
        checks.whole("max_loo", max_loo, 5),
    )
    if T < 5:
        raise ValueError(f"T={T} training samples are too few to judge a model. Give 5 or more.")
    search = Search(
        sigmas={activations.activation(one).label: one for one in axes.listed("sigma", sigma)},
        transforms=_transforms(transforms),
        gamma=np.logspace(-6, 5, 45) if gamma is None else axes.listed("gamma", gamma),
        widths=widths(max_n, n),
        p=p,
        weights=weights,
        run=lambda sweep: sweep.run(client=client, progress=progress),
    )
    validation, surface = _surface(search, ways_to_validate(data_spec, p, T, max_loo))
    constant = confirmation.held_out(validation, p, confirmation.constant)
    attempt = partial(_attempt, search, validation, data_spec)
    trial = _confirmed(attempt, candidates(surface, tolerance, len(constant.Y)))
    if validation.by_theory and not data_spec.classes:
        trial = _rival(trial, attempt, surface)
    cell, by_group = trial.cell, data_spec.source.dependence == "groups"
    is_predicted = cell.trusted and trial.is_confirmed
    own = scores(trial.held, data_spec.classes, float(cell.error) if is_predicted else None)
    linear = scores(
        confirmation.held_out(validation, p, confirmation.linear(by_group)), data_spec.classes
    )
    kernel_error, kernel_T = search.infinite_width(validation, surface, cell, max_loo)
    found = Recommendation(
        sigma=str(cell.sigma.item()),
        gamma=float(cell.gamma),
        n=int(cell.n),
        best_error=min(float(trusted_errors(surface).min()), own.error),
        kernel_error=kernel_error,
        kernel_T=kernel_T,
        constant_error=constant.mse,
        method=validation.method,
        surface=surface if len(search.transforms) > 1 else surface.squeeze("transform", drop=True),
        _pipeline=trial.pipeline,
        transform=cell["transform"].item(),
        **own._asdict(),
        simulated_error=trial.held.mse,
        linear_error=linear.error,
        linear_metrics=linear.metrics,
        linear_metrics_stderr=linear.metrics_stderr,
        notes=_notes(validation, data_spec, p, trial),
        _held_out=trial.held,
        _dependent=0 if validation.method == "forward" else T - validation.units,
    )
    if not found.beats_constant:
        warn(NO_SKILL)
    return found
