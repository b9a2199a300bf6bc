"""A damaged model is refused with its fault, before anything large is made."""

import json
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import rmt_dask as rmt

MODELS = Path(__file__).parents[1] / "data" / "model-1"


@pytest.fixture(params=["price", "town"])
def folder(request, tmp_path):
    rmt.load_model(MODELS / request.param)  # so that no import counts towards a peak
    return shutil.copytree(MODELS / request.param, tmp_path / "model")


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


def test_every_array_must_be_there_with_its_shape_and_type(folder):
    sound = arrays_of(folder)
    for name, values in sound.items():
        cut = values[..., :1] if values.shape[-1:] > (1,) else np.stack([values, values], -1)
        for damaged in (cut, values[None, None], values.astype(complex), values.astype(str)):
            np.savez(folder / "arrays.npz", **(sound | {name: damaged}))
            assert_refused(folder, "(has the shape|has the type)")
        if name != "quantiles":  # which the description does not mention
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
def test_the_description_is_checked(folder, change, fault):
    described = json.loads((folder / "model.json").read_text("utf-8"))
    change(described)
    (folder / "model.json").write_text(json.dumps(described))
    assert_refused(folder, fault)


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
