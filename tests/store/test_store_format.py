import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from oracles import run

import rmt_dask as rmt


def sweep(n=(10, 30)):
    """The committed store holds this sweep without seed 1, and only ``STORED`` variables."""
    X = np.arange(160).reshape(40, 4) ** 2 % 17
    data = rmt.datasets.from_arrays(X, ["odd" if x % 2 else "even" for x in X[:, 0]])
    sigmas = ["relu", rmt.Activation("softsign", lambda t: t / (1 + abs(t)))]
    return lambda **options: rmt.Sweep(data, sigmas, [0.01, 1], n, seed=[0, 1], **options)


STORED = ["test_mse_empirical", "test_mse_theory", "test_mse_constant"]


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(
        Path(__file__).parents[1] / "data" / "format-1.zarr", tmp_path / "s.zarr"
    )


def test_format_1_opens_resumes_and_extends(store):
    old = xr.open_zarr(store).load()
    assert (old.empirical_status == 1 - old.seed).all()
    assert sweep()(variables=STORED).plan(store=store).cells_left == 8
    for job in (sweep()(), sweep([10, 20, 30])()):
        run(job, store)
        new = xr.open_zarr(store).load()
        xr.testing.assert_allclose(new, run(job), rtol=1e-8)
        for name in STORED:
            now, then = xr.align(new[name], old[name])
            xr.testing.assert_equal(now.where(then.notnull()), then)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("format_version", "newer rmt_dask .* upgrade"),
        ("numerics_revision", "numerics_revision is 99"),
    ],
)
def test_a_store_from_the_future_is_refused(key, message, store):
    root = json.loads((store / "zarr.json").read_text())
    root["attributes"][key] = 99
    (store / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(rmt.StoreError, match=message):
        run(sweep()(), store)
