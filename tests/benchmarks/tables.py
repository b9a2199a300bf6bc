"""From a raw table to a model, on eleven public tables in $RMT_DASK_DATA/tables/.

Each table is split five times into three quarters and one quarter: by group, forward in time, or at
random with the copies of a row on one side. All contenders get the same three quarters. Ours is
``rmt-dask fit`` with its defaults. Arguments name some tables or parts.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from click.testing import CliRunner
from harness import agree, race, report
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

import rmt_dask as rmt
from rmt_dask.cli.main import main

TABLES = {
    "iris.csv": {"target": "species"},
    "concrete.csv": {"target": "strength"},
    "whitewines.csv": {"target": "quality"},
    "penguins.csv": {"target": "species"},
    "mpg.csv": {"target": "mpg"},
    "credit.csv": {"target": "default"},
    "abalone.csv": {"target": "9", "header": False},
    "mammography.csv": {"target": "7", "header": False},
    "economics.csv": {"target": "unemploy", "order": "date"},
    "grunfeld.csv": {"target": "invest", "groups": "firm"},
    "diamonds.csv.gz": {"target": "price"},
}
PEAK = """import re, sys; from rmt_dask.cli.main import main; main(standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
SPLITS = 5
SEARCHED, FITTED = 3000, 12_000  # rows on which the RBF kernel is tuned, and then trained


def read(name):
    path = Path(os.environ["RMT_DASK_DATA"], "tables", name)
    if TABLES[name].get("header", True):
        return pd.read_csv(path, keep_default_na=False, na_values=["", "NA"])
    return pd.read_csv(path, header=None).rename(columns=lambda i: str(i + 1))


def units(table, options):
    """Rows that must stay on one side. A row that fills a tenth of the table is no mere copy."""
    if "groups" in options:
        return pd.factorize(table[options["groups"]])[0]
    copies = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    is_common = np.bincount(copies)[copies] > len(table) / 10
    return np.where(is_common, len(table) + np.arange(len(table)), copies)


def split(table, options, seed):
    if "order" in options:
        stop = len(table) * (10 - seed) // 10
        return table[: stop * 3 // 4], table[stop * 3 // 4 : stop]
    splitter = GroupShuffleSplit(1, test_size=0.25, random_state=seed)
    train, test = next(splitter.split(table, groups=units(table, options)))
    return table.iloc[np.random.default_rng(seed).permutation(train)], table.iloc[test]


def ours(train, options):
    """What the command prints, and the model that it saves."""
    flags = [f"--{name}={value}" for name, value in options.items() if name != "header"]
    with tempfile.TemporaryDirectory() as folder:
        train.to_csv(f"{folder}/train.csv", index=False)
        command = ["fit", f"{folder}/train.csv", "-o", f"{folder}/model", "--json", *flags]
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        return SimpleNamespace(**json.loads(result.stdout)), rmt.load_model(f"{folder}/model")


def tuned_rbf(X, Y, folds, groups):
    grid = {
        "alpha": np.logspace(-4, 1, 6),
        "gamma": np.array([0.01, 0.03, 0.1, 0.3, 1, 3]) / X.shape[1],
    }
    search = GridSearchCV(
        KernelRidge(kernel="rbf"), grid, cv=folds, scoring="neg_mean_squared_error", refit=False
    )
    search.fit(X[:SEARCHED], Y[:SEARCHED], groups=groups if groups is None else groups[:SEARCHED])
    return KernelRidge(kernel="rbf", **search.best_params_).fit(X[:FITTED], Y[:FITTED])


def rivals(train, test, options, classes):
    """Each one's predictions, from scikit-learn alone."""
    target, dropped = options["target"], [*options.values(), "name"]
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    X = encode.fit_transform(train.drop(columns=dropped, errors="ignore"))
    X_test, y = encode.transform(test), train[target].to_numpy()
    Y = y[:, None] == np.array(classes) if classes else y[:, None]
    mean, forward = Y.mean(axis=0), "order" in options
    folds = TimeSeriesSplit(3) if forward else GroupKFold(3)
    rbf = tuned_rbf(X, Y - mean, folds, None if forward else units(train, options))
    ridge = RidgeCV(np.logspace(-4, 4, 17)).fit(X, Y - mean)
    outputs = {"rbf": rbf.predict(X_test), "ridge": ridge.predict(X_test)}
    outputs = {k: v.reshape(len(test), -1) + mean for k, v in outputs.items()}
    found = {
        k: np.array(classes)[v.argmax(axis=1)] if classes else v[:, 0] for k, v in outputs.items()
    }
    boosting = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return found | {"boosting": boosting(random_state=0).fit(X, y).predict(X_test)}


def stderr(losses, groups):
    sums = pd.Series(losses - losses.mean()).groupby(groups).sum()
    return np.sqrt(len(sums) / (len(sums) - 1) * (sums**2).sum()) / len(losses)


def one_run(table, options, seed, *, with_rivals=True):
    """Errors are MSEs, or error rates."""
    train, test = split(table, options, seed)
    start = time.perf_counter()
    choice, model = ours(train, options)
    row, y = {"seconds": time.perf_counter() - start}, test[options["target"]].to_numpy()
    classes = list(getattr(model, "classes_", []))
    loss = (lambda found: 1.0 * (found != y)) if classes else (lambda found: (found - y) ** 2)
    losses = loss(model.predict(test))
    groups = np.arange(len(y)) * 3 // len(y) if "order" in options else units(test, options)
    row |= {"real": losses.mean(), "is_rate": bool(classes), "tested": len(y)}
    if classes:
        row["predicted"], own = 1 - choice.metrics["accuracy"], choice.metrics_stderr["accuracy"]
    else:
        row["predicted"], own = choice.error, choice.error_stderr
        lower, upper = model.predict_interval(test)
        row["covered"] = np.mean((lower <= y) & (y <= upper))
    row["within"] = abs(row["real"] - row["predicted"]) <= 2 * np.hypot(own, stderr(losses, groups))
    row["warned"] = any("outside the training data" in note for note in choice.notes)
    row["pick"] = f"{choice.sigma} {choice.transform} n={choice.n} gamma={choice.gamma:.2g}"
    if with_rivals:
        row |= {k: loss(found).mean() for k, found in rivals(train, test, options, classes).items()}
    return row


def accuracy(names):
    rows = []
    for name in names:
        table = read(name)
        rows += [one_run(table, TABLES[name], seed) | {"table": name} for seed in range(SPLITS)]
        print(
            pd.DataFrame(rows[-SPLITS:]).drop(columns=["is_rate", "tested"]).to_string(), flush=True
        )
    runs = pd.DataFrame(rows)
    means = runs.groupby("table", sort=False).mean(numeric_only=True)
    errors = means[["predicted", "real", "rbf", "ridge", "boosting"]]
    shown = np.sqrt(errors).where(means.is_rate == 0, errors)  # RMSE, or the error rate
    print(
        shown.join(means[["within", "covered", "seconds"]]).to_string(float_format="{:.4g}".format)
    )
    # Half a wrong row in all the splits together keeps a clean score from dividing by zero.
    shown = shown.add(means.is_rate / means.tested / SPLITS / 2, axis=0)
    for rival in ("rbf", "ridge", "boosting"):
        ratio = np.exp(np.log(shown.real / shown[rival]).mean())
        report(
            f"our error over {rival}'s, geometric mean",
            ratio,
            most=1.03 if rival == "rbf" else None,
        )
    report("runs predicted within two standard errors", runs.within.mean(), least=0.9)
    report(
        "coverage of the 90% intervals, mean over runs", runs.covered.mean(), least=0.87, most=0.93
    )
    covered = runs.dropna(subset="covered")
    report(
        "the same, over all test rows",
        np.average(covered.covered, weights=covered.tested),
        least=0.87,
        most=0.93,
    )
    for name, some in runs[runs.table.isin(["grunfeld.csv", "economics.csv"])].groupby("table"):
        limits = {"least": 0.5, "most": 2} if name == "grunfeld.csv" else {}
        detail = f"{some.warned.sum()} of {SPLITS} say that the future lies outside"
        report(
            f"real over predicted MSE, {name}",
            (some.real / some.predicted).median(),
            **limits,
            detail=detail * (not limits),
        )


def cpu_seconds(function):
    time.sleep(0.3)  # the last contender's BLAS threads spin for a moment
    start = time.process_time()
    function()
    return time.process_time() - start


def speed():
    """The search runs on one BLAS thread, where it takes the least CPU time."""
    for name in ("whitewines.csv", "abalone.csv", "credit.csv"):
        table, target = read(name).sample(1000, random_state=0), TABLES[name]["target"]
        data = rmt.datasets.from_arrays(table.drop(columns=target), table[target], test_size=0)
        X = StandardScaler().fit_transform(pd.get_dummies(table.drop(columns=target)))
        grid = {"alpha": [0.01, 0.1, 1, 10], "gamma": np.array([0.1, 0.3, 1]) / X.shape[1]}
        search = partial(GridSearchCV(KernelRidge(kernel="rbf"), grid, cv=3).fit, X, table[target])
        seconds = []
        for _ in range(5):
            with threadpool_limits(1):
                baseline = cpu_seconds(search)
            seconds.append([cpu_seconds(partial(rmt.recommend, data)), baseline])
        own, baseline = np.median(seconds, axis=0)
        detail = f"{own:.2f} s against {baseline:.2f} s"
        report(
            f"CPU time of recommend over the RBF search, {name}",
            own / baseline,
            most=3,
            detail=detail,
        )


def streaming():
    table, peaks = read("diamonds.csv.gz"), []
    with tempfile.TemporaryDirectory() as folder:
        table[::20].to_csv(f"{folder}/train.csv", index=False)
        command = [sys.executable, "-c", PEAK]
        fit = [
            "fit",
            f"{folder}/train.csv",
            "--target=price",
            "--max-n=512",
            "-o",
            f"{folder}/model",
        ]
        subprocess.run([*command, *fit], check=True, capture_output=True)
        for copies in (2, 20):
            pd.concat([table] * copies).to_csv(f"{folder}/new.csv", index=False)
            predict = [
                "predict",
                f"{folder}/model",
                f"{folder}/new.csv",
                "-o",
                f"{folder}/{copies}.csv",
            ]
            done = subprocess.run([*command, *predict], check=True, capture_output=True, text=True)
            peaks.append(int(done.stdout.split()[-1]) / 1000)
    detail = f"{peaks[1]:.0f} MB for {20 * len(table):,} rows, against {peaks[0]:.0f} MB"
    report(
        "peak memory of predict on ten times the rows",
        peaks[1] / peaks[0],
        most=1.05,
        detail=detail,
    )


def wide_predict():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(950, 301))).add_prefix("x")
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := f"{folder}/wide.csv", index=False)
        fit = ["fit", path, "--target=x300", "--max-n=256", "--sigma=relu", "-o", f"{folder}/model"]
        CliRunner().invoke(main, fit, catch_exceptions=False)
        model = rmt.load_model(f"{folder}/model")
        seconds, found = race(
            {
                "ours": lambda: CliRunner().invoke(main, ["predict", f"{folder}/model", path]),
                "pandas": lambda: model.predict(pd.read_csv(path)),
            }
        )
    agree(pd.read_csv(io.StringIO(found["ours"].stdout)).prediction, found["pandas"], 1e-9)
    report("seconds to predict 950 rows of 300 floats", seconds["ours"], most=1)
    report("the same, over pandas and the loaded model", seconds["ours"] / seconds["pandas"])


def doubled():
    for name in ("concrete.csv", "mpg.csv", "credit.csv"):
        table = pd.concat([read(name)] * 2)
        runs = pd.DataFrame(
            one_run(table, TABLES[name], s, with_rivals=False) for s in range(SPLITS)
        )
        ratio = (runs.real / runs.predicted).median()
        report(
            f"real over predicted error, {name} with every row doubled", ratio, least=0.5, most=2
        )


if __name__ == "__main__":
    parts = {"speed": speed, "streaming": streaming, "wide": wide_predict, "doubled": doubled}
    chosen = sys.argv[1:] or [*parts, *TABLES]
    for part in parts.keys() & chosen:
        parts[part]()
    if names := [name for name in chosen if name not in parts]:
        accuracy(names)
