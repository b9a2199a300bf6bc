"""The program that release 0.2 ran to write this folder. The tests import its sweeps."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import rmt_dask as rmt

FOLDER = Path(__file__).parent
D = rmt.datasets


def samples(rows=60):
    """Made-up samples that need no random generator."""
    X = np.sin(np.arange(rows * 4).reshape(rows, 4) ** 2 * 0.37)
    return X, np.cos(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * np.sin(np.arange(rows) * 7.7)


def sweeps(grown=False, left_out_in_order=False):
    """One sweep of each kind, and one for each thing that a format 2 store can hold."""
    X, y = samples()
    data, classes = D.from_arrays(X, y), D.from_arrays(X, np.where(y > 0.5, "high", "low"))
    copies = D.from_arrays(np.repeat(X[:30], 2, axis=0), np.repeat(y[:30], 2))
    ordered = D.from_arrays(X, y, order=np.arange(60))
    n, ridge = ([10, 20, 30], [0.1, 0.5, 1]) if grown else ([10, 30], [0.1, 1])
    few = ["test_mse_theory", "loo_mse_theory", "test_mse_empirical"]
    laws = {"weights": ["gaussian", "rademacher"]}
    return {
        "sweep": rmt.Sweep(classes, ["relu", "erf"], ridge=ridge, n=n, seed=[0, 1]),
        "weights": rmt.Sweep(data, ["relu", "linear"], 0.1, n, seed=0, over=laws, variables=few),
        "logistic": rmt.Sweep(classes, "relu", 0.1, n, seed=0, loss="logistic"),
        "layers": rmt.Sweep(data.through("relu", 6), "erf", 0.1, n, seed=0, variables=few),
        "ordered": rmt.Sweep(
            ordered, "relu", ridge=1, n=n, seed=0, variables=few if left_out_in_order else few[::2]
        ),
        "kernel": rmt.KernelSweep(copies, "gaussian", ridge, over={"length": [1, 2]}),
        "spectrum": rmt.SpectrumSweep(
            data, "relu", n=n, eigenvalue=[0.1, 1], seed=0, over={"scale": [1, 2]}
        ),
        "forecast": rmt.ForecastSweep(D.from_arrays(*samples(200)), "relu", 0.1, n, T=[200, 400]),
        "population": rmt.PopulationSweep(
            [rmt.Population.power_law(1.5, 0.4, 0.1), rmt.Population.isotropic("relu", 20)],
            0.1,
            n,
            T=[50, 100],
        ),
        "reservoir": rmt.ReservoirSweep(
            D.narma10(120, test_size=30, washout=10), "tanh(bias=0.2)", 0.1, n, 0.3, seed=0
        ),
    }


def houses():
    X, y = samples(80)
    frame = pd.DataFrame({"area": 100 + 30 * X[:, 0], "rooms": (3 + 2 * X[:, 1]).round()})
    frame["town"] = np.array(["Ash", "Elm", "Oak"])[np.arange(80) ** 2 % 7 % 3]
    frame["sold"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(80) * 37 % 80 * 11, "D")
    frame["garden"] = X[:, 3] > 0
    frame.loc[::9, "rooms"] = np.nan
    return frame, pd.Series(200 + 50 * y, name="price")


def outputs(model, X):
    names = ("decision_function", "predict", "transform")
    return np.asarray(getattr(model, next(name for name in names if hasattr(model, name)))(X))


def pickles():
    from sklearn.pipeline import make_pipeline

    (X, y), (frame, price) = samples(), houses()
    labels, new = np.where(y > 0.5, "high", "low"), X[:5] / 2
    on_arrays = [
        rmt.RandomFeatureRegressor(n=20).fit(X, y),
        rmt.RandomFeatureRegressor("tanh(bias=1)", n=80, weights="uniform").fit(X, y),
        rmt.RandomFeatureRegressor("paired_fourier", n=20).fit(X, y, groups=np.arange(60) // 3),
        rmt.RandomFeatureClassifier(n=20, class_weight="balanced").fit(X, labels),
        rmt.RandomFeatureClassifier(n=20, gamma=0.1, loss="logistic").fit(X, labels),
        rmt.RandomFeatureClassifier(n=20, gamma=0.1, loss="hinge").fit(X, labels),
        rmt.KernelRidgeRegressor().fit(X, y),
        rmt.KernelRidgeRegressor("thin_plate").fit(X, y),
        rmt.KernelRidgeRegressor("gelu").fit(X, y),
        rmt.EchoStateRegressor(n=20, washout=5).fit(X, y),
        rmt.RandomFeatures("fourier", n=6).fit(X),
        rmt.Preprocessor().fit(X),
    ]
    table = D.from_arrays(frame, price, test_size=0)
    choice = rmt.recommend(table, n=[16, 32], transforms=True)
    on_frames = [
        rmt.TableEncoder().fit(frame),
        make_pipeline(rmt.TableEncoder(), rmt.Preprocessor(), rmt.RandomFeatureRegressor(n=20)).fit(
            frame, price
        ),
        choice.fit(table),
    ]
    data = [
        D.from_arrays(X, y),
        D.from_arrays(X, labels, groups=np.arange(60) // 3, reduce="pca"),
        D.from_arrays(frame, price),
        D.from_arrays(frame, price, order="sold"),
        D.from_file(FOLDER / "houses.csv", "price"),
        D.from_arrays(X, y).through("relu", 6),
        D.teacher("relu", test_size=10, covariance="power_law(capacity=1.5, source=0.4)"),
        D.gaussian_mixture(test_size=10),
    ]
    others = [D.from_kernel(X @ X.T, y), D.narma10(60, test_size=10, washout=5)]
    return {
        "arrays": (new, [(model, outputs(model, new)) for model in on_arrays]),
        "frames": [(model, outputs(model, frame[:5])) for model in on_frames],
        "data": [(one, one.load(3, 5)) for one in data],
        "kernel": (others[0], rmt.KernelSweep(others[0], "precomputed", 1).run().test_mse.item()),
        "series": (others[1], others[1].raw()),
    }


if __name__ == "__main__":
    from rmt_dask.cli.main import main

    def command(text):
        main(text.split(), standalone_mode=False)

    assert rmt.__version__.startswith("0.2.") and Path.cwd().samefile(FOLDER)
    FOLDER = Path()  # so that no path of the machine goes into a file
    pd.concat(houses(), axis=1).to_csv("houses.csv", index=False)
    for name, sweep in sweeps(left_out_in_order=True).items():
        sweep.run(f"{name}.zarr")
    for target in ("price", "town"):
        command(f"fit houses.csv --target {target} -o {target}-model")
        command(f"predict {target}-model houses.csv -o {target}-predictions.csv")
    with pd.option_context("future.infer_string", False):  # which every pandas can unpickle
        Path("pickles.pkl").write_bytes(pickle.dumps(pickles(), protocol=4))
