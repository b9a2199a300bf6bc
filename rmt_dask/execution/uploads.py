"""Sending each array in our graphs to the cluster once.

An array goes as a task, and is never scattered. The scheduler keeps a task's definition, so it can
give the array to a new worker after all the old ones are gone.
"""

import weakref
from typing import Any

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future

from ..linalg.arrays import Array
from .graph import MESSAGE_BYTES, Graph


class Uploads:
    """The arrays that the cluster has. Each stays there for as long as it exists here."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._sent: dict[Key, tuple[Future[Any], int]] = {}  # with the bytes that workers hold
        self._finalizers: dict[Key, weakref.finalize[Any, Any]] = {}

    def replace(self, graph: Graph, room: float) -> None:
        """Send the graph's new arrays, and leave references to all of them in their place.

        The workers hold up to ``room`` bytes of them throughout. They get the others from the
        scheduler whenever a task needs them.
        """
        values = {
            key: node.value if isinstance(node, DataNode) else node for key, node in graph.items()
        }
        arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
        message: dict[Key, Array] = {}
        size = 0
        for key, array in arrays.items():
            graph[key] = TaskRef(key)
            if key in self._sent:
                continue
            if message and size + array.nbytes > MESSAGE_BYTES:
                self._send(message, room)
                message, size = {}, 0
            message[key], size = array, size + array.nbytes
        if message:
            self._send(message, room)

    def _send(self, arrays: dict[Key, Array], room: float) -> None:
        graph: Graph = {key: DataNode(key, array) for key, array in arrays.items()}
        keys = list(arrays)
        size = sum(array.nbytes for array in arrays.values())
        fits = size + sum(held for _, held in list(self._sent.values())) <= room
        if not fits:  # a future of a small dependent keeps the definition, but not the result
            keys = [("size-of-upload", str(key)) for key in arrays]
            graph |= {k: Task(k, np.size, TaskRef(of)) for k, of in zip(keys, arrays, strict=True)}
        futures = self._client.get(graph, keys, sync=False, fifo_timeout="0s")
        for (key, array), future in zip(arrays.items(), futures, strict=True):
            self._sent[key] = future, array.nbytes if fits else 0
            self._finalizers[key] = weakref.finalize(array, self._forget, key)

    def _forget(self, key: Key) -> None:
        self._sent.pop(key, None)
        self._finalizers.pop(key, None)

    def clear(self) -> None:
        for finalizer in list(self._finalizers.values()):
            finalizer()
