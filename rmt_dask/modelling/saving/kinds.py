"""The table of the estimators that a saved model may hold.

Each key is a ``kind`` in users' files, so it stays as it is when its class moves or is renamed.
"""

from typing import Any

from . import pipelines, predictors, tables, transformers
from .entry import Entry

KINDS: dict[str, Entry[Any]] = {
    "Pipeline": pipelines.PIPELINE,
    "TablePipeline": pipelines.TABLE_PIPELINE,
    "TableEncoder": transformers.TABLE_ENCODER,
    "Quantiles": transformers.QUANTILES,
    "Preprocessor": transformers.PREPROCESSOR,
    "RandomFeatures": transformers.RANDOM_FEATURES,
    "RandomFeatureRegressor": predictors.REGRESSOR,
    "RandomFeatureClassifier": predictors.CLASSIFIER,
    "KernelRidgeRegressor": predictors.KERNEL_RIDGE,
    "EchoStateRegressor": predictors.ECHO_STATE,
    "TableRegressor": tables.REGRESSOR,
    "TableClassifier": tables.CLASSIFIER,
}
