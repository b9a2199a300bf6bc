"""What all kinds of sweep can do."""

import copy
import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import xarray as xr
from distributed import Client

from .. import checks
from ..execution import resources
from ..execution.choice import executor_for, stepping_aside, would_block_its_client
from ..execution.executor import Executor
from ..execution.resources import MEMORY_LIMIT, Budget
from ..linalg.devices.base import Device
from ..store.access.location import Location
from ..store.grid import positions
from . import axes, estimates, schema
from .planning import limits, planner
from .planning.plan import Plan, describe, with_further_seeds
from .running import detached, lazy
from .running.destination import Destination, own_attrs
from .running.future import SweepFuture
from .running.progress import Progress, notebook
from .running.run import Run
from .specification import Specification
from .study import Study

Path: TypeAlias = str | os.PathLike[str]


def _refuse_to_block(executor: Executor, call: str, cure: str) -> None:
    if would_block_its_client(executor):
        raise RuntimeError(
            f"{call} waits for the cluster, which would block this asynchronous client. Use {cure}."
        )


def _budgets(
    executor: Executor,
    device: Device | None,
    limit: int | None,
    workers: int | None,
    threads: int | None,
) -> tuple[Budget, ...]:
    """Return the budgets of the workers that there are, unless others are described."""
    present = executor.workers() if None in (limit, workers, threads) else []
    if present and workers is None and threads is None:
        return executor.with_device(resources.budgets(present, limit), device)
    like = min(present or [replace(resources.this_process(), threads=1)], key=lambda w: w.memory)
    count = checks.whole("workers", len(present) or 1 if workers is None else workers)
    threads = checks.whole("threads", like.threads if threads is None else threads)
    return (resources.future_budget(count, threads, limit or like.memory, like),)


class BaseSweep:
    """A labelled grid of cells. Nothing is computed until it is asked for."""

    _study: ClassVar[Study]
    _spec: Specification

    @property
    def grid(self) -> xr.Dataset:
        """The coordinates, as a Dataset without variables."""
        return schema.dataset(replace(schema.of(self._spec), axes=self._spec.axes), {}, {})

    def where(self, mask: xr.DataArray) -> Self:
        """Restrict the sweep to some of its cells. The others stay NaN.

        Parameters
        ----------
        mask : xarray.DataArray
            Booleans over some dimensions of ``grid``, true for the cells to keep.

        Returns
        -------
        sweep
            A new sweep of the same kind.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 1, n=[50, 100], T=[100, 200], seed=())
        >>> sweep.where(sweep.grid.n_over_T == 0.5).plan().cells
        2
        """
        grid = self._spec.axes
        if not isinstance(mask, xr.DataArray) or mask.dtype != bool or set(mask.dims) - grid.keys():
            raise ValueError(
                f"mask is not a boolean DataArray over some of {', '.join(grid)}. "
                "Make one from the grid, such as sweep.grid['n'] == sweep.grid['T'] // 2."
            )
        for dim in map(str, mask.dims):
            if dim in mask.coords:
                found = positions(grid[dim], mask[dim].values.astype(grid[dim].dtype))
                mask = mask.isel({dim: np.argsort(found)[(found < 0).sum() :]})
            if mask.sizes[dim] != len(grid[dim]):
                raise ValueError(f"mask lacks some values of {dim}. Make it from sweep.grid.")
        spread = mask.variable.set_dims(list(grid)).values
        spread = spread.copy() if self._spec.mask is None else spread & self._spec.mask
        if not spread.any():
            raise ValueError("mask selects no cell. Check it against sweep.grid.")
        narrowed = copy.copy(self)
        narrowed._spec = replace(self._spec, mask=spread)
        return narrowed

    def to_dataset(self, memory_limit: str | int | None = None) -> xr.Dataset:
        """Give the results as lazy Dask arrays. A slice computes only the blocks that it touches.

        Computing gives the values and the warnings of ``run``, and raises ``SweepError`` as
        soon as a block has a cell that failed.

        Parameters
        ----------
        memory_limit : str or int, optional
            The memory of one worker to plan for, such as ``"4GiB"``. By default its own limit.

        Returns
        -------
        xarray.Dataset
            With one block for each decomposition, or for each drawn network.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", 0.01, n=256, T=range(8, 1300))
        >>> round(float(sweep.to_dataset().test_mse_theory.sel(T=512).squeeze()), 2)
        0.19
        """
        limit, labels = resources.parse_limit(memory_limit), schema.of(self._spec)
        limits.check_sizes(self._spec)
        attrs = {**labels.attrs, **estimates.note_of_the_sketch(self._spec)}
        whole = schema.dataset(labels, lazy.arrays(self._spec, limit), attrs)
        return whole.drop_vars(self._spec.hidden, errors="ignore")

    def plan(
        self,
        memory_limit: str | int | None = None,
        *,
        store: Path | None = None,
        client: Client | None = None,
        storage_options: Mapping[str, Any] | None = None,
        workers: int | None = None,
        threads: int | None = None,
    ) -> Plan:
        """Show what ``run`` would do, without doing it. Work that cannot fit is refused.

        Parameters
        ----------
        memory_limit : str or int, optional
            The memory of one worker, such as ``"4GiB"``. By default that of the present workers.
        store : path or URL, optional
            Plan only the cells that this store lacks.
        client : distributed.Client, optional
            The cluster to plan for, found as in ``run`` by default.
        storage_options : dict, optional
            For fsspec, if the store is at a URL.
        workers : int, optional
            Plan for a cluster of so many workers, which need not exist.
        threads : int, optional
            The threads of each of those workers. By default as many as the present ones have.

        Returns
        -------
        Plan
            The cells, routes, time and memory.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.teacher(), "relu", 1, n=2000, p=100, T=30_000, seed=())
        >>> sweep.plan("128GiB", workers=64, threads=16).routes[0].route
        'dense'
        >>> sweep.plan("8GiB", workers=64, threads=16).routes[0].route
        'iterative'
        """
        limit, done = resources.parse_limit(memory_limit), None
        limits.check(self._spec, MEMORY_LIMIT)
        with closing(executor_for(client)) as executor:
            if store is not None or None in (limit, workers, threads):
                _refuse_to_block(executor, "plan", "'await asyncio.to_thread(sweep.plan)'")
            budgets = _budgets(executor, self._spec.device, limit, workers, threads)
            if store is not None:
                with stepping_aside():
                    labels = schema.fingerprinted(self._spec, executor)
                there = Destination(store=Location(store, storage_options))
                done = there.stored(self._spec.study, labels)
        found = describe(self._spec, planner.outline(self._spec, budgets, done), budgets)
        return with_further_seeds(found, self._spec, done, budgets)

    def _prepare_run(
        self,
        *,
        store: Path | None,
        client: Client | None,
        progress: Progress,
        memory_limit: str | int | None,
        overwrite: bool,
        reuse: Path | Iterable[Path] | None,
        storage_options: Mapping[str, Any] | None,
        attrs: Mapping[str, Any] | None,
    ) -> Run:
        """Check the arguments that ``run`` and ``submit`` share."""
        others = [reuse] if isinstance(reuse, str | os.PathLike) else reuse or ()
        run = Run(
            spec=self._spec,
            memory_limit=resources.parse_limit(memory_limit),
            destination=Destination(
                store=None if store is None else Location(store, storage_options),
                reuse=tuple(Location(other, storage_options) for other in others),
                overwrite=overwrite,
                attrs=own_attrs(attrs),
            ),
            executor=executor_for(client),
            progress=progress,
        )
        return run

    def run(
        self,
        store: Path | None = None,
        *,
        client: Client | None = None,
        progress: bool = True,
        memory_limit: str | int | None = None,
        overwrite: bool = False,
        reuse: Path | Iterable[Path] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """Compute the cells that the store lacks, and return all that were asked for.

        Parameters
        ----------
        store : path or URL, optional
            A Zarr store to create, resume or extend. Without one, nothing is kept.
        client : distributed.Client, optional
            Where to compute. By default Dask's ``scheduler`` setting, or else the active client,
            or else threads.
        progress : bool, default True
            Show a bar on a terminal or in a notebook, and elsewhere a line each minute.
        memory_limit : str or int, optional
            The memory of one worker to plan for, such as ``"4GiB"``. By default its own limit.
        overwrite : bool, default False
            Replace the store if there is one. Any other folder is left alone.
        reuse : path, URL or sequence of them, optional
            Other stores, whose cells are copied in first.
        storage_options : dict, optional
            For fsspec, if a store is at a URL.
        attrs : dict, optional
            Attributes to keep with the results.

        Returns
        -------
        xarray.Dataset
            The requested cells, in memory.

        Raises
        ------
        SweepError
            If cells failed, after all the others have finished.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> sweep = rmt.Sweep(rmt.datasets.digits(), "relu", [0.01, 1], n=256, T=512)
        >>> sweep.run(progress=False).test_mse_empirical.shape
        (1, 2, 1, 1, 1, 5)
        """
        run = self._prepare_run(
            store=store,
            client=client,
            progress=Progress(shown=progress),
            memory_limit=memory_limit,
            overwrite=overwrite,
            reuse=reuse,
            storage_options=storage_options,
            attrs=attrs,
        )
        _refuse_to_block(run.executor, "run", "'await sweep.submit()'")
        return run.to_the_end()

    def submit(
        self,
        store: Path | None = None,
        *,
        client: Client | None = None,
        progress: bool = True,
        memory_limit: str | int | None = None,
        overwrite: bool = False,
        reuse: Path | Iterable[Path] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        attrs: Mapping[str, Any] | None = None,
        detach: bool = False,
    ) -> SweepFuture:
        """Start ``run`` in the background.

        Parameters
        ----------
        store : path or URL, optional
            A Zarr store to create, resume or extend. Without one, nothing is kept.
        client : distributed.Client, optional
            Where to compute, found as in ``run`` by default.
        progress : bool, default True
            Show a bar in a notebook.
        memory_limit : str or int, optional
            The memory of one worker to plan for, such as ``"4GiB"``. By default its own limit.
        overwrite : bool, default False
            Replace the store if there is one. Any other folder is left alone.
        reuse : path, URL or sequence of them, optional
            Other stores, whose cells are copied in first.
        storage_options : dict, optional
            For fsspec, if a store is at a URL. A detached run sends them to the cluster.
        attrs : dict, optional
            Attributes to keep with the results.
        detach : bool, default False
            Let the cluster own the run and write the store, so that this process may exit. Every
            worker must reach the store. The call waits for a first worker, to check that.

        Returns
        -------
        SweepFuture
            To wait for, await or cancel the run.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> future = rmt.Sweep(rmt.datasets.digits(), "relu", 0.1, n=64, T=100).submit()
        >>> future.result().sizes["seed"]
        5
        """
        run = self._prepare_run(
            store=store,
            client=client,
            progress=Progress(),
            memory_limit=memory_limit,
            overwrite=overwrite,
            reuse=reuse,
            storage_options=storage_options,
            attrs=attrs,
        )
        if detach:
            _refuse_to_block(
                run.executor, "Detaching", "'await asyncio.to_thread(sweep.submit, ...)'"
            )
            future = detached.submit(run)
        else:
            future = SweepFuture(run.to_the_end, run.executor, run.progress)
        if progress and notebook():
            future._ipython_display_()
        return future

    def __repr__(self) -> str:
        spec = self._spec
        lines = [f"{type(self).__name__} on {spec.about}", *axes.table(spec.axes)]
        if spec.accuracy:
            share, most = spec.accuracy.share, spec.accuracy.max_seeds
            lines.append(f"  accuracy={share:g}, with max_seeds={most}")
        if spec.device:
            lines.append(f"  device={spec.device.name!r}")
        return "\n".join(lines)
