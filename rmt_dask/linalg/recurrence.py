"""Compute the states of a reservoir: xₜ = (1 − leak) xₜ₋₁ + leak · f(W xₜ₋₁ + driveₜ).

One step is a matrix times a vector, which runs at a third of the speed of a matrix product. But a
useful reservoir forgets where it started. So a long run is cut into lanes that start from rest and
step together. Then each lane is run again from the end of the one before, until it meets its first
run to rounding. If one never does, the rest are taken step by step. The result is the same.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from .arrays import EPS, Array

_LANE_STEPS = 768  # several times what a reservoir near the edge of chaos takes to forget
_FEWEST_LANES, _MOST_LANES = 4, 48
_MET = 16 * EPS  # the gap between two runs, as a share of the largest state
_MOST_GROWTH = 1e5  # of a state over its drive. A linear memory of that many steps would reach it.
_LOOK_EVERY = 8  # steps


# A step takes some states and their drives, as rows, to the next states.
_Step = Callable[[Array, Array], Array]


def _fill_lanes(advance: _Step, start: Array, drive: Array, states: Array) -> tuple[int, bool]:
    """Fill (lanes, steps, n) states. Return how many lanes are right, and whether all have met."""
    current = np.zeros_like(states[:, 0])
    current[0] = start
    for step in range(states.shape[1]):
        states[:, step] = current = advance(current, drive[:, step])
    current = states[:-1, -1].copy()
    for step in range(states.shape[1]):
        current = advance(current, drive[1:, step])
        if step % _LOOK_EVERY == 0 or step == states.shape[1] - 1:
            gaps = np.abs(current - states[1:, step]).max(axis=1)
            has_met = gaps <= _MET * np.abs(current).max(axis=1)
            if has_met.all():
                return len(states), True
        states[1:, step] = current
    # The first lane that has not met did start from the right state, so it is right too.
    return int(has_met.argmin()) + 2, False


def run(
    W: Array, function: Callable[[Array], Array], leak: float, state: Array, drives: Iterable[Array]
) -> Iterator[Array]:
    """Yield the states, as rows, for each stretch of steps in ``drives``. Start from ``state``."""

    def advance(states: Array, drive: Array) -> Array:
        fresh = function(states @ W.T + drive)
        return fresh if leak == 1 else (1 - leak) * states + leak * fresh

    forgets = True  # until a stretch has shown otherwise
    for drive in drives:
        states, done = np.empty(drive.shape), 0
        lanes = min(len(drive) // _LANE_STEPS, _MOST_LANES)
        with np.errstate(over="ignore", invalid="ignore"):
            if forgets and lanes >= _FEWEST_LANES:
                steps = len(drive) // lanes
                cut = (x[: lanes * steps].reshape(lanes, steps, -1) for x in (drive, states))
                right_lanes, forgets = _fill_lanes(advance, state, *cut)
                done = steps * right_lanes
                state = states[done - 1]
            for step in range(done, len(drive)):
                states[step] = state = advance(state[None], drive[step])[0]
        state = state.copy()  # the caller may overwrite the states
        if not np.abs(state).max() < _MOST_GROWTH * (1 + np.abs(drive).max(initial=0)):
            raise FloatingPointError(
                "The reservoir's states grow without bound. Lower the radius, or use a bounded "
                "activation such as 'tanh'."
            )
        del drive  # or it would stay in memory while the caller works on the states
        yield states
        del states  # likewise, while the next ones are made
