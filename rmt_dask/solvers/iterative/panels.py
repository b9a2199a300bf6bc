"""The workers of ``linalg.krylov.partition``, as tasks of an executor.

Every result is persisted, so Dask keeps it where it was made, sends later tasks there, and makes
it again if that worker is lost.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from dask.delayed import Delayed

from ...execution import graph
from ...execution.allowance import Allowance
from ...execution.executor import Executor
from ...execution.graph import Step
from ...linalg.krylov.partition import Shared, Split, summed

_INLINE_BYTES = 2**12  # a larger array is sent once, and not with each task that takes it
_LARGEST_FAN_IN = 8


def fan_in(workers: int) -> int:
    """Return the parts in one merge. More make fewer tasks, but take more memory as they wait."""
    return min(max(workers, 2), _LARGEST_FAN_IN)


def _as_input(argument: Any) -> Any:
    is_large = isinstance(argument, np.ndarray) and argument.nbytes > _INLINE_BYTES
    return graph.array("weights", argument) if is_large else argument


class PanelTasks:
    """These hold a job's panels on so many workers. See ``linalg.krylov.partition.Workers``."""

    def __init__(self, executor: Executor, allowance: Allowance, workers: int) -> None:
        self.executor, self.allowance = executor, allowance
        self.reserved = 0
        self._fan_in = fan_in(workers)

    def task(
        self, name: str, function: Callable[..., Any], *arguments: Any, queued: bool = False
    ) -> Delayed:
        return graph.task(name, function, *arguments, allowance=self.allowance, queued=queued)

    def merged(
        self, name: str, merge: Callable[..., Any], parts: Sequence[Delayed | Step]
    ) -> Delayed:
        return graph.tree(name, merge, parts, self.allowance, self._fan_in)

    def _tasks(self, name: str, function: Callable[..., Any], *arguments: Any) -> list[Delayed]:
        [count] = {len(one.panels) for one in arguments if isinstance(one, Split)}
        columns = [
            one.panels if isinstance(one, Split) else [_as_input(one)] * count for one in arguments
        ]
        return [self.task(name, function, *own) for own in zip(*columns, strict=True)]

    def each(self, name: str, function: Callable[..., Any], *arguments: Any) -> Split:
        return Split(self.executor.persist(self._tasks(name, function, *arguments)))

    def total(
        self,
        name: str,
        function: Callable[..., Any],
        *arguments: Any,
        merge: Callable[..., Any] = summed,
    ) -> Shared:
        parts = self._tasks(name, function, *arguments)
        return self.executor.persist([self.merged(f"merge-{name}", merge, parts)])[0]

    def once(self, name: str, function: Callable[..., Any], *arguments: Any) -> Shared:
        return self.executor.persist([self.task(name, function, *map(_as_input, arguments))])[0]

    def fetch(self, *values: Shared) -> list[Any]:
        return self.executor.compute(values)

    def reserve(self, entries: int) -> None:
        self.reserved = entries
