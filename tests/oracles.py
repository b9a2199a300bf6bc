"""Slow, plain references that share no code with the package."""

import warnings
from contextlib import contextmanager

import numpy as np
from scipy import optimize, special
from sklearn.linear_model import Ridge

import rmt_dask as rmt

FUNCTIONS = {
    "linear": lambda t: t,
    "relu": lambda t: np.maximum(t, 0),
    "erf": special.erf,
    "cos": np.cos,
    "sin": np.sin,
    "abs": np.abs,
    "sign": np.sign,
    "step": lambda t: (t > 0).astype(float),
    "leaky_relu(slope=0.2)": lambda t: np.where(t > 0, t, 0.2 * t),
    "quadratic(a=-0.5, b=0.7, c=1)": lambda t: -0.5 * t**2 + 0.7 * t + 1,
    "tanh": np.tanh,
    "sigmoid": lambda t: 1 / (1 + np.exp(-t)),
    "gelu": lambda t: t * (1 + special.erf(t / np.sqrt(2))) / 2,
    "softplus": lambda t: np.log1p(np.exp(t)),
    "silu": lambda t: t / (1 + np.exp(-t)),
    "elu": lambda t: np.where(t > 0, t, np.exp(t) - 1),
}


@contextmanager
def tiny_grid():
    """Without the warnings that tiny test grids earn."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The theory is in doubt")
        warnings.filterwarnings("ignore", ".* missing cells that this run did not ask for")
        yield


@tiny_grid()
def run(sweep, *args, **options):
    return sweep.run(*args, progress=False, **options)


@tiny_grid()
def lazily(sweep, **options):
    return sweep.to_dataset().compute(**options)


def unprocessed(X, y, X_test, y_test):
    return rmt.datasets.from_arrays(X, y, X_test, y_test, preprocess="none", data_seed=None)


def mse(prediction, y):
    return np.sum((np.reshape(prediction, np.shape(y)) - y) ** 2) / len(y)


def ridge_errors(arrays, sigma, gamma, n, seed):
    """Train and test MSE from scikit-learn, or from lstsq where there is no ridge to speak of."""
    X, y, X_test, y_test = arrays
    W = rmt.random_weights(n, X.shape[1], seed)
    F, F_test = (FUNCTIONS[sigma](A @ W.T) for A in (X, X_test))
    if gamma < 1e-14:
        beta = np.linalg.lstsq(F, y)[0]
    else:
        beta = Ridge(gamma * len(X), fit_intercept=False, solver="svd").fit(F, y).coef_.T
    return mse(F @ beta, y), mse(F_test @ beta, y_test)


def paper_theory(arrays, sigma, gamma, n):
    """Theorem 3 and Conjecture 1 of Louart, Liao and Couillet, with dense inverses."""
    X, y, X_test, y_test = arrays
    Y, Y_test = y.reshape(len(y), -1), y_test.reshape(len(y_test), -1)
    T, eye, phi = len(X), np.eye(len(X)), rmt.kernel_matrix(sigma, X)

    def resolvent(delta):
        return np.linalg.inv(n / T * phi / (1 + delta) + gamma * eye)

    delta = optimize.brentq(lambda d: np.trace(phi @ resolvent(d)) / T - d, 0, 1e9, xtol=1e-15)
    Q, scale = resolvent(delta), n / T / (1 + delta)
    psi, cross = scale * phi, scale * rmt.kernel_matrix(sigma, X_test, X)
    D = 1 - np.trace(psi @ psi @ Q @ Q) / n
    train = gamma**2 / T * np.trace(Y.T @ Q @ (np.trace(Q @ psi @ Q) / n / D * psi + eye) @ Q @ Y)
    own = scale * np.trace(rmt.kernel_matrix(sigma, X_test))
    spread = (own - np.trace((eye + gamma * Q) @ cross.T @ cross @ Q)) / len(X_test)
    bias, variance = mse(cross @ Q @ Y, Y_test), np.trace(Y.T @ Q @ psi @ Q @ Y) / n / D * spread
    return {
        "train_mse_theory": train,
        "test_mse_theory": bias + variance,
        "test_bias_theory": bias,
        "test_variance_theory": variance,
        "delta": delta,
        "effective_ridge": gamma / scale,
        "dof": np.trace(psi @ Q),
    }


class Counted:
    """An activation that counts the calls made on behalf of tasks, by the shape of their input."""

    def __init__(self, name="counted"):
        self.shapes = []
        self.activation = rmt.Activation(name, self)

    def __call__(self, t):
        if len(t) > 1:  # the fingerprint's probe is a single row
            self.shapes.append(t.shape)
        return np.tanh(t)
