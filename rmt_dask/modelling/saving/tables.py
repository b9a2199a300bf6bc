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


class _WidthSizes(Schema):
    knots: Count
    inputs: Size
    rows: Count


class _CalibrationState(Schema):
    column: Size | None  # in which the rows are new, or None for the usual rows
    widths: list[_WidthSizes]


class _State(Schema):
    outputs: Count
    is_flat: bool
    classes: Vector | None
    columns: Count
    values: Count
    linear: _InputSizes
    network: _NetworkState | None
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


def _calibration_contents(
    prefix: str, column: int | None, calibration: Calibration
) -> tuple[_CalibrationState, dict[str, Array]]:
    arrays = _named(prefix, {"weights": calibration.weights, "floors": calibration.floors})
    if calibration.curve:
        arrays |= _named(prefix, calibration.curve)
    sizes = []
    for target, widths in enumerate(calibration.widths):
        arrays |= _named(f"{prefix}.{target}", widths)
        sizes.append(
            _WidthSizes(knots=len(widths.knots), inputs=widths.inputs, rows=len(widths.ratios))
        )
    return _CalibrationState(column=column, widths=sizes), arrays


def _store(model: TableModel) -> Contents[_State]:
    fitted, network, calibrations = model._fitted, None, []
    models = fitted.models
    arrays = _named("linear", models.linear_inputs) | _named("linear", models.linear)
    arrays |= _named("cloud", fitted.cloud)
    arrays |= {"constant": models.constant, "variances": fitted.variances}
    if models.network:
        network, own = _network_contents(models.network)
        arrays |= own
    for index, (column, calibration) in enumerate([(None, fitted.calibration), *fitted.harder]):
        sizes, own = _calibration_contents(f"calibration.{index}", column, calibration)
        calibrations.append(sizes)
        arrays |= own
    state = _State(
        outputs=len(models.constant),
        is_flat=model._is_flat,
        classes=Vector.of(model.classes_) if hasattr(model, "classes_") else None,
        columns=len(fitted.variances),
        values=len(models.linear_inputs.fills),
        linear=_input_sizes(models.linear_inputs),
        network=network,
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


def _calibration_shapes(prefix: str, state: _State, own: _CalibrationState) -> Shapes:
    shapes = {
        "weights": Expected((state.outputs, 3), nonnegative=True),
        "floors": Expected((state.outputs,), nonnegative=True),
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
    shapes = _named("linear", _model_shapes(state, state.linear, state.linear.width))
    shapes["constant"] = Expected((state.outputs,))
    shapes["variances"] = Expected((state.columns, state.outputs), nonnegative=True)
    shapes["cloud.columns"] = _positions(state.cloud)
    shapes["cloud.centre"] = Expected((state.cloud,))
    shapes["cloud.axes"] = Expected((state.cloud, state.cloud))
    if network := state.network:
        check_weight_count(network.n, network.inputs.width)
        shapes |= _named("network", _model_shapes(state, network.inputs, network.n))
        names = *TargetScale._fields, "gains"
        shapes |= _named("target", dict.fromkeys(names, Expected((state.outputs,))))
        shapes["probe"] = Expected((network.n,))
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


def _calibration(prefix: str, state: _State, arrays: Mapping[str, Array]) -> Calibration:
    targets = range(0 if state.classes else state.outputs)
    widths = tuple(_record(Widths, f"{prefix}.{target}", arrays) for target in targets)
    for own in widths:
        is_counted = 0 < own.independent <= len(own.ratios)
        if not is_counted or (np.diff(own.knots) <= 0).any() or own.inputs > state.linear.width:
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
    usual, *columns = (own.column for own in state.calibrations)
    is_same_table = (state.columns, state.values) == (len(encoding.columns), len(layout.owners))
    are_known = usual is None and set(columns) <= set(range(len(encoding.columns)))
    if not is_same_table or not are_known or (arrays["cloud.columns"] >= state.values).any():
        raise ValueError("its arrays do not match its columns")
    calibration, *others = (
        _calibration(f"calibration.{index}", state, arrays) for index in range(1 + len(columns))
    )
    model._fitted = FittedTable(
        encoding=encoding,
        models=Models(
            network=_network(state.network, arrays, layout) if state.network else None,
            linear_inputs=_inputs("linear", arrays, layout),
            linear=_record(Readout, "linear", arrays),
            constant=arrays["constant"],
        ),
        calibration=calibration,
        harder=tuple(map(HarderRows._make, zip(columns, others, strict=True))),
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
