"""Is the observation like the simulations? These checks need no new run."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sbi_core.errors import OutOfRangeError, quoted
from sbi_core.estimators.estimator import Examples
from sbi_core.estimators.fitted import Fitted

FALSE_ALARMS = 0.002
TAIL = 20
FAR = 12.0
"""This many tail lengths beyond the most extreme simulation, an observation is refused."""
REFERENCE_ROWS = 2000


class Typicality(NamedTuple):
    """How an observation lies among simulated outputs.

    Attributes:
        columns: the name of each output entry.
        beyond: how far each lies outside the simulated range, in lengths of that tail.
        p_value: the share of simulations that are at least as far from their neighbours.
        isolation: its distance from its neighbours, over that of the loneliest simulation.
        misfit: each entry's part in that distance, summing to 1.
        rows: the number of simulations.
    """

    columns: list[str]
    beyond: np.ndarray
    p_value: float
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
        if self.p_value <= FALSE_ALARMS / 2 or self.isolation > 1.5:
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

    def problem(self) -> str | None:
        if not self.atypical:
            return None
        return (
            f"The observed {quoted(self.atypical)} is not typical of the simulations, so the "
            "model may be misspecified. Check the data, widen the prior, or add noise."
        )

    def _worst(self, scores: np.ndarray, limit: float) -> list[str]:
        return [self.columns[i] for i in np.argsort(-scores) if scores[i] > limit]


def typicality(fitted: Fitted) -> Typicality:
    """Judge the observation that is bound to a fit."""
    if fitted.examples not in _references:
        _references[fitted.examples] = Reference(fitted)
    return _references[fitted.examples].judge(fitted.observation())


class Reference:
    """The simulated outputs of a fit, prepared once to judge any number of observations."""

    def __init__(self, fitted: Fitted) -> None:
        self._columns, self._scaling = fitted.columns, fitted.examples.encoding.scaling
        self._raw = fitted.examples.outputs
        x = self._scaling(self._raw)
        tail = min(TAIL, len(x) // 2)
        ends = np.sort(x, axis=0)
        self._low, self._high = ends[0], ends[-1]
        # The mean excess of the last values; where they are tied, the bound is hard.
        self._lengths = [
            np.maximum(np.abs(part[:tail] - part[tail]).mean(0), 1e-6)
            for part in (ends, ends[::-1])
        ]
        x = x[np.random.default_rng(0).permutation(len(x))[: 5 * REFERENCE_ROWS]]
        self._whitening = _whitening(x)
        self._points = self._whiten(x)
        queries = np.array_split(self._points[:REFERENCE_ROWS], 10)
        self._gaps = np.concatenate([np.partition(self._distances(q), 3)[:, 3] for q in queries])

    def judge(self, observation: np.ndarray) -> Typicality:
        with np.errstate(over="ignore"):
            x = self._scaling(observation).clip(-1e100, 1e100)
        below, above = (self._low - x) / self._lengths[0], (x - self._high) / self._lengths[1]
        beyond = np.where(
            np.maximum(self._low - x, x - self._high) > 1e-6, np.fmax(below, above), 0
        )
        # A constant has no scale of its own, so it is compared relative to its size.
        constant = self._low == self._high
        changed = ~np.isclose(observation, self._raw[0], rtol=1e-6, atol=0)
        beyond = np.where(constant, np.where(changed, np.inf, 0), beyond)

        point = self._whiten(np.where(constant, 0, x))
        distances = self._distances(point[None])[0]
        nearest = np.argsort(distances)[:3]
        gap = distances[nearest[-1]] * (1 - 1e-9)
        misfit = (point - self._points[nearest].mean(0)) ** 2 + 1e-300
        p_value = (1 + np.sum(self._gaps >= gap - 1e-6)) / (1 + len(self._gaps))
        isolation = gap / max(self._gaps.max(), 0.5)
        return Typicality(
            self._columns, beyond, p_value, isolation, misfit / misfit.sum(), len(self._raw)
        )

    def _whiten(self, x: np.ndarray) -> np.ndarray:
        return x if self._whitening is None else x @ self._whitening

    def _distances(self, queries: np.ndarray) -> np.ndarray:
        squares = (queries**2).sum(1)[:, None] + (self._points**2).sum(1)
        return np.sqrt(np.maximum(squares - 2 * queries @ self._points.T, 0))


_references: WeakKeyDictionary[Examples, Reference] = WeakKeyDictionary()


def _whitening(x: np.ndarray) -> np.ndarray | None:
    """The symmetric map to unit covariance, under which each axis still stands for its output.

    With too few rows per column it would flatter the rows that it was fitted to.
    """
    if len(x) < 30 * x.shape[1]:
        return None
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    return axes / np.sqrt(variances.clip(0) + 1e-6) @ axes.T
