"""Large symmetric products and factorisations, in panels."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rmt_dask as rmt
from rmt_dask.linalg import routines, shifted


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1, 5), (7, 1), (8, 3), (50, 60), (57, 20)])
def test_panels_give_the_whole(shape, order, rng, monkeypatch):
    monkeypatch.setattr(routines, "PANEL", 7)
    A = np.array(rng.normal(size=shape), order=order)
    whole, side = np.einsum("ik,jk->ij", A, A), shape[0]
    assert_allclose(routines.inner(A, A[:]), whole, atol=1e-12)
    routines.add_gram(total := np.eye(side, order="F"), A)
    assert_allclose(routines.unpack(routines.pack(total)), whole + np.eye(side), atol=1e-12)
    B, least = rng.normal(size=(side, 2)), np.linalg.eigvalsh(whole)[0] + 1
    for reduction in (shifted.Band, shifted.Tridiagonal):
        reduced = reduction(total.copy(order="F"))
        solved = reduced.solve(B, np.ones(1))[:, 0]
        assert_allclose(solved, np.linalg.solve(whole + 2 * np.eye(side), B))
        assert reduced.is_definite(-0.99 * least) and not reduced.is_definite(-1.01 * least)
    assert routines.cholesky(total)
    assert_allclose(np.tril(total), np.linalg.cholesky(whole + np.eye(side)), atol=1e-10)
    assert not routines.cholesky(np.diag([*np.ones(side), -1.0]).T)


def test_nothing_else_factors_or_multiplies_a_matrix_by_itself():
    pattern = re.compile(
        r"np\.linalg\.(?!norm|trace|LinAlgError)|scipy\.linalg"
        r"|\b(\w+) @ \1\.T\b|\b(\w+)\.T @ \2\b(?![.\[])"
    )
    files = set(Path(rmt.__file__).parent.rglob("*.py"))
    assert {path.name for path in files if pattern.search(path.read_text("utf-8"))} == {
        "routines.py",
        "lapack.py",
        "panelled.py",  # which is the same for a device
        "functions.py",  # which passes those calls on to it
    }


def test_a_32_bit_lapack_takes_another_route(monkeypatch):
    def route(T):
        sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, 99, 9, T, ())
        return sweep.plan("512GiB", workers=1).routes[0].route

    monkeypatch.setattr(routines, "_has_64_bit_lapack", lambda: False)
    assert (route(32_766), route(32_767)) == ("dense", "iterative")
    with pytest.raises(ValueError, match="32-bit"):
        routines.svd(np.broadcast_to(1.0, (23_170, 23_170)))
    monkeypatch.setattr(routines, "_has_64_bit_lapack", lambda: True)
    assert route(32_767) == "dense"


LARGE = """
import numpy as np, rmt_dask as rmt
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits
from rmt_dask.numerics import gram, linalg
rng, side = np.random.default_rng(0), 26_000
X, some = rng.normal(size=(side, 300)) / 17, rng.choice(side, 40)
with threadpool_limits(2):
    K = rmt.kernel_matrix("gaussian", X)
    np.testing.assert_allclose(K[some], np.exp(-cdist(X[some], X) ** 2 / 2), atol=1e-12)
    del K
    G = linalg.unpack(gram.GRAM.of([X.T])).T
    np.testing.assert_allclose(G[some], X[some] @ X.T, atol=1e-12)
    G[np.diag_indices(side)] += 1
    assert linalg.cholesky(G)
    x = linalg.solve_lower(G, linalg.solve_lower(G, X[:, :1]), transpose=True)
    np.testing.assert_allclose(X @ (X.T @ x) + x, X[:, :1], atol=1e-10)
"""


@pytest.mark.opt_in
def test_a_gram_and_a_kernel_matrix_of_side_26000_on_two_threads():
    """It needs 9 GB. A process of its own keeps a crash from ending the other tests."""
    subprocess.run([sys.executable, "-c", LARGE], check=True)


@pytest.mark.parametrize("size", [1, 2, 129, 130, 300])
@pytest.mark.parametrize("scale", [1e-140, 1, 1e140])
def test_our_eigendecomposition_is_numpys(size, scale, rng):
    A = rng.normal(size=(size, size // 2 + 1))
    A = scale * np.einsum("ik,jk->ij", A, A)
    reduction = shifted.Tridiagonal(np.tril(A).copy(order="F"))
    values, vectors = reduction.eigen()
    reduction.rotate_many(vectors, back=True)
    assert_allclose(values, np.linalg.eigvalsh(A), atol=1e-11 * scale)
    assert_allclose(vectors * values @ vectors.T, A, atol=1e-11 * scale)
    assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-13)
