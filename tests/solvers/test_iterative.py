import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import lazily, run
from routes import using

import rmt_dask as rmt

DATA = rmt.datasets.gaussian_mixture(flip=0.1, test_size=400)
THEORY = {"sigma": "relu", "gamma": [1e-2, 1], "n": [200, 4000], "p": 40, "T": 1200, "seed": ()}


def iterative(**settings):
    return {"method": "iterative", "iterative": rmt.IterativeOptions(**settings)}


@pytest.fixture(scope="module")
def dense():
    return run(rmt.Sweep(DATA, **THEORY))


@pytest.mark.slow
def test_theory_is_within_its_standard_error(dense):
    runs = [run(rmt.Sweep(DATA, **THEORY, **iterative(seed=s, probes=32))) for s in range(10)]
    runs = xr.concat(runs, "probe_seed")
    assert (runs.theory_status == 3).all()
    ratio = runs.test_mse_theory_stderr.mean("probe_seed") / runs.test_mse_theory.std("probe_seed")
    assert ((ratio > 0.5) & (ratio < 2)).all()
    assert (
        abs(runs.test_mse_theory - dense.test_mse_theory) < 5 * runs.test_mse_theory_stderr
    ).all()
    for name in ("train_mse_theory", "test_mse_theory", "dof", "effective_ridge", "delta"):
        assert_allclose(runs[name].mean("probe_seed"), dense[name], rtol=0.01, err_msg=name)


@pytest.mark.slow
def test_auto_switches_and_a_dense_run_fills_in_the_rest(dense, tmp_path, client):
    sweep = rmt.Sweep(DATA, **THEORY)
    small = rmt.Sweep(DATA, **THEORY, method="dense").plan().peak_memory // 8
    assert [route.route for route in sweep.plan(small).routes] == ["iterative"]
    first = run(sweep, tmp_path, memory_limit=small, client=client)
    assert first.loo_mse_theory.isnull().all()
    assert "loo_mse_theory" in xr.open_zarr(tmp_path).attrs["left_missing"]
    assert sweep.plan(small, store=tmp_path).cells_left == 0
    xr.testing.assert_allclose(lazily(using(sweep, "iterative")), first, rtol=1e-7)
    second = run(sweep, tmp_path)
    assert_allclose(second.loo_mse_theory, dense.loo_mse_theory)
    xr.testing.assert_equal(second.test_mse_theory, first.test_mse_theory)
    assert (second.theory_status == 3).all()


@pytest.mark.parametrize("tile", [1024, 256])
@pytest.mark.slow
def test_kernel_ridge_matches_the_dense_route(tile):
    axes = ["relu", "linear", "laplacian", "thin_plate"], [0, 0.1, 10], 40, 900
    exact = run(rmt.KernelSweep(DATA, *axes))
    found = run(using(rmt.KernelSweep(DATA, *axes), "iterative", tile=tile))
    for name in ("train_mse", "test_mse", "misclassification"):
        assert_allclose(found[name], exact[name], rtol=1e-5, atol=1e-12)
    assert (abs(found.dof - exact.dof) < 4 * np.sqrt(2 * exact.dof / 32)).all()  # 32 probes
    assert (found.status == 3).all() and found.loo_mse.isnull().all()


@pytest.mark.slow
def test_simulation_matches_the_dense_route(digits):
    axes = {"sigma": "relu", "gamma": [1e-3, 1], "n": [300, 1500], "T": 1100, "seed": 2}
    exact = run(rmt.Sweep(digits, **axes, theory=False))
    found = run(rmt.Sweep(digits, **axes, theory=False, method="iterative"))
    for name in ("train_mse_empirical", "test_mse_empirical"):
        assert_allclose(found[name], exact[name], rtol=1e-5)
    assert (found.empirical_status == 3).all()


def test_unconverged_cells_are_marked_and_hold_no_number(tmp_path):
    axes = DATA, "laplacian", [1e-6, 1e7], 40, 900
    with pytest.raises(rmt.SweepError, match=r"not converged .* max_steps=2"):
        run(rmt.KernelSweep(*axes, **iterative(max_steps=2, probes=4)), tmp_path)
    stored = xr.open_zarr(tmp_path).squeeze()
    assert stored.status.values.tolist() == [4, 3]
    assert stored.test_mse.isnull().values.tolist() == [True, False]
    with pytest.warns(UserWarning, match="keep their values"):
        assert run(rmt.KernelSweep(*axes), tmp_path).status.values.ravel().tolist() == [1, 3]


@pytest.mark.parametrize("unspilled", [0.55, 0])
@pytest.mark.slow
def test_the_result_does_not_depend_on_the_tiles_or_on_their_being_kept(unspilled, monkeypatch):
    monkeypatch.setattr("rmt_dask.execution.resources._UNSPILLED", unspilled)
    sweep = rmt.Sweep(DATA, **THEORY | {"gamma": 1, "T": 700}, method="iterative")
    whole, tiled = run(sweep), run(using(sweep, "iterative", tile=128))
    assert_allclose(tiled.test_mse_theory, whole.test_mse_theory, rtol=1e-8)
    assert np.isfinite(whole.test_mse_theory_stderr).all()


def test_as_few_samples_as_the_affine_term_has_leave_the_kernel_nothing():
    axes = rmt.datasets.teacher(), "thin_plate", 1, 10, 11
    found, exact = (run(rmt.KernelSweep(*axes, method=x)) for x in ("iterative", "dense"))
    assert_allclose(found.test_mse, exact.test_mse, rtol=1e-6)


def test_an_estimate_never_passes_for_exact(tmp_path):
    def sweep(**options):
        return rmt.Sweep(DATA, "relu", 1, 50, 40, 200, (), **options)

    rough, other = tmp_path / "rough.zarr", tmp_path / "other.zarr"
    run(sweep(variables="test_mse_theory", **iterative(probes=4)), rough)
    run(sweep(variables="delta"), other)
    assert_allclose(run(sweep(), other, reuse=rough).test_mse_theory, run(sweep()).test_mse_theory)
    with pytest.warns(UserWarning, match="probes=4.* keep their values"):
        assert run(sweep(method="dense"), rough).test_mse_theory_stderr.isnull().all()
    assert sweep().plan(store=rough).cells_left == 0
