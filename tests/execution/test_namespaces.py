"""A scheduler and two workers as three hosts, which cannot see the client's files.

Each has a network namespace of its own, and a mount namespace with an empty folder in place of the
client's. The client has a fourth namespace, which holds the bridge between them. It needs root and
iproute2.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from processes import importing_from

pytestmark = pytest.mark.opt_in
NETWORK = "10.77.0"  # exists only inside the namespaces
CLIENT = f"""
import json, os
import numpy as np, pandas as pd, xarray as xr, zarr
from distributed import Client
from oracles import run
from routes import using
import rmt_dask as rmt

client = Client("tcp://{NETWORK}.2:8786", timeout=60, set_as_default=False)
client.wait_for_workers(2, timeout=60)
table = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 6))).add_prefix("x")
table.assign(y=table.x0 * table.x1).to_csv("table.csv", index=False)
assert not any(client.run(os.path.exists, os.path.abspath("table.csv")).values())

own = rmt.Activation("own", lambda t: t / (1 + abs(t)))
data = rmt.datasets.from_file("table.csv", "y")
for route in ["dense", "blockwise-tall", "blockwise-wide", "iterative"]:
    n = 3000 if route == "blockwise-wide" else 99
    sweep = using(rmt.Sweep(data, own, [0.1, 1], n, seed=[0, 1]), route, tile=256)
    found = run(sweep, f"{{route}}.zarr", client=client)
    xr.testing.assert_allclose(found, run(sweep), rtol=1e-7)
    xr.testing.assert_equal(xr.open_zarr(f"{{route}}.zarr").load(), found)

refusals = []
stored = zarr.create_array(os.path.abspath("X.zarr"), data=table.values)
for attempt in (
    lambda: sweep.submit("detached.zarr", client=client, detach=True),
    lambda: run(rmt.Sweep(rmt.datasets.from_arrays(stored, table.x0), own, 1, 9), client=client),
):
    try:
        attempt()
    except (rmt.ClusterError, ValueError) as error:
        refusals.append(str(error))
print(json.dumps({{"workers": sorted(client.nthreads()), "refusals": refusals}}))
"""


def test_hosts_without_files_in_common(tmp_path):
    hosts = {name: f"rmt{os.getpid()}{name}" for name in ("client", "scheduler", "a", "b")}

    def ip(host, command):
        subprocess.run(["ip", "-n", hosts[host], *command.split()], check=True)

    with ExitStack() as stack:
        for number, (host, namespace) in enumerate(hosts.items(), 1):
            subprocess.run(["ip", "netns", "add", namespace], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace])
            if host == "client":
                ip(host, "link add net type bridge")
            else:
                ip(
                    "client",
                    f"link add to-{host} up master net type veth peer net netns {namespace}",
                )
            for command in (
                f"address add {NETWORK}.{number}/24 dev net",
                "link set net up",
                "link set lo up",
            ):
                ip(host, command)

        def start(host, number, *arguments):
            hide = (
                f'mount -t tmpfs none "{tmp_path}" && exec "$@"'  # 'ip netns exec' unshares mounts
            )
            command = ["ip", "netns", "exec", hosts[host], "sh", "-c", hide, "sh", sys.executable]
            command += ["-m", "dask", *arguments, "--host", f"{NETWORK}.{number}", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            process = stack.enter_context(subprocess.Popen(command, cwd="/"))
            stack.callback(process.kill)

        start("scheduler", 2, "scheduler")
        for number, host in ((3, "a"), (4, "b")):
            start(host, number, "worker", f"tcp://{NETWORK}.2:8786", "--no-nanny", "--nthreads=1")
        done = subprocess.run(
            ["ip", "netns", "exec", hosts["client"], sys.executable, "-c", CLIENT],
            cwd=tmp_path,
            env=importing_from(__file__),
            stdout=subprocess.PIPE,
            check=True,
            timeout=300,
        )
    seen = json.loads(done.stdout)
    assert [address.split(":")[1] for address in seen["workers"]] == [
        f"//{NETWORK}.{n}" for n in (3, 4)
    ]
    detached, unreachable = seen["refusals"]
    assert "does not reach the store" in detached and not (tmp_path / "detached.zarr").exists()
    assert "every worker can reach" in unreachable
