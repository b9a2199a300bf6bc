"""Building task graphs whose keys are tokens of what they compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import tokenize
from dask.typing import Key

from .._version import __version__
from ..linalg.arrays import Array, spans
from .allowance import Allowance
from .errors import check_version

MESSAGE_BYTES = 8 * 10**6  # Dask warns about a graph above 10 MB
Graph = dict[Key, Any]
_LIGHT = Allowance(threads=0)


class Step:
    """A call that is made inside the task that takes it as an argument.

    Its result is never a result of Dask's, so it cannot pile up on a worker or be sent to another.
    Its own arguments may be steps and ``Delayed`` too.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def inputs(self) -> Iterator[Delayed]:
        for argument in self.arguments:
            if isinstance(argument, Delayed):
                yield argument
            elif isinstance(argument, Step):
                yield from argument.inputs()

    def detached(self) -> "Step":
        """The same with keys in place of ``Delayed``, which would bring their graphs along."""
        return Step(self.function, *map(_detached, self.arguments))

    def __call__(self, inputs: dict[Key, Any]) -> Any:
        return self.function(*(x(inputs) if isinstance(x, Step) else x for x in self.arguments))

    def __dask_tokenize__(self) -> str:
        return tokenize(self.function, self.arguments)


class _Input(Step):
    """The result of another task."""

    def __init__(self, key: Key) -> None:
        self.key = key

    def __call__(self, inputs: dict[Key, Any]) -> Any:
        return inputs[self.key]

    def __dask_tokenize__(self) -> str:
        return str(self.key)


def _detached(argument: Any) -> Any:
    if isinstance(argument, Delayed):
        return _Input(argument.key)
    return argument.detached() if isinstance(argument, Step) else argument


@dataclass(frozen=True)
class Call:
    """What a worker runs for each of our tasks."""

    step: Step
    keys: tuple[Key, ...]
    allowance: Allowance
    version: str  # of the package that built it

    def __call__(self, *inputs: Any) -> Any:
        check_version("A worker", __version__, self.version)
        return self.allowance.call(self.step, dict(zip(self.keys, inputs, strict=True)))


def _delayed(key: Key, node: Any, inputs: Sequence[Any] = ()) -> Delayed:
    layer = key if isinstance(key, str) else "-".join(map(str, key))  # type: ignore[arg-type]
    graph = HighLevelGraph.from_collections(layer, {key: node}, dependencies=inputs)
    return Delayed(key, graph, layer=layer)


def task(
    name: str,
    function: Callable[..., Any],
    *arguments: Any,
    allowance: Allowance = _LIGHT,
    queued: bool = False,
) -> Delayed:
    """A task that shows as ``name`` on the dashboard. Equal calls get equal keys.

    Tasks with the same name and inputs form one of Dask's groups. A ``queued`` task stays on the
    scheduler until some worker has a free thread and nothing earlier to do. Queue what makes a
    large result from small inputs: then those results are made no faster than they are used, and a
    worker that joins late gets its share.
    """
    step = Step(function, *arguments)
    inputs = {one.key: one for one in step.inputs()}
    call = Call(step.detached(), tuple(inputs), allowance, __version__)
    key = f"{name}-{tokenize(call.keys)}", call.step.__dask_tokenize__()
    node = Task(key, call, *map(TaskRef, inputs), _data_producer=queued)
    return _delayed(key, node, list(inputs.values()))


def holding(key: Key, future: Any) -> Delayed:
    """A task that a cluster already has, through its future."""
    return _delayed(key, future)


def known(key: Key, value: Any) -> Delayed:
    """A value that is already there, under its key."""
    return _delayed(key, DataNode(key, value))


def _stack(*pieces: Array) -> Array:
    return np.concatenate(pieces)


def array(name: str, values: Array) -> Delayed:
    """An array of this process as an input of tasks. It travels in pieces of ``MESSAGE_BYTES``."""
    rows = MESSAGE_BYTES // max(values[0].nbytes, 1)
    pieces = [values[some] for some in spans(0, len(values), rows)]
    sent = [known(f"{name}-{tokenize(piece)}", piece) for piece in pieces]
    return sent[0] if len(sent) == 1 else task(f"join-{name}", _stack, *sent)


def tree(
    name: str, merge: Callable[[Any, Any], Any], parts: Sequence[Delayed], allowance: Allowance
) -> Delayed:
    """All the parts merged, in pairs and in a fixed order.

    Dask merges a pair as soon as both are there. So about log₂ of the parts wait at any time, and
    a worker that stalls holds up only the merges above its own parts.
    """
    if len(parts) == 1:
        return parts[0]
    half = (len(parts) + 1) // 2
    halves = (tree(name, merge, some, allowance) for some in (parts[:half], parts[half:]))
    return task(name, merge, *halves, allowance=allowance)


def flattened(tasks: Sequence[Delayed]) -> Graph:
    """One graph with all that the tasks need, and nothing else."""
    layers = {name: layer for one in tasks for name, layer in one.dask.layers.items()}
    graph = {key: node for layer in layers.values() for key, node in layer.items()}
    return dict(cull(graph, [one.key for one in tasks])[0])


def is_queued(node: Any) -> bool:
    """Whether a node of a graph is one of our queued tasks, which do nearly all of the work."""
    return isinstance(node, Task) and isinstance(node.func, Call) and node.data_producer
