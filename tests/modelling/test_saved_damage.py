"""A damaged model is refused with its fault, before anything large is made."""

import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import rmt_dask as rmt

DATA = Path(__file__).parents[1] / "data"
FORMAT_1 = ["model-1/price", "model-1/town"]
FORMAT_3 = sorted(f"model-3/{file.parent.name}" for file in DATA.glob("model-3/*/model.json"))


def copy_of(name, tmp_path):
    rmt.load_model(DATA / name)  # so that no import counts towards a peak
    return shutil.copytree(DATA / name, tmp_path / "model")


@pytest.fixture(params=FORMAT_1)
def folder(request, tmp_path):
    return copy_of(request.param, tmp_path)


def edit(folder, change):
    described = json.loads((folder / "model.json").read_text("utf-8"))
    change(described)
    (folder / "model.json").write_text(json.dumps(described))


def arrays_of(folder):
    with np.load(folder / "arrays.npz") as archive:
        return dict(archive)


def assert_refused(folder, fault):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"is damaged: .*{fault}"):
            rmt.load_model(folder)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "folder",
    [
        *FORMAT_1,
        "model-3/classifier",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in FORMAT_3
            if name != "model-3/classifier"
        ),
    ],
    indirect=True,
)
def test_every_array_must_be_there_with_its_shape_and_type(folder):
    sound = arrays_of(folder)
    for name, values in sound.items():
        cut = values[..., :1] if values.shape[-1:] > (1,) else np.stack([values, values], -1)
        for damaged in (cut, values[None, None], values.astype(complex), values.astype(str)):
            np.savez(folder / "arrays.npz", **(sound | {name: damaged}))
            assert_refused(folder, "(has the shape|has the type)")
        if values.size:
            np.savez(folder / "arrays.npz", **(sound | {name: np.full(values.shape, np.nan)}))
            assert_refused(folder, "(is not finite|has the type)")
        if name != "quantiles":  # which the description of format 1 does not mention
            np.savez(folder / "arrays.npz", **{key: sound[key] for key in sound if key != name})
            assert_refused(folder, "")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda d: d["network"].update(n=10**6), "has the shape"),
        (lambda d: d.update(about=[]), "about"),
        (lambda d: d["about"].update(targets=3), "about.targets"),
        (lambda d: d["preprocess"].update(preprocess="separate"), "preprocess"),
        (lambda d: d["preprocess"].update(p=2), "projection"),
        (lambda d: d["columns"][0].update(fills=[]), "column 'area'"),
        (lambda d: d["columns"][0].update(fills=[float("nan")]), "finite"),
        (lambda d: d["inputs"].pop(0), "column 'area'"),
        (lambda d: d.update(classes=["a", "a", "b"]), "distinct"),
        (lambda d: d["network"].update(seed=1), "do not give the network"),
        (lambda d: d["columns"].pop(), "do not match"),
        (lambda d: d.pop("classes"), "lacks 'classes'"),
    ],
)
def test_an_old_description_is_checked(folder, change, fault):
    edit(folder, change)
    assert_refused(folder, fault)


def put(content, path, value):
    """Set the value at a path of keys and positions."""
    for key in path[:-1]:
        content = content[key]
    content[path[-1]] = value


def nested_pipelines(depth):
    node = json.loads((DATA / "model-3/features/model.json").read_text("utf-8"))["model"]
    parameters = {"memory": None, "transform_input": None, "verbose": False}
    state = {"steps": [{"name": "step", "holds": "estimator"}]}
    for _ in range(depth):
        node = {
            "kind": "Pipeline",
            "parameters": parameters,
            "state": state,
            "children": {"0": node},
        }
    return node


PAST_ITS_END = {"bit_generator": "MT19937", "state": {"key": [1] * 624, "pos": 10**6}}


@pytest.mark.parametrize(
    ("name", "path", "value", "fault"),
    [
        ("features", "parameters.n", 10**6, "has the shape"),
        ("features", "parameters.n", 10**10, "past the limit"),
        ("features", "parameters.seed", 1, "do not give the network"),
        ("features", "parameters.weights", "uniform", "do not give the network"),
        ("features", "parameters.sigma", "__import__('os')", "not known"),
        ("features", "parameters.sigma", {"type": "eval", "value": "1"}, "unknown type"),
        (
            "features",
            "parameters.random_state",
            {"type": "Generator", "value": PAST_ITS_END},
            "not the state",
        ),
        ("features", "parameters.fit", 1, "unknown parameter 'fit'"),
        ("features", "parameters", {}, "lacks the parameter"),
        ("features", "kind", "os.system", "cannot be of the kind"),
        ("features", "feature_names_in", ["a"], "one name for each"),
        ("classifier", "children", {}, "children"),
        ("classifier", "children.features.kind", "Preprocessor", "cannot be of the kind"),
        ("classifier", "children.features.parameters.n", 10**6, "has the shape"),
        ("classifier", "children.features.n_features_in", 10**7, "has the shape"),
        ("classifier", "parameters.sigma", "abs", "not that of the network"),
        ("classifier", "parameters.loss", "hinge", "not the one"),
        ("classifier", "state.classes.values", ["a", "a", "b"], "distinct"),
        ("classifier", "state.classes.dtype", "U100000000", "dtype"),
        ("logistic", "state.classes.values", [1, 2], "distinct"),
        ("kernel", "state.samples", 10**8, "has the shape"),
        ("kernel", "parameters.kernel", "relu", "has the shape"),
        ("echo-state", "parameters.n", 10**5, "has the shape"),
        ("echo-state", "parameters.sigma", "sin", "do not give the reservoir"),
        ("pipeline", "about.targets", 3, "about.targets"),
        ("pipeline", "parameters.memory", "cache", "cache of pickles"),
        ("pipeline", "children.0.feature_names_in", ["x", "b", "c"], "column 'a'"),
        ("pipeline", "children.1", nested_pipelines(20), "limit of 20 levels"),
        ("pipeline", "children.1.children.0.state.ranks", 10**8, "has the shape"),
        ("pipeline", "children.2.parameters.preprocess", "separate", "rows beside it"),
        ("pipeline", "about.mine", json.loads("[" * 100 + "]" * 100), "limit of 100 levels"),
    ],
)
def test_the_tree_is_checked(name, path, value, fault, tmp_path):
    folder = copy_of(f"model-3/{name}", tmp_path)
    edit(folder, lambda described: put(described["model"], path.split("."), value))
    assert_refused(folder, fault)


def test_a_step_must_give_what_the_next_takes(tmp_path):
    folder = copy_of("model-3/pipeline", tmp_path)
    edit(folder, lambda d: d["model"]["children"]["0"]["state"]["columns"].pop())
    assert_refused(folder, "steps do not match")


def paths_in(content, path=()):
    """Yield the path to every value in some JSON, but to only two entries of a long list."""
    if isinstance(content, dict | list):
        last = len(content) - 1
        places = range(last + 1) if last < 8 else (0, last)
        for key in content if isinstance(content, dict) else places:
            yield (*path, key)
            yield from paths_in(content[key], (*path, key))


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["model-2/town", *FORMAT_3], indirect=True)
def test_any_wrong_value_is_refused_as_damage_or_does_no_harm(folder):
    sound, refused = (folder / "model.json").read_text("utf-8"), 0
    for path in paths_in(json.loads(sound)):
        for value in (None, -1, 10**8, 10**400, "x", [], {}):
            described = json.loads(sound)
            put(described, path, value)
            (folder / "model.json").write_text(json.dumps(described))
            if value == 10**8:  # the one size that could be allocated. Tracing is slow.
                tracemalloc.start()
            try:
                rmt.load_model(folder)
            except ValueError as error:
                assert "is damaged" in str(error) or "newer" in str(error), path
                refused += 1
            finally:
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            assert peak < 4e6, path
    assert refused > 50


@pytest.mark.slow
def test_any_wrong_byte_of_the_arrays_is_refused_or_changes_nothing(tmp_path):
    folder = copy_of("model-3/features", tmp_path)
    sound, expected = (folder / "arrays.npz").read_bytes(), rmt.load_model(folder).components_
    for position in range(len(sound)):
        for bits in (0x01, 0x80):
            damaged = bytearray(sound)
            damaged[position] ^= bits
            (folder / "arrays.npz").write_bytes(damaged)
            try:
                assert (rmt.load_model(folder).components_ == expected).all()
            except ValueError as error:
                assert "is damaged" in str(error), position


def test_a_newer_format_says_so(folder):
    edit(folder, lambda described: described.update(format_version=4))
    with pytest.raises(ValueError, match="format_version 4, from a newer rmt_dask"):
        rmt.load_model(folder)


@pytest.mark.parametrize("text", ["", "[]", "[" * 100_000], ids=["empty", "list", "nested"])
def test_a_description_that_is_no_table(folder, text):
    (folder / "model.json").write_text(text)
    assert_refused(folder, "")


def test_arrays_are_not_unpacked_before_they_are_checked(folder):
    sound = arrays_of(folder)
    np.savez_compressed(folder / "arrays.npz", **sound)
    assert rmt.load_model(folder).about_["targets"]
    np.savez_compressed(folder / "arrays.npz", **sound, extra=np.zeros(10**6))
    assert_refused(folder, "'extra' that is no part")
    # The description leaves the number of quantiles open.
    many = np.zeros((400_000, len(sound["mean"])))
    np.savez_compressed(folder / "arrays.npz", **(sound | {"quantiles": many}))
    assert_refused(folder, "would unpack to")


def test_a_header_cannot_ask_for_more_than_the_file_holds(folder):
    sound = arrays_of(folder)
    np.savez(folder / "arrays.npz", **{key: sound[key] for key in sound if key != "quantiles"})
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, len(sound["mean"]))}
    with (
        zipfile.ZipFile(folder / "arrays.npz", "a") as archive,
        archive.open("quantiles.npy", "w") as member,
    ):
        np.lib.format.write_array_header_1_0(member, header)
    assert_refused(folder, "not as long as its header says")


def test_an_interrupted_overwrite_keeps_the_old_model(folder, monkeypatch):
    model, rename = rmt.load_model(folder), Path.rename

    def interrupted(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        rmt.save_model(model, folder, overwrite=True)
    assert rmt.load_model(folder).about_ == model.about_
