"""Reading formats 1 and 2 as a tree of format 3. All that the package knows of them is here.

They hold one pipeline: an encoder and quantiles if there are any, a preprocessor, and a network.
Format 1 lacks only a date's ``zone``, whose default stands for what that format did.
"""

from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ...datasets.tables.encoding import Column, Encoding
from . import values
from .archive import UnreadArray
from .entry import Schema, validated
from .probes import probe_input
from .tree import ROOT, About

# The step that each array belongs to, and its name there.
_HOMES = {
    "quantiles": ("quantiles", "quantiles"),
    "mean": ("preprocess", "mean"),
    "gain": ("preprocess", "gain"),
    "projection": ("preprocess", "projection"),
    "scale": ("preprocess", "scale"),
    "probe": ("model", "features.probe"),
    "coefficients": ("model", "coefficients"),
    "intercept": ("model", "intercept"),
    "misses": ("model", "misses"),
    "miss_weights": ("model", "miss_weights"),
    "miss_units": ("model", "miss_units"),
    "slopes": ("model", "slopes"),
}
Node = dict[str, Any]
Arrays = Mapping[str, UnreadArray]


class _PreprocessorSettings(Schema):
    preprocess: Literal["standardize", "center", "none"]
    p: int | None = Field(ge=1, strict=True)
    reduce: str
    keep_indicators: bool = False


class _NetworkSettings(Schema):
    model_config = ConfigDict(strict=True)

    sigma: str
    n: int = Field(ge=1)
    gamma: float = Field(ge=0)
    seed: int = Field(ge=0)
    weights: str
    fit_intercept: bool
    center_targets: bool


class _Description(BaseModel):
    """Declares the ``model.json`` of formats 1 and 2."""

    model_config = ConfigDict(allow_inf_nan=False)

    about: About
    inputs: list[str] | None
    columns: tuple[Column, ...] | None
    preprocess: _PreprocessorSettings
    network: _NetworkSettings
    classes: list[str | bool | int | float] | None


def _length(arrays: Arrays, name: str) -> int:
    """Return a length that these formats left to the array itself."""
    shape = arrays[name].shape if name in arrays else ()
    return max(shape[0], 1) if shape else 1


def _node(kind: str, parameters: Node, width: int, **state: Any) -> Node:
    return {"kind": kind, "parameters": parameters, "n_features_in": width, "state": state}


def _encoder(columns: tuple[Column, ...]) -> Node:
    formats = {column.name: column.date_format for column in columns if column.date_format}
    parameters = {"date_formats": values.encoded("date_formats", formats or None)}
    return _node("TableEncoder", parameters, len(columns), columns=[*map(asdict, columns)])


def _network(old: _Description, arrays: Arrays, p: int) -> Node:
    parameters = old.network.model_dump() | {"random_state": None}
    shared = {name: parameters[name] for name in ("sigma", "n", "seed", "weights", "random_state")}
    if old.classes is not None:
        node = _node(
            "RandomFeatureClassifier",
            parameters | {"class_weight": None, "loss": "squared"},
            p,
            classes=values.Vector.of(np.array(old.classes)).model_dump(),
            gamma=old.network.gamma,
            calibrated=True,
        )
    else:
        outputs = len(old.about.targets) or _length(arrays, "intercept")
        # A single target is predicted as a vector, unless it was given as a column.
        is_vector = outputs == 1 and "intercept" in arrays and arrays["intercept"].shape == ()
        node = _node(
            "RandomFeatureRegressor",
            parameters,
            p,
            outputs=None if is_vector else outputs,
            gamma=old.network.gamma,
            held_out=_length(arrays, "misses"),
        )
    features = _node("RandomFeatures", shared, p, seed=old.network.seed)
    return node | {"children": {"features": features}}


def _steps(old: _Description, arrays: Arrays) -> dict[str, Node]:
    """Describe the steps of the pipeline, by their names."""
    steps = {}
    if old.columns is not None:
        steps["encode"] = _encoder(old.columns)
        width = len(Encoding(old.columns).feature_names)
    else:
        width = _length(arrays, "mean") if old.inputs is None else len(old.inputs)
    if "quantiles" in arrays:
        steps["quantiles"] = _node("Quantiles", {}, width, ranks=_length(arrays, "quantiles"))
    steps["preprocess"] = _node("Preprocessor", old.preprocess.model_dump(), width)
    steps["model"] = _network(old, arrays, old.preprocess.p or width)
    if old.inputs is not None:
        first = next(iter(steps.values()))
        first.update(n_features_in=len(old.inputs), feature_names_in=old.inputs)
    return steps


def _renamed(arrays: Arrays, steps: Mapping[str, Node]) -> dict[str, UnreadArray]:
    """Put each array under its step. An unknown one keeps its name, and is refused under that."""
    paths = {step: f"{ROOT}.{position}" for position, step in enumerate(steps)}
    renamed = {}
    for name, array in arrays.items():
        if name in _HOMES:
            step, new_name = _HOMES[name]
            name = f"{paths[step]}.{new_name}"
        if name.endswith(".miss_units") and array.dtype.kind == "i":
            array = array._replace(dtype=np.dtype(np.int64))  # Windows may have written int32
        renamed[name] = array
    # These formats had the same sample, and did not store it. It is made only if all headers pass.
    p = steps["model"]["n_features_in"]
    sample = UnreadArray((p,), np.dtype(np.float64), partial(probe_input, p))
    return renamed | {f"{paths['model']}.features.probe_input": sample}


def migrated(content: Any, arrays: Arrays) -> tuple[Node, dict[str, UnreadArray]]:
    """Return the tree for an old ``model.json``, and the arrays under their new names."""
    steps = _steps(validated(_Description, content), arrays)
    tree = {
        "kind": "TablePipeline",
        "parameters": {"memory": None, "transform_input": None, "verbose": False},
        "about": content["about"],
        "state": {"steps": [{"name": name, "holds": "estimator"} for name in steps]},
        "children": {str(position): node for position, node in enumerate(steps.values())},
    }
    return tree, _renamed(arrays, steps)
