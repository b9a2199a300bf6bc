"""A kernel matrix as a data set."""

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from oracles import lazily, run
from routes import using
from sklearn.kernel_ridge import KernelRidge

import rmt_dask as rmt
from rmt_dask.datasets import from_arrays, from_kernel, precomputed

X, y, *_ = rmt.datasets.teacher("tanh").load(20, 260)
K = rmt.kernel_matrix("relu", X)


def in_zarr(folder):
    zarr.save_array(folder / "K.zarr", K)
    return zarr.open_array(folder / "K.zarr", mode="r")


@pytest.mark.parametrize("form", [lambda _: K, lambda _: da.from_array(K, chunks=70), in_zarr])
@pytest.mark.slow
def test_it_gives_what_the_inputs_give(form, tmp_path, client):
    given = from_kernel(form(tmp_path), y, test_size=60)
    plain = from_arrays(X, y, test_size=60, preprocess="none")
    expected = run(rmt.KernelSweep(plain, "relu", [0, 0.1], T=[50, 200]))
    sweep = rmt.KernelSweep(given, "precomputed", [0, 0.1], T=[50, 200])
    for found in (run(sweep, client=client), lazily(sweep)):
        for name, values in expected.data_vars.items():
            assert_allclose(found[name], values, rtol=1e-8, atol=1e-12)
    expected = run(rmt.Sweep(plain, "relu", 0.01, [50, 900], seed=()))
    sweep = rmt.Sweep(given, "precomputed", 0.01, [50, 900], seed=())
    assert_allclose(run(sweep).test_mse_theory, expected.test_mse_theory, rtol=1e-8)
    assert_allclose(run(using(sweep, "iterative")).test_mse_theory, expected.test_mse_theory, 0.05)


def test_its_arrays_suit_scikit_learn():
    data = from_kernel(K.astype(np.float32), y > 0)
    train, labels, test, truth = data.load()
    fit = KernelRidge(0.1, kernel="precomputed").fit(train, labels)
    found = run(rmt.KernelSweep(data, "precomputed", 0.1))
    assert_allclose(found.misclassification, np.mean(np.sign(fit.predict(test)) != truth))


def test_the_correction_is_that_of_gaussian_features(rng):
    sweep = rmt.Sweep(
        from_kernel(K, y, test_size=200, data_seed=None), "precomputed", 1e-3, 12, seed=()
    )
    found, root, errors = run(sweep), np.linalg.cholesky(K), []
    for _ in range(3000):
        F = root @ rng.normal(size=(260, 12))
        beta = np.linalg.solve(F[:60].T @ F[:60] + 0.06 * np.eye(12), F[:60].T @ y[:60])
        errors.append(np.mean((F[60:] @ beta - y[60:]) ** 2))
    assert_allclose(found.test_mse_theory + found.test_mse_correction, np.mean(errors), rtol=0.02)


def test_a_store_notices_any_entry(tmp_path):
    def sweep(matrix):
        return rmt.KernelSweep(from_kernel(matrix, y, data_seed=None), "precomputed", 1, T=10)

    run(sweep(K), tmp_path)
    assert sweep(da.from_array(K, chunks=50)).plan(store=tmp_path).cells_left == 0
    other = K.copy()
    other[100, 100] += 1e-12  # of a sample that no cell uses
    with pytest.raises(rmt.StoreError, match=r"content of data\.X differs"):
        run(sweep(other), tmp_path)


@pytest.mark.parametrize("form", [np.asarray, lambda A: da.from_array(A, chunks=90)])
@pytest.mark.parametrize("side", [8192, 100])
def test_a_matrix_that_is_no_kernel_is_refused_with_the_size_of_the_fault(form, side, monkeypatch):
    monkeypatch.setattr(precomputed, "_CHECKED_SIDE", side)
    crooked, missing = np.eye(260), np.eye(260)
    crooked[3, 200], missing[7, 7] = 0.25, np.nan
    for matrix, message in [
        (crooked, "not symmetric.* up to 0.25"),
        (np.diag(np.r_[np.ones(259), -0.5]), "not positive semi-definite.* from -0.5 to 1"),
        (missing, "NaN"),
        (K[:, :100], "square"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_kernel(form(matrix), y)


def test_a_fault_that_a_large_constant_hides_draws_a_warning():
    with pytest.warns(rmt.DataWarning, match="eigenvalue -0.5"):
        from_kernel(1e4 - 0.5 * np.eye(260), y)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda data: rmt.Sweep(data, "precomputed", 1, 9), r"seed=\(\)"),
        (lambda data: rmt.KernelSweep(data, ["precomputed", "relu"], 1), "without inputs"),
        (lambda data: rmt.KernelSweep(data, "precomputed", 1, p=5), "Leave out p"),
        (lambda data: rmt.KernelSweep(from_arrays(X, y), "precomputed", 1), "from_kernel"),
        (rmt.recommend, "kernel matrix"),
        (lambda data: rmt.Resolvent(data, "relu", 5), "kernel matrix"),
    ],
)
def test_what_needs_inputs_is_refused(use, message):
    with pytest.raises(ValueError, match=message):
        use(from_kernel(K, y))
