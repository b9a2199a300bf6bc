"""Parameters and class labels as JSON, with the types that JSON lacks.

None, booleans, text, finite numbers and lists stand for themselves. Any other value is an object,
whose ``type`` comes from a fixed list. So no name in a file is ever imported or called.
"""

import datetime
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from ... import checks
from ...linalg.arrays import Array
from ...models.activations import Activation
from ...models.kernels import Kernel
from ...models.own_weights import Weights
from .entry import Schema, validated

# Text has no width here, since a width could ask for any amount of memory.
_DTYPES = r"^(bool|u?int(8|16|32|64)|float(16|32|64)|str|object|(datetime|timedelta)64\[\w+\])$"
_PLAIN_SCALARS = np.bool_ | np.int64 | np.float64 | np.str_  # which act as Python's own do
_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}
_MT19937_WORDS, _PHILOX_WORDS = 624, 4


class Vector(Schema):
    """Declares a short array of any plain type, such as ``classes_``."""

    dtype: str = Field(pattern=_DTYPES)
    values: list[str | bool | int | float]

    @classmethod
    def of(cls, array: Array) -> Self:
        """Describe an array. Dates and durations are counted in the unit of their type."""
        values = array.astype(np.int64) if array.dtype.kind in "Mm" else array
        dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
        for value in array.tolist() if dtype == "object" else ():
            if not isinstance(value, str | bool | int | float):
                raise ValueError(f"it has the label {value!r}, which is neither text nor a number")
        return validated(cls, {"dtype": dtype, "values": values.tolist()}, "labels")

    def array(self) -> Array:
        return np.array(self.values, self.dtype)


def _as_lists(state: Any) -> Any:
    """Turn the arrays in a generator's state into lists."""
    if isinstance(state, dict):
        return {key: _as_lists(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _tagged(name: str, value: Any) -> tuple[str, Any]:
    """Return the type and the content of a value that JSON lacks, or refuse it."""
    if isinstance(value, np.generic):
        return "scalar", Vector.of(np.array([value])).model_dump()
    if isinstance(value, np.ndarray | pd.Index) and value.ndim == 1:
        return "array", Vector.of(np.asarray(value)).model_dump()
    if isinstance(value, float):
        return "float", repr(value)
    if isinstance(value, tuple | set):
        return "set" if isinstance(value, set) else "tuple", encoded(name, list(value))
    if isinstance(value, Mapping):
        return "dict", encoded(name, [list(pair) for pair in value.items()])
    if isinstance(value, datetime.date):
        return "datetime" if isinstance(value, datetime.datetime) else "date", value.isoformat()
    if isinstance(value, datetime.timedelta):
        return "timedelta", [value.days, value.seconds, value.microseconds]
    if isinstance(value, np.random.RandomState):
        return "RandomState", _as_lists(value.get_state(legacy=False))
    if isinstance(value, np.random.Generator):
        return "Generator", _as_lists(value.bit_generator.state)
    if isinstance(value, Activation | Kernel | Weights):
        raise ValueError(
            f"its {name} is your own {type(value).__name__} {value.name!r}, and a saved model "
            "holds no code. Use a built-in one, or pickle the model"
        )
    raise ValueError(
        f"its parameter {name}={checks.shown(value)} is no plain value. Give text, a number, or a "
        "list or a dict of those"
    )


def encoded(name: str, value: Any) -> Any:
    """Return the value of the named parameter as JSON."""
    if isinstance(value, _PLAIN_SCALARS):
        value = value.item()
    is_finite = isinstance(value, float) and math.isfinite(value)
    if value is None or is_finite or isinstance(value, str | int):
        return value
    if isinstance(value, list):
        return [encoded(name, item) for item in value]
    kind, content = _tagged(name, value)
    return {"type": kind, "value": content}


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    # NumPy takes these positions on trust, and would read outside its buffer.
    in_buffer = 0 <= state.get("buffer_pos", 0) <= _PHILOX_WORDS
    in_key = 0 <= state["state"].get("pos", 0) <= _MT19937_WORDS
    if state["bit_generator"] not in _BIT_GENERATORS or not in_buffer or not in_key:
        raise ValueError("its random_state is not the state of one of NumPy's generators")
    generator: np.random.BitGenerator = _BIT_GENERATORS[state["bit_generator"]](0)
    generator.state = state
    return generator


def _random_state(state: Any) -> np.random.RandomState:
    random_state = np.random.RandomState(_bit_generator(state))
    random_state.set_state(state)  # which also has a spare Gaussian number
    return random_state


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "scalar": lambda content: validated(Vector, content).array()[0],
    "array": lambda content: validated(Vector, content).array(),
    "float": float,
    "tuple": lambda items: tuple(decoded(items)),
    "set": lambda items: set(decoded(items)),
    "dict": lambda pairs: dict(decoded(pairs)),
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "RandomState": _random_state,
    "Generator": lambda state: np.random.Generator(_bit_generator(state)),
}


def decoded(content: Any) -> Any:
    """Return the value that ``encoded`` turned into this JSON."""
    if isinstance(content, list):
        return [decoded(item) for item in content]
    if not isinstance(content, dict):
        return content
    if content["type"] not in _DECODERS:
        raise ValueError(f"a parameter has the unknown type {checks.shown(content['type'])}")
    return _DECODERS[content["type"]](content["value"])
