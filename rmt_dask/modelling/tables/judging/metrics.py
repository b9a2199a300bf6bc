"""Honest predictions in a user's terms, each with its standard error."""

import numpy as np
from scipy import stats

from ....linalg.arrays import Array
from ....models.problem import class_codes
from ....readouts.held_out import HeldOut
from ...recommending.scores import Scores, scores, stderr_of_mean


def as_outputs(probabilities: Array) -> Array:
    """Put probabilities on the scale of the encoded classes, which is −1 to 1 for two."""
    return 2 * probabilities[:, 1:] - 1 if probabilities.shape[1] == 2 else probabilities


def _auc(codes: Array, probabilities: Array, units: Array) -> tuple[float, float]:
    """Return the mean AUC of each class against the rest, and DeLong's standard error."""
    areas, influences = [], []
    for code in np.unique(codes) if codes.min() < codes.max() else ():
        is_own, ranks = codes == code, stats.rankdata(probabilities[:, code])
        # Each row's share of the other side that it is ranked rightly against.
        shares, sizes = np.empty(len(codes)), np.where(is_own, is_own.sum(), (~is_own).sum())
        for side in (is_own, ~is_own):
            shares[side] = (ranks[side] - stats.rankdata(ranks[side])) / (~side).sum()
        shares[~is_own] = 1 - shares[~is_own]
        areas.append(shares[is_own].mean())
        influences.append((shares - areas[-1]) * len(codes) / sizes)
    if not areas:
        return np.nan, np.nan
    return float(np.mean(areas)), stderr_of_mean(np.mean(influences, axis=0), units)


def measure(Y: Array, predictions: Array, units: Array, *, has_classes: bool) -> Scores:
    """Score predicted targets, or the probabilities of classes."""
    outputs = as_outputs(predictions) if has_classes else predictions
    found = scores(HeldOut(Y, outputs, np.ones(len(Y)), units), has_classes)
    if has_classes:
        codes = class_codes(Y)
        surprises = -np.log(predictions[np.arange(len(Y)), codes].clip(np.finfo(float).tiny))
        found.metrics["auc"], found.metrics_stderr["auc"] = _auc(codes, predictions, units)
        found.metrics["log_loss"] = float(surprises.mean())
        found.metrics_stderr["log_loss"] = stderr_of_mean(surprises, units)
    return found
