import logging
import warnings

import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer
from oracles import run
from pages import blocks

import rmt_dask as rmt

SECRET = "not-for-anyone-else"


@pytest.fixture(scope="module")
def options():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # or it logs each request
    url = "http://127.0.0.1:{1}".format(*server.get_host_and_port())
    found = {"key": "testing", "secret": SECRET, "endpoint_url": url}
    found["config_kwargs"] = {"proxies": {}, "region_name": "us-east-1"}
    s3fs.S3FileSystem(**found).call_s3("create_bucket", Bucket="results")
    yield found
    server.stop()


def sweep(seed):
    data, names = rmt.datasets.teacher(test_size=10), ["test_mse_empirical", "dof"]
    return rmt.Sweep(data, "erf", [0.1, 1], 10, 4, 12, seed, variables=names)


@pytest.mark.slow
def test_create_resume_and_extend_on_s3(options, client, caplog):
    caplog.set_level(logging.DEBUG, "rmt_dask")
    first, second, whole = "s3://results/a.zarr", "s3://results/b.zarr", sweep([0, 1])
    run(whole.where(whole.grid.seed == 0), first, storage_options=options)
    assert whole.plan(store=first, storage_options=options).cells_left == 2
    results = run(whole, first, storage_options=options, client=client)
    xr.testing.assert_identical(xr.open_zarr(first, storage_options=options).load(), results)
    run(sweep([2]), second, reuse=first, storage_options=options)
    extended = xr.open_zarr(second, storage_options=options).load()
    xr.testing.assert_equal(extended.sel(seed=[0, 1]), results)
    xr.testing.assert_allclose(extended, run(sweep([0, 1, 2])))
    run(sweep([2]), first, storage_options=options)
    xr.testing.assert_equal(xr.open_zarr(first, storage_options=options).load(), extended)
    run(sweep([5]), first, overwrite=True, storage_options=options)
    assert xr.open_zarr(first, storage_options=options).seed.item() == 5
    fs = s3fs.S3FileSystem(**options)
    assert not any(SECRET.encode() in fs.cat_file(path) for path in fs.find("results"))
    assert not fs.find("results/a.zarr/.rmt-dask")
    assert SECRET not in caplog.text + str(client.get_worker_logs())


@pytest.mark.slow
def test_the_manuals_example(options, tmp_path, monkeypatch):
    (tmp_path / "config").write_text(
        f"[profile lab]\nendpoint_url = {options['endpoint_url']}\nregion = us-east-1\n"
        f"aws_access_key_id = testing\naws_secret_access_key = {SECRET}\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", options["endpoint_url"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="bucket")
    [example] = [block.code for block in blocks("docs/clusters.md") if "s3://" in block.code]
    with warnings.catch_warnings(action="ignore", category=rmt.TheoryWarning):
        exec(example, {"sweep": sweep([0]), "larger": sweep([0, 1])})
    stored = xr.open_zarr("s3://bucket/a.zarr", storage_options=options).load()
    xr.testing.assert_allclose(stored, run(sweep([0, 1])))
