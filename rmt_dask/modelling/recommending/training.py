"""The recommended pipeline, and fitting it to a data set's own rows."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ...datasets import dependence
from ...datasets.preprocessing import CENTRING_TARGETS
from ...datasets.source import Split, encode
from ...datasets.specification import DataSpecification
from ...datasets.tables.encoding import EncodedTable
from ...linalg.arrays import Array
from ...readouts.held_out import HeldOut
from ..estimators.classifier import RandomFeatureClassifier
from ..estimators.features import RandomFeatureRegressor
from ..estimators.intervals import Calibration
from ..estimators.tables import Quantiles, TableEncoder, TablePipeline
from ..estimators.transformers import Preprocessor
from .confirmation import in_blocks


def _encoder(data_spec: DataSpecification) -> tuple[str, TableEncoder]:
    return "encode", TableEncoder((data_spec.report and data_spec.report.date_formats) or None)


def pipeline(data_spec: DataSpecification, p: int, transform: str, **network: Any) -> TablePipeline:
    """Express what a sweep does to this data set as unfitted scikit-learn steps."""
    kind = RandomFeatureClassifier if data_spec.classes else RandomFeatureRegressor
    centres = data_spec.preprocess in CENTRING_TARGETS
    is_encoded = data_spec.source.is_encoded
    # Other training rows may have other categories, and so another number of features.
    kept = None if is_encoded and p == data_spec.width(p) else p
    steps: list[tuple[str, Any]] = [_encoder(data_spec)] if is_encoded else []
    if transform == "quantile":
        steps.append(("quantiles", Quantiles()))
    scale = Preprocessor(data_spec.preprocess, kept, data_spec.reduce, keep_indicators=is_encoded)
    steps.append(("preprocess", scale))
    return TablePipeline(
        [*steps, ("model", kind(**network, fit_intercept=False, center_targets=centres))]
    )


def feature_names(data_spec: DataSpecification) -> list[str]:
    """Return the names of the encoded columns, if they have any."""
    if isinstance(data_spec.source, EncodedTable):
        return data_spec.source.encoding.feature_names
    return data_spec.report.features if data_spec.report else []


def _rows(
    data_spec: DataSpecification, split: Split, span: slice, p: int
) -> tuple[pd.DataFrame, Array]:
    X, y = data_spec.raw(split, span, p)
    is_frame = isinstance(X, pd.DataFrame)
    return X if is_frame else pd.DataFrame(X, columns=feature_names(data_spec) or None), y


def _with_encoder(unfitted: TablePipeline, data_spec: DataSpecification) -> TablePipeline:
    """Copy a pipeline, with an encoder in front to find its columns and fill later gaps."""
    steps = clone(unfitted).steps
    return TablePipeline(steps if steps[0][0] == "encode" else [_encoder(data_spec), *steps])


def on_the_test_set(
    unfitted: TablePipeline, data_spec: DataSpecification, p: int, T: int
) -> HeldOut:
    """Fit on the training rows, and predict the test rows that are no copies of those."""
    train, test = data_spec.spans(T)
    model = _with_encoder(unfitted, data_spec).fit(*_rows(data_spec, *train, p))
    outputs = model[-1]._outputs(model[:-1].transform(_rows(data_spec, *test, p)[0]))
    outputs, source = outputs.reshape(len(outputs), -1), data_spec.source
    X_train, Y_train = source.ordered(*train, p, data_spec.seed)
    X_test, Y_test = source.ordered(*test, p, data_spec.seed)
    X, Y = np.vstack([X_train, X_test]), np.vstack([Y_train, Y_test])
    if source.classes:  # the model sorts its classes, and may lack one
        own = model[-1].classes_.tolist()
        votes = np.hstack([1 - outputs, 1 + outputs]) / 2 if len(own) == 2 else outputs
        outputs = votes @ encode(
            np.array([source.classes.index(k) for k in own]), len(source.classes)
        )
    units, labels = dependence.find_copies(X, Y)[0][T:], source.labels(*test, data_spec.seed)
    is_new = units >= T
    if source.dependence == "order":
        units = in_blocks(len(units))
    elif labels is not None:
        units = labels
    return HeldOut(Y[T:][is_new], outputs[is_new], np.ones(is_new.sum()), units[is_new])


def on_all_rows(
    unfitted: TablePipeline, data_spec: DataSpecification, p: int, T: int, forward: HeldOut | None
) -> TablePipeline:
    """Fit on the training and test rows. With an order, ``forward`` predictions calibrate it."""
    source, spans = data_spec.source, data_spec.spans(T)[: 2 if data_spec.source.test_size else 1]
    frames, targets = zip(*(_rows(data_spec, *span, p) for span in spans), strict=True)
    # Joining two files' categories gives plain text if their levels differ.
    text = dict.fromkeys(frames[0].select_dtypes("category"), "category")
    X, y, groups = pd.concat(frames, ignore_index=True).astype(text), np.concatenate(targets), None
    if source.dependence == "groups":  # in a test file, each row is a group of its own
        labels = [source.labels(*span, data_spec.seed) for span in spans]
        known = [some for some in labels if some is not None]
        groups = np.concatenate([*known, -1 - np.arange(len(y) - sum(map(len, known)))])
    model: TablePipeline = _with_encoder(unfitted, data_spec)._fit_groups(X, y, groups)
    if source.dependence == "order" and forward is not None:
        if source.test_size:
            latest = on_the_test_set(unfitted, data_spec, p, T)
            forward = HeldOut.joined([forward, latest._replace(units=-1 - latest.units)])
        model[-1]._calibration = Calibration(forward)
    return model
