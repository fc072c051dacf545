"""Newton's method with a line search, for any number of independent problems at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sbi_core.runtime.execution import checkpoint

SHORTEST = 2.0**-30
ROUNDING = 1e-13


class Directions(NamedTuple):
    """Newton steps as rows, and the fall in value that each promises. NaN marks a failed one."""

    steps: np.ndarray
    gains: np.ndarray


Direct = Callable[[np.ndarray, np.ndarray], Directions]
"""The directions at the chosen points, given how far off the last promise was, relatively."""

Examine = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, Direct]]
"""The values at points of the numbered problems, and the means to go on from them."""


class Minimum(NamedTuple):
    """For each problem: where it ended, its value and fall, its steps, and if they were enough."""

    x: np.ndarray
    value: np.ndarray
    fall: np.ndarray
    steps: np.ndarray
    converged: np.ndarray


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def minimise(
    examine: Examine,
    start: np.ndarray,
    most_steps: int,
    *,
    goal: float = -np.inf,
    enough: Callable[[np.ndarray], np.ndarray | float] = lambda fall: 0.0,
    shortest: float = SHORTEST,
    bold: int = 0,
) -> Minimum:
    """Descend from each row of `start`. A trial whose value is not finite is backed off.

    A problem has converged at a value below `goal`, or after a step that promised less than
    is `enough`, given the fall so far. The step limit is no convergence.
    The first `bold` steps need not descend, which lets them cut the corners of a narrow valley.
    """
    count = len(start)
    x, direction, gain = start.copy(), np.zeros_like(start), np.zeros(count)
    length, steps, error = np.ones(count), np.zeros(count, int), np.ones(count)
    moved = np.arange(count)
    first, direct = examine(x, moved)
    value, converged, among = first.copy(), first <= goal, moved
    active = np.isfinite(value) & ~converged
    while active.any():
        checkpoint()
        if (fresh := active[moved]).any():
            rows = moved[fresh]
            direction[rows], gain[rows] = direct(among[fresh], error[rows])
        rows = np.flatnonzero(active)
        trial = x[rows] + length[rows, None] * direction[rows]
        reached, direct = examine(trial, rows)
        fall, noise = value[rows] - reached, ROUNDING * np.abs(value[rows])
        slight = gain[rows] <= enough(first[rows] - value[rows]) + noise
        converged[rows] = slight | (reached <= goal)
        # Asking for a share of the promise ends the zigzag of a metric that is too shallow.
        better = fall >= 0.2 * length[rows] * gain[rows] - noise
        better |= (reached <= goal) | (np.isnan(gain[rows]) & (fall > 0))
        better |= (steps[rows] < bold) & np.isfinite(reached)
        among, moved = np.flatnonzero(better), rows[better]
        x[moved], value[moved] = trial[better], reached[better]
        error[moved] = np.abs(fall[better] / gain[moved] - 1)
        steps[moved] += 1
        length[rows] = np.where(better, np.minimum(4 * length[rows], 1), length[rows] / 2)
        active &= ~converged & (steps < most_steps) & (length >= shortest)
    astray = value > first
    x[astray], value[astray] = start[astray], first[astray]
    return Minimum(x, value, first - value, steps, converged)
