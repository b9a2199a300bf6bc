import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracles import mse, run, unprocessed
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import rmt_dask as rmt

RIDGES = [1e-3, 0.1, 10]
DATA = rmt.datasets.teacher("sin", outputs=2, test_size=25)


def errors(results, **cell):
    return [results[name].sel(cell).item() for name in ("train_mse", "test_mse")]


def refitted(fit, X, y):
    """The leave-one-out MSE by brute force. ``fit`` maps X, y and a test row to a prediction."""
    rows = range(len(X))
    return mse([fit(np.delete(X, i, 0), np.delete(y, i, 0), X[[i]]) for i in rows], y)


@pytest.mark.parametrize("variables", [None, ["train_mse", "test_mse"]])
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ("linear", {}),
        ("gaussian(length=2)", {"kernel": "rbf", "gamma": 1 / 8}),
        ("polynomial(alpha=0.5, c=2, degree=3)", {"kernel": "poly", "gamma": 0.5, "coef0": 2}),
        ("laplacian(length=2)", {"kernel": "precomputed"}),
        (rmt.Kernel("own", lambda A, B: np.exp(-cdist(A, B) / 2)), {"kernel": "precomputed"}),
    ],
)
def test_matches_kernel_ridge(kernel, options, variables):
    X, y, X_test, y_test = DATA.load(6, 80)
    if options.get("kernel") == "precomputed":
        X, X_test = np.exp(-cdist(X, X) / 2), np.exp(-cdist(X_test, X) / 2)
    results = run(rmt.KernelSweep(DATA, kernel, RIDGES, 6, 80, variables=variables))
    for ridge in RIDGES:
        model = KernelRidge(ridge, **options).fit(X, y)
        expected = mse(model.predict(X), y), mse(model.predict(X_test), y_test)
        assert_allclose(errors(results, ridge=ridge), expected, rtol=1e-8)


def test_dual_ridge_is_primal_ridge_on_the_feature_map():
    X, y, X_test, y_test = DATA.load(3, 50)

    def squares(A):
        A = np.column_stack([A, np.ones(len(A))])
        return (A[:, :, None] * A[:, None, :]).reshape(len(A), -1)

    results = run(rmt.KernelSweep(DATA, ["linear", "polynomial(degree=2)"], [0, 0.1], 3, 50))
    for kernel, lift in zip(results.kernel.values, (np.asarray, squares), strict=True):
        ridged = Ridge(0.1, fit_intercept=False).fit(lift(X), y).coef_.T
        for ridge, beta in ((0, np.linalg.lstsq(lift(X), y)[0]), (0.1, ridged)):
            expected = mse(lift(X) @ beta, y), mse(lift(X_test) @ beta, y_test)
            assert_allclose(errors(results, kernel=kernel, ridge=ridge), expected, rtol=1e-8)
    assert_allclose(results.dof.sel(ridge=0).squeeze(), [3, 10])


@pytest.mark.parametrize("ridge", [0, 0.01, 10])
def test_thin_plate_matches_scipy(ridge):
    X, y, X_test, y_test = DATA.load(2, 40)
    results = run(rmt.KernelSweep(DATA, "thin_plate", ridge, 2, 40))
    spline = RBFInterpolator(X, y, smoothing=ridge)
    assert_allclose(errors(results), [mse(spline(X), y), mse(spline(X_test), y_test)], 1e-8, 1e-20)
    expected = refitted(lambda A, b, x: RBFInterpolator(A, b, smoothing=ridge)(x), X, y)
    assert_allclose(results.loo_mse, expected, rtol=1e-8)


def kernel_fit(kernel, ridge):
    def fit(X, y, x):
        K = rmt.kernel_matrix(kernel, X) + ridge * np.eye(len(X))
        return rmt.kernel_matrix(kernel, x, X) @ np.linalg.pinv(K, 1e-12, hermitian=True) @ y

    return fit


@pytest.mark.parametrize("ridge", [0, 1e-3, 1])
@pytest.mark.parametrize("kernel", ["linear", "relu", "laplacian"])
def test_leave_one_out_is_exact_even_with_parallel_samples(kernel, ridge):
    X, y, X_test, y_test = DATA.load(5, 30)
    X[1], X[3], X[4] = 2 * X[0], 2 * X[2], 4 * X[2]
    results = run(rmt.KernelSweep(unprocessed(X, y, X_test, y_test), kernel, ridge))
    assert_allclose(results.loo_mse, refitted(kernel_fit(kernel, ridge), X, y), rtol=1e-8)


@pytest.mark.parametrize("ridge", [0, 1e-9, 0.1])
@pytest.mark.parametrize(("kernel", "p"), [("linear", 200), ("linear", 20), ("relu", 200)])
@pytest.mark.slow
def test_leave_one_out_after_centring(kernel, p, ridge):
    data = rmt.datasets.teacher(noise=0.5, preprocess="center")
    X, y = data.raw(p, 100)[:2]

    def fit(A, b, x):
        centre, scale = A.mean(0), A.var(0).sum() ** 0.5
        inner = kernel_fit(kernel, ridge)
        return inner((A - centre) / scale, b - b.mean(), (x - centre) / scale) + b.mean()

    results = run(rmt.KernelSweep(data, kernel, ridge, p, 100))
    assert_allclose(results.loo_mse, refitted(fit, X, y), rtol=0.02)


@pytest.mark.parametrize("kernel", ["gaussian", "laplacian", "thin_plate"])
def test_a_huge_offset_changes_nothing(kernel):
    X, y, X_test, y_test = (np.round(a * 1024) / 1024 for a in DATA.load(4, 50))
    X[1] = X[0]
    near, far = (
        run(rmt.KernelSweep(unprocessed(X + shift, y, X_test + shift, y_test), kernel, 1e-6))
        for shift in (0, 1e8)
    )
    xr.testing.assert_allclose(near, far, rtol=1e-7)


def test_wide_networks_approach_their_kernel(digits):
    limit = run(rmt.KernelSweep(digits, "relu", 0.1, T=100)).test_mse.item()
    gaps = []
    for n in (200, 2000, 20_000):
        results = run(rmt.Sweep(digits, "relu", 0.1 * n / 100, n, T=100, seed=range(3)))
        gaps.append([results.test_mse_theory.item(), results.test_mse_empirical.mean()])
    gaps = np.abs(np.array(gaps) / limit - 1)
    assert (np.diff(gaps, axis=0) < 0).all()
    assert (gaps[-1] < 0.01).all()


def test_the_papers_limiting_error(published):
    results = run(rmt.KernelSweep(published, "relu", 0, T=1024))
    assert_allclose(results.test_mse, 0.1689, atol=5e-5)


@pytest.mark.slow
def test_it_shares_the_machinery_of_sweeps(tmp_path, client):
    def sweep(kernels, ridges):
        return rmt.KernelSweep(DATA, kernels, ridges, 3, [20, 30])

    whole = sweep(["erf", "thin_plate"], RIDGES)
    run(sweep("erf", 0.1), tmp_path)
    assert whole.plan(store=tmp_path).cells_left == 10
    run(whole, tmp_path, client=client)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path).load(), whole.to_dataset().compute())


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("gaussian(length=0)", "length=0.0 is out of range"),
        ("gaussian(gamma=1)", "no parameter 'gamma'"),
        ("polynomial(degree=2.5)", "not a whole number"),
        ("polynomial(c=-1)", "out of range"),
        (rmt.Kernel("tilted", lambda A, B: A[:, :1] + A @ B.T), "not symmetric"),
        (rmt.Kernel("distance", cdist), "not positive semi-definite"),
        (rmt.Kernel("flat", lambda A, B: A[:, 0]), "must return a real matrix"),
    ],
)
def test_invalid_kernels_are_refused(kernel, message):
    with pytest.raises(ValueError, match=message):
        run(rmt.KernelSweep(DATA, kernel, 100, 3, 20))


@pytest.mark.parametrize("ridge", [1e-3, 1])
@pytest.mark.parametrize("kernel", ["linear", "relu", "laplacian"])
def test_leaving_out_a_row_with_its_copies_is_exact(kernel, ridge):
    X, y, X_test, y_test = DATA.load(5, 30)
    X[1], X[3], X[4] = X[0], X[2], X[2]
    results = run(rmt.KernelSweep(unprocessed(X, y, X_test, y_test), kernel, ridge))
    others = (X[:, None] != X).any(axis=2)
    fit = kernel_fit(kernel, ridge)
    left_out = [fit(X[kept], y[kept], X[[i]]) for i, kept in enumerate(others)]
    assert_allclose(results.loo_mse, mse(left_out, y), rtol=1e-8)
