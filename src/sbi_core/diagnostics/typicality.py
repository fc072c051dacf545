"""Is the observation like the simulations? These checks need no new run."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sbi_core.errors import OutOfRangeError, quoted
from sbi_core.estimators.estimator import Examples
from sbi_core.estimators.fitted import Fitted
from sbi_core.estimators.scaling import Scaling

FALSE_ALARMS = 0.002
TAIL = 20
FAR = 12.0
"""This many tail lengths beyond the most extreme simulation, an observation is refused."""
REFERENCE_ROWS = 3000


class Typicality(NamedTuple):
    """How an observation lies among simulated outputs.

    Attributes:
        columns: the name of each output entry.
        beyond: how far each lies outside the simulated range, in lengths of that tail.
        isolation: its distance from its neighbours, over that of the loneliest simulation.
        misfit: each entry's part in that distance.
        rows: the number of simulations.
    """

    columns: list[str]
    beyond: np.ndarray
    isolation: float
    misfit: np.ndarray
    rows: int

    @property
    def atypical(self) -> list[str]:
        """The outputs that the simulator does not reproduce, worst first. Empty if none."""
        # A new run lies t tail lengths beyond the last of n with probability exp(-t) / n.
        limit = max(0.0, np.log(4 * len(self.columns) / (self.rows * FALSE_ALARMS)))
        if (self.beyond > limit).any():
            return self._worst(self.beyond, limit)
        # A new run is lonelier than all of n with probability 1 / n, so a small n needs a margin.
        if self.isolation > (1.0 if self.rows >= 2 / FALSE_ALARMS else 2.0):
            return self._worst(self.misfit, self.misfit.max() / 3)
        return []

    def refuse_if_far(self) -> None:
        if self.beyond.max() > FAR or self.isolation > 4:
            names = self._worst(self.beyond, FAR) or self.atypical
            raise OutOfRangeError(
                f"The observed {quoted(names)} lies far beyond all {self.rows:,} simulations, so "
                "any posterior would be a guess. Check its units, and widen the prior or improve "
                "the simulator. Pass extrapolate=True to go on regardless."
            )

    def _worst(self, scores: np.ndarray, limit: float) -> list[str]:
        return [self.columns[i] for i in np.argsort(-scores) if scores[i] > limit]


def typicality(fitted: Fitted) -> Typicality:
    """Judge the observation that is bound to a fit, against the fit's own simulations."""
    examples = fitted.examples
    if examples not in _references:
        _references[examples] = Reference(
            fitted.columns, examples.outputs, examples.encoding.scaling
        )
    return _references[examples].judge(fitted.observation())


class Reference:
    """Simulated outputs, prepared once to judge any number of observations.

    With `exhaustive`, there are so many runs that an output that never varied is a constant.
    """

    def __init__(
        self, columns: list[str], outputs: np.ndarray, scaling: Scaling, exhaustive: bool = True
    ) -> None:
        self._columns, self._scaling, self._exhaustive = columns, scaling, exhaustive
        self._first, self._rows = outputs[0], len(outputs)
        x = scaling(outputs)
        ordered = np.sort(x, axis=0)
        self._low, self._high = ordered[0], ordered[-1]
        self._lengths = _tail_lengths(ordered), _tail_lengths(ordered[::-1])
        x = x[np.random.default_rng(0).permutation(len(x))[:REFERENCE_ROWS]]
        self._whitening = _whitening(x - x.mean(0))
        self._points = self._whiten(x * (self._low < self._high))
        blocks = np.array_split(self._points, 10)
        self._gaps = np.concatenate([np.partition(self._distances(b), 3)[:, 3] for b in blocks])

    def judge(self, observation: np.ndarray) -> Typicality:
        with np.errstate(over="ignore"):
            x = self._scaling(observation).clip(-1e100, 1e100)
        beyond = np.fmax((self._low - x) / self._lengths[0], (x - self._high) / self._lengths[1])
        # A constant has no scale of its own, so it is compared relative to its size.
        constant = self._low == self._high
        changed = self._exhaustive & ~np.isclose(observation, self._first, rtol=1e-6, atol=0)
        beyond = np.where(constant, np.where(changed, np.inf, 0), beyond.clip(0))

        point = self._whiten(np.where(constant, 0, x))
        distances = self._distances(point[None])[0]
        nearest = np.argsort(distances)[:3]
        gap, misfit = distances[nearest[-1]], (point - self._points[nearest].mean(0)) ** 2
        isolation = gap / max(self._gaps.max(), 0.5)
        return Typicality(self._columns, beyond, isolation, misfit, self._rows)

    def _whiten(self, x: np.ndarray) -> np.ndarray:
        return x if self._whitening is None else x @ self._whitening

    def _distances(self, queries: np.ndarray) -> np.ndarray:
        squares = (queries**2).sum(1)[:, None] + (self._points**2).sum(1)
        return np.sqrt(np.maximum(squares - 2 * queries @ self._points.T, 0))


_references: WeakKeyDictionary[Examples, Reference] = WeakKeyDictionary()


def _tail_lengths(ordered: np.ndarray) -> np.ndarray:
    """The mean excess of the first rows or, if more, the step to the next distinct value."""
    tail = min(TAIL, len(ordered) // 2)
    following = np.take_along_axis(ordered, (ordered != ordered[0]).argmax(0)[None], 0)[0]
    steps = np.abs(following - ordered[0]) * (ordered[1] == ordered[0]) / 2
    return np.maximum(np.abs(ordered[:tail] - ordered[tail]).mean(0), steps).clip(1e-6)


def _whitening(x: np.ndarray) -> np.ndarray | None:
    """The symmetric map to unit covariance, under which each axis still stands for its output.

    With too few rows per column it would flatter the rows that it was fitted to.
    """
    if len(x) < 30 * x.shape[1]:
        return None
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    return axes / np.sqrt(variances.clip(0) + 1e-6) @ axes.T
