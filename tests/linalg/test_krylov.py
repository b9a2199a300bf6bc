"""The iterative route's split by rows: what stays small, what it survives, and its precisions."""

from functools import reduce

import numpy as np
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from oracles import run
from routes import using

import rmt_dask as rmt
from rmt_dask.linalg import routines
from rmt_dask.linalg.arrays import spans
from rmt_dask.linalg.krylov.lanczos import Lanczos, Operator
from rmt_dask.linalg.krylov.partition import Split, summed
from rmt_dask.linalg.precision import DOUBLE
from rmt_dask.models.metrics import SQUARED_ERROR
from rmt_dask.models.problem import Targets
from rmt_dask.models.scoring import Score
from rmt_dask.readouts import iterative
from rmt_dask.solvers.iterative.panels import PanelTasks

DATA = rmt.datasets.teacher(test_size=60)
ERRORS = ["train_mse", "test_mse"]
FEW_PROBES = rmt.IterativeOptions(probes=8)


class InMemory:
    """Workers without Dask."""

    def each(self, name, function, *arguments):
        [count] = {len(one.panels) for one in arguments if isinstance(one, Split)}
        own = [one.panels if isinstance(one, Split) else [one] * count for one in arguments]
        return Split([function(*some) for some in zip(*own, strict=True)])

    def total(self, name, function, *arguments, merge=summed):
        return reduce(merge, self.each(name, function, *arguments).panels)

    def once(self, name, function, *arguments):
        return function(*arguments)

    def fetch(self, *values):
        return list(values)

    def reserve(self, entries):
        pass


class Losing(InMemory):
    """Some results get a panel that differs, as one made again on another processor may."""

    def __init__(self, spoiled, spoil):
        self.spoiled, self.spoil, self.results, self.attempts = spoiled, spoil, 0, 0

    def each(self, name, function, *arguments):
        result = super().each(name, function, *arguments)
        self.attempts += name == "start"
        if name in ("join-columns", "normalise") and self.attempts:
            self.results += 1
            if self.spoiled(self.results):
                result.panels[1] = self.spoil(result.panels[1])
        return result


def ridge_by_rows(workers, seed=0, *, panel=40, longest=120, largest_dense=120, options=FEW_PROBES):
    """The solution on a random matrix, and the test errors by a direct solve."""
    rng, ridges = np.random.default_rng(seed), np.array([1.0, 30])
    F, Y = rng.normal(size=(150, 200)) / np.arange(1, 201) ** 0.5, rng.normal(size=(150, 2))
    K, cross = F[:120] @ F[:120].T, F[120:] @ F[:120].T

    def split(A):
        return Split([A[rows] for rows in spans(0, len(A), panel)])

    def times(A):
        return lambda B: split(A @ np.concatenate(B.panels))

    sides = (
        iterative.SplitTargets(split(y), Split(spans(0, len(y), panel)), y.shape)
        for y in (Y[:120], Y[120:])
    )
    A = Operator("K", 120, workers, times(K), DOUBLE, longest, largest_dense)
    system = iterative.System(A, times(cross), *sides)
    score = Score((SQUARED_ERROR,), Targets(np.zeros(Y.shape[1]), classes=False, centred=False))
    found = iterative.kernel_ridge(system, ridges, score, options)
    fits = [cross @ np.linalg.solve(K + ridge * np.eye(120), Y[:120]) for ridge in ridges]
    return found, [np.sum((fit - Y[120:]) ** 2) / 30 for fit in fits]


@pytest.mark.parametrize("seed", range(8))
def test_any_panels_give_the_direct_solution(seed):
    panel = [1, 3, 7, 40, 119, 500][seed % 6]
    found, exact = ridge_by_rows(InMemory(), seed, panel=panel, largest_dense=120 * (seed % 2))
    assert found.converged.all()
    assert_allclose(found.values["test_mse"], exact, rtol=1e-5)


SPOILS = {
    "sign": lambda rows: rows * np.r_[-1, np.ones(rows.shape[1] - 1)],
    "drift": lambda rows: rows * (1 + 1e-4),
    "shape": lambda rows: rows[:, 1:],
}


@pytest.mark.parametrize("spoil", SPOILS)
@pytest.mark.slow
def test_rows_that_come_back_different_never_reach_the_result(spoil):
    healthy = Losing(lambda _: False, None)
    expected, _ = ridge_by_rows(healthy)
    assert healthy.attempts == 1
    restarts = 0
    for moment in range(2, healthy.results + 1):
        workers = Losing(lambda count, moment=moment: count == moment, SPOILS[spoil])
        try:
            found, _ = ridge_by_rows(workers)
        except ValueError:  # rows of another width, in the midst of a step, fail the job
            assert spoil == "shape"
            continue
        assert_allclose(found.values["test_mse"], expected.values["test_mse"], rtol=1e-6)
        restarts += workers.attempts - 1
    assert restarts > healthy.results / 2


@pytest.mark.parametrize("wrong_step", [None, 1, 2, 4])
def test_the_check_finds_a_product_of_another_matrix_and_takes_none_itself(wrong_step, rng):
    F, products = rng.normal(size=(60, 60)), []

    def times(B):
        products.append(B)
        K = F @ F.T + (len(products) == wrong_step) * 1e-3 * np.diag(np.arange(60) < 30)
        # The witness keeps its true product, so that the basis is orthonormal and only H is off.
        whole = np.concatenate(B.panels)
        return Split(np.split(np.hstack([K @ whole[:, :3], F @ F.T @ whole[:, 3:]]), 2))

    start = Split(np.split(rng.normal(size=(60, 3)), 2))
    lanczos = Lanczos(Operator("K", 60, InMemory(), times, DOUBLE, 60, 60), start, max_steps=4)
    for _ in range(4):
        lanczos.step()
    assert lanczos.is_intact() == (wrong_step is None)
    assert len(products) == 4


def test_a_basis_that_is_spoiled_every_time_is_an_error():
    rng = np.random.default_rng(0)
    workers = Losing(lambda _: True, lambda rows: rows * rng.uniform(0.9, 1))
    with pytest.raises((FloatingPointError, ValueError), match=r"inconsistent|semi-definite"):
        ridge_by_rows(workers)


def test_only_max_steps_or_the_memory_end_the_steps():
    options = rmt.IterativeOptions(probes=4, max_steps=11, tolerance=1e-14)
    found, _ = ridge_by_rows(InMemory(), options=options, largest_dense=10)
    assert (found.steps, found.is_out_of_room, found.converged[0]) == (11, False, False)
    found, _ = ridge_by_rows(InMemory(), options=options, longest=21)
    assert (found.steps, found.is_out_of_room) == (5, True)  # of 2 targets and 2 probes each


def test_a_basis_that_fills_the_memory_says_so(monkeypatch):
    monkeypatch.setattr("rmt_dask.solvers.iterative.cost._CLIENT_SHARE", 0)
    monkeypatch.setattr("rmt_dask.solvers.iterative.cost._LEAST_STEPS", 1)
    monkeypatch.setattr("rmt_dask.execution.resources._UNSPILLED", 0)
    options = {"method": "iterative", "iterative": rmt.IterativeOptions(probes=4)}
    with pytest.raises(rmt.SweepError, match="filled the memory, at step"):
        run(rmt.KernelSweep(DATA, "laplacian", 1e-6, 3, 600, **options))


@pytest.mark.parametrize("seed", range(6))
def test_rows_of_a_banded_matrixs_eigenvectors(seed):
    rng = np.random.default_rng(seed)
    side = [1, 2, 9, 30, 30, 64][seed]
    band = rng.normal(size=(rng.integers(1, side + 1), side))
    band[0] += 4 * side
    A = sum(np.diag(row[: side - k], -k) for k, row in enumerate(band))
    rows = rng.integers(side, size=4)
    values, found = routines.eigh_banded(band, rows)
    expected_values, vectors = np.linalg.eigh(A)
    assert_allclose(values, expected_values, rtol=1e-12)
    signs = np.sign(np.sum(found * vectors[rows], axis=0))
    assert_allclose(found * signs, vectors[rows], atol=1e-9)


@pytest.mark.slow
def test_a_client_without_room_for_a_square_matrix_gives_the_same(monkeypatch):
    def sweeps():
        options = {"method": "iterative", "iterative": FEW_PROBES}
        kernels = rmt.KernelSweep(DATA, ["relu", "linear"], [0.01, 1], 12, 200, **options)
        return run(kernels), run(rmt.Sweep(DATA, "relu", [0, 1], 50, 12, 200, (), **options))

    roomy = sweeps()
    monkeypatch.setattr("rmt_dask.solvers.iterative.cost._LARGEST_DENSE", 0)
    for found, expected in zip(sweeps(), roomy, strict=True):
        for name in expected:
            assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)
    with pytest.raises(rmt.SweepError, match="lost in double-precision rounding"):
        run(rmt.KernelSweep(DATA, "linear", 0, 12, 200, method="iterative"))
    monkeypatch.setattr(
        "rmt_dask.sweeps.specification.Specification.try_own_kernels", lambda _: None
    )
    indefinite = rmt.Kernel("indefinite", lambda A, B: np.sin(9 * A @ B.T))
    with pytest.raises(rmt.SweepError, match="not positive semi-definite"):
        run(rmt.KernelSweep(DATA, indefinite, 1, 12, 200, method="iterative"))


def longest_side(result):
    if isinstance(result, np.ndarray):
        return max(result.shape, default=0)
    return max(map(longest_side, result), default=0) if isinstance(result, tuple | list) else 0


@pytest.mark.parametrize(
    "sweep",
    [
        lambda **more: rmt.Sweep(DATA, "relu", 10, 50, 10, 1000, (), **more),
        lambda **more: rmt.Sweep(DATA, "relu", 1000, 900, 10, 1000, 0, theory=False, **more),
        lambda **more: rmt.KernelSweep(DATA, "thin_plate", 1000, 10, 1000, **more),
    ],
    ids=["theory", "simulation", "affine"],
)
def test_no_task_returns_all_the_rows_and_the_plan_counts_the_tasks(sweep, monkeypatch):
    options = rmt.IterativeOptions(probes=4, max_steps=6, tolerance=1e-4)
    sweep = using(sweep(method="iterative", iterative=options), "iterative", tile=128)
    sides, fetched, fetch = [], [], PanelTasks.fetch
    monkeypatch.setattr(
        PanelTasks, "fetch", lambda *arguments: fetched.append(fetch(*arguments)) or fetched[-1]
    )

    def note(key, result, *_):
        if isinstance(key, tuple) and not key[0].startswith(("prepare", "constant")):
            sides.append(longest_side(result))

    with Callback(posttask=note):
        run(sweep)
    assert max(sides) <= 3 * 128  # a panel
    assert longest_side(fetched) <= 8 * 31  # a segment's coordinates, in the final check
    assert 0.5 < sweep.plan().tasks / len(sides) < 2


@pytest.mark.parametrize("memory", ["128GB", "128GiB"])
def test_the_plan_for_a_million_samples(memory):
    sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, 2048, 784, 10**6, (), method="iterative")
    plan = sweep.plan(memory, workers=64, threads=16)
    assert plan.tasks < 300_000 and plan.client_memory < 8e9


def kernel_fits(data, kernel, ridge, precision):
    options = {"method": "iterative", "precision": precision, "variables": ERRORS}
    return run(using(rmt.KernelSweep(data, kernel, ridge, T=300, **options), "iterative", tile=128))


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
@pytest.mark.slow
def test_single_tiles_agree_and_leave_small_ridges_to_double(scale):
    X, y, *_ = DATA.load(p=15, T=360)
    data = rmt.datasets.from_arrays(scale * X, y, test_size=60, preprocess="none")
    ridges = np.array([1e-7, 0.1, 10]) * scale**2
    double, single = (kernel_fits(data, "relu", ridges, name) for name in ("double", "single"))
    for name in ERRORS:
        gaps = abs(single[name] / double[name] - 1).values.ravel()
        assert gaps[0] < 1e-10 < gaps[1:].max() < 1e-4, gaps


def test_an_affine_term_keeps_its_kernel_in_double():
    data = rmt.datasets.digits(classes=(3, 8), test_size=40)
    double, single = (kernel_fits(data, "thin_plate", 1, name) for name in ("double", "single"))
    assert_array_equal(single.test_mse, double.test_mse)


def test_single_theory_and_simulation_agree_with_double():
    double, single = (
        run(rmt.Sweep(DATA, "relu", [0.01, 1], 150, 15, 300, 0, method="iterative", precision=name))
        for name in ("double", "single")
    )
    for name in ("test_mse_theory", "train_mse_theory", "test_mse_empirical"):
        assert 1e-12 < abs(single[name] / double[name] - 1).max() < 1e-4, name


def test_single_tiles_take_half_the_memory():
    def peak(precision):
        sweep = rmt.KernelSweep(DATA, "relu", 1, 9, 10**5, method="iterative", precision=precision)
        return sweep.plan("128GiB", workers=1, threads=1).peak_memory

    assert 0.5 < peak("single") / peak("double") < 0.6
