"""The last code that wrote model format 2 ran this: python made_by.py FOLDER"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from sklearn.pipeline import Pipeline

import rmt_dask as rmt
from rmt_dask.cli.main import main

if __name__ == "__main__":
    folder, rng = Path(sys.argv[1]), np.random.default_rng(0)
    area, town = rng.lognormal(4, 2, 40).round(1), rng.choice(["Ely", "Hove", "Rye"], 40)
    sold = pd.date_range("2021-03-01 00:30", periods=40, freq="7h").strftime("%Y-%m-%dT%H:%M+09:00")
    price = (50 * np.log(area) + 30 * (town == "Ely") + 5 * rng.normal(size=40)).round(2)
    table = pd.DataFrame({"area": area, "town": town, "sold": sold, "price": price})
    table.loc[::9, "area"] = np.nan
    table.to_csv(folder / "houses.csv", index=False)
    for target in ("price", "town"):
        path = folder / target
        fit = f"fit {folder}/houses.csv --target {target} -o {path} --max-n 16"
        for command in (fit, f"predict {path} {folder}/houses.csv -o {path}.csv"):
            result = CliRunner().invoke(main, command.split())
            assert result.exit_code == 0, result.output

    # A pipeline with no encoder and no names, but a projection, two targets and a random_state.
    X = rng.normal(size=(30, 3))
    network = rmt.RandomFeatureRegressor("fourier", 8, weights="uniform", random_state=5)
    steps = [("preprocess", rmt.Preprocessor("center", 2, "pca")), ("model", network)]
    rmt.save_model(Pipeline(steps).fit(X, np.abs(X[:, :2])), folder / "bare")
    bounds = rmt.load_model(folder / "bare").predict_interval(X[:4])
    found = {"X": X[:4], "bounds": np.array(bounds)}
    (folder / "bare.json").write_text(json.dumps({k: v.tolist() for k, v in found.items()}) + "\n")
