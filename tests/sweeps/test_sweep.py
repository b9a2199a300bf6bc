import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.utils import key_split
from numpy.testing import assert_allclose
from oracles import Counted, lazily, mse, run, tiny_grid
from threadpoolctl import threadpool_info

import rmt_dask as rmt
from rmt_dask.execution.allowance import Allowance, limit_kept_between_tasks
from rmt_dask.solvers.dense import theory as dense_theory
from rmt_dask.theory import equations

AXES = {
    "sigma": ["relu", "erf"],
    "gamma": [1e-6, 1e-2, 1],
    "n": [10, 40, 90],
    "p": [8, 64],
    "T": [40, 70],
    "seed": [0, 5],
}


@pytest.fixture(scope="module")
def whole(digits):
    return run(rmt.Sweep(digits, **AXES))


def close(a, b):
    xr.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-15)


def test_layout(whole, digits):
    assert whole.test_mse_empirical.dims == tuple(AXES)
    assert whole.test_mse_theory.dims == tuple(AXES)[:-1]
    assert all(variable.attrs["long_name"] for variable in whole.variables.values())
    assert whole.ridge.sel(gamma=1, n=10, T=70) == 7
    assert (whole.theory_status == 1).all() and (whole.empirical_status == 1).all()
    _, y, _, y_test = digits.load(8, 70)
    assert_allclose(whole.test_mse_constant.sel(p=8, T=70), mse(0 * y_test + y.mean(0), y_test))


def test_axes_are_sorted_and_hold_each_value_once(digits):
    gammas = [1, 0.1, np.nextafter(0.1, 0), 0]
    grid = rmt.Sweep(digits, "relu", gammas, np.logspace(1, 3, 3), seed=iter([2, 0, 2])).grid
    assert grid.gamma.values.tolist() == [0, 0.1, 1]
    assert grid.n.values.tolist() == [10, 100, 1000]
    assert grid.seed.values.tolist() == [0, 2]
    assert (grid.p.item(), grid["T"].item()) == (64, digits.T)


def test_a_cell_alone_equals_the_cell_in_a_grid(whole, digits):
    for values in list(itertools.product(*AXES.values()))[::7]:
        cell = {dim: [value] for dim, value in zip(AXES, values, strict=True)}
        alone = run(rmt.Sweep(digits, **cell)).filter_by_attrs(derived=None)  # but for the answers
        close(alone, whole.sel(cell).filter_by_attrs(derived=None))


def test_threads_cluster_and_lazy_agree(whole, digits, client):
    sweep = rmt.Sweep(digits, **AXES)
    close(run(sweep, client=client), whole)
    close(lazily(sweep), whole)
    close(lazily(sweep, scheduler=client), whole)


def test_the_variables_of_a_lazy_unit_take_turns_with_its_scratch_memory(digits, monkeypatch):
    busy, overlaps, evaluate = set(), [], dense_theory.DenseTheory.evaluate

    def slowly(self, factored, *rest):
        overlaps.append(id(factored) in busy)
        busy.add(id(factored))
        time.sleep(0.1)
        values = evaluate(self, factored, *rest)
        busy.discard(id(factored))
        return values

    monkeypatch.setattr(dense_theory.DenseTheory, "evaluate", slowly)
    lazily(rmt.Sweep(digits, "relu", 0.1, 20, T=40, seed=()), num_workers=4)
    assert len(overlaps) > 1 and not any(overlaps)


@tiny_grid()
def test_a_slice_runs_only_its_own_units(digits, monkeypatch):
    counted, factored, original = Counted(), [], equations.factor
    monkeypatch.setattr(
        equations, "factor", lambda *a, **k: factored.append(1) or original(*a, **k)
    )
    with dask.config.set(scheduler=lambda *a, **k: pytest.fail("computed")):
        lazy = rmt.Sweep(digits, **AXES | {"sigma": [counted.activation, "erf"]}).to_dataset()
    assert not counted.shapes
    lazy.test_mse_empirical.sel(seed=5, p=8, T=40).compute()
    assert (counted.shapes, factored) == ([(40, 90), (200, 90)], [])
    lazy.drop_dims("seed").filter_by_attrs(derived=None).sel(sigma="erf", p=8).compute()
    assert (len(counted.shapes), len(factored)) == (2, 2)
    for name in ("leave_one_out", "gaussians"):
        monkeypatch.setattr(equations.Theory, name, lambda self: pytest.fail("paid for another"))
    assert lazy.test_mse_theory.sel(sigma="erf").notnull().all()


def test_variables_that_do_not_apply_are_left_out(digits):
    def names(data=digits, **options):
        return set(run(rmt.Sweep(data, "relu", 1, 9, 5, 20, **options)).data_vars)

    assert not any("empirical" in name for name in names(seed=()))
    assert not any("theory" in name for name in names(theory=False))
    assert not any("misclassification" in name for name in names(rmt.datasets.teacher()))
    assert names(variables=["dof"]) == {"dof", "theory_status"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 2.5}, "n=2.5 is not a whole number. Round it"),
        ({"n": 0}, "n=0 is out of range"),
        ({"n": True}, "n=True is not a number"),
        ({"gamma": -1}, "gamma=-1 is out of range. Give a number of 0 or more"),
        ({"gamma": np.nan}, "gamma=nan is not finite"),
        ({"gamma": []}, r"gamma=\[\] is empty"),
        ({"sigma": "rleu"}, "sigma='rleu' is not known. Did you mean 'relu'"),
        ({"sigma": "tanh(scael=2)"}, "Did you mean 'scale'"),
        ({"sigma": "leaky_relu(0,1)"}, "decimal mark"),
        ({"sigma": "relu(scale=len('a'))"}, "not a well-formed label"),
        ({"sigma": np.tanh}, "rmt.Activation"),
        ({"sigma": [rmt.Activation("f", np.sin), rmt.Activation("f", np.cos)]}, "Rename one"),
        ({"T": 5000}, "T=5000 is more than the 1597 training samples"),
        ({"p": 65}, "p=65 is more than the 64 features"),
        ({"seed": -1}, "seed=-1"),
        ({"seed": (), "theory": False}, "nothing to do"),
        ({"weights": "student_t(df=2)"}, "df above 2"),
        ({"method": "fast"}, "method='fast'"),
        ({"variables": ["dispresion"]}, "Did you mean 'dispersion'"),
        ({"n": range(1, 10**12)}, "past the limit"),
        ({"n": range(1, 10**5), "seed": range(10**5)}, "past the limit"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message, digits):
    with pytest.raises(ValueError, match=message):
        rmt.Sweep(digits, **{"sigma": "relu", "gamma": 1, "n": 10} | options)


def test_where_computes_only_the_chosen_cells(whole, digits):
    sweep = rmt.Sweep(digits, **AXES)
    mask = sweep.grid["n"] == sweep.grid["T"]
    part = sweep.where(mask.isel(n=slice(None, None, -1)))
    assert part.plan().cells_left == 2 * 3 * 2 * (1 + 2)
    for results in (run(part), lazily(part)):
        close(results.test_mse_empirical, whole.test_mse_empirical.where(mask))
        close(results.theory_status, whole.theory_status.where(mask, 0))
    with pytest.raises(ValueError, match="lacks some values of n"):
        sweep.where(mask.isel(n=[0]))


@pytest.mark.parametrize("make", [rmt.datasets.digits, rmt.datasets.teacher])
def test_the_data_seed_axis_redraws_the_data(make):
    sweep = rmt.Sweep(make(), "relu", 0.1, 20, 9, 30, data_seed=[0, 3])
    results = run(sweep)
    assert results.test_mse_empirical.dims[-1] == "data_seed"
    assert (results.dof.diff("data_seed") != 0).all()
    alone = run(rmt.Sweep(make(data_seed=3), "relu", 0.1, 20, 9, 30))
    close(results.sel(data_seed=3, drop=True), alone)
    close(lazily(sweep), results)


def blas():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_tasks_get_one_blas_thread_each_and_the_limit_is_restored(digits):
    seen, before = set(), blas()
    spy = rmt.Activation("spy", lambda t: (len(t) > 1 and seen.update(blas()), t)[1])
    with dask.config.set(num_workers=2):
        run(rmt.Sweep(digits, spy, 1, 5, T=9, seed=range(4), theory=False))
    assert (seen, blas()) == ({1}, before)


def test_any_live_thread_can_set_the_blas_limit():
    before = blas()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for pool in (first, second, first):
            assert pool.submit(Allowance(threads=1).call, blas).result() == {1}
            assert blas() == before


def test_within_a_graph_each_task_still_gets_its_own_blas_limit():
    before = blas()
    with limit_kept_between_tasks():
        for threads in (1, 1, max(before), 1):
            assert Allowance(threads=threads).call(blas) == {threads}
    assert blas() == before


def test_threads_start_the_long_theory_tasks_before_the_simulations(digits):
    started = []
    with (
        dask.config.set(num_workers=1),
        Callback(pretask=lambda key, *_: started.append(key_split(key))),
    ):
        run(rmt.Sweep(digits, ["relu", "erf", "abs"], 1, 9, T=9, seed=range(6)))
    assert [name for name in started if name in ("theory", "simulation")][:3] == ["theory"] * 3
