"""Building task graphs whose keys are tokens of what they compute."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from dask.tokenize import tokenize
from dask.typing import Key

from .._version import __version__
from ..linalg.arrays import Array, spans
from . import dask_internals
from .allowance import Allowance
from .errors import check_version

MESSAGE_BYTES = 8 * 10**6  # Dask warns about a graph above 10 MB
Graph = dict[Key, Any]
_LIGHT = Allowance(threads=0)


class Step:
    """A step is a call that is made inside the task that takes it as an argument.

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
        """Return the step with keys in place of ``Delayed``, which would bring their graphs."""
        return Step(self.function, *map(_detached, self.arguments))

    def __call__(self, inputs: dict[Key, Any]) -> Any:
        """Make the call, given the results of other tasks by their keys."""
        if self.function is _result_of:
            return _result_of(inputs, *self.arguments)
        return self.function(*(x(inputs) if isinstance(x, Step) else x for x in self.arguments))

    def __dask_tokenize__(self) -> str:
        if self.function is _result_of:  # a key is a token already, and tokenizing is slow
            return str(self.arguments)
        return tokenize(self.function, self.arguments)


def _result_of(inputs: dict[Key, Any], key: Key) -> Any:
    return inputs[key]


def _detached(argument: Any) -> Any:
    if isinstance(argument, Delayed):
        return Step(_result_of, argument.key)
    return argument.detached() if isinstance(argument, Step) else argument


@dataclass(frozen=True)
class Call:
    """A worker runs one of these for each of our tasks."""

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
    """Return a task that shows as ``name`` on the dashboard. Equal calls get equal keys.

    Tasks with the same name and inputs form one of Dask's groups. A ``queued`` task stays on the
    scheduler until some worker has a free thread and nothing earlier to do. Queue what makes a
    large result from small inputs: then those results are made no faster than they are used, and a
    worker that joins late gets its share.
    """
    step = Step(function, *arguments)
    inputs = {one.key: one for one in step.inputs()}
    call = Call(step.detached(), tuple(inputs), allowance, __version__)
    key = f"{name}-{tokenize(call.keys)}", call.step.__dask_tokenize__()
    node = dask_internals.task_node(key, call, list(inputs), queued=queued)
    return _delayed(key, node, list(inputs.values()))


def holding(key: Key, future: Any) -> Delayed:
    """Refer to a task that a cluster already has, through its future."""
    return _delayed(key, future)


def known(key: Key, value: Any) -> Delayed:
    """Make a value of this process an input of tasks, under the given key."""
    return _delayed(key, dask_internals.DataNode(key, value))


def _stack(*pieces: Array) -> Array:
    return np.concatenate(pieces)


def array(name: str, values: Array) -> Delayed:
    """Make an array an input of tasks. The array travels in pieces of ``MESSAGE_BYTES``."""
    rows = MESSAGE_BYTES // max(values[0].nbytes, 1)
    pieces = [values[some] for some in spans(0, len(values), rows)]
    sent = [known(f"{name}-{tokenize(piece)}", piece) for piece in pieces]
    return sent[0] if len(sent) == 1 else task(f"join-{name}", _stack, *sent)


def tree(
    name: str,
    merge: Callable[..., Any],
    parts: Sequence[Delayed | Step],
    allowance: Allowance,
    fan_in: int = 2,
) -> Delayed:
    """Return the task that merges all the parts, ``fan_in`` neighbours at a time.

    The order is fixed, so a result that is made again is the same to the last bit. Dask merges
    neighbours as soon as they are there. So about log₂ of the parts wait at any time, and a worker
    that stalls holds up only the merges above its own parts.
    """
    if len(parts) == 1 and isinstance(parts[0], Delayed):
        return parts[0]
    if len(parts) <= fan_in:
        return task(name, merge, *parts, allowance=allowance)
    neighbours = spans(0, len(parts), fan_in)
    merged = [tree(name, merge, parts[some], allowance, fan_in) for some in neighbours]
    return tree(name, merge, merged, allowance, fan_in)


def flattened(tasks: Sequence[Delayed]) -> Graph:
    """Return one graph with all that the tasks need, and nothing else."""
    layers = {name: layer for one in tasks for name, layer in one.dask.layers.items()}
    graph = {key: node for layer in layers.values() for key, node in layer.items()}
    return dict(cull(graph, [one.key for one in tasks])[0])


def is_queued(node: Any) -> bool:
    """Tell whether a graph's node is one of our queued tasks, which do nearly all of the work."""
    is_ours = isinstance(dask_internals.function_of(node), Call)
    return is_ours and dask_internals.is_marked_as_queued(node)


def memory_needed(one: Delayed) -> int:
    """Return the least memory of a worker for a task. A job's tasks all need the same."""
    call = dask_internals.function_of(dask_internals.last_node(one))
    return call.allowance.needs if isinstance(call, Call) else 0
