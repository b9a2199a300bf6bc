"""Feature matrices larger than any worker, on worker processes of 1 GiB."""

import resource
import time
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from harness import GAMMAS, agree, report, timed

import rmt_dask as rmt

RIDGES = 100 * GAMMAS  # a wider network wants a larger γ


def peak():
    """This process's greatest resident memory. getrusage would include the parent's."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024


@contextmanager
def workers(count, memory="1GiB"):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    with (
        LocalCluster(
            n_workers=count, threads_per_worker=1, memory_limit=memory, **local
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(lambda: __import__("rmt_dask").Sweep.__name__)
        yield client


def measured(what, sweep, count=2, memory="1GiB"):
    """Seconds, peak bytes of a worker, and results, on fresh workers that must all survive."""
    with workers(count, memory) as client:
        plan, before = sweep.plan(), set(client.nthreads())
        seconds, results = timed(lambda: sweep.run(progress=False))
        assert set(client.nthreads()) == before, "a worker was restarted"
        used = max(client.run(peak).values())
    detail = f"{used / 1e6:.0f} of {plan.peak_memory / 1e6:.0f} MB, {seconds:.1f} s"
    report(f"{what}: peak over projection", used / plan.peak_memory, most=1, detail=detail)
    return seconds, used, results


def multiply(size, repeats):
    A, start = np.ones((size, size)), time.perf_counter()
    for _ in range(repeats):
        A @ A
    return time.perf_counter() - start


def matmul_rate(count):
    """Operations a second, of all workers multiplying at once."""
    with workers(count) as client:
        client.run(multiply, 2000, 1)
        return sum(2 * 2000**3 * 16 / s for s in client.run(multiply, 2000, 16).values())


def plain_dask(data, n, T):
    """The same job as a dask.array expression. It gets four times the memory, and Dask's own W."""
    X, y, X_test, y_test = data.load(T=T)
    with workers(2, "4GiB") as client:

        def job():
            A, B = client.persist([da.from_array(M, chunks=(1000, -1)) for M in (X, X_test)])
            wait([A, B])
            W = da.random.default_rng(0).standard_normal((n, X.shape[1]), chunks=(4000, -1))
            F, F_test = da.maximum(A.rechunk(-1) @ W.T, 0), da.maximum(B @ W.T, 0)
            gram, cross = dask.compute(F @ F.T, F_test @ F.T)
            values, U = np.linalg.eigh(gram)
            duals = U @ ((U.T @ y)[:, None] / (values[:, None] + RIDGES * T))
            return np.mean((cross @ duals - y_test[:, None]) ** 2, axis=0)

        return timed(job)


def main():
    mnist, teacher = rmt.datasets.mnist((7, 9), test_size=1000), rmt.datasets.teacher()
    n, T, p = 200_000, 2000, 784

    def wide(n):
        return rmt.Sweep(mnist, "relu", RIDGES, n, T=T, seed=0, theory=False)

    def tall(T):
        return rmt.Sweep(teacher, "relu", GAMMAS, 1000, 100, T, 0, theory=False)

    for name, sweep, long in (("T", tall, 10**6), ("n", wide, n)):
        small, large = (measured(f"{name} = {size:,}", sweep(size)) for size in (long // 10, long))
        report(f"  ten times {name}: time", large[0] / small[0], most=12)
        report(f"  ten times {name}: memory", large[1] / small[1], most=1.05)
    report("client's peak memory, MB", resource.getrusage(0).ru_maxrss / 1e3, most=600)
    seconds, _, results = large
    rate = matmul_rate(2)
    # The features once, the symmetric half of the Gram matrix, and the predictions.
    necessary = n * (2 * (T + 1000) * (p + len(RIDGES)) + T * T)
    detail = f"{rate / 1e9:.0f} GFlop/s"
    report("wide: share of the matmul rate", necessary / seconds / rate, least=0.6, detail=detail)
    alone = measured("n = 200,000 on one worker", wide(n), 1)[0]
    detail = f"a pure multiply: {rate / matmul_rate(1):.2f}"
    report("wide: two workers against one", alone / seconds, least=1.7, detail=detail)
    plain, errors = plain_dask(mnist, n, T)
    agree(results.test_mse_empirical, errors, 0.03)
    report("wide: against plain dask.array", plain / seconds, least=1.5, detail=f"{plain:.1f} s")


if __name__ == "__main__":
    main()
