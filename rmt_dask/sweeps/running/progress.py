"""How far a run has come, and showing that where it runs."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from dask.utils import format_time
from tqdm import tqdm

from ...execution.executor import Watcher
from ...solvers.base import Job

LOG = logging.getLogger("rmt_dask")
_STEPS = 10**6
_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
_LINE_SECONDS = 60  # between lines in a log
_NEARLY = 0.98  # the most of a job that counts as done before it is


def notebook() -> Any:
    """Return the IPython shell if this process is a notebook's kernel, and otherwise None."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


class _Bar:
    """A progress bar, for a terminal or a notebook."""

    def __init__(self) -> None:
        self._bar = tqdm(total=_STEPS, bar_format=_FORMAT, smoothing=0, miniters=0)

    def show(self, fraction: float, doing: str) -> None:
        self._bar.set_postfix_str(doing, refresh=False)
        if round(_STEPS * fraction) < self._bar.n:  # a new stage
            self._bar.reset()
        self._bar.update(round(_STEPS * fraction) - self._bar.n)

    def close(self, fraction: float) -> None:
        self.show(fraction, "")
        self._bar.close()


class _Lines:
    """A line now and then, for a log file, in which a bar would leave thousands of fragments."""

    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def show(self, fraction: float, doing: str) -> None:
        if time.monotonic() > self._last + _LINE_SECONDS:
            self._print(fraction)

    def close(self, fraction: float) -> None:
        if self._last > self._start:  # a short run stays silent
            self._print(fraction)

    def _print(self, fraction: float) -> None:
        self._last = time.monotonic()
        gone = format_time(self._last - self._start)
        print(f"rmt_dask: {fraction:.0%} done after {gone}", file=sys.stderr, flush=True)


class Progress(Watcher):
    """Counts the plan's seconds rather than tasks, so that the time left means something."""

    def __init__(self, *, shown: bool = False) -> None:
        self._shown = shown
        self._display: _Bar | _Lines | None = None
        self._unfinished: dict[int, Job] = {}  # in the order in which they start
        self._total = self._done = 0.0
        self._stage = ""  # which is shown in place of the tasks' names
        self._tasks = 0  # that have finished since the earliest of those became the earliest
        self.fraction, self.doing = 0.0, "planning"
        self.changed: Callable[[], None] = lambda: None

    def state(self) -> dict[str, Any]:
        """Return what others read in the store's lease."""
        return {"fraction": self.fraction, "doing": self.doing}

    def begin(self, stage: str) -> None:
        """Start again from zero, for work that could not be planned with the last."""
        self._stage, self._done, self.fraction = stage, 0.0, 0.0

    def expect(self, jobs: Sequence[Job]) -> None:
        """Take these as all the jobs that are left."""
        self._unfinished, self._tasks = {id(job): job for job in jobs}, 0
        self._total = self._done + sum(job.elapsed for job in jobs)
        if self._shown and self._display is None:
            self._display = _Bar() if notebook() or sys.stderr.isatty() else _Lines()
        self._update("running")

    def say(self, message: str) -> None:
        LOG.warning(message)
        self.show(self.fraction, message)

    def advance(self, doing: str, tasks: int) -> None:
        self._tasks += tasks
        self._update(doing)

    def finish(self, job: Job) -> None:
        if id(job) in self._unfinished:  # a second try is not counted again
            if id(job) == next(iter(self._unfinished)):
                self._tasks = 0
            del self._unfinished[id(job)]
            self._done += job.elapsed
        self._update(job.work)

    def _update(self, doing: str) -> None:
        doing = self._stage or doing
        done, earliest = self._done, next(iter(self._unfinished.values()), None)
        if earliest and not earliest.solver.in_memory:
            done += earliest.elapsed * min(self._tasks / earliest.cost.tasks, _NEARLY)
        self.show(max(self.fraction, min(done / self._total, 1)) if self._total else 0.0, doing)

    def show(self, fraction: float, doing: str) -> None:
        self.fraction, self.doing = fraction, doing
        if self._display:
            self._display.show(fraction, doing)
        self.changed()

    def close(self) -> None:
        if self._display:
            self._display.close(self.fraction)
