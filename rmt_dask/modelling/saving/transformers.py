"""The entries of the transformers."""

from typing import Any

import numpy as np
from pydantic import Field

from ... import checks
from ...datasets import preprocessing
from ...datasets.tables.encoding import CYCLES, Column, Encoding
from ...linalg.arrays import Array
from ..estimators.inputs import seed_of
from ..estimators.tables import Quantiles, TableEncoder
from ..estimators.transformers import Preprocessor, RandomFeatures
from .entry import Contents, Count, Entry, Expected, Schema
from .probes import check_probe, probe_input

# W is drawn and not read, so the file's size does not bound it. This many take 32 GiB.
_MOST_WEIGHTS = 2**32


class _EncoderState(Schema):
    columns: tuple[Column, ...] = Field(min_length=1)


def _encoder_shapes(encoder: TableEncoder, state: _EncoderState) -> dict[str, Expected]:
    """Check the columns. They are all in the state, so there is no array."""
    inputs = set(getattr(encoder, "feature_names_in_", ()))
    for column in state.columns:
        has_all_fills = len(column.fills) == len(column.numeric_names)
        if column.name not in inputs or not has_all_fills or set(column.cycles) - CYCLES.keys():
            raise ValueError(f"the description of its column {column.name!r} is inconsistent")
    return {}


def _restore_encoder(encoder: TableEncoder, contents: Contents[_EncoderState]) -> None:
    encoder.encoding_ = Encoding(contents.state.columns)


TABLE_ENCODER = Entry(
    estimator=TableEncoder,
    state=_EncoderState,
    store=lambda encoder: Contents(_EncoderState(columns=encoder.encoding_.columns)),
    shapes=_encoder_shapes,
    restore=_restore_encoder,
)


class _QuantilesState(Schema):
    ranks: Count


def _store_quantiles(step: Quantiles) -> Contents[_QuantilesState]:
    return Contents(_QuantilesState(ranks=len(step.quantiles_)), {"quantiles": step.quantiles_})


def _quantiles_shapes(step: Quantiles, state: _QuantilesState) -> dict[str, Expected]:
    return {"quantiles": Expected((state.ranks, step.n_features_in_))}


def _restore_quantiles(step: Quantiles, contents: Contents[_QuantilesState]) -> None:
    step.n_quantiles = step.n_quantiles_ = contents.state.ranks
    step.references_ = np.linspace(0, 1, contents.state.ranks)
    step.quantiles_ = contents.arrays["quantiles"]


QUANTILES = Entry(
    estimator=Quantiles,
    state=_QuantilesState,
    store=_store_quantiles,
    shapes=_quantiles_shapes,
    restore=_restore_quantiles,
)


def _store_preprocessor(step: Preprocessor) -> Contents[Schema]:
    # In an old pickle, the mean and the gain may be single numbers.
    transform, zeros = step.map_, np.zeros(step.n_features_in_)
    arrays = {"mean": transform.mean + zeros, "gain": transform.gain + zeros}
    if transform.projection is not None:
        arrays["projection"] = transform.projection
    return Contents(Schema(), arrays | {"scale": np.array(transform.scale)})


def _preprocessor_shapes(step: Preprocessor, state: Schema) -> dict[str, Expected]:
    checks.choice("preprocess", step.preprocess, preprocessing.PREPROCESS)
    checks.choice("reduce", step.reduce, preprocessing.REDUCE)
    width = step.n_features_in_
    p = width if step.p is None else checks.whole("p", step.p)
    shapes = {
        "mean": Expected((width,)),
        "gain": Expected((width,), nonnegative=True),
        "scale": Expected((), nonnegative=True),
    }
    return shapes if p == width else shapes | {"projection": Expected((width, p))}


def _restore_preprocessor(step: Preprocessor, contents: Contents[Schema]) -> None:
    arrays = contents.arrays
    step.map_ = preprocessing.Transform(
        arrays["mean"], arrays["gain"], arrays.get("projection"), float(arrays["scale"])
    )


PREPROCESSOR = Entry(
    estimator=Preprocessor,
    state=Schema,
    store=_store_preprocessor,
    shapes=_preprocessor_shapes,
    restore=_restore_preprocessor,
)


class _FeaturesState(Schema):
    seed: int = Field(ge=0, strict=True)  # that was used, which a random_state may have drawn


def check_seed(estimator: Any, seed: int) -> None:
    """Refuse parameters that name another seed. A generator has moved on since it gave one."""
    is_drawn = isinstance(estimator.random_state, np.random.Generator | np.random.RandomState)
    if not is_drawn and seed_of(estimator) != seed:
        raise ValueError("its parameters do not give the network that was trained")


def _probe(features: RandomFeatures, x: Array) -> Array:
    return np.asarray(features._features(x[None])[0])


def _store_features(features: RandomFeatures) -> Contents[_FeaturesState]:
    x = probe_input(features.n_features_in_)
    arrays = {"probe_input": x, "probe": _probe(features, x)}
    return Contents(_FeaturesState(seed=features._network.seed), arrays)


def check_weight_count(n: int, p: int) -> None:
    if n * p > _MOST_WEIGHTS:
        raise ValueError(f"its W has the shape {n, p}, past the limit of {_MOST_WEIGHTS:,} weights")


def _features_shapes(features: RandomFeatures, state: _FeaturesState) -> dict[str, Expected]:
    """The lengths of these two arrays confirm the shape of W, before it is drawn."""
    n, p = checks.size("n", features.n), features.n_features_in_
    check_weight_count(n, p)
    return {"probe_input": Expected((p,)), "probe": Expected((n,))}


def _restore_features(features: RandomFeatures, contents: Contents[_FeaturesState]) -> None:
    check_seed(features, contents.state.seed)
    features._draw(contents.state.seed)
    found = _probe(features, contents.arrays["probe_input"])
    check_probe("network", found, contents.arrays["probe"])


RANDOM_FEATURES = Entry(
    estimator=RandomFeatures,
    state=_FeaturesState,
    store=_store_features,
    shapes=_features_shapes,
    restore=_restore_features,
)
