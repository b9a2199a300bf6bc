"""The private names of Dask that the package uses still exist, and are used in one file alone."""

import ast
import importlib
import inspect
import operator
from pathlib import Path

import dask
import dask.local
import pytest
from distributed import Client, as_completed

import rmt_dask

PACKAGE = Path(rmt_dask.__file__).parent
INTERNALS = PACKAGE / "execution" / "dask_internals.py"
IMPORTED = {
    "dask.base": ["get_scheduler"],
    "dask.blockwise": ["blockwise"],
    "dask.system": ["CPU_COUNT"],
    "dask.task_spec": ["DataNode", "Task", "TaskRef"],
    "distributed.client": ["ClosedClientError"],
    "distributed.core": ["Status"],
    "distributed.system": ["MEMORY_LIMIT"],
}
ATTRIBUTES = {
    "Callback": "active",
    "Client": "sync loop.asyncio_loop",
    "ClientState": "client_key",
    "DataNode": "value",
    "Delayed": "dask.layers __dask_layers__",
    "Future": "client",
    "Scheduler": "tasks workers identity get_task_status check_idle_saturated "
    "stimulus_queue_slots_maybe_opened",
    "Status": "closing closed closing_gracefully",
    "Task": "func data_producer",
    "Worker": "status state.nthreads state.tasks memory_manager.memory_limit "
    "memory_manager.memory_target_fraction memory_manager.memory_spill_fraction "
    "memory_manager.memory_pause_fraction",
    "as_completed": "thread_condition has_ready",
    "scheduler.TaskState": "who_wants who_has suspicious dependencies run_spec",
    "scheduler.WorkerState": "address processing long_running add_to_long_running",
    "worker.TaskState": "annotations state",
}
# These attributes are too distinctive to belong to anything but Dask.
ONLY_DASKS = {
    *("memory_manager", "thread_condition", "asyncio_loop", "data_producer", "__dask_layers__"),
    *("get_task_status", "who_wants", "run_spec", "suspicious", "long_running"),
}


@pytest.fixture(scope="module")
def live():
    """One real object of each kind, from a cluster that holds a result."""
    from dask.callbacks import Callback
    from dask.task_spec import DataNode, Task
    from distributed.core import Status

    options = {"n_workers": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with Client(processes=False, protocol="tcp", set_as_default=False, **options) as client:
        future = client.submit(abs, -1)
        future.result()
        scheduler, [worker] = client.cluster.scheduler, client.cluster.workers.values()
        makers = {  # lazily, so that one missing name does not fail the tests of the others
            "Callback": lambda: Callback,
            "Client": lambda: client,
            "ClientState": lambda: scheduler.clients[client.id],
            "DataNode": lambda: DataNode("key", 1),
            "Delayed": lambda: dask.delayed(abs)(-1),
            "Future": lambda: future,
            "Scheduler": lambda: scheduler,
            "Status": lambda: Status,
            "Task": lambda: Task("key", abs, -1),
            "Worker": lambda: worker,
            "as_completed": lambda: as_completed(loop=client.loop),
            "scheduler.TaskState": lambda: scheduler.tasks[future.key],
            "scheduler.WorkerState": lambda: scheduler.workers[worker.address],
            "worker.TaskState": lambda: worker.state.tasks[future.key],
        }
        yield makers


@pytest.mark.parametrize("name", [f"{m}.{x}" for m, names in IMPORTED.items() for x in names])
def test_dask_still_defines(name):
    module, _, member = name.rpartition(".")
    assert hasattr(importlib.import_module(module), member)


@pytest.mark.parametrize(
    ("owner", "path"), [(owner, x) for owner, paths in ATTRIBUTES.items() for x in paths.split()]
)
def test_dask_still_has_the_attribute(owner, path, live):
    parent, _, last = f"owner.{path}".rpartition(".")
    found = live[owner]()
    if parent != "owner":
        found = operator.attrgetter(parent.removeprefix("owner."))(found)
    assert hasattr(found, last)


@pytest.mark.parametrize(
    ("owner", "method", "parameter"),
    [
        ("Task", "__init__", "_data_producer"),
        ("Scheduler", "identity", "n_workers"),
        ("Scheduler", "get_task_status", "keys"),
        ("Scheduler", "stimulus_queue_slots_maybe_opened", "stimulus_id"),
    ],
)
def test_dask_still_takes_the_parameter(owner, method, parameter, live):
    assert parameter in inspect.signature(getattr(live[owner](), method)).parameters


@pytest.mark.parametrize(
    "entry", ["name", "host", "resources", "last_seen", "status", "memory_limit", "nthreads"]
)
def test_the_scheduler_still_lists_for_each_worker(entry, live):
    [listed] = live["Scheduler"]().identity()["workers"].values()
    assert entry in listed


def test_the_scheduler_still_has_a_client_named_fire_and_forget(live):
    assert "fire-and-forget" in live["Scheduler"]().clients


def test_a_local_scheduler_still_starts_the_last_ready_task_next():
    from rmt_dask.execution.dask_internals import callbacks_with

    ended, expected = [], []

    def note_the_last(ready):
        expected.extend(ready[-1:])

    def after_task(key, result, ready):
        ended.append(key)
        note_the_last(ready)

    graph = dict.fromkeys("abcd", (abs, -1))
    dask.local.get_sync(graph, list(graph), callbacks=callbacks_with(note_the_last, after_task))
    assert len(ended) == 4 and ended == expected


def test_no_other_file_uses_these_names():
    uses = []
    for path in set(PACKAGE.rglob("*.py")) - {INTERNALS}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module in IMPORTED:
                uses.append((path.name, node.module))
            elif isinstance(node, ast.Import):
                uses += [(path.name, x.name) for x in node.names if x.name in IMPORTED]
            elif isinstance(node, ast.Attribute) and node.attr in ONLY_DASKS:
                uses.append((path.name, node.attr))
    assert uses == []
