"""What a run will do, and what it will cost."""

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from dask.utils import format_bytes, format_time

from ..store.grid import Schema
from .jobs import Job, Work
from .routes import Machine

_SHOWN = 24


@dataclass(frozen=True)
class PlannedRoute:
    """The route that one kind of work takes at one size."""

    work: str
    p: int
    T: int
    n: tuple[int, ...]
    route: str
    cells: int


@dataclass(frozen=True, repr=False)
class Plan:
    """Sizes are in bytes. ``peak_memory`` is for one worker, and ``seconds`` is rough.

    ``cells`` counts the theory's and the simulation's cells that were asked for, and ``cells_left``
    those of them that have to be computed.
    """

    cells: int
    cells_left: int
    tasks: int
    routes: tuple[PlannedRoute, ...]
    seconds: float
    workers: int
    threads: int
    memory_limit: int
    peak_memory: int
    client_memory: int
    store_size: int

    def _summary(self) -> dict[str, str]:
        return {
            "cells": f"{self.cells:,} ({self.cells_left:,} to compute)",
            "tasks": f"about {self.tasks:,}",
            "time": f"roughly {format_time(self.seconds) if self.seconds else 'none'}",
            "workers": f"{self.workers} × {self.threads} threads",
            "memory limit": format_bytes(self.memory_limit),
            "peak memory": f"{format_bytes(self.peak_memory)} per worker",
            "client memory": f"up to {format_bytes(self.client_memory)}",
            "store size": f"up to {format_bytes(self.store_size)}",
        }

    def _table(self) -> list[list[str]]:
        rows = [["work", "p", "T", "n", "route", "cells"]]
        for r in self.routes[:_SHOWN]:
            n = f"{r.n[0]}..{r.n[-1]}" if len(r.n) > 1 else "".join(map(str, r.n))
            rows.append([r.work, str(r.p), str(r.T), n, r.route, f"{r.cells:,}"])
        if hidden := self.routes[_SHOWN:]:
            names = ", ".join(dict.fromkeys(r.route for r in hidden))
            rows.append(
                [f"{len(hidden)} more", "", "", "", names, f"{sum(r.cells for r in hidden):,}"]
            )
        return rows if self.routes else []

    def __repr__(self) -> str:
        lines = [f"{key:<14}{value}" for key, value in self._summary().items()]
        rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *table]).strip()

    def _repr_html_(self) -> str:
        def table(rows: Sequence[Sequence[str]]) -> str:
            cells = ("".join(f"<td>{html.escape(text)}</td>" for text in row) for row in rows)
            return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

        return table(list(self._summary().items())) + table(self._table())


def grid_bytes(schema: Schema) -> int:
    sizes = (
        math.prod(f.shape(schema.axes)) * np.dtype(f.dtype).itemsize for f in schema.fields.values()
    )
    return sum(sizes)


def make(work: Work, schema: Schema, jobs: Sequence[Job], on: Machine) -> Plan:
    counts: dict[tuple[str, int, int, str], tuple[set[int], list[int]]] = {}
    for job in jobs:
        family = job.method.family
        for box in job.boxes if family.status else ():
            widths, cells = counts.setdefault(
                (family.name, job.p, job.T, job.route.name), (set(), [])
            )
            widths.update(box.cells.inner[-1].tolist() if "n" in family.inner else ())
            cells.append(int(box.wanted.sum()))
    routes = tuple(
        PlannedRoute(name, p, T, tuple(sorted(widths)), route, sum(cells))
        for (name, p, T, route), (widths, cells) in counts.items()
    )
    dense = [job for job in jobs if job.route.name == "dense"]
    steered = [job for job in jobs if job.route.name != "dense"]
    at_once = sum(sorted(job.route.memory for job in dense)[-on.threads :])
    peak = max([min(at_once, 8 * on.budget), *(job.route.memory for job in steered)])
    busy = min(on.workers, max(len(dense), 1))
    seconds = sum(j.seconds for j in dense) / busy + sum(j.seconds for j in steered) / on.workers
    dims = [family.dims(work.axes) for family in work.families.values() if family.status]
    return Plan(
        cells=sum(int(np.count_nonzero(work.requested(some))) for some in dims),
        cells_left=sum(route.cells for route in routes),
        tasks=sum(job.route.tasks for job in jobs),
        routes=routes,
        seconds=seconds / on.threads,
        workers=on.workers,
        threads=on.threads,
        memory_limit=on.limit,
        peak_memory=int(on.idle + peak),
        client_memory=int(
            2 * grid_bytes(schema) + max([0, *(j.route.client_memory for j in jobs)])
        ),
        store_size=grid_bytes(schema) + 4096 * len(schema.fields),
    )
