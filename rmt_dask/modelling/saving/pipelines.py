"""The entries of the pipelines. A step is the child that is named by its position."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from pydantic import Field
from sklearn.pipeline import Pipeline

from ... import checks
from ..estimators.tables import TableEncoder, TablePipeline
from ..estimators.transformers import Preprocessor
from .entry import Contents, Entry, Schema

_SKIPPED = {"passthrough": "passthrough", "none": None}  # what may stand in place of an estimator


class _Step(Schema):
    name: str
    holds: Literal["estimator", "passthrough", "none"]


class _PipelineState(Schema):
    steps: list[_Step] = Field(min_length=1)


def check_preprocess(preprocess: str) -> None:
    """Refuse a preprocessing that a model of tables cannot have: ``predict`` reads in blocks."""
    if preprocess == "separate":
        raise ValueError(
            f"With {checks.argument('preprocess', preprocess)}, a row's prediction depends on the "
            "rows beside it, so a model of tables cannot be saved. Use 'center'."
        )


def _estimators(pipeline: Pipeline) -> Iterator[Any]:
    """Yield the estimators in the order in which data pass them, with no pipeline among them."""
    for _, step in pipeline.steps:
        if isinstance(step, Pipeline):
            yield from _estimators(step)
        elif step not in _SKIPPED.values():
            yield step


def _check_safe(pipeline: Pipeline) -> None:
    """Refuse a pipeline that could run code later, or would predict a file wrongly."""
    if pipeline.memory is not None:  # a later fit would unpickle whatever it found there
        raise ValueError("its memory is a cache of pickles. Call set_params(memory=None) first")
    estimators = list(_estimators(pipeline))
    if any(isinstance(step, TableEncoder) for step in estimators):
        for step in estimators:
            if isinstance(step, Preprocessor):
                check_preprocess(step.preprocess)


def _store(pipeline: Pipeline) -> Contents[_PipelineState]:
    _check_safe(pipeline)
    steps, children = [], {}
    for position, (name, step) in enumerate(pipeline.steps):
        if step is None:
            steps.append(_Step(name=name, holds="none"))
        elif isinstance(step, str) and step == "passthrough":
            steps.append(_Step(name=name, holds="passthrough"))
        else:
            steps.append(_Step(name=name, holds="estimator"))
            children[str(position)] = step
    return Contents(_PipelineState(steps=steps), children=children)


def _children(state: _PipelineState) -> dict[str, type]:
    return {str(i): object for i, step in enumerate(state.steps) if step.holds == "estimator"}


def _join(step: Any, following: Any) -> None:
    """Check that a step gives the columns that the next one takes, and make it give them so."""
    if not hasattr(step, "transform"):
        raise ValueError(f"its {type(step).__name__} is no transformer, but a step follows it")
    names = step.get_feature_names_out()
    # An encoder finds its columns among any others.
    if len(names) != following.n_features_in_ and not isinstance(following, TableEncoder):
        raise ValueError(
            f"its steps do not match: its {type(step).__name__} gives {len(names)} columns, and "
            f"its {type(following).__name__} takes {following.n_features_in_}"
        )
    if getattr(step, "_sklearn_output_config", None):
        return
    # scikit-learn's global setting may differ from that of the fit, and the next step would warn.
    if not hasattr(following, "feature_names_in_"):
        step.set_output(transform="default")
    elif np.array_equal(names, following.feature_names_in_):
        step.set_output(transform="pandas")


def _restore(pipeline: Pipeline, contents: Contents[_PipelineState]) -> None:
    pipeline.steps = [
        (step.name, _SKIPPED[step.holds] if step.holds in _SKIPPED else contents.children[str(i)])
        for i, step in enumerate(contents.state.steps)
    ]
    _check_safe(pipeline)
    for step, following in pairwise(_estimators(pipeline)):
        _join(step, following)


PIPELINE = Entry(
    estimator=Pipeline,
    state=_PipelineState,
    store=_store,
    shapes=lambda pipeline, state: {},
    restore=_restore,
    children=_children,
    own_parameters=("steps",),
)
TABLE_PIPELINE = replace(PIPELINE, estimator=TablePipeline)
