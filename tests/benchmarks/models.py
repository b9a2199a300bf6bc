"""Kernel ridge regression, quadrature and recommendations."""

import numpy as np
from harness import ERRORS, GAMMAS, agree, published, race, report, speed_up, timed
from himalaya.kernel_ridge import solve_kernel_ridge_eigenvalues
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import rmt_dask as rmt

data = published()


def kernel_ridge():
    X, y, X_test, y_test = data.load(T=4000)

    def baseline(solve):
        K, cross = rbf_kernel(X, gamma=0.5), rbf_kernel(X_test, X, gamma=0.5)
        duals = solve(K)
        return [np.mean((M @ duals - t[:, None]) ** 2, 0) for M, t in ((K, y), (cross, y_test))]

    def loop(K):
        fits = (KernelRidge(ridge, kernel="precomputed").fit(K, y) for ridge in GAMMAS)
        return np.column_stack([fit.dual_coef_ for fit in fits])

    def himalaya(K):
        return solve_kernel_ridge_eigenvalues(K, np.tile(y[:, None], 25), GAMMAS, method="eigh")

    def ours():
        sweep = rmt.KernelSweep(
            data, "gaussian", GAMMAS, T=4000, variables=["train_mse", "test_mse"]
        )
        return sweep.run(progress=False)[["train_mse", "test_mse"]].to_dataarray()

    others = {"KernelRidge": lambda: baseline(loop), "himalaya": lambda: baseline(himalaya)}
    seconds, results = race({"ours": ours, **others}, 2)
    for name, least in (("KernelRidge", 2.5), ("himalaya", 1)):
        agree(results["ours"], results[name], 1e-6)
        speed_up(f"25 ridges at T = 4,000, against {name}", seconds, name, least)


def quadrature():
    def theory(sigma):
        sweep = rmt.Sweep(data, sigma, GAMMAS, 512, T=1024, seed=(), variables=ERRORS[2:])
        return lambda: sweep.run(progress=False)

    seconds, _ = race({sigma: theory(sigma) for sigma in ("tanh", "erf")})
    report("time of the theory for tanh against erf", seconds["tanh"] / seconds["erf"], most=3)


def recommendation():
    sigmas, widths, gammas = (
        ["linear", "erf", "relu"],
        np.geomspace(64, 1024, 8).round(),
        np.logspace(-4, 3, 15),
    )
    X, y, X_test, y_test = data.load(T=1024)
    grid = {"randomfeatures__sigma": sigmas, "randomfeatures__n": widths.astype(int)}
    pipeline = make_pipeline(rmt.RandomFeatures(), Ridge(fit_intercept=False))
    search = GridSearchCV(
        pipeline,
        grid | {"ridge__alpha": gammas * 1024},
        scoring="neg_mean_squared_error",
        n_jobs=-1,
    )
    seconds, results = race(
        {"ours": lambda: rmt.recommend(data, sigmas, 1024, 0, gamma=gammas, n=widths, T=1024)}, 3
    )
    seconds["search"], _ = timed(lambda: search.fit(X, y))
    found = results["ours"]
    model = rmt.RandomFeatureRegressor(found.sigma, found.n, found.gamma, fit_intercept=False)
    agree(*(np.mean((m.predict(X_test) - y_test) ** 2) for m in (model.fit(X, y), search)), 0.05)
    speed_up("recommend, against 5-fold GridSearchCV on all cores", seconds, "search", 20)


if __name__ == "__main__":
    quadrature()
    kernel_ridge()
    recommendation()
