"""Climbing the ELBO in windows of steps, until the guide stops changing.

Windows are short while the loss falls. After that they double in length, at ever lower rates.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.errors import InferenceError
from sbi_core.runtime.progress import progress
from sbi_core.samplers.svi.approximation import Approximation
from sbi_core.samplers.svi.elbo import Objective
from sbi_core.samplers.svi.window import CHUNK, Rows, Window
from sbi_core.simulation.store.checkpoints import Checkpoints

BOOST = 4
"""A weight that runs one way for a whole window takes steps this much longer in the next."""
UNFRAMED_POINT = 0.01
"""What stands for the sd of a hand-written point, in prior sds."""
UNDEFINED = 1e300


class Undefined(InferenceError):
    """The loss was not finite at the start."""


class Level(NamedTuple):
    """The median of a window's later losses, and its standard error."""

    value: float
    error: float

    @staticmethod
    def of(losses: np.ndarray, epoch: int) -> "Level":
        later = np.nan_to_num(losses[len(losses) // 2 :], nan=UNDEFINED)
        if len(later) >= 4 * epoch:  # The mean over an epoch is free of the minibatches' noise.
            later = later[len(later) % epoch :].reshape(-1, epoch).mean(1)
        median = np.median(later)
        return Level(median, 1.9 * np.median(np.abs(later - median)) / math.sqrt(len(later)))


@dataclass(frozen=True)
class Schedule:
    """How long and how bold the next window is.

    Attributes:
        first: the length of the first window.
        stalls: the windows so far in which the loss did not clearly fall.
        gains: the others, where each counts for a share of a stall's doubling.
        caution: a factor on the rate, after a window that made things worse.
        falling: whether the loss fell in the last window.
    """

    first: int
    stalls: int = 0
    gains: float = 0.0
    caution: float = 1.0
    falling: bool = True

    @property
    def length(self) -> int:
        return self.first * 2 ** int(self.stalls + self.gains)

    @property
    def decay(self) -> float:
        return self.caution * 2 ** (-self.stalls / 2)

    def averaged(self, length: int) -> int:
        """How many steps to average. While the loss falls, a long average would lag behind."""
        share = length // 4 if self.falling else length - length // 8 - CHUNK // 2
        return max(share, min((length + 1) // 2, CHUNK // 2))

    def after(self, falling: bool) -> "Schedule":
        stalls, gains = self.stalls + (not falling), self.gains + falling / 8
        return Schedule(self.first, stalls, gains, min(1.4 * self.caution, 1), falling)


@dataclass(frozen=True)
class Ascent:
    """How to fit. `batch_size` is None for all rows."""

    steps: int
    particles: int
    learning_rate: float
    tolerance: float
    batch_size: int | None

    def run(
        self, rng: Generator, fit: Approximation, initial: tuple[Any, Any], checkpoints: Checkpoints
    ) -> Approximation:
        """Fit the form in `fit`, from trees of `Weight` for it and for the learned inputs."""
        objective = Objective.at(fit.whole, fit.trial.form, initial, self.particles)
        fit, size = replace(fit, trial=objective.trial), fit.whole.space.size
        rows = Rows(rng, fit.whole.count, self.batch_size) if self.batch_size else None
        # Learned inputs show their progress in the loss alone, so it needs a closer look.
        learned = sum(map(np.size, jax.tree.leaves(fit.trial.learned)))
        epoch = round(rows.epoch) if rows and learned else 1
        schedule = Schedule(CHUNK * (4 if learned else 1))
        shortest_last = max(8 * schedule.first, min(16 * size, 1600))
        slack = self.tolerance * (1 + self.tolerance * (learned + size))
        probe, level, left = fit.probe(rng), Level(np.inf, 0), self.steps
        moments = probe(fit)
        with progress("Fitting", self.steps) as bar:
            while left and not fit.converged:
                length = left if left < 1.5 * schedule.length else schedule.length
                window = Window(
                    length, schedule.averaged(length), self.learning_rate * schedule.decay
                )
                move, losses = window.run(rng, objective, rows, bar.update, checkpoints)
                fit, left = replace(fit, losses=np.append(fit.losses, losses)), left - length
                new = Level.of(losses, epoch)
                if new.value > min(level.value + 5 * level.error + 20 * slack, UNDEFINED / 10):
                    if level.value == np.inf:
                        raise Undefined("The ELBO is not finite where the guide starts.")
                    # Too bold: go back, with shorter steps. The old level may have been luck.
                    objective = objective.boosted(BOOST**-2)
                    schedule = replace(schedule, caution=schedule.caution / 2)
                    level = level._replace(error=2 * level.error + 0.2)
                    continue
                running = np.abs(move) > 0.3 * window.rate * length
                objective = objective.moved(move).boosted(np.where(running, BOOST, 1 / BOOST))
                fit = replace(fit, trial=objective.trial)
                before, moments = moments, probe(fit)
                falling = level.value - new.value > 2 * math.hypot(level.error, new.error) + slack
                if length >= shortest_last and not (falling or schedule.falling):
                    fit = replace(fit, converged=_change(fit, before, moments) < self.tolerance)
                level, schedule = new, schedule.after(bool(falling))
        return fit


def _change(fit: Approximation, before: np.ndarray, after: np.ndarray) -> float:
    """How far the means and sds of the worst variable moved, in sds. A point uses its frame's."""
    frame, whole = fit.trial.form.frame, fit.whole
    unit = np.full(whole.space.size, 1.0 if frame else UNFRAMED_POINT)
    if frame:
        unit[whole.is_shared] = frame.sd
    change = np.abs(after - before).max(0) / np.where(after[1] > 0, after[1], unit)
    return max(float(np.mean(part**4)) ** 0.25 for part in whole.space.split(change).values())
