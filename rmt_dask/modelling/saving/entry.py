"""What an estimator declares, so that it can be saved and loaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...linalg.arrays import Array

Count = Annotated[int, Field(strict=True, ge=1)]


class Schema(BaseModel):
    """Declares a part of ``model.json``. It has no other keys, and its numbers are finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


State = TypeVar("State", bound=BaseModel)


def validated(schema: type[State], content: Any, *where: str) -> State:
    """Check parsed JSON against a schema, and name the first key that is at fault."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (*where, *first["loc"])))
        fault = f"it lacks {key!r}" if first["type"] == "missing" else f"{key}: {first['msg']}"
        raise ValueError(fault) from None


@dataclass(frozen=True)
class Expected:
    """Declares one array, which holds finite float64 unless it is of integers."""

    shape: tuple[int, ...]
    integer: bool = False  # int64
    nonnegative: bool = False


@dataclass(frozen=True)
class Contents(Generic[State]):
    """Holds what a fit has learned: its state for JSON, its arrays, and its fitted estimators."""

    state: State
    arrays: Mapping[str, Array] = field(default_factory=dict)
    children: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Entry(Generic[State]):
    """Says how one class of estimator is saved and loaded.

    The parameters, ``n_features_in_``, ``feature_names_in_``, ``about_`` and ``set_output`` need no
    mention: the estimator that ``shapes`` and ``restore`` get already has them. Either function
    raises a ``ValueError`` with a clause such as "its classes are not distinct" to refuse a model.
    Saving loads the model once in memory, so it refuses whatever loading would.

    Attributes
    ----------
    estimator : type
        The class. Its subclasses are other code, and are refused.
    state : type
        The schema of the fitted state in ``model.json``.
    store : callable
        Takes the fitted estimator, and returns its ``Contents``.
    shapes : callable
        Takes the unfitted estimator and its state, and returns each array's ``Expected``, by name.
        It runs before any array is read, so it must make nothing whose size the JSON sets.
    restore : callable
        Takes the unfitted estimator and its checked ``Contents``, and sets the fitted attributes.
        Whatever it makes must have a size that some array's shape has confirmed.
    children : callable
        Takes the state, and returns the class of each child estimator, by name.
    own_parameters : tuple of str
        The parameters that ``store`` and ``restore`` take care of, such as a pipeline's steps.
    """

    estimator: type
    state: type[State]
    store: Callable[[Any], Contents[State]]
    shapes: Callable[[Any, State], Mapping[str, Expected]]
    restore: Callable[[Any, Contents[State]], None]
    children: Callable[[State], Mapping[str, type]] = lambda state: {}
    own_parameters: tuple[str, ...] = ()
