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
    # Its rows repeat, and release 0.1 split them one by one. So every value is computed again.
    assert sweep()(variables=STORED).plan(store=store).cells_left == 24
    with pytest.warns(UserWarning, match="outdated.* copies of a row are now on one side"):
        run(sweep()(), store)
    resumed = xr.open_zarr(store).load()
    xr.testing.assert_allclose(resumed, run(sweep()()), rtol=1e-8)
    run(sweep([10, 20, 30])(), store)
    extended = xr.open_zarr(store).load()
    xr.testing.assert_allclose(extended, run(sweep([10, 20, 30])()), rtol=1e-8)
    xr.testing.assert_equal(extended.sel(n=[10, 30]), resumed)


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
