"""Every route on a device, against NumPy."""

import subprocess
import sys
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from devices import TORCH_DEVICE, MockDevice, needs_torch
from distributed import Client, LocalCluster
from oracles import lazily, run
from pages import blocks
from routes import using

import rmt_dask as rmt
from rmt_dask.cli.main import main
from rmt_dask.linalg.arrays import host, on_device
from rmt_dask.linalg.devices.pytorch import TorchDevice
from rmt_dask.models import activations, kernels
from rmt_dask.solvers.dense.in_memory import attempt
from rmt_dask.solvers.dense.simulation import DenseSimulation

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(400, 8)), np.zeros(400)])
SIGNAL = np.sin(X[:, :8] @ RNG.normal(size=(8, 3)) / 2) + 0.3 * RNG.normal(size=(400, 3))
CLASSES = rmt.datasets.from_arrays(X, SIGNAL.argmax(axis=1), task="classification")
TWO_SETS = rmt.datasets.from_arrays(
    X[:300],
    SIGNAL[:300, 0] > 0,
    tests={"a": (X[300:340], SIGNAL[300:340, 0] > 0), "b": (X[340:], SIGNAL[340:, 0] > 0)},
)
GROUPS = rmt.datasets.from_arrays(X, SIGNAL, groups=RNG.integers(150, size=400))
GAMMAS = [1e-3, 0.1, 1]
OWN = rmt.Activation("softsign", lambda t: t / (1 + abs(t)))
EVERY_THEORY = [v.name for v in rmt.Sweep._study.works[0].variables]


def network(data, n, gamma=GAMMAS, sigma="relu", **options):
    return rmt.Sweep(data, sigma, gamma, n, **({"T": 90, "seed": 0} | options))


def simulation(*arguments, **options):
    return network(*arguments, theory=False, **options)


def blockwise(route, n, data=CLASSES, **own):
    return lambda **options: using(simulation(data, n, **own, **options), route, tile=64)


def kernel(data, label, ridge=GAMMAS, **options):
    return rmt.KernelSweep(data, label, ridge, T=90, **options)


ROUTES = {
    "theory": lambda **x: network(CLASSES, [30, 90, 400], seed=(), **x),
    "simulation": lambda **x: simulation(CLASSES, [30, 90, 400], metrics="mae", **x),
    "kernel": lambda **x: kernel(CLASSES, "gaussian", **x),
    "tall": blockwise("blockwise-tall", [20, 60]),
    "wide": blockwise("blockwise-wide", [100, 200]),
    "iterative": lambda **x: network(TWO_SETS, 150, method="iterative", **x),
    "iterative kernel": lambda **x: kernel(CLASSES, "ntk(depth=2)", method="iterative", **x),
}
CORNERS = {
    "every variable": lambda **x: network(
        CLASSES, 60, 0.1, "paired_fourier", variables=EVERY_THEORY, **x
    ),
    "time": lambda **x: network(TWO_SETS, [30, 200], 0, time=[0, 3, np.inf], **x),
    "predictions": lambda **x: network(
        CLASSES,
        50,
        time=3,
        variables=["prediction_empirical", "prediction_variance_theory", "misclassification"],
        **x,
    ),
    "no ridge": lambda **x: network(CLASSES, [5, 30, 200], 0, "linear", **x),
    "many widths": lambda **x: simulation(CLASSES, range(10, 280, 10), 0.1, T=None, **x),
    "many ridges": lambda **x: simulation(CLASSES, 60, np.geomspace(1e-3, 1, 40), **x),
    "groups": lambda **x: network(GROUPS, 50, variables="loo_mse_theory", **x),
    "noise levels": lambda **x: network(
        rmt.datasets.teacher(test_size=30), 50, p=5, over={"noise": [0.1, 1]}, **x
    ),
    "other weights": lambda **x: network(CLASSES, 50, 0.1, T=20, weights="uniform", **x),
    "own functions": lambda **x: network(
        CLASSES,
        50,
        0.1,
        [OWN, rmt.Kernel("mine", lambda A, B: np.exp(A @ B.T))],
        T=30,
        seed=(),
        **x,
    ),
    "cholesky": lambda **x: kernel(CLASSES, "laplacian", variables=["test_mse", "train_mse"], **x),
    "affine term": lambda **x: kernel(GROUPS, "thin_plate", **x),
    "kernel in time": lambda **x: kernel(TWO_SETS, "relu", time=[10, np.inf], **x),
    "precomputed": lambda **x: kernel(
        rmt.datasets.from_kernel(rmt.kernel_matrix("gaussian", X), SIGNAL), "precomputed", **x
    ),
    "tall in time": blockwise("blockwise-tall", 60, TWO_SETS, time=[1, np.inf]),
    "wide in time": blockwise("blockwise-wide", 200, TWO_SETS, time=[1, np.inf]),
    "tall without ridge": blockwise("blockwise-tall", 60, gamma=0, sigma="linear"),
    "wide without ridge": blockwise("blockwise-wide", 200, gamma=0, sigma="linear"),
}
DEVICES = ["mock", pytest.param(TORCH_DEVICE, marks=needs_torch)]


def opened(name):
    return MockDevice() if name == "mock" else name


def agree(found, expected, rtol=1e-9):
    xr.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-12)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ROUTES | CORNERS)
def test_a_device_gives_numpys_values(case, device):
    make, device = (ROUTES | CORNERS)[case], opened(device)
    agree(run(make(device=device)), run(make()))
    assert not isinstance(device, MockDevice) or device.crossed["down"] > 0


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("route", ["simulation", "tall", "wide", "iterative kernel"])
def test_single_precision_on_a_device(route, device):
    found = run(ROUTES[route](device=opened(device), precision="single")).test_mse
    expected = run(ROUTES[route]()).test_mse
    agree(found, expected, rtol=1e-4)
    assert abs(found / expected - 1).max() > 1e-12


@pytest.mark.parametrize("device", DEVICES)
def test_every_function_has_its_kernel_and_its_features_on_a_device(device):
    device = rmt.linalg.devices.pytorch.named(opened(device))
    A = np.vstack([X[:6], X[:1], 0 * X[:1]]) / 3
    placed = on_device(device, A)
    for label in kernels.DEFAULTS:
        found = kernels.kernel(label)
        np.testing.assert_allclose(host(found.matrix(placed)), found.matrix(A), 1e-12, 1e-14)
        np.testing.assert_allclose(host(found.diagonal(placed)), found.diagonal(A), 1e-12, 1e-14)
    for label in activations.FAMILIES:
        features = rmt.models.features.feature_map(
            f"{label}(bias=0.3)", rmt.models.weights.GAUSSIAN
        )
        found, expected = (features.block(B, slice(3, 600), seed=1) for B in (placed, A))
        np.testing.assert_allclose(host(found), expected, 1e-9, 1e-11)


def test_the_mock_fails_on_a_stray_conversion():
    placed = on_device(MockDevice(), X)
    for stray in (np.asarray, np.linalg.slogdet, np.ascontiguousarray):
        with pytest.raises(TypeError):
            stray(placed)
    with pytest.raises(RuntimeError):
        np.asarray(placed.raw)


@pytest.mark.parametrize("route", ["theory", "simulation", "kernel", "tall", "wide"])
def test_only_each_ridges_own_results_cross(route):
    """One vector over the samples would be 2,400 bytes, and its predictions as much again."""

    def crossed(ridges):
        device, gamma = MockDevice(), np.geomspace(0.01, 1, ridges)
        if route == "kernel":
            sweep = rmt.KernelSweep(CLASSES, "relu", gamma, device=device)
        else:
            options = (
                {"seed": ()}
                if route == "theory"
                else {"seed": 0, "theory": False, "metrics": "mae"}
            )
            n = {"tall": 200, "wide": 600}.get(route, 400)
            sweep = rmt.Sweep(CLASSES, "relu", gamma, n, device=device, **options)
            sweep = using(sweep, f"blockwise-{route}" if route in ("tall", "wide") else "dense")
        run(sweep)
        return device.crossed.total()

    few, many = crossed(40), crossed(240)
    assert (many - few) / 200 < 250 and many < 1.5 * few


@pytest.mark.parametrize("route", ["dense", "blockwise-wide", "iterative"])
def test_the_samples_go_to_the_device_once_or_for_each_network(route):
    device, options = MockDevice(), {"method": "iterative"} if route == "iterative" else {}
    sweep = simulation(CLASSES, 400, 1, ["relu", "erf"], seed=range(3), device=device, **options)
    run(using(sweep, route, tile=None if options else 128))
    # A route of many tasks joins the samples for each network.
    assert device.shapes[90, 9] == (1 if route == "dense" else 6)


def test_the_weights_are_drawn_ahead_on_threads_and_tasks_take_turns(monkeypatch):
    drawers, running, overlaps = set(), [], []
    draw, factor = rmt.models.weights.Network.weights, DenseSimulation.factor_all

    def drawing(*arguments):
        drawers.add(threading.current_thread().name.partition("_")[0])
        return draw(*arguments)

    def factoring(*arguments):
        overlaps.append(len(running))
        running.append(time.sleep(0.02))
        found = factor(*arguments)
        running.pop()
        return found

    monkeypatch.setattr(rmt.models.weights.Network, "weights", drawing)
    monkeypatch.setattr(DenseSimulation, "factor_all", factoring)
    run(simulation(CLASSES, 30, seed=range(8), device=MockDevice()))
    assert drawers == {"rmt-dask-draw"} and overlaps == [0] * 8


def test_the_plan_cuts_its_blocks_to_the_devices_memory():
    def plan(size, n=50_000, **options):
        axes = rmt.datasets.teacher(), "relu", 1, n, 20, 2000
        return rmt.Sweep(*axes, device=MockDevice(size=size), **options).plan("16GiB")

    roomy, small = plan(2**34, 8000), plan(2**29)
    assert [route.route for route in roomy.routes] == ["dense", "dense"]
    assert [route.route for route in small.routes] == ["dense", "blockwise-wide"]
    assert small.peak_memory < plan(2**31).peak_memory and "with 512.00 MiB free" in str(small)
    with pytest.raises(MemoryError, match=r"on the device, which has 64\.00 MiB free"):
        plan(2**26, method="dense")


@pytest.mark.slow
def test_a_device_that_makes_estimates_of_exact_cells_says_so():
    sweep = rmt.Sweep(
        rmt.datasets.teacher(), "relu", 1, 50, 5, 1300, (), device=MockDevice(size=2**26)
    )
    with pytest.warns(UserWarning, match="1 cells become estimates, since the device has less"):
        assert run(sweep).theory_status.item() == 3
    assert "whose memory this plan does not know" in str(sweep.plan(workers=4))


def test_an_index_that_the_standard_lacks_is_refused():
    placed = on_device(MockDevice(), X).copy()
    with pytest.raises(TypeError, match="backward"):
        placed[::-1]
    for positions in ([-1], [2, 2]):
        with pytest.raises(TypeError, match="distinct positions"):
            placed[np.array(positions)] = 9.0


def test_a_failure_keeps_no_array_alive():
    def fail():
        large = np.ones(3)
        seen.append(weakref.ref(large))
        raise MemoryError

    seen = []
    error = attempt(fail)
    assert isinstance(error, MemoryError) and seen[0]() is None


@needs_torch
def test_the_users_own_tensors_are_not_free_memory(monkeypatch):
    import torch

    backend = SimpleNamespace(
        mem_get_info=lambda place: (2, 24),
        memory_reserved=lambda place: 22,
        memory_allocated=lambda place: 21,
        get_device_properties=lambda place: SimpleNamespace(uuid="one"),
    )
    monkeypatch.setattr(torch, "cpu", backend)
    assert TorchDevice("cpu").memory().size == 3


@needs_torch
def test_single_precision_leaves_an_inherited_setting_inherited():
    import torch

    torch.backends.fp32_precision = "tf32"
    try:
        run(simulation(CLASSES, 50, device=TORCH_DEVICE, precision="single"))
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


def test_the_command_line_goes_back_to_numpy(tmp_path):
    scenario = tmp_path / "s.toml"
    scenario.write_text(
        '[data]\nsource="digits"\n[sweep]\nsigma="relu"\ngamma=1\nn=9\ndevice="cuda:99"'
    )
    codes = [
        CliRunner().invoke(main, ["plan", str(scenario), *more]).exit_code
        for more in ([], ["--device", "none"])
    ]
    assert codes == [1, 0]


def test_running_out_of_memory_loses_no_finished_cell(tmp_path):
    class OutOfMemoryError(RuntimeError):
        pass

    class Small(MockDevice):
        def upload(self, array):
            if array.shape == (90, 9):
                raise OutOfMemoryError("Tried to allocate 6 KiB")
            return super().upload(array)

    store = tmp_path / "out.zarr"
    with pytest.raises(rmt.SweepError, match="lower memory_limit"):
        run(network(CLASSES, 30, T=[60, 90], device=Small()), store)
    assert xr.open_zarr(store).test_mse.notnull().all("gamma").values.ravel().tolist() == [1, 0]
    whole = network(CLASSES, 30, T=[60, 90], device=MockDevice())
    assert whole.plan(store=store).cells_left == whole.plan().cells / 2
    agree(run(whole, store), run(network(CLASSES, 30, T=[60, 90])))


@needs_torch
def test_a_store_goes_from_numpy_to_a_device_and_back(tmp_path):
    store, expected = tmp_path / "out.zarr", run(network(CLASSES, [20, 40, 200]))
    for widths, device in [([20], None), ([20, 40], TORCH_DEVICE), ([20, 40, 200], None)]:
        found = run(network(CLASSES, widths, device=device), store)
    agree(found, expected)
    agree(lazily(network(CLASSES, [20, 40, 200], device=TORCH_DEVICE)), expected)


@needs_torch
@pytest.mark.slow
def test_every_route_on_a_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "3GiB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for make in ROUTES.values():
            agree(run(make(device=TORCH_DEVICE), client=client), run(make()))
        with pytest.raises(ValueError, match="device='cuda:99' is not available"):
            run(ROUTES["kernel"](device="cuda:99"), client=client)


@needs_torch
def test_the_manuals_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example], names = blocks("docs/gpu.md"), {}
    exec(example.code, names)
    assert names["results"].test_mse.notnull().all()


@needs_torch
def test_single_precision_never_becomes_tf32(monkeypatch):
    import array_api_compat.torch as xp
    import torch

    seen, matmul, setting = set(), xp.matmul, torch.backends.cuda.matmul

    def watched(a, b):
        seen.add((a.dtype, setting.fp32_precision))
        return matmul(a, b)

    monkeypatch.setattr(xp, "matmul", watched)
    before, setting.fp32_precision = setting.fp32_precision, "tf32"
    run(simulation(CLASSES, 50, device=TORCH_DEVICE, precision="single"))
    after, setting.fp32_precision = setting.fp32_precision, before
    assert {mode for dtype, mode in seen if dtype == torch.float32} == {"ieee"}
    assert after == "tf32"


@needs_torch
def test_a_device_that_cannot_serve_is_refused_before_any_work(tmp_path, monkeypatch):
    store = tmp_path / "out.zarr"
    for name in ("cuda:99", "gpu", "meta"):
        with pytest.raises(ValueError, match=f"device='{name}' is not available"):
            run(network(CLASSES, 10, device=name), store)

    def without_float64(matrix):
        raise TypeError("The framework doesn't support float64")

    monkeypatch.setattr("torch.linalg.eigh", without_float64)
    with pytest.raises(ValueError, match="cannot factor in float64"):
        run(network(CLASSES, 10, device=TORCH_DEVICE, precision="single"), store)
    assert not store.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": 0}, "not the name of a device"),
        ({"device": "cuda", "method": "sketch"}, "method='sketch' runs only with NumPy"),
        ({"device": "cuda", "loss": "logistic"}, "loss='logistic' runs only with NumPy"),
    ],
)
def test_nothing_falls_back_in_silence(options, message):
    with pytest.raises(ValueError, match=message):
        network(TWO_SETS, 10, **options)


def test_without_pytorch_the_command_line_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    path = tmp_path / "s.toml"
    path.write_text('data.source = "digits"\nsweep = { sigma = "relu", gamma = 1, n = 9, T = 30 }')
    command = ["run", str(path), "-o", str(tmp_path / "out.zarr")]
    refused = CliRunner().invoke(main, [*command, "--device", "cuda"])
    assert (
        refused.exit_code == 1 and "needs PyTorch" in refused.output and "'gpu'" in refused.output
    )
    path.write_text(path.read_text().replace("T = 30", 'T = 30, device = "cuda"'))
    assert "needs PyTorch" in CliRunner().invoke(main, ["plan", str(path)]).output


@pytest.mark.slow
def test_a_sweep_without_a_device_imports_no_library_for_one():
    code = (
        "import sys, rmt_dask as rmt; rmt.KernelSweep(rmt.datasets.digits(), 'abs', 1, T=9).run();"
        "assert not {'torch', 'array_api_compat'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
