"""Train on several sets of rows at once, on threads or on a cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tqdm import tqdm

from ....execution import graph
from ....execution.allowance import Allowance
from ....execution.executor import Executor
from ....linalg.arrays import Array
from ..learning.models import Models, Settings, learn
from ..learning.tuning import Choice
from ..samples import Samples
from .calibration import Trial
from .folds import Fold

_LARGE = 20_000  # rows from which one training keeps all of a worker's threads busy
_BLOCK_BYTES = 2**28  # of the features and kernels that a training holds beside its Gram matrix


def _train(
    described: Samples,
    settings: Settings,
    values: Array,
    Y: Array,
    units: Array,
    train: Array,
    test: Array | None = None,
) -> Any:
    """Train on some rows. Return the outputs for the ``test`` rows, or else what was learned."""
    models, choice = learn(described._replace(values=values, Y=Y, units=units), train, settings)
    return (models, choice) if test is None else models.outputs(values[test])


class Trainer:
    """A trainer starts trainings, and counts them on a progress bar.

    Each start returns a function that waits for the result. So all that is started before the
    first wait runs side by side.
    """

    def __init__(self, executor: Executor, settings: Settings, bar: tqdm) -> None:
        self._executor, self._settings, self._bar = executor, settings, bar
        self._workers = executor.workers(wait=True)

    def _allowance(self, samples: Samples) -> Allowance:
        T, p = samples.values.shape
        if T >= _LARGE:
            return Allowance(threads=min(worker.threads for worker in self._workers), share=1.0)
        n = int(self._settings.widths[-1])
        needed = 3 * samples.values.nbytes + 8 * (2 * min(n, T) ** 2 + n * p) + _BLOCK_BYTES
        return Allowance(share=min(needed / min(worker.memory for worker in self._workers), 1.0))

    def _start(self, samples: Samples, sets: Sequence[Sequence[Array]]) -> Callable[[], list[Any]]:
        """Start a training for each of ``sets``: the rows to train on, and any to test on."""
        arrays = [graph.array("table", one) for one in (samples.values, samples.Y, samples.units)]
        # The arrays travel as tasks of their own, so the call holds only what describes them.
        train = partial(_train, samples.take(np.arange(0)), self._settings)
        results: dict[int, Any] = {}

        def receive(index: int, result: Any) -> None:
            if isinstance(result, BaseException):
                raise result
            results[index] = result
            self._bar.update()

        def wait() -> list[Any]:
            self._executor.finish()
            return [results[index] for index in range(len(sets))]

        self._bar.total += len(sets)
        self._bar.refresh()
        for index, rows in enumerate(sets):
            sent = [graph.array("rows", some) for some in rows]
            one = graph.task("train", train, *arrays, *sent, allowance=self._allowance(samples))
            self._executor.submit(one, partial(receive, index))
        return wait

    def on_all_rows(self, samples: Samples) -> Callable[[], tuple[Models, Choice | None]]:
        wait = self._start(samples, [[np.arange(len(samples.Y))]])
        return lambda: wait()[0]

    def on_folds(self, samples: Samples, folds: Sequence[Fold]) -> Callable[[], Trial]:
        wait = self._start(samples, [(fold.train, fold.test) for fold in folds])
        return lambda: Trial(
            rows=np.concatenate([fold.test for fold in folds]),
            outputs=np.concatenate(wait()),
            units=np.concatenate([fold.units for fold in folds]),
            folds=np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds]),
        )
