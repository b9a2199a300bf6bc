"""The options that say where a command computes, and the client that they give."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

_TIMEOUT = 10  # seconds for a scheduler to answer


@dataclass(frozen=True)
class ClusterChoice:
    """At most one of these is given. With none, the command computes on threads."""

    workers: int | None
    scheduler: str | None
    scheduler_file: Path | None

    @property
    def outlives_us(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)

    def local_workers(self, memory: str | None) -> dict[str, Any]:
        """Return the arguments of ``plan`` for the processes that ``--workers`` would start."""
        from ..execution.dask_internals import CPU_COUNT
        from ..execution.resources import MEMORY_LIMIT

        assert self.workers
        return {
            "workers": self.workers,
            "threads": math.ceil(CPU_COUNT / self.workers),
            "memory_limit": memory or MEMORY_LIMIT // self.workers,
        }

    @contextmanager
    def client(self, memory: str | None = None) -> Iterator[Any]:
        import dask
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            target: Any = self.scheduler
            if self.workers:
                # By default a worker that takes 15 s to restart is given up, and never replaced.
                stack.enter_context(
                    dask.config.set({"distributed.deploy.lost-worker-timeout": "1d"})
                )
                each = self.local_workers(memory)
                local = LocalCluster(
                    n_workers=self.workers,
                    threads_per_worker=each["threads"],
                    memory_limit=each["memory_limit"],
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    silence_logs=50,
                    # Ctrl-C reaches the workers too. They leave it to us, and print no traceback.
                    preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
                )
                target = stack.enter_context(local)
            if self.scheduler_file:
                target = _address_in(self.scheduler_file)
            try:
                client = stack.enter_context(Client(target, timeout=_TIMEOUT)) if target else None
            except OSError:
                raise OSError(
                    f"No Dask scheduler answers at {target}. Check the address."
                ) from None
            yield client


def _address_in(path: Path) -> str:
    """Read a scheduler's file. Dask's own client would wait for ever for a bad one."""
    deadline = time.monotonic() + _TIMEOUT
    # A scheduler that was started just before this command is still on its way.
    while not (path.exists() and path.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.1)
    try:
        return str(json.loads(path.read_text("utf-8-sig"))["address"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise ValueError(
            f"{path} is not a scheduler file. 'dask scheduler --scheduler-file PATH' writes one."
        ) from None


def cluster_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the three options to a command, which gets them as its argument ``cluster``."""

    @click.option("--workers", type=click.IntRange(1), help="So many local processes.")
    @click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask cluster.")
    @click.option(
        "--scheduler-file",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Use the cluster whose scheduler wrote this file.",
    )
    @wraps(command)
    def with_cluster(
        workers: int | None, scheduler: str | None, scheduler_file: Path | None, **others: Any
    ) -> None:
        if sum(map(bool, (workers, scheduler, scheduler_file))) > 1:
            raise click.UsageError("Give only one of --workers, --scheduler and --scheduler-file.")
        command(cluster=ClusterChoice(workers, scheduler, scheduler_file), **others)

    return with_cluster
