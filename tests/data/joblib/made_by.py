"""Releases 0.1 and 0.2 each ran this: python made_by.py FILE"""

import sys

import joblib
import numpy as np
import pandas as pd

import rmt_dask as rmt

if __name__ == "__main__":
    pd.set_option("future.infer_string", False)  # which every pandas can unpickle
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X[:, 0] + abs(X[:, 1])
    model = rmt.RandomFeatureRegressor(n=8).fit(X, y)
    choice = rmt.recommend(rmt.datasets.from_arrays(X, y), "relu", gamma=[0.01, 0.1], n=8)
    kept = {"X": X, "y": y, "model": model, "predictions": model.predict(X)}
    joblib.dump(kept | {"recommendation": choice}, sys.argv[1], compress=3)
