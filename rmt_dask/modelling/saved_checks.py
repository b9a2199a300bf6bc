"""Checking a saved model: its description, and then each array's header against that.

Nothing large is read or made before all headers have passed. Every fault is a ``ValueError``.
"""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..datasets.tables.encoding import CYCLES, Column, Encoding
from ..linalg.arrays import Array
from ..readouts.held_out import KNOTS

Shape = tuple[int, ...]
# save_model does not compress. Somebody else may have, and real numbers then shrink only a little.
_LARGEST_EXPANSION = 20
_ALWAYS_UNPACKED = 2**24  # bytes


class _About(BaseModel):
    """Declares the keys of ``about`` that ``predict`` relies on. Any others are the user's."""

    targets: list[str] = []
    numbered_columns: int = Field(0, ge=0, strict=True)
    decimal: str | None = None


class _PreprocessorSettings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    preprocess: Literal["standardize", "center", "none"]
    p: int | None = Field(ge=1, strict=True)
    reduce: str
    keep_indicators: bool = False


class _NetworkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    sigma: str
    n: int = Field(ge=1)
    gamma: float = Field(ge=0)
    seed: int = Field(ge=0)
    weights: str
    fit_intercept: bool
    center_targets: bool


class ModelDescription(BaseModel):
    """Declares the content of ``model.json``."""

    model_config = ConfigDict(allow_inf_nan=False)

    about: _About
    inputs: list[str] | None
    columns: tuple[Column, ...] | None
    preprocess: _PreprocessorSettings
    network: _NetworkSettings
    classes: list[str | bool | int | float] | None


def checked_description(content: Any) -> ModelDescription:
    """Validate the parsed ``model.json``, as far as that takes no array."""
    try:
        description = ModelDescription.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        fault = f"it lacks {key!r}" if first["type"] == "missing" else f"{key}: {first['msg']}"
        raise ValueError(fault) from None
    inputs = set(description.inputs or ())
    for column in description.columns or ():
        has_all_fills = len(column.fills) == len(column.numeric_names)
        if column.name not in inputs or not has_all_fills or set(column.cycles) - CYCLES.keys():
            raise ValueError(f"the description of its column {column.name!r} is inconsistent")
    classes = description.classes
    if classes is not None and (len(classes) < 2 or len(set(classes)) < len(classes)):
        raise ValueError("its classes are not two or more distinct labels")
    return description


def _stored_shapes(archive: zipfile.ZipFile, file_size: int) -> dict[str, Shape]:
    """Read each array's shape from its header, and refuse any that is not of plain numbers."""
    shapes = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as stream:
            # Later versions serve only headers of over 64 kB, and structured types.
            if np.lib.format.read_magic(stream) != (1, 0):
                raise ValueError(f"its array {name!r} has an unknown header")
            shapes[name], _, dtype = np.lib.format.read_array_header_1_0(stream)
            declared_size = stream.tell() + math.prod(shapes[name]) * dtype.itemsize
        is_count = name == "miss_units" and dtype.kind == "i"
        if not is_count and (dtype.kind, dtype.itemsize) != ("f", 8):
            raise ValueError(f"its array {name!r} has the type {dtype}, and not float64")
        if declared_size != member.file_size:
            raise ValueError(f"its array {name!r} is not as long as its header says")
    unpacked = sum(member.file_size for member in archive.infolist())
    if unpacked > max(_LARGEST_EXPANSION * file_size, _ALWAYS_UNPACKED):
        raise ValueError(f"its arrays would unpack to {unpacked:,} bytes, from {file_size:,}")
    return shapes


def _expected_shapes(
    description: ModelDescription, stored: Mapping[str, Shape]
) -> dict[str, Shape]:
    """List the arrays that the description calls for. A length left open is the stored one."""

    def length(name: str) -> int:
        return max(stored[name][0], 1) if stored.get(name) else 1

    if description.columns is not None:
        width = len(Encoding(description.columns).feature_names)
    else:
        width = length("mean") if description.inputs is None else len(description.inputs)
    n, p = description.network.n, description.preprocess.p or width
    shapes: dict[str, Shape] = {"mean": (width,), "gain": (width,), "scale": (), "probe": (n,)}
    if p != width:
        shapes["projection"] = width, p
    if "quantiles" in stored:
        shapes["quantiles"] = length("quantiles"), width
    if description.classes is not None:
        outputs = len(description.classes) if len(description.classes) > 2 else 1
        slopes = (len(KNOTS) + 1,)
        return shapes | {"coefficients": (outputs, n), "intercept": (outputs,), "slopes": slopes}
    outputs, rows = len(description.about.targets) or length("intercept"), length("misses")
    # A single target is predicted as a vector, unless it was given as a column.
    leading = () if outputs == 1 and stored.get("intercept") == () else (outputs,)
    shapes |= {"coefficients": (*leading, n), "intercept": leading}
    return shapes | {"misses": (rows, outputs), "miss_weights": (rows,), "miss_units": ()}


def _check_values(arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise ValueError(f"its array {name!r} is not finite")
        if name in ("gain", "scale", "misses", "miss_weights", "slopes") and (values < 0).any():
            raise ValueError(f"its array {name!r} has a negative value")
    if "misses" in arrays and (arrays["miss_units"] < 1 or not arrays["miss_weights"].any()):
        raise ValueError("its held-out residuals count for nothing")


def checked_arrays(path: Path, description: ModelDescription) -> dict[str, Array]:
    """Read ``arrays.npz``, if it holds just the arrays that the description calls for."""
    with zipfile.ZipFile(path) as archive:
        stored = _stored_shapes(archive, path.stat().st_size)
        expected = _expected_shapes(description, stored)
        for name in sorted(stored.keys() | expected.keys()):
            if name not in expected:
                raise ValueError(f"it has an array {name!r} that is no part of a model")
            if name not in stored:
                raise ValueError(f"it lacks the array {name!r}")
            if stored[name] != expected[name]:
                raise ValueError(
                    f"its arrays do not match its description: {name!r} has the shape "
                    f"{stored[name]}, and not {expected[name]}"
                )
        arrays = {}
        for name in stored:
            with archive.open(f"{name}.npy") as stream:
                arrays[name] = np.lib.format.read_array(stream, allow_pickle=False)
    _check_values(arrays)
    return arrays
