"""The entries of ``TableRegressor`` and ``TableClassifier``.

Their parts are records of arrays. Each is stored under its fields' names, after a prefix.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ...linalg.arrays import Array
from ...models import activations
from ...models.features import FeatureMap
from ...models.weights import GAUSSIAN
from ...readouts.in_blocks import Readout
from ..estimators.tables import TableEncoder
from ..tables.base import TableModel
from ..tables.estimators import TableClassifier, TableRegressor
from ..tables.fitted import FittedTable, HarderRows
from ..tables.judging.calibration import Calibration
from ..tables.judging.intervals import Widths
from ..tables.judging.probabilities import KNOTS, Curve
from ..tables.learning.inputs import Inputs
from ..tables.learning.models import Models, Network
from ..tables.learning.skew import TargetScale
from ..tables.report import TableReport
from ..tables.samples import Layout, layout_of
from ..tables.unusual import Cloud
from .entry import Contents, Count, Entry, Expected, Schema
from .probes import check_probe, probe_input
from .transformers import check_weight_count
from .values import Vector

Size = Annotated[int, Field(strict=True, ge=0)]
Shapes = dict[str, Expected]


class _InputSizes(Schema):
    ramps: Size
    marks: Size
    effects: Size
    codes: Count  # the length of each effect's table

    @property
    def width(self) -> int:
        return self.ramps + self.marks + self.effects


class _NetworkState(Schema):
    sigma: str
    n: Count
    seed: Size
    inputs: _InputSizes


class _ModelsState(Schema):
    linear: _InputSizes
    network: _NetworkState | None


class _WidthSizes(Schema):
    knots: Count
    inputs: Size
    rows: Count


class _CalibrationState(Schema):
    column: Size | None  # in which the rows are new, or None for the usual rows
    known: Size
    widths: list[_WidthSizes]


class _State(Schema):
    outputs: Count
    is_flat: bool
    classes: Vector | None
    columns: Count
    values: Count
    models: list[_ModelsState] = Field(min_length=1, max_length=2)  # The second is for later rows.
    calibrations: list[_CalibrationState] = Field(min_length=1)
    cloud: Size
    time_column: str | None
    report: dict[str, Any]


def _named(prefix: str, record: Any) -> dict[str, Any]:
    """Put a prefix before the names of a record's fields, or of a mapping's keys."""
    if not isinstance(record, Mapping):
        record = record._asdict() if hasattr(record, "_asdict") else vars(record)
    return {f"{prefix}.{name}": value for name, value in record.items()}


def _record(cls: Any, prefix: str, arrays: Mapping[str, Array]) -> Any:
    names = cls._fields if issubclass(cls, tuple) else [field.name for field in fields(cls)]
    return cls(**{name: arrays[f"{prefix}.{name}"] for name in names})


def _input_sizes(inputs: Inputs) -> _InputSizes:
    effects, codes = inputs.effects.shape
    return _InputSizes(
        ramps=len(inputs.ramp_ends), marks=len(inputs.mark_codes), effects=effects, codes=codes
    )


def _probe(network: Network, x: Array) -> Array:
    layer = network.layer
    return layer.sigma.activate(x[None] @ layer.weights.T, layer.network, layer.neurons).ravel()


def _network_contents(network: Network) -> tuple[_NetworkState, dict[str, Array]]:
    state = _NetworkState(
        sigma=network.feature_map.label,
        n=len(network.readout.coefficients),
        seed=network.seed,
        inputs=_input_sizes(network.inputs),
    )
    arrays = _named("network", network.inputs) | _named("network", network.readout)
    arrays |= _named("target", network.scale) | {"target.gains": network.gains}
    return state, arrays | {"probe": _probe(network, probe_input(state.inputs.width))}


def _models_contents(models: Models) -> tuple[_ModelsState, dict[str, Array]]:
    network, arrays = _network_contents(models.network) if models.network else (None, {})
    arrays |= _named("linear", models.linear_inputs) | _named("linear", models.linear)
    state = _ModelsState(linear=_input_sizes(models.linear_inputs), network=network)
    return state, arrays | {"constant": models.constant}


def _calibration_contents(
    prefix: str, column: int | None, calibration: Calibration, known: Array
) -> tuple[_CalibrationState, dict[str, Array]]:
    arrays = _named(prefix, {"weights": calibration.weights, "floors": calibration.floors})
    arrays[f"{prefix}.known"] = known
    if calibration.curve:
        arrays |= _named(prefix, calibration.curve)
    sizes = []
    for target, widths in enumerate(calibration.widths):
        arrays |= _named(f"{prefix}.{target}", widths)
        sizes.append(
            _WidthSizes(knots=len(widths.knots), inputs=widths.inputs, rows=len(widths.ratios))
        )
    return _CalibrationState(column=column, known=len(known), widths=sizes), arrays


def _store(model: TableModel) -> Contents[_State]:
    fitted, each, calibrations = model._fitted, [], []
    arrays = _named("cloud", fitted.cloud) | {"variances": fitted.variances}
    for index, models in enumerate(filter(None, [fitted.models, fitted.later_models])):
        described, own = _models_contents(models)
        each.append(described)
        arrays |= _named(f"models.{index}", own)
    for index, rows in enumerate([(None, fitted.calibration, np.zeros(0)), *fitted.harder]):
        sizes, own = _calibration_contents(f"calibration.{index}", *rows)
        calibrations.append(sizes)
        arrays |= own
    state = _State(
        outputs=len(fitted.models.constant),
        is_flat=model._is_flat,
        classes=Vector.of(model.classes_) if hasattr(model, "classes_") else None,
        columns=len(fitted.variances),
        values=len(fitted.models.linear_inputs.fills),
        models=each,
        calibrations=calibrations,
        cloud=len(fitted.cloud.columns),
        time_column=fitted.time_column,
        report=model.report_.to_dict(surface=True),
    )
    return Contents(state, arrays, {"encoder": model._encoder})


def _positions(count: int) -> Expected:
    return Expected((count,), integer=True, nonnegative=True)


def _model_shapes(state: _State, sizes: _InputSizes, features: int) -> Shapes:
    """Declare a model's inputs, and its readout of so many features."""
    return {
        "fills": Expected((state.values,)),
        "ramp_columns": _positions(sizes.ramps),
        "ramp_ends": Expected((sizes.ramps, 2)),
        "mark_columns": _positions(sizes.marks),
        "mark_codes": Expected((sizes.marks,), nonnegative=True),
        "effect_columns": _positions(sizes.effects),
        "effects": Expected((sizes.effects, sizes.codes)),
        "centre": Expected((sizes.width,)),
        "scales": Expected((sizes.width,), nonnegative=True),
        "coefficients": Expected((features, state.outputs)),
        "intercept": Expected((state.outputs,)),
    }


def _models_shapes(state: _State, own: _ModelsState) -> Shapes:
    shapes = _named("linear", _model_shapes(state, own.linear, own.linear.width))
    shapes["constant"] = Expected((state.outputs,))
    if network := own.network:
        check_weight_count(network.n, network.inputs.width)
        shapes |= _named("network", _model_shapes(state, network.inputs, network.n))
        names = *TargetScale._fields, "gains"
        shapes |= _named("target", dict.fromkeys(names, Expected((state.outputs,))))
        shapes["probe"] = Expected((network.n,))
    return shapes


def _calibration_shapes(prefix: str, state: _State, own: _CalibrationState) -> Shapes:
    shapes = {
        "weights": Expected((state.outputs, 3), nonnegative=True),
        "floors": Expected((state.outputs,), nonnegative=True),
        "known": Expected((own.known,)),
    }
    if len(own.widths) != (0 if state.classes else state.outputs):
        raise ValueError("it has not one set of intervals for each target")
    if state.classes:
        shapes["slopes"] = Expected((len(KNOTS) + 1,), nonnegative=True)
        shapes["offsets"] = Expected((len(state.classes.values),))
    for target, sizes in enumerate(own.widths):
        widths = {
            "knots": Expected((sizes.knots,)),
            "coefficients": Expected((sizes.knots + 2 * sizes.inputs,)),
            "bounds": Expected((2,)),
            "predictions": Expected((sizes.rows,)),
            "ratios": Expected((sizes.rows,), nonnegative=True),
            "independent": Expected((), integer=True, nonnegative=True),
        }
        shapes |= _named(str(target), widths)
    return _named(prefix, shapes)


def _shapes(model: TableModel, state: _State) -> Shapes:
    if isinstance(model, TableClassifier) != (state.classes is not None):
        raise ValueError("its classes do not suit its kind")
    if state.classes:
        labels = state.classes.values
        if len(set(labels)) != len(labels) or len(labels) != max(state.outputs, 2):
            raise ValueError("its classes are not distinct labels, one for each output")
    shapes = {"variances": Expected((state.columns, state.outputs), nonnegative=True)}
    shapes["cloud.columns"] = _positions(state.cloud)
    shapes["cloud.centre"] = Expected((state.cloud,))
    shapes["cloud.axes"] = Expected((state.cloud, state.cloud))
    for index, models in enumerate(state.models):
        shapes |= _named(f"models.{index}", _models_shapes(state, models))
    for index, own in enumerate(state.calibrations):
        shapes |= _calibration_shapes(f"calibration.{index}", state, own)
    return shapes


def _inputs(prefix: str, arrays: Mapping[str, Array], layout: Layout) -> Inputs:
    inputs: Inputs = _record(Inputs, prefix, arrays)
    if (inputs.columns >= len(layout.owners)).any() or (np.diff(inputs.ramp_ends) <= 0).any():
        raise ValueError(f"its {prefix} inputs are not made from its columns")
    levels = layout.levels[inputs.effect_columns]
    if ((levels == 0) | (levels >= inputs.effects.shape[1])).any():
        raise ValueError(f"its {prefix} effects do not cover their categories")
    return inputs


def _network(state: _NetworkState, arrays: Mapping[str, Array], layout: Layout) -> Network:
    network = Network(
        inputs=_inputs("network", arrays, layout),
        feature_map=FeatureMap(activations.activation(state.sigma), GAUSSIAN),
        seed=state.seed,
        scale=_record(TargetScale, "target", arrays),
        gains=arrays["target.gains"],
        readout=_record(Readout, "network", arrays),
    )
    check_probe("network", _probe(network, probe_input(state.inputs.width)), arrays["probe"])
    return network


def _models(
    prefix: str, state: _ModelsState, arrays: Mapping[str, Array], layout: Layout
) -> Models:
    own = {name.removeprefix(f"{prefix}."): array for name, array in arrays.items()}
    return Models(
        network=_network(state.network, own, layout) if state.network else None,
        linear_inputs=_inputs("linear", own, layout),
        linear=_record(Readout, "linear", own),
        constant=own["constant"],
    )


def _calibration(prefix: str, state: _State, arrays: Mapping[str, Array]) -> Calibration:
    targets = range(0 if state.classes else state.outputs)
    widths = tuple(_record(Widths, f"{prefix}.{target}", arrays) for target in targets)
    inputs = min(models.linear.width for models in state.models)
    for own in widths:
        is_counted = 0 < own.independent <= len(own.ratios)
        if not is_counted or (np.diff(own.knots) <= 0).any() or own.inputs > inputs:
            raise ValueError("its intervals are inconsistent")
    return Calibration(
        weights=arrays[f"{prefix}.weights"],
        floors=arrays[f"{prefix}.floors"],
        curve=_record(Curve, prefix, arrays) if state.classes else None,
        widths=widths,
    )


def _restore(model: TableModel, contents: Contents[_State]) -> None:
    state, arrays, encoder = contents.state, contents.arrays, contents.children["encoder"]
    encoding, layout = encoder.encoding_, layout_of(encoder.encoding_)
    usual, *others = (own.column for own in state.calibrations)
    columns = [column for column in others if column is not None and column < state.columns]
    is_same_table = (state.columns, state.values) == (len(encoding.columns), len(layout.owners))
    are_known = usual is None and columns == others
    if not is_same_table or not are_known or (arrays["cloud.columns"] >= state.values).any():
        raise ValueError("its arrays do not match its columns")
    models, *later = (
        _models(f"models.{index}", own, arrays, layout) for index, own in enumerate(state.models)
    )
    harder = []
    for index, column in enumerate(columns, 1):
        calibration = _calibration(f"calibration.{index}", state, arrays)
        harder.append(HarderRows(column, calibration, arrays[f"calibration.{index}.known"]))
    model._fitted = FittedTable(
        encoding=encoding,
        models=models,
        later_models=later[0] if later else None,
        calibration=_calibration("calibration.0", state, arrays),
        harder=tuple(harder),
        variances=arrays["variances"],
        cloud=_record(Cloud, "cloud", arrays),
        time_column=state.time_column,
    )
    model._encoder, model._is_flat = encoder, state.is_flat
    model.report_ = TableReport._from_dict(state.report)
    if state.classes:
        model.classes_ = state.classes.array()


REGRESSOR, CLASSIFIER = (
    Entry(
        estimator=estimator,
        state=_State,
        store=_store,
        shapes=_shapes,
        restore=_restore,
        children=lambda state: {"encoder": TableEncoder},
    )
    for estimator in (TableRegressor, TableClassifier)
)
