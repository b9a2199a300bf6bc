import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracles import run
from routes import fits

import rmt_dask as rmt
from rmt_dask.datasets import teacher
from rmt_dask.execution.resources import Worker, budgets
from rmt_dask.solvers.base import Job
from rmt_dask.sweeps.planning import planner


def test_the_plan_reads_well_and_follows_the_memory():
    sweep = rmt.Sweep(teacher(), "relu", [1e-6, 1e-3, 1], [500, 200_000], 100, 2000, 0)
    plan = sweep.plan("1GiB")
    assert [(r.work, r.n, r.route) for r in plan.routes] == [
        ("theory", (500, 200_000), "dense"),
        ("simulation", (500,), "dense"),
        ("simulation", (200_000,), "blockwise-wide"),
    ]
    assert (plan.cells, plan.cells_left) == (12, 12)
    assert 2000**2 * 8 < plan.peak_memory < 2**30
    assert "blockwise-wide" in str(plan) and "peak memory" in plan._repr_html_()


def test_work_that_cannot_fit_is_refused_at_once(tmp_path):
    sweep = rmt.Sweep(teacher(), "relu", 1, 10**5, 100, 10**5, method="dense")
    with pytest.raises(MemoryError, match=r"T=100000.* needs .* GiB .* 1.00 GiB.*method='auto'"):
        run(sweep, tmp_path / "s.zarr", memory_limit="1GiB")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="memory_limit='lots'"):
        sweep.plan("lots")


@pytest.mark.parametrize("T", [300, 3000, 30_000])
def test_a_refusal_names_the_memory_that_would_do(T):
    sweep = rmt.Sweep(teacher(), "relu", 1, 100, 10, T, seed=(), method="dense")
    with pytest.raises(MemoryError) as caught:
        sweep.plan("10MB")
    number, unit = str(caught.value).split("needs workers with ")[1].split()[:2]
    assert fits(sweep, f"{1.01 * float(number)} {unit}")
    assert not fits(sweep, f"{0.99 * float(number)} {unit}")


@pytest.mark.parametrize("limit", range(3500, 4600, 100))
def test_widths_that_fit_alone_are_never_refused_together(limit):
    def routes(widths):
        axes = teacher(outputs=10), "relu", np.logspace(0, 2, 25), widths, 100, 8000, 0
        return {r.route for r in rmt.Sweep(*axes, theory=False).plan(limit * 10**6).routes}

    assert routes([50_000, 60_000, 70_000, 80_000]) == routes(80_000)


def test_a_cluster_is_planned_before_it_exists_as_it_will_be_after(client):
    sweep = rmt.Sweep(teacher(), "relu", 1, [100, 9000, 10**6], 50, [500, 4000])
    assert sweep.plan("2GiB", workers=2, threads=1) == sweep.plan(client=client)
    large = sweep.plan("128GiB", workers=64, threads=16)
    assert (large.workers, large.threads, large.memory_limit) == (64, 16, 2**37)
    assert sweep.plan(workers=5, client=client).memory_limit == 2**31
    with pytest.raises(ValueError, match="workers=0 is out of range"):
        sweep.plan(workers=0)


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: int(10**exponent))


def badness(sweep, memory, workers, threads):
    """A refusal is worst, then estimates, then time."""
    try:
        plan = sweep.plan(memory, workers=workers, threads=threads)
    except MemoryError:
        return np.inf, np.inf
    assert plan.peak_memory <= memory
    return sum(route.cells for route in plan.routes if route.route == "iterative"), plan.seconds


@settings(max_examples=150)
@example(
    widths=[10],
    T=100_000,
    p=10,
    gammas=1,
    seeds=0,
    outputs=1,
    memory=10**10,
    more=1,
    workers=38,
    threads=2,
)
@given(
    widths=st.lists(powers(1, 6), min_size=1, max_size=5),
    T=powers(1.5, 5.5),
    p=powers(0.5, 3),
    gammas=st.sampled_from([1, 25]),
    seeds=st.sampled_from([0, 1, 6]),
    outputs=st.sampled_from([1, 10]),
    memory=powers(7.5, 11),
    more=st.floats(1, 4),
    workers=st.integers(1, 40),
    threads=st.sampled_from([1, 2, 7]),
)
@pytest.mark.slow
def test_more_memory_or_workers_never_make_a_plan_worse(
    widths, T, p, gammas, seeds, outputs, memory, more, workers, threads
):
    data, ridges = teacher(outputs=outputs), np.logspace(0, 1, gammas)
    sweep = rmt.Sweep(data, ["relu", "erf"], ridges, widths, p, T, range(seeds))
    estimates, seconds = badness(sweep, memory, workers, threads)
    bound = estimates, seconds * (1 + 1e-9)
    assert badness(sweep, int(memory * more), workers, threads) <= bound
    assert badness(sweep, memory, int(workers * more) + 1, threads) <= bound


def test_a_narrow_width_that_the_dense_route_takes_only_beside_a_wide_one():
    sweep = rmt.Sweep(teacher(), "relu", 1, [4000, 20_000], 10, 30_000, 0, theory=False)
    assert sum(route.cells for route in sweep.plan("100GB", workers=1, threads=1).routes) == 2


def test_what_only_the_large_workers_have_room_for_is_planned_for_them():
    spec = rmt.Sweep(teacher(), "relu", 1, 50, 10, [100, 3000], seed=())._spec
    jobs = planner.plan(spec, budgets([Worker(1, 450 * 10**6), Worker(1, 2**31)], None))
    found = {job.T: (job.solver.name, job.budget.workers) for job in jobs if job.work == "theory"}
    assert found == {100: ("dense", 2), 3000: ("dense", 1)}


def test_the_plan_counts_variables_outputs_quadrature_and_the_client(rng):
    def plan(sigma="relu", classes=2, **options):
        data = rmt.datasets.from_arrays(X, np.arange(2000) % classes, task="classification")
        return rmt.Sweep(data, sigma, 1, 200, T=100, seed=(), **options).plan("4GiB", workers=1)

    X = rng.normal(size=(2000, 20))
    every, one = plan(classes=1000), plan(classes=1000, variables="test_mse_theory")
    assert every.seconds > 5 * one.seconds and every.peak_memory > one.peak_memory + 1e8
    assert one.peak_memory > plan(variables="test_mse_theory").peak_memory
    assert plan("tanh").seconds > plan().seconds and plan().client_memory > X.nbytes


def test_results_in_this_process_leave_less_room_for_its_tasks(monkeypatch):
    monkeypatch.setattr("rmt_dask.execution.resources.MEMORY_LIMIT", 2**30)

    def route(seeds):
        sweep = rmt.Sweep(
            rmt.datasets.teacher(), "relu", range(1, 2001), range(1, 101), 9, 3000, range(seeds)
        )
        return sweep.plan().routes[0].route

    assert (route(1), route(30)) == ("dense", "iterative")


@pytest.fixture
def jobs_made(monkeypatch):
    made = []
    monkeypatch.setattr(planner, "Job", lambda **fields: made.append(0) or Job(**fields))
    return made


@pytest.mark.parametrize("axis", ["seed", "data_seed"])
def test_the_work_of_a_plan_does_not_grow_with_the_seeds(axis, jobs_made):
    plan = rmt.Sweep(teacher(), "relu", 1, 9, 5, 9, **{"seed": 0, axis: range(2000)}).plan()
    assert plan.cells_left == plan.cells > 2000 and len(jobs_made) <= 3


def test_a_run_plans_each_missing_job_once_and_no_finished_one(jobs_made, tmp_path):
    def sweep(seeds):
        return rmt.Sweep(teacher(), "relu", 1, 9, 5, 9, range(seeds), theory=False)

    run(sweep(30), tmp_path)
    for seeds in (30, 50):
        jobs_made.clear()
        run(sweep(seeds), tmp_path)
        assert len(jobs_made) <= seeds - 30 + 2  # and one of each family for the first check


@settings(max_examples=4)
@given(st.integers(0, 2**32))
def test_a_plan_counts_just_what_the_run_will_do(tmp_path_factory, seed):
    """Masks and a store make the seeds differ in what they lack."""
    rng, store = np.random.default_rng(seed), tmp_path_factory.mktemp("store")
    options = {"data_seed": range(3), "theory": False}
    sweep = rmt.Sweep(teacher(test_size=5), "relu", 1, [4, 6], 3, [8, 9], range(5), **options)
    dims = ("n", "T", "seed", "data_seed")
    stored, asked = (rng.random((2, 2, 5, 3)) < share for share in (0.3, 0.8))
    run(sweep.where(xr.DataArray(stored, dims=dims)), store)
    plan = sweep.where(xr.DataArray(asked, dims=dims)).plan(store=store)
    left = asked & ~stored
    assert plan.cells_left == left.sum()
    # One task serves all the widths of a network, and one gives each constant predictor.
    constants = asked.any(axis=(0, 2)) & ~stored.any(axis=(0, 2))
    assert plan.tasks == left.any(axis=0).sum() + constants.sum()
