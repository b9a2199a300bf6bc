"""Named test sets, and the predictions for each of their samples."""

import io

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from oracles import FUNCTIONS, lazily, run
from routes import using
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import rmt_dask as rmt
from rmt_dask.cli.main import main

RNG = np.random.default_rng(0)
X = RNG.normal(size=(230, 5))
SIGNAL = np.sin(X @ RNG.normal(size=(5, 3)) / 2)
TARGETS = {"outputs": SIGNAL[:, :2] + 3, "two": SIGNAL[:, 0] > 0, "three": SIGNAL.argmax(axis=1)}
ROWS = {"clean": slice(80, 130), "shifted": slice(130, 210), "few": slice(210, 230)}
PREDICTIONS = ["prediction_mean_theory", "prediction_variance_theory", "prediction_empirical"]


def sets(kind="outputs", names=ROWS):
    return {
        name: (X[ROWS[name]] + (name == "shifted"), TARGETS[kind][ROWS[name]]) for name in names
    }


def data(kind="outputs", *lone, **options):
    task = "regression" if kind == "outputs" else "classification"
    return rmt.datasets.from_arrays(X[:80], TARGETS[kind][:80], *lone, task=task, **options)


def network(source, n=(30, 150), **options):
    return rmt.Sweep(source, "relu", [0.01, 1], n, **({"seed": range(2)} | options))


def kernel(source, **options):
    return rmt.KernelSweep(source, "gaussian", [0.01, 1], metrics="mae", **options)


ROUTES = {
    "dense": ("three", lambda source: network(source, metrics="mae")),
    "in time": ("three", lambda source: network(source, time=[1, np.inf])),
    "single": ("outputs", lambda source: network(source, precision="single")),
    "paired": (
        "outputs",
        lambda source: rmt.Sweep(source, "paired_fourier", 0.1, 40, variables="test_mse_paired"),
    ),
    "tall": (
        "three",
        lambda s: using(network(s, [20, 30]), "blockwise-tall", "blockwise", tile=32),
    ),
    "wide": ("two", lambda s: using(network(s, [100, 150], seed=0), "blockwise-wide", tile=16)),
    "sketch": ("three", lambda source: network(source, 10, seed=(), method="sketch")),
    "iterative": ("two", lambda s: network(s, 150, seed=0, theory=False, method="iterative")),
    "kernel": ("three", kernel),
    "iterative kernel": ("three", lambda source: kernel(source, method="iterative")),
    "logistic": ("two", lambda source: network(source, 30, loss="logistic")),
    "tall logistic": (
        "two",
        lambda s: using(network(s, 10, seed=0, loss="logistic", theory=False), "blockwise-tall"),
    ),
    "wide logistic": (
        "two",
        lambda s: using(network(s, 90, seed=0, loss="logistic", theory=False), "blockwise-wide"),
    ),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_set_has_the_results_of_a_sweep_on_it_alone(route):
    kind, make = ROUTES[route]
    together = run(make(data(kind, tests=sets(kind))))
    assert together.test.values.tolist() == list(ROWS)
    assert not any("test" in together[name].dims for name in together if "train" in name)
    alone = run(make(data(kind, *sets(kind)["shifted"])))
    found = together.sel(test="shifted", drop=True)
    xr.testing.assert_allclose(found, alone, rtol=1e-4 if route == "single" else 1e-6)


def test_the_iterative_theory_estimates_each_set():
    source = data(tests=sets())
    exact, found = (run(network(source, seed=(), method=x)) for x in ("dense", "iterative"))
    gap = abs(found.test_mse_theory - exact.test_mse_theory)
    assert (gap < 4 * found.test_mse_theory_stderr).all()
    assert (found.test_mse_theory_stderr < 0.1 * exact.test_mse_theory).all()


def test_the_sets_share_one_decomposition(monkeypatch):
    calls, factor = [], rmt.theory.equations.factor
    monkeypatch.setattr(
        "rmt_dask.theory.equations.factor", lambda *x, **k: calls.append(1) or factor(*x, **k)
    )
    run(network(data(tests=sets()), seed=(), time=[1, 2]))
    assert len(calls) == 1


def test_a_store_gains_sets_and_notices_a_changed_one(tmp_path):
    store = tmp_path / "out.zarr"
    names = [*PREDICTIONS, "test_mse", "train_mse_empirical"]
    run(network(data(tests=sets(names=["few"])), variables="test_mse"), store)
    run(network(data(tests=sets(names=["few", "clean"])), variables=names), store)
    whole = network(data(tests=sets()), variables=names)
    assert whole.plan(store=store).cells_left == whole.plan().cells
    run(whole, store)
    assert whole.plan(store=store).cells_left == 0
    expected = run(whole)
    stored = xr.open_zarr(store).load()
    assert stored.test.values.tolist() == ["few", "clean", "shifted"]
    stored = stored[list(expected)].sel(test=list(ROWS)).assign_coords(test=expected.test)
    xr.testing.assert_allclose(stored, expected)
    xr.testing.assert_allclose(lazily(whole), expected)
    xr.testing.assert_allclose(run(whole, tmp_path / "copy.zarr", reuse=store), expected)
    with pytest.raises(rmt.StoreError, match="test set 'few' has other samples"):
        run(network(data(tests={"few": sets()["clean"]})), store)
    with pytest.raises(rmt.StoreError, match="'test'"):
        run(network(data("outputs", *sets()["few"])), store)


def test_a_cluster_tells_apart_the_same_sets_in_another_order(client):
    futures = [
        network(data(tests=sets(names=names)), variables="test_mse_empirical").submit(client=client)
        for names in (["few", "clean"], ["clean", "few"])
    ]
    first, second = (future.result() for future in futures)
    xr.testing.assert_allclose(first.sel(test=second.test), second)


def test_an_accuracy_takes_each_set_by_itself():
    options = {"n": 30, "seed": (), "accuracy": 0.01, "max_seeds": 1000}
    together = run(network(data(tests=sets()), **options))
    alone = run(network(data("outputs", *sets()["few"]), **options))
    assert len(np.unique(together.test_mse_seeds)) > 2
    for name in ("test_mse", "test_mse_uncertainty", "test_mse_seeds"):
        xr.testing.assert_allclose(together[name].sel(test="few", drop=True), alone[name])


def test_estimates_of_a_new_set_leave_the_exact_training_error_marked(tmp_path):
    store, options = tmp_path / "out.zarr", {"n": 30, "seed": ()}
    exact = run(
        network(data(tests=sets(names=["few"])), variables=PREDICTIONS[0], **options), store
    )
    with pytest.warns(UserWarning, match="exact cells gain estimated variables"):
        run(network(data(tests=sets()), method="iterative", **options), store)
    stored = xr.open_zarr(store).load()
    assert stored.prediction_mean_theory_is_exact.any("gamma").values.ravel().tolist() == [1, 0, 0]
    assert stored.dispersion_is_exact.all() and "train_mse_theory_is_exact" not in stored
    np.testing.assert_array_equal(stored[PREDICTIONS[0]].isel(test=[0]), exact[PREDICTIONS[0]])


@pytest.mark.parametrize(
    ("route", "n"),
    [("dense", 30), ("blockwise-tall", 30), ("blockwise-wide", 150), ("iterative", 150)],
)
@pytest.mark.parametrize("has_names", [True, False])
def test_each_route_predicts_the_samples_of_load(route, n, has_names):
    source = data(tests=sets()) if has_names else data(test_size=30, data_seed=3)
    options = {"method": "iterative"} if route == "iterative" else {}
    seeds = range(9) if route == "dense" else 1
    sweep = network(source, n, seed=seeds, variables=PREDICTIONS[2], **options)
    found = run(using(sweep, route, tile=None if options else 16))[PREDICTIONS[2]]
    assert found.dims[-3:] == ("seed", "sample", "output")
    for name in source.tests or [None]:
        X_train, Y, X_test, _ = source.load(test=name)
        F, F_test = (
            FUNCTIONS["relu"](A @ rmt.random_weights(n, 5, 1).T) for A in (X_train, X_test)
        )
        expected = Ridge(0.01 * len(F), fit_intercept=False).fit(F, Y).predict(F_test)
        own = (found.sel(test=name) if name else found).sel(gamma=0.01, seed=1).squeeze().values
        np.testing.assert_allclose(own[: len(F_test)], expected, atol=1e-5 if options else 1e-9)
        assert np.isnan(own[len(F_test) :]).all()


def test_a_kernel_predicts_at_each_data_seed():
    found = run(kernel(data(), data_seed=[1, 2], variables="prediction")).prediction
    for seed in (1, 2):
        X_train, Y, X_test, _ = data(data_seed=seed).load()
        expected = KernelRidge(alpha=1, kernel="rbf", gamma=0.5).fit(X_train, Y).predict(X_test)
        np.testing.assert_allclose(found.sel(ridge=1, data_seed=seed).squeeze(), expected)


def test_the_theory_has_the_mean_and_the_variance_of_each_prediction():
    source, names = rmt.datasets.digits(classes=(1, 7, 9), test_size=30), [*PREDICTIONS]
    names += ["test_bias_theory", "test_variance_theory"]
    options = {"T": 100, "seed": range(200), "time": [0.3, np.inf], "variables": names}
    found = run(rmt.Sweep(source, "relu", 0.1, 800, **options)).squeeze()
    mean, variance, drawn = (found[name] for name in PREDICTIONS)
    assert 0.7 < (200 * (drawn.mean("seed") - mean) ** 2 / variance).mean() < 2
    ratios = drawn.var("seed") / variance
    stderr = np.sqrt(2 / 200)  # of one variance. All the samples share the same networks.
    assert (abs(ratios.mean("sample") - 1) < stderr).all() and abs(
        np.log(ratios)
    ).max() < 5 * stderr
    bias = ((mean - source.load(T=100).y_test) ** 2).sum("output").mean("sample")
    np.testing.assert_allclose(bias, found.test_bias_theory)
    np.testing.assert_allclose(variance.sum("output").mean("sample"), found.test_variance_theory)


def test_a_plan_counts_the_predictions_and_refuses_too_many():
    def sweep(count, variables):
        axes = rmt.datasets.teacher(test_size=50_000), "relu", np.geomspace(0.1, 1, count), 10
        return rmt.Sweep(*axes, p=3, T=50, seed=0, variables=variables)

    plain, kept = (sweep(100, x).plan("8GiB") for x in ("test_mse_empirical", PREDICTIONS[2]))
    size = 100 * 50_000 * 8
    assert kept.store_size - plain.store_size == pytest.approx(size, rel=1e-3)
    assert kept.peak_memory > plain.peak_memory + size < kept.client_memory + plain.peak_memory
    with pytest.raises(MemoryError, match="predictions of all its cells count too"):
        sweep(1000, PREDICTIONS[2]).plan("1GiB")
    with pytest.raises(MemoryError, match="The results take"):
        sweep(10**6, PREDICTIONS[2]).plan()
    with pytest.raises(ValueError, match="need one test_size"):
        axes = rmt.datasets.teacher(), "relu", 1, 5, 3, 9
        rmt.Sweep(*axes, over={"test_size": [5, 9]}, variables=PREDICTIONS)


def test_named_sets_keep_their_order_and_may_be_lazy_or_of_some_classes():
    source = data(tests=sets())
    assert source.tests == {"clean": 50, "shifted": 80, "few": 20} and source.test_size == 150
    np.testing.assert_array_equal(source.raw(test="shifted").X_test, sets()["shifted"][0])
    np.testing.assert_array_equal(source.raw().X_test, sets()["clean"][0])
    lazy = {name: (da.from_array(A, chunks=30), y) for name, (A, y) in sets().items()}
    xr.testing.assert_allclose(run(kernel(data(tests=lazy))), run(kernel(source)))
    A, y = sets("three")["shifted"]
    chosen = data("three", tests={"all": (A, y), "one": (A[y == 2], y[y == 2])}, classes=(0, 2))
    np.testing.assert_array_equal(chosen.raw().X_test, A[y != 1])
    assert chosen.tests["one"] == (y == 2).sum()
    with pytest.raises(ValueError, match=r"tests\['odd'\] has none of classes"):
        data("three", tests={"odd": (A[y == 1], y[y == 1])}, classes=(0, 2))


def test_a_further_set_changes_nothing_about_the_others(tmp_path):
    frame, y = pd.DataFrame({"a": X[:, 0], "flag": 1 * (X[:, 1] > 1)}), 1 * TARGETS["two"]
    tests = {"whole": (frame[80:], y[80:])}
    first = run(kernel(rmt.datasets.from_arrays(frame[:80], y[:80], tests=tests)), tmp_path / "a")
    tests["gaps"] = frame[80:].assign(a=frame.a.where(frame.a > 0)), y[80:]
    both = kernel(rmt.datasets.from_arrays(frame[:80], y[:80], tests=tests))
    xr.testing.assert_allclose(run(both).sel(test=["whole"]), first)
    xr.testing.assert_allclose(run(both, tmp_path / "a"), run(both))
    with pytest.raises(ValueError, match=r"tests\['soft'\] has the class 0\.5"):
        rmt.datasets.from_arrays(frame[:80], y[:80], tests={"soft": (frame[:2], [0.5, 1])})


def test_a_mask_over_the_sets_holds_lazily_too_and_they_can_be_an_x_axis():
    sweep = network(data(tests=sets()), 30)
    masked = sweep.where(sweep.grid.test == "few")
    found = run(masked)
    xr.testing.assert_allclose(lazily(masked), found)
    assert found.test_mse.sel(test="clean").isnull().all()
    ax = run(sweep).sel(gamma=1).rmt.plot_errors()
    assert [label.get_text() for label in ax.get_xticklabels()] == list(ROWS)


def test_files_in_a_scenario_reach_the_export(tmp_path):
    colours = np.array(["red", "blue", "green"])[TARGETS["three"]]
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "colour": colours, "y": SIGNAL[:, 0]})
    frame[:80].to_csv(tmp_path / "train.csv", index=False)
    frame[80:130].query("colour != 'red'").to_csv(tmp_path / "near.csv", index=False)
    frame[130:].iloc[:, ::-1].to_csv(tmp_path / "far.csv", index=False, sep=";")
    (tmp_path / "s.toml").write_text(
        '[data]\nsource = "file"\npath = "train.csv"\ntarget = "y"\n'
        'tests = { near = "near.csv", "=Far" = "far.csv" }\n'
        '[sweep]\nkind = "kernel"\nkernel = "ntk(depth=2)"\nridge = 0.1\ntime = [10, inf]\n'
        'variables = ["test_mse", "prediction"]\n'
    )
    store = str(tmp_path / "out.zarr")

    def command(*arguments):
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
        return result.stdout

    command("run", str(tmp_path / "s.toml"), "-o", store)
    assert "100% complete" in command("info", store)
    chosen = "--sel", "test==Far", "--sel", "time=inf"
    errors = pd.read_csv(io.StringIO(command("export", store, *chosen)))
    each = pd.read_csv(io.StringIO(command("export", store, "--predictions", *chosen)))
    alone = rmt.datasets.from_file(tmp_path / "train.csv", "y", test_path=tmp_path / "far.csv")
    expected = run(rmt.KernelSweep(alone, "ntk(depth=2)", 0.1)).test_mse.item()
    assert errors.test_mse.item() == pytest.approx(expected) and errors.test.item() == "'=Far"
    centred = frame.y[130:].values - frame.y[:80].mean()
    assert np.mean((each.prediction - centred) ** 2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tests": {"odd": (X[:9, :4], SIGNAL[:9, :2])}}, r"X of tests\['odd'\] has 4"),
        ({"tests": {"odd": (X[:9], SIGNAL[:9])}}, r"y of tests\['odd'\] has 3"),
        ({"tests": {"odd": (X[:9], SIGNAL[:8, :2])}}, r"tests\['odd'\] has shape \(8, 2\)"),
        ({"tests": {"odd": X}}, "no pair"),
        ({"tests": {}}, "empty"),
        ({"tests": [sets()["few"]]}, "no dictionary"),
        ({"tests": {0.1: sets()["few"]}}, "not a name"),
        ({"tests": sets(), "test_size": 5}, "leave out test_size"),
        ({"tests": sets(), "X_test": X, "y_test": X[:, :2]}, "leave out X_test"),
        ({"tests": sets(), "preprocess": "separate"}, "would hide their shift"),
    ],
)
def test_bad_sets_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        data(**options)


def test_other_tools_ignore_the_sets_or_refuse_them():
    source = data(tests=sets())
    assert "test" not in run(rmt.SpectrumSweep(source, "relu", 10, eigenvalue=1)).dims
    with pytest.raises(ValueError, match="takes only one"):
        rmt.recommend(source)
    with pytest.raises(ValueError, match="Did you mean 'clean'"):
        source.load(test="claen")
