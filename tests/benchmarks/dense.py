"""Sweeps that fit in memory, against what a good NumPy user would write."""

import warnings
from functools import partial

import numpy as np
import scipy.linalg
from harness import ERRORS, GAMMAS, agree, published, race, report, speed_up, timed
from himalaya.ridge import solve_ridge_svd
from scipy.special import erf
from sklearn.linear_model import Ridge

import rmt_dask as rmt

T, N, SEEDS = 1024, 512, range(10)
SIGMAS = {"linear": lambda t: t, "erf": erf, "relu": lambda t: np.maximum(t, 0)}
PRECISIONS = "double", "single"
data = published()
X, y, X_test, y_test = data.load(T=T)


def phi(sigma, ab, aa, bb):
    if sigma == "linear":
        return ab
    if sigma == "erf":
        return 2 / np.pi * np.arcsin(2 * ab / np.sqrt((1 + 2 * aa) * (1 + 2 * bb)))
    norms = np.sqrt(aa * bb)
    c = np.clip(ab / norms, -1, 1)
    return norms * (c * np.arccos(-c) + np.sqrt(1 - c * c)) / (2 * np.pi)


def theory(sigma, gammas, widths):
    """One eigh, then plain iteration on δ cell by cell."""
    aa, tt = (X * X).sum(axis=1), (X_test * X_test).sum(axis=1)
    values, U = np.linalg.eigh(phi(sigma, X @ X.T, aa[:, None], aa))
    u, C = U.T @ y, phi(sigma, X_test @ X.T, tt[:, None], aa) @ U
    reach, trace = (C * C).sum(axis=0), phi(sigma, tt, tt, tt).sum()
    errors = np.empty((2, len(gammas), len(widths)))
    for i, j in np.ndindex(errors.shape[1:]):
        gamma, n, delta, last = gammas[i], widths[j], 0.0, -1.0
        while abs(delta - last) > 1e-9 * delta:
            last, delta = delta, values @ (1 / (n / T / (1 + delta) * values + gamma)) / T
        scale = n / T / (1 + delta)
        psi = scale * values
        q = 1 / (psi + gamma)
        slack, fit = n - (psi * q) @ (psi * q), (q * u) ** 2
        errors[0, i, j] = gamma**2 / T * (fit @ (psi @ q**2 / slack * psi + 1))
        spread = scale * trace - scale**2 * reach @ (q * (1 + gamma * q))
        bias = np.mean((y_test - scale * (C @ (q * u))) ** 2)
        errors[1, i, j] = bias + fit @ psi / slack * spread / len(y_test)
    return errors


def by_solves(F):
    gram, eye = F @ F.T / T, np.eye(T)
    return F.T @ np.column_stack([np.linalg.solve(gram + g * eye, y) for g in GAMMAS]) / T


def by_scikit_learn(F):
    model = Ridge(alpha=GAMMAS * T, solver="svd", fit_intercept=False)
    return model.fit(F, np.tile(y[:, None], len(GAMMAS))).coef_.T


def by_himalaya(F):
    return solve_ridge_svd(F, np.tile(y[:, None], len(GAMMAS)), alpha=GAMMAS * T)


def by_eigh(F):
    values, V = np.linalg.eigh(F.T @ F)
    return V @ ((V.T @ (F.T @ y))[:, None] / (values[:, None] + GAMMAS * T))


def mse(F, beta, target):
    return np.mean((F @ beta - target[:, None]) ** 2, axis=0)


def baseline(fit):
    """Every baseline draws W once for a seed, and shares XWᵀ between the activations."""
    errors = np.empty((2, len(SIGMAS), len(GAMMAS), len(SEEDS)))
    for seed in SEEDS:
        W = rmt.random_weights(N, X.shape[1], seed)
        Z, Z_test = X @ W.T, X_test @ W.T
        for k, sigma in enumerate(SIGMAS.values()):
            F = sigma(Z)
            beta = fit(F)
            errors[:, k, :, seed] = mse(F, beta, y), mse(sigma(Z_test), beta, y_test)
    return *errors, *np.stack([theory(sigma, GAMMAS, [N]) for sigma in SIGMAS], axis=1)


def ours(names, **options):
    options = {"sigma": list(SIGMAS), "gamma": GAMMAS, "n": N, "T": T, "seed": SEEDS} | options
    results = rmt.Sweep(data, variables=names, **options).run(progress=False)
    return [results[name].values for name in names or ERRORS]


def main_sweep():
    fits = {
        "one T×T solve per γ": (by_solves, 12),
        "scikit-learn's Ridge": (by_scikit_learn, 3.5),
        "himalaya": (by_himalaya, 3.5),
        "one n×n eigh": (by_eigh, 2.5),
    }
    for name, (fit, least) in fits.items():
        contenders = {"ours": lambda: ours(ERRORS), name: lambda fit=fit: baseline(fit)}
        seconds, results = race(contenders | {"all": lambda: ours(None)}, 3 if least > 3 else 9)
        for a, b in zip(results["ours"], results[name], strict=True):
            agree(a, b, 1e-6)
        speed_up(f"3 σ × 25 γ × 10 seeds, against {name}", seconds, name, least)
        speed_up("  the same, with all 15 variables on our side", seconds, name, ours="all")


def theory_surface():
    gammas, widths = np.logspace(-4, 2, 100), np.linspace(32, 4096, 100).round()
    seconds, results = race(
        {
            "ours": lambda: ours(ERRORS[2:], sigma="relu", gamma=gammas, n=widths, seed=()),
            "plain": lambda: theory("relu", gammas, widths),
        }
    )
    agree(results["ours"], results["plain"], 1e-6)
    speed_up("theory on 100 γ × 100 n, against plain iteration", seconds, "plain", 10)


def many_widths():
    widths, gamma = range(32, 2049, 32), 1e-2

    def by_cholesky():
        W = rmt.random_weights(widths[-1], X.shape[1], 0)
        features, test = np.maximum(X @ W.T, 0), np.maximum(X_test @ W.T, 0)
        errors = []
        for n in widths:
            F = features[:, :n]
            gram = F.T @ F if n <= T else F @ F.T
            gram[np.diag_indices_from(gram)] += gamma * T
            # NumPy factors, since alternating with SciPy's BLAS would slow this baseline down.
            factor = np.linalg.cholesky(gram).T, False
            solved = scipy.linalg.cho_solve(factor, F.T @ y if n <= T else y, check_finite=False)
            beta = (solved if n <= T else F.T @ solved)[:, None]
            errors.append([mse(F, beta, y), mse(test[:, :n], beta, y_test)])
        return np.squeeze(errors).T

    options = {"sigma": "relu", "gamma": gamma, "n": widths, "seed": 0}
    seconds, results = race({"ours": lambda: ours(ERRORS[:2], **options), "each": by_cholesky})
    agree(results["ours"], results["each"], 1e-7)
    speed_up("64 widths at one γ, against a Cholesky solve each", seconds, "each", 4)


def many_classes():
    digits = rmt.datasets.mnist(test_size=1000)
    axes = "relu", np.logspace(-4, 2, 17), np.geomspace(32, 4096, 13).round()

    def job(T, names):
        return lambda: rmt.Sweep(digits, *axes, T=T, seed=(), variables=names).run(progress=False)

    for T in (256, 1000):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*in doubt")
            seconds, _ = race({"all": job(T, None), "one": job(T, "test_mse_theory")}, 7)
        what = f"ten classes, T = {T}: default variables over test MSE"
        report(what, seconds["all"] / seconds["one"], most=2, detail=f"{seconds['all']:.2f} s")


def single_precision():
    seconds, results = race({name: partial(ours, ERRORS, precision=name) for name in PRECISIONS}, 9)
    agree(results["single"][1], results["double"][1], 1e-3)
    speed_up("3 σ × 25 γ × 10 seeds, single against double", seconds, "double", 1, ours="single")


def tiny_simulations(seeds=range(10_000), n=20, p=10, T=50):
    small, gammas = rmt.datasets.teacher(test_size=T), np.logspace(-3, 1, 5)
    X, y, X_test, y_test = small.load(p, T)

    def errors(W):
        F, F_test = np.maximum(X @ W.T, 0), np.maximum(X_test @ W.T, 0)
        values, V = np.linalg.eigh(F.T @ F)
        beta = V @ ((V.T @ (F.T @ y))[:, None] / (values[:, None] + gammas * T))
        return mse(F, beta, y), mse(F_test, beta, y_test)

    def loop():
        return [errors(np.random.default_rng(seed).standard_normal((n, p))) for seed in seeds]

    sweep = rmt.Sweep(small, "relu", gammas, n, p, T, seeds, theory=False)
    seconds, results = race({"ours": partial(sweep.run, progress=False), "loop": loop}, 3)
    agree(
        results["ours"].test_mse_empirical.sel(seed=7), errors(rmt.random_weights(n, p, 7))[1], 1e-9
    )
    detail = "{ours:.1f} s against {loop:.1f} s".format(**seconds)
    ratio = seconds["ours"] / seconds["loop"]
    report("10,000 tiny simulations: time over a plain loop's", ratio, most=4, detail=detail)


def lazy_grid():
    axes = {"gamma": np.logspace(-4, 2, 25), "n": range(100, 1100, 100), "p": range(100, 700, 120)}
    axes |= {"sigma": ["linear", "erf", "relu", "cos"], "T": range(100, 1100, 100)}
    seconds, lazy = timed(lambda: rmt.Sweep(data, seed=range(20), **axes).to_dataset())
    assert lazy.test_mse_empirical.size == 10**6
    report("seconds to build a lazy grid of a million cells", seconds, most=1)


if __name__ == "__main__":
    ours(ERRORS)
    lazy_grid()
    theory_surface()
    many_widths()
    many_classes()
    tiny_simulations()
    single_precision()
    main_sweep()
