"""``TableRegressor`` and ``TableClassifier`` with their defaults, beside gradient boosting.

Each table is split five times, or twenty if it is small and has no order. All contenders get the
same rows and columns. Arguments name some tables, or ``known`` or ``fresh`` for all of those.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from harness import report
from public_tables import FRESH, KNOWN, read, split, units
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import rmt_dask as rmt

SPLITS, SPLITS_OF_FEW_ROWS, FEW_ROWS = 5, 20, 500
MOST_CATEGORIES = 255  # that boosting takes


def for_rivals(table, task):
    """Type the inputs as scikit-learn needs them: dates as days, and text as categories."""
    X = table.drop(columns=task.target)
    if task.order:
        X[task.order] = (pd.to_datetime(X[task.order]) - pd.Timestamp(0)).dt.days
    text = X.select_dtypes(exclude="number").nunique()
    X = X.drop(columns=text.index[text > MOST_CATEGORIES])
    return X.astype(dict.fromkeys(text.index[text <= MOST_CATEGORIES], "category"))


def rivals(has_classes):
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encode = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    linear = LogisticRegression(max_iter=2000) if has_classes else RidgeCV(np.logspace(-4, 4, 17))
    boosting = HistGradientBoostingClassifier if has_classes else HistGradientBoostingRegressor
    return {"linear": make_pipeline(encode, linear), "boosting": boosting(random_state=0)}


def stderr(losses, groups):
    sums = pd.Series(losses - losses.mean()).groupby(groups).sum()
    return np.sqrt(len(sums) / (len(sums) - 1) * (sums**2).sum()) / len(losses)


def calibration_error(model, X, y):
    """In ten equal bins of the chance of the second class or, among more, of the likeliest."""
    chances = model.predict_proba(X)
    chosen = np.ones(len(y), int) if chances.shape[1] == 2 else chances.argmax(axis=1)
    said = chances[np.arange(len(y)), chosen]
    gaps = said - (model.classes_[chosen] == y)
    return np.abs(np.bincount((10 * said).astype(int).clip(max=9), gaps)).sum() / len(y)


def promise(model, task):
    """Return the MSE or the error rate that the report gives for such rows, and its deviation."""
    said = model.report_.harder.get(task.groups) or vars(model.report_)
    if "accuracy" in said["metrics"]:
        return 1 - said["metrics"]["accuracy"], said["metrics_stderr"]["accuracy"]
    return said["error"], said["error_stderr"]


def one_run(table, task, seed):
    """Errors are MSEs, or error rates."""
    train, test = split(table, task, seed)
    y_train, y = train[task.target].to_numpy(), test[task.target].to_numpy()
    has_classes = y.dtype.kind not in "if" or table[task.target].nunique() == 2
    start = time.perf_counter()
    model = rmt.TableClassifier() if has_classes else rmt.TableRegressor()
    model.fit(train.drop(columns=task.target), y_train)
    row = {"seconds": time.perf_counter() - start, "is_rate": has_classes, "tested": len(y)}

    def loss(found):
        return 1.0 * (found != y) if has_classes else (found - y) ** 2

    answers = model.predict_table(test)
    losses, (promised, own) = loss(answers.prediction.to_numpy()), promise(model, task)
    groups = np.arange(len(y)) * 3 // len(y) if task.order else units(test, task)
    row |= {"promised": promised, "real": losses.mean()}
    row["within"] = abs(row["real"] - promised) <= 2 * np.hypot(own, stderr(losses, groups))
    if has_classes:
        row["calibration"] = calibration_error(model, test, y)
    else:
        fifths = pd.qcut(answers.prediction.rank(method="first"), 5, labels=False)
        covered = ((answers.lower <= y) & (y <= answers.upper)).groupby(fifths).mean()
        row |= {f"fifth {i + 1}": share for i, share in covered.items()}
    X = for_rivals(table, task)
    for name, rival in rivals(has_classes).items():
        row[name] = loss(rival.fit(X.loc[train.index], y_train).predict(X.loc[test.index])).mean()
        if has_classes:
            row[f"{name} calibration"] = calibration_error(rival, X.loc[test.index], y)
    return row


def summarise(runs):
    means = runs.groupby("table", sort=False).mean()
    errors = means[["promised", "real", "linear", "boosting"]]
    shown = np.sqrt(errors).where(means.is_rate == 0, errors)  # RMSE, or the error rate
    # Half a wrong row in all the splits together keeps a clean score from dividing by zero.
    safe = shown.add(
        means.is_rate / means.tested / runs.table.value_counts()[means.index] / 2, axis=0
    )
    ratios, fifths = safe.real / safe.boosting, means.filter(like="fifth").dropna()
    columns = shown.assign(ratio=ratios).join(means[["within", "seconds"]])
    for part in (columns, fifths, means.filter(like="calibration").dropna()):
        print(part.to_string(float_format="{:.4g}".format))
    report("our error over boosting's, geometric mean", np.exp(np.log(ratios).mean()), most=0.95)
    report("the same, median", ratios.median())
    report("the same, worst table", ratios.max(), most=1.12, detail=ratios.idxmax())
    report("over the linear model's, worst table", (safe.real / safe.linear).max())
    report("runs within two standard errors of the promise", means.within.mean(), least=0.9)
    if fifths.size:
        least, most = fifths.min(axis=1), fifths.max(axis=1)
        report("least coverage in a fifth", least.min(), least=0.84, detail=least.idxmin())
        report("greatest coverage in a fifth", most.max(), most=0.96, detail=most.idxmax())
    if "calibration" in means:
        excess = means.calibration - means.filter(like=" calibration").min(axis=1)
        report("calibration error over the better rival's", excess.max(), most=0.02)


if __name__ == "__main__":
    warnings.simplefilter("ignore", rmt.DataWarning)
    sets = {"known": KNOWN, "fresh": FRESH}
    named = {name: (KNOWN | FRESH)[name] for name in sys.argv[1:] if name not in sets}
    for tasks in [*(sets[name] for name in sys.argv[1:] or sets if name in sets), named]:
        rows = []
        for name, task in tasks.items():
            table = read(task)
            count = SPLITS_OF_FEW_ROWS if len(table) < FEW_ROWS and not task.order else SPLITS
            rows += [one_run(table, task, seed) | {"table": name} for seed in range(count)]
        if rows:
            summarise(pd.DataFrame(rows))
