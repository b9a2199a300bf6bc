"""The states of a reservoir: xₜ = (1 − leak) xₜ₋₁ + leak · f(W xₜ₋₁ + driveₜ).

One step is a matrix times a vector, which runs at a third of the speed of a matrix product. But a
useful reservoir forgets where it started. So a long run is cut into lanes that start from rest and
step together. Then each lane is run again from the end of the one before, until it meets its first
run to rounding. If one never does, the rest are taken step by step. The result is the same.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import EPS, Array

_LANE_STEPS = 768  # several times what a reservoir near the edge of chaos takes to forget
_LANES = 4, 48  # the fewest that are worth it, and the most
_MET = 16 * EPS  # the gap between two runs, as a share of the largest state
_MOST_GROWTH = 1e5  # of a state over its drive. A linear memory of that many steps would reach it.
_LOOK_EVERY = 8  # steps


@dataclass
class Recurrence:
    """A reservoir under way. ``state`` is that after the last step so far."""

    W: Array
    function: Callable[[Array], Array]
    leak: float
    state: Array
    forgets: bool = True  # until a run has shown otherwise

    def _step(self, states: Array, drive: Array) -> Array:
        fresh = self.function(states @ self.W.T + drive)
        return fresh if self.leak == 1 else (1 - self.leak) * states + self.leak * fresh

    def _in_lanes(self, drive: Array, states: Array) -> int:
        """Fill (lanes, steps, n) states, and return how many of the first lanes are right."""
        current = np.zeros_like(states[:, 0])
        current[0] = self.state
        for step in range(states.shape[1]):
            states[:, step] = current = self._step(current, drive[:, step])
        current = states[:-1, -1].copy()
        for step in range(states.shape[1]):
            current = self._step(current, drive[1:, step])
            if step % _LOOK_EVERY == 0 or step == states.shape[1] - 1:
                gaps = np.abs(current - states[1:, step]).max(axis=1)
                has_met = gaps <= _MET * np.abs(current).max(axis=1)
                if has_met.all():
                    return len(states)
            states[1:, step] = current
        self.forgets = False
        # The first that has not met did start from the right state.
        return int(has_met.argmin()) + 2

    def run(self, drive: Array) -> Array:
        """The states for the next steps, as rows."""
        states, done = np.empty(drive.shape), 0
        lanes = min(len(drive) // _LANE_STEPS, _LANES[1])
        with np.errstate(over="ignore", invalid="ignore"):
            if self.forgets and lanes >= _LANES[0]:
                steps = len(drive) // lanes
                cut = (x[: lanes * steps].reshape(lanes, steps, -1) for x in (drive, states))
                done = steps * self._in_lanes(*cut)
                self.state = states[done - 1]
            for step in range(done, len(drive)):
                states[step] = self.state = self._step(self.state[None], drive[step])[0]
        self.state = self.state.copy()
        if not np.abs(self.state).max() < _MOST_GROWTH * (1 + np.abs(drive).max(initial=0)):
            raise FloatingPointError(
                "The reservoir's states grow without bound. Lower the radius, or use a bounded "
                "activation such as 'tanh'."
            )
        return states
