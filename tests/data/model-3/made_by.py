"""The first code that wrote model format 3 ran this: python made_by.py FOLDER

It makes only the examples that the folder lacks. So a new kind adds its example here, and runs it.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

import rmt_dask as rmt
from rmt_dask.modelling.estimators.tables import Quantiles, TablePipeline

METHODS = "predict", "predict_interval", "predict_proba", "transform"


def table(rows):
    """Return made-up rows, which depend on no random generator."""
    steps = np.arange(rows)
    return pd.DataFrame({"a": np.sin(steps).round(3), "b": steps % 5 / 4, "c": steps % 3 - 1.0})


def outputs(model):
    new = table(15)[12:]
    return {m: np.asarray(getattr(model, m)(new)).tolist() for m in METHODS if hasattr(model, m)}


def examples():
    X = table(12)
    y, labels = X.a + X.b**2, np.array(["low", "mid", "high"])[np.arange(12) % 3]
    network = rmt.RandomFeatureRegressor("erf(bias=1)", 4, random_state=np.random.default_rng(0))
    inner = Pipeline([("ranks", Quantiles()), ("skip", "passthrough")])
    steps = [("encode", rmt.TableEncoder()), ("inner", inner), ("scale", rmt.Preprocessor(p=2))]
    pipeline = TablePipeline([*steps, ("model", network)]).fit(X, y)
    pipeline.about_ = {"targets": ["y"]}
    logistic = rmt.RandomFeatureClassifier(n=4, gamma=0.1, loss="logistic", class_weight={True: 2})
    return {
        "pipeline": pipeline,
        "features": rmt.RandomFeatures("fourier", 4).set_output(transform="pandas").fit(X),
        "classifier": rmt.RandomFeatureClassifier(n=4).fit(X, labels),
        "logistic": logistic.fit(X, y > 0.4),
        "kernel": rmt.KernelRidgeRegressor("thin_plate", 0.1).fit(X, np.c_[y, y**2]),
        "echo-state": rmt.EchoStateRegressor(n=4, gamma=0.01, leak=0.5).fit(X, y),
        "table-regressor": rmt.TableRegressor(max_n=8).fit(table(60), np.exp(3 * table(60).a)),
        "table-classifier": rmt.TableClassifier(max_n=8).fit(X, labels),
    }


if __name__ == "__main__":
    for name, model in examples().items():
        path = Path(sys.argv[1], name)
        if not path.exists():
            rmt.save_model(model, path)
            path.with_suffix(".json").write_text(json.dumps(outputs(model)) + "\n")
