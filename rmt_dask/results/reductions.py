"""Summaries of results, which may be slices or have missing cells."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .. import checks
from ..cautions import warn
from ..models.losses import LOSSES
from ..sweeps import doubt
from ..sweeps.answers import Known, cell_dims
from ..sweeps.axes import SEEDS, listed
from ..sweeps.studies import studies_of, study_of, variables_of
from ..sweeps.study import Study
from ..sweeps.variables import TITLES, Variable
from .uncertainty import over_seeds, standard_error

_ESTIMATES = "", "_theory", "_empirical", "_corrected", "_mean", "_forecast", "_lower", "_upper"


def errors(ds: xr.Dataset) -> dict[str, str]:
    """Name the errors that a dataset may hold, a user's metrics too, with their titles."""
    titles = dict(TITLES)
    for study in studies_of(ds):
        for row in study.variables:
            if row.summary in ("predicted", "measured") and study.plot != "spectrum":
                titles.setdefault(row.quantity, row.quantity.replace("_", " ", 1))
    return titles


def is_to_be_minimised(ds: xr.Dataset, name: str) -> bool:
    """Tell whether a variable is an error on new samples, of which the least is the best."""
    tested = (error for error in errors(ds) if not error.startswith(("train", "squared_norm")))
    return any(name == error + suffix for error in tested for suffix in _ESTIMATES)


def judged(ds: xr.Dataset, *, leaves_out: bool = False) -> tuple[xr.DataArray | None, str]:
    """Return ``doubt.judge`` of a dataset. A merged one is in doubt where any of its parts is."""
    marks, lacking = None, ""
    verdicts = [doubt.judge(study, ds, leaves_out=leaves_out) for study in studies_of(ds)]
    for more, reason in verdicts:
        if more is not None:
            marks = more if marks is None else (marks | more).assign_attrs(marks.attrs)
            lacking = lacking or reason
    return verdicts[0] if marks is None else (marks, lacking)


def doubts(ds: xr.Dataset, *, leaves_out: bool = False) -> xr.DataArray | None:
    """Mark where the theory is in doubt for any data seed, or return None if nothing tells."""
    marks, _ = judged(ds, leaves_out=leaves_out)
    if marks is not None and "data_seed" in marks.dims:
        return marks.any("data_seed", keep_attrs=True)
    return marks


def doubtful(ds: xr.Dataset) -> xr.DataArray:
    """Mark the cells in doubt, and tell the user what is missing to judge them."""
    marks, lacking = judged(ds)
    if marks is None:
        raise ValueError(lacking)
    if lacking:
        warn(lacking)
    return marks


def with_answers(ds: xr.Dataset) -> xr.Dataset:
    """Bring the answers up to date, for a store that is old or whose run has not ended.

    A dataset that has the theory, but not all that it is judged by, stays as it is. So does one
    that merges two sweeps with answers, whose variables of the same name may be either's.
    """
    first, *others = [study.answers for study in studies_of(ds) if study.answers] or [()]
    for answer in () if others else first:
        value, _, seeds = names = [row.name for row in answer.variables]
        has_theory = f"{value}_theory" in ds
        can_tell = set(answer.needs) <= ds.keys() if has_theory else answer.simulated in ds
        if not can_tell or (value in ds and seeds not in ds):
            continue
        used = [name for name in (*answer.sources, *names) if name in ds]
        loaded = ds[used].compute().variables
        sources = {name: loaded[name] for name in used if name not in names}
        dims = cell_dims(sources.values())
        found = answer.of(Known.over(dims, sources))
        # An answer that more seeds now stand behind is out of date.
        is_new = ~(xr.Variable(dims, found[-1]).fillna(0) <= loaded.get(seeds, np.nan))
        for row, new in zip(answer.variables, found, strict=True):
            values = xr.Variable(dims, new, {"long_name": row.long_name})
            if row.name in ds:
                values = loaded[row.name].where(~is_new, values)
            ds = ds.assign({row.name: values})
    return ds


def is_unanswered(ds: xr.Dataset, name: str) -> xr.DataArray:
    """Mark the cells that were computed, and yet have nothing to vouch for this answer."""
    return ds[name].isnull() & ds.get(f"{name}_seeds", xr.DataArray()).notnull()


def is_unanswered_for_some_seed(ds: xr.Dataset, name: str) -> xr.DataArray:
    marks = is_unanswered(ds, name)
    return marks.any(marks.sizes.keys() & SEEDS)


def over_data_seeds(ds: xr.Dataset, values: xr.DataArray) -> xr.DataArray:
    """Return ``over_seeds``, but NaN for an answer that some draw of the data lacks.

    Those are the hardest draws, so the mean of the others would be too low.
    """
    mean = over_seeds(values)
    if f"{values.name}_seeds" in ds and values.name in ds and "data_seed" in values.dims:
        return mean.where(~is_unanswered(ds, str(values.name)).any("data_seed"))
    return mean


def summarised_answers(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    """Average the answers over the data seeds. All share the networks, so their error stays."""
    found = {}
    for answer in (answer for study in studies_of(ds) for answer in study.answers):
        value, uncertainty, seeds = (row.name for row in answer.variables)
        if value in ds:
            found[value] = over_data_seeds(ds, ds[value])
        if value in ds and uncertainty in ds:
            found[uncertainty] = over_seeds(ds[uncertainty])
            if ds[value].sizes.get("data_seed", 1) > 1:
                both = (found[uncertainty] ** 2 + standard_error(ds[value]).fillna(0) ** 2) ** 0.5
                found[uncertainty] = both.where(found[value].notnull()).drop_attrs(deep=False)
        if seeds in ds:
            found[seeds] = ds[seeds].max(ds[seeds].sizes.keys() & SEEDS, keep_attrs=True)
    return found


def with_corrected(ds: xr.Dataset) -> xr.Dataset:
    """Add NAME_corrected for each error that has a correction."""
    corrected = {}
    for row in variables_of(ds):
        if row.share_of and row.share_of in ds and row.name in ds:
            name = row.share_of.removesuffix("_theory")
            corrected[f"{name}_corrected"] = ds[row.share_of] + ds[row.name]
    return ds.assign(corrected)


def _theory_stderr(ds: xr.Dataset, name: str) -> xr.DataArray | None:
    """Take it over the data seeds. All share an estimate's probes, so the error of those stays."""
    probes = over_seeds(ds[f"{name}_stderr"]) if f"{name}_stderr" in ds else None
    if ds[name].sizes.get("data_seed", 1) < 2:
        return probes if probes is not None and (probes > 0).any() else None
    spread = standard_error(ds[name])
    return spread if probes is None else (spread**2 + probes.fillna(0) ** 2) ** 0.5


def _statistics(
    ds: xr.Dataset, rows: Sequence[Variable], quantity: str
) -> dict[str, xr.DataArray | None]:
    """Summarise the prediction and the measurements of one quantity, and compare them."""
    present = [row for row in rows if row.quantity == quantity and row.name in ds]
    names = {row.summary: row.name for row in reversed(present)}  # so the first study's win
    # A summary has its predictions under the second name, and can be summarised again.
    theory = ds.get(names.get("predicted", f"{quantity}_theory"))
    drawn = ds.get(names.get("measured"))
    found: dict[str, xr.DataArray | None] = {}
    if theory is not None:
        found["theory"] = over_seeds(theory)
        found["theory_stderr"] = _theory_stderr(ds, str(theory.name))
    if f"{quantity}_corrected" in ds:
        found["corrected"] = over_seeds(ds[f"{quantity}_corrected"])
    if drawn is not None:
        mean, is_there = over_seeds(drawn), drawn.notnull()
        count = is_there.astype(int).sum([dim for dim in SEEDS if dim in drawn.dims])
        found |= {"mean": mean, "stderr": standard_error(drawn), "count": count}
        if theory is not None:  # which is averaged over just the data seeds that were simulated
            is_simulated = is_there.any("seed") if "seed" in drawn.dims else is_there
            paired = over_seeds(theory.where(is_simulated))
            found["gap"] = mean / paired.where(paired > 0) - 1
    else:
        found |= {key: ds.get(f"{quantity}_{key}") for key in ("mean", "stderr", "count", "gap")}
    return found


def summary(ds: xr.Dataset) -> xr.Dataset:
    """Average over the seeds whatever the study's rows ask for."""
    ds, rows = with_corrected(with_answers(ds.compute())), variables_of(ds)
    compared = [row.quantity for row in rows if row.summary in ("predicted", "measured")]
    found = summarised_answers(ds)
    for quantity in dict.fromkeys([*(name for name in TITLES if name in compared), *compared]):
        for key, values in _statistics(ds, rows, quantity).items():
            if values is not None:  # the others no longer mean what their long_name says
                found[f"{quantity}_{key}"] = (
                    values if key == "theory" else values.drop_attrs(deep=False)
                )
    present = [row for row in rows if row.name in ds.data_vars]
    found |= {row.name: over_seeds(ds[row.name]) for row in present if row.summary == "mean"}
    if not found:
        raise ValueError(f"The dataset has none of the errors {', '.join(TITLES)} to summarise.")
    for row in present:
        if row.summary == "worst":
            found[row.name] = ds[row.name].max([dim for dim in SEEDS if dim in ds[row.name].dims])
    marks = doubts(ds)
    if marks is not None:
        found["doubtful"] = marks
    return xr.Dataset(found, attrs=ds.attrs).drop_vars(SEEDS, errors="ignore")


def _main_variable(ds: xr.Dataset, study: Study) -> str:
    """Name the first of the study's main variables that has values."""
    rows, names = {row.name: row for row in study.variables}, []
    for name in (name for name in study.main if name in rows):
        in_a_summary = "theory" if rows[name].summary == "predicted" else "mean"
        names += [name, f"{rows[name].quantity}_{in_a_summary}"]
    for answer in study.answers[:1]:  # even if it has only gaps, which no other value may fill
        if answer.name in ds and ds.get(f"{answer.name}_seeds", ds[answer.name]).notnull().any():
            return answer.name
    filled = [name for name in dict.fromkeys(names) if name in ds and ds[name].notnull().any()]
    if len(filled) > 1 and any(work.exemptions for work in study.works):
        # A theory that is missing on purpose in places must not rule those cells out.
        first, second = (ds[name] for name in filled[:2])
        if (first.isnull() & second.notnull()).any():
            return filled[1]
    return filled[0] if filled else names[0]


def main_values(ds: xr.Dataset, argument: str, given: str | None) -> xr.DataArray:
    """Return the variable ``given``, by default the best test error that there is."""
    given = _main_variable(ds, study_of(ds)) if given is None else given
    ds = with_corrected(ds)
    values = ds[checks.choice(argument, given, map(str, ds.data_vars))].compute()
    if given.endswith("_corrected") and values.isnull().all():
        uncorrected = given.replace("_corrected", "_theory")
        raise ValueError(
            f"{argument}={given!r} has no values here, since only the dense theory has a "
            f"correction. Use {uncorrected!r}, or run with method='dense'."
        )
    return values


def is_by_theory(study: Study, values: xr.DataArray) -> bool:
    """Tell whether some values are predictions, so that the doubt concerns them."""
    judged = [
        row.name
        for work in study.works
        if any(row.is_diagnostic for row in work.variables)
        for row in work.variables
        if row.is_judged and row.summary in ("predicted", "mean")
    ]
    return values.name in judged or str(values.name).endswith(("_theory", "_corrected"))


def _one_and_endless(ds: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Return the test MSE of one network, and that of the average of endlessly many."""
    if "population" in ds.coords:
        if not {"test_mse", "variance_weights", "variance_interaction"} <= ds.keys():
            raise ValueError(
                "An ensemble needs test_mse, variance_weights and variance_interaction. Run them."
            )
        # This difference is lost at the peak, and serves only stores that lack the variable.
        rest = ds.test_mse - ds.variance_weights - ds.variance_interaction
        return ds.test_mse, ds.get("endless_ensemble_mse", rest).fillna(rest)
    ds = ds if ds.chunks and "test_mse" in ds else with_answers(ds)  # A lazy one stays lazy.
    if "test_bias_theory" not in ds or not {"test_mse", "test_variance_theory"} & ds.keys():
        raise ValueError("An ensemble needs test_bias_theory and test_mse. Run them.")
    one = ds.test_mse if "test_mse" in ds else ds.test_bias_theory + ds.test_variance_theory
    bias = ds.test_bias_theory + ds.get("test_bias_correction", xr.DataArray()).fillna(0)
    return one, bias.clip(0, one)


def ensemble(ds: xr.Dataset, k: Any) -> xr.DataArray:
    if ds.attrs.get("loss") in LOSSES:
        raise ValueError("Only the squared loss splits into a bias and a variance.")
    with np.errstate(invalid="ignore"):  # Endless networks average even an infinite variance away.
        one, endless = _one_and_endless(ds)
        sizes = [size if size == np.inf else checks.whole("k", size) for size in listed("k", k)]
        is_axis = np.ndim(k) > 0 if hasattr(k, "__array__") else isinstance(k, Iterable)
        count = xr.DataArray(sizes, {"k": sizes}) if is_axis else xr.DataArray(sizes[0])
        error: xr.DataArray = endless + ((one - endless) / count).where(count < np.inf, 0)
    error = error.where(np.isfinite(one) | ((one == np.inf) & (count == np.inf)), one)
    error.attrs = {"long_name": "predicted test MSE of the average of k independent networks"}
    return error.rename("test_mse_ensemble")
