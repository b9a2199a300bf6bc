"""Fit a prepared table: validate, train, calibrate and report."""

from contextlib import closing
from typing import Any

import numpy as np
from distributed import Client
from tqdm import tqdm

from ...execution.choice import executor_for, stepping_aside
from ...linalg.arrays import Array
from ..recommending.scores import stderr_of_mean
from . import unusual
from .fitted import FittedTable, HarderRows
from .judging import influence, validation
from .judging.calibration import Calibration, calibrate
from .judging.running import Trainer
from .judging.validation import Outcome, Validated
from .learning.models import CONSTANT, Models, Settings
from .learning.skew import POWERS
from .preparing import PreparedTable
from .remarks import remarks
from .report import TableReport

_BAR = "Training {n_fmt} of {total_fmt} models {bar} {elapsed}"


def _calibration(models: Models, outcome: Outcome) -> Calibration:
    inputs = models.plain_inputs(outcome.samples.values[outcome.trial.rows])
    return calibrate(outcome.samples, outcome.trial, outcome.predictions, inputs)


def _is_time(table: PreparedTable, position: int) -> bool:
    return bool(table.timeline and table.timeline.name == table.report.features[position])


def _known(table: PreparedTable, position: int) -> Array:
    """Return a column's numbers, unless its new rows show by a category or by a later time."""
    if table.encoding.columns[position].kind == "text" or _is_time(table, position):
        return np.zeros(0)
    cells = table.samples.values[:, table.samples.layout.firsts[position]]
    return np.unique(cells[~np.isnan(cells)])


def _importances(table: PreparedTable, variances: Array) -> dict[str, float]:
    """Return the columns' shares, the greatest first. Several targets count alike."""
    if table.classes is None:
        variances = variances / table.samples.Y.var(axis=0).clip(np.finfo(float).tiny)
    totals = variances.sum(axis=1) if variances.any() else np.ones(len(variances))
    order = np.argsort(-totals, kind="stable")
    return {table.report.features[i]: float(totals[i] / totals.sum()) for i in order}


def _cloud(table: PreparedTable, variances: Array, time_column: str | None) -> unusual.Cloud:
    """Enclose the numbers that matter most, but for those whose gaps would hide too many rows."""
    columns, firsts = table.encoding.columns, table.samples.layout.firsts
    ranked = [
        firsts[position]
        for position in np.argsort(-variances.sum(axis=1), kind="stable")
        if columns[position].kind == "number" and columns[position].name != time_column
    ]
    gaps = np.isnan(table.samples.values[:, ranked]).mean(axis=0)
    return unusual.Cloud.of(table.samples.values, np.array(ranked, np.int64)[gaps < 0.05])


def _design(validated: Validated) -> dict[str, Any]:
    choice = validated.choice
    if choice is None:
        return {"sigma": "", "n": 0, "gamma": 0.0, "transform": "none"}
    raised = dict.fromkeys(POWERS[power] for power in choice.powers if power != 1)
    return {
        "sigma": choice.feature_map.label,
        "n": choice.n,
        "gamma": choice.gamma,
        "transform": " or ".join(raised) or "none",
        "surface": choice.surface(),
    }


def _report(
    table: PreparedTable,
    validated: Validated,
    harder: dict[int, Outcome],
    weights: Array,
    variances: Array,
) -> TableReport:
    outcome, columns = validated.outcome, table.encoding.columns
    trial = outcome.trial
    linear = Outcome.of(table.samples, trial, only_linear=True).scores()
    constant = np.sum((trial.outputs[:, :, CONSTANT] - outcome.Y) ** 2, axis=1)
    lead = constant - outcome.squared_errors.sum(axis=1)
    beats_constant = bool(lead.mean() > 2 * stderr_of_mean(lead, trial.units))
    notes = [*remarks(table, validated, variances, beats_constant=beats_constant)]
    shares = weights.mean(axis=0).tolist()
    by = table.timeline.name if table.timeline and validated.method == "forward" else table.groups
    return TableReport(
        **outcome.scores()._asdict(),
        linear_error=linear.error,
        linear_metrics=linear.metrics,
        linear_metrics_stderr=linear.metrics_stderr,
        constant_error=float(constant.mean()),
        beats_constant=beats_constant,
        harder={
            columns[position].name: {
                "kind": "later" if _is_time(table, position) else "new",
                **own.scores()._asdict(),
            }
            for position, own in harder.items()
        },
        method=validated.method,
        by=by,
        T=len(table.samples.Y),
        validated=len(trial.rows),
        importances=_importances(table, variances),
        mix=dict(zip(("network", "linear", "constant"), shares, strict=True)),
        notes=tuple(notes),
        columns=tuple(str(table.report).splitlines()),
        **_design(validated),
    )


def fit_table(
    table: PreparedTable, settings: Settings, enough: int, client: Client | None, *, progress: bool
) -> tuple[FittedTable, TableReport]:
    """Return the model of all the rows, and its report from about ``enough`` held-out ones."""
    with (
        stepping_aside(),
        closing(executor_for(client)) as executor,
        tqdm(total=0, disable=not progress, leave=False, bar_format=_BAR) as bar,
    ):
        trainer = Trainer(executor, settings, bar)
        validated = validation.validate(table, trainer, enough, settings.seed)
        usual = validated.earlier or validated
        calibration = _calibration(usual.models, usual.outcome)
        variances = influence.variances(usual.models, calibration.weights, table.samples)
        harder = {}
        if not table.groups:
            harder = validation.harder_rows(table, trainer, usual, variances, enough, settings.seed)
    outcomes, weights = dict(harder), calibration.weights
    calibrations = {position: _calibration(usual.models, own) for position, own in harder.items()}
    time_column = table.timeline.name if table.timeline and validated.method == "forward" else None
    if validated.earlier:
        position = table.report.features.index(str(time_column))
        outcomes[position] = validated.outcome
        calibrations[position] = _calibration(validated.models, validated.outcome)
        weights = calibrations[position].weights
    hardest_last = sorted(outcomes, key=lambda position: outcomes[position].squared_errors.mean())
    fitted = FittedTable(
        encoding=table.encoding,
        models=usual.models,
        calibration=calibration,
        harder=tuple(HarderRows(i, calibrations[i], _known(table, i)) for i in hardest_last),
        variances=variances,
        cloud=_cloud(table, variances, time_column),
        time_column=time_column,
        later_models=validated.models if validated.earlier else None,
    )
    if validated.earlier:  # The report is about the model for later rows.
        variances = influence.variances(validated.models, weights, table.samples)
    return fitted, _report(table, validated, harder, weights, variances)
