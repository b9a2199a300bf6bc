"""Turning an estimator, with all those in it, into a tree of JSON and named arrays, and back.

An array's name is the path to its estimator and then its own, as in ``model.2.features.probe``.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from ... import checks
from ...linalg.arrays import Array
from . import values
from .archive import UnreadArray, checked_arrays
from .entry import Contents, Count, Entry, Schema, validated
from .kinds import KINDS

ROOT = "model"
_DEEPEST = 20  # estimators, one within another


class About(BaseModel):
    """Declares the keys of ``about_`` that ``predict`` relies on. Any others are the user's."""

    targets: list[str] = []
    numbered_columns: int = Field(0, ge=0, strict=True)
    decimal: str | None = None


class _Node(Schema):
    """Declares one estimator of the tree. Its entry declares the state and the children."""

    kind: str
    parameters: dict[str, Any]
    n_features_in: Count | None = None
    feature_names_in: list[str] | None = None
    output: Literal["default", "pandas", "polars"] | None = None
    about: dict[str, Any] | None = None
    state: dict[str, Any]
    children: dict[str, Any] = Field(default_factory=dict)


def _check_depth(path: str) -> None:
    if path.count(".") >= _DEEPEST:
        raise ValueError(f"its estimators are nested past the limit of {_DEEPEST} levels")


def _kind_of(estimator: Any) -> str:
    for kind, entry in KINDS.items():
        if type(estimator) is entry.estimator:
            return kind
    cls = type(estimator)
    raise ValueError(
        f"{cls.__module__}.{cls.__qualname__} is neither an estimator of rmt_dask nor a Pipeline, "
        "and a saved model holds no code. Leave it out, or pickle the model"
    )


def _widened(array: Any) -> Array:
    """Return numbers in the one type that the format has for their kind."""
    is_whole = np.asarray(array).dtype.kind in "biu"
    return np.asarray(array, np.int64 if is_whole else np.float64)


def described(estimator: Any, path: str = ROOT) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return a fitted estimator's tree for ``model.json``, and the arrays of that whole tree."""
    _check_depth(path)
    kind = _kind_of(estimator)
    entry = KINDS[kind]
    parameters = {
        name: values.encoded(name, value)
        for name, value in estimator.get_params(deep=False).items()
        if name not in entry.own_parameters
    }
    if not isinstance(estimator, Pipeline):  # which is fitted if all its steps are
        check_is_fitted(estimator)
    contents = entry.store(estimator)
    arrays = {f"{path}.{name}": _widened(array) for name, array in contents.arrays.items()}
    children = {}
    for name, child in contents.children.items():
        children[name], child_arrays = described(child, f"{path}.{name}")
        arrays |= child_arrays
    own = vars(estimator)  # without a pipeline's properties, which belong to its first step
    validated(About, own.get("about_", {}), "about_")
    node = {
        "kind": kind,
        "parameters": parameters,
        "n_features_in": own.get("n_features_in_"),
        "feature_names_in": list(own["feature_names_in_"]) if "feature_names_in_" in own else None,
        "output": own.get("_sklearn_output_config", {}).get("transform"),  # which has no getter
        "about": own.get("about_"),
        "state": contents.state.model_dump(),
        "children": children or None,
    }
    return {key: value for key, value in node.items() if value is not None}, arrays


class _Unfitted(NamedTuple):
    """Holds an estimator whose description has passed, and that still lacks its arrays."""

    path: str
    entry: Entry[Any]
    estimator: Any
    state: BaseModel
    children: dict[str, Any]


def _constructed(entry: Entry[Any], node: _Node, path: str) -> Any:
    """Make the estimator with its parameters, and with the attributes that all kinds may have."""
    names = inspect.signature(entry.estimator).parameters.keys() - set(entry.own_parameters)
    for name in sorted(names ^ node.parameters.keys()):
        fault = "lacks the" if name in names else "has the unknown"
        raise ValueError(f"its {node.kind} {fault} parameter {checks.shown(name)}")
    parameters = {name: values.decoded(value) for name, value in node.parameters.items()}
    estimator = entry.estimator(**parameters, **dict.fromkeys(entry.own_parameters))
    if node.n_features_in is not None:
        estimator.n_features_in_ = node.n_features_in
    if node.feature_names_in is not None:
        if len(node.feature_names_in) != node.n_features_in:
            raise ValueError(f"its {node.kind} has not one name for each of its columns")
        estimator.feature_names_in_ = np.array(node.feature_names_in, object)
    if node.output is not None:
        estimator.set_output(transform=node.output)
    if node.about is not None:
        validated(About, node.about, path, "about")
        estimator.about_ = node.about
    return estimator


def _unfitted(content: Any, path: str, cls: type) -> Iterator[_Unfitted]:
    """Check the description of an estimator of this class. Yield its descendants, and then it."""
    _check_depth(path)
    node = validated(_Node, content, path)
    if node.kind not in KINDS or not issubclass(KINDS[node.kind].estimator, cls):
        raise ValueError(f"{path} cannot be of the kind {checks.shown(node.kind)}")
    entry = KINDS[node.kind]
    if node.n_features_in is None and not issubclass(entry.estimator, Pipeline):
        raise ValueError(f"it lacks '{path}.n_features_in'")
    estimator = _constructed(entry, node, path)
    state = validated(entry.state, node.state, path, "state")
    classes = entry.children(state)
    if classes.keys() != node.children.keys():
        raise ValueError(f"the children of {path} are not those that its state calls for")
    children = {}
    for name, child_class in classes.items():
        below = list(_unfitted(node.children[name], f"{path}.{name}", child_class))
        children[name] = below[-1].estimator
        yield from below
    yield _Unfitted(path, entry, estimator, state, children)


def restored(tree: Any, unread: Mapping[str, UnreadArray]) -> Any:
    """Build the fitted estimator. No array is read until the whole tree and every header pass."""
    nodes = list(_unfitted(tree, ROOT, object))
    shapes = {node.path: node.entry.shapes(node.estimator, node.state) for node in nodes}
    expected = {f"{path}.{name}": shapes[path][name] for path in shapes for name in shapes[path]}
    arrays = checked_arrays(unread, expected)
    for node in nodes:
        own = {name: arrays[f"{node.path}.{name}"] for name in shapes[node.path]}
        node.entry.restore(node.estimator, Contents(node.state, own, node.children))
    return nodes[-1].estimator
