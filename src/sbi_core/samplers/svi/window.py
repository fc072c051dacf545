"""A run of optimiser steps at one rate, which ends at the average of its later steps.

Noise and minibatches are drawn in NumPy, which spares the compilation of JAX's generator.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.runtime.descent import Steps
from sbi_core.runtime.execution import checkpoint
from sbi_core.samplers.svi.approximation import MOST_IN_BLOCK
from sbi_core.samplers.svi.elbo import Objective, at_rest, take_steps
from sbi_core.simulation.store.checkpoints import Checkpoint, Checkpoints

CHUNK = 50


class Rows:
    """Minibatches that go round one shuffled order, so that every epoch has each row once."""

    def __init__(self, rng: Generator, count: int, size: int) -> None:
        self.order, self.size, self.position = rng.permutation(count), size, 0

    @property
    def epoch(self) -> float:
        return len(self.order) / self.size

    def next(self, steps: int) -> np.ndarray:
        places = np.arange(self.position, self.position + steps * self.size)
        self.skip(steps)
        return self.order.take(places, mode="wrap").reshape(steps, self.size)

    def skip(self, steps: int) -> None:
        self.position = (self.position + steps * self.size) % len(self.order)


class Window(NamedTuple):
    length: int
    averaged: int
    rate: float

    def run(
        self,
        rng: Generator,
        objective: Objective,
        rows: Rows | None,
        done: Callable[[int], Any],
        checkpoints: Checkpoints,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The average move from a fresh optimiser, and the loss at every step."""
        (length, averaged, rate), batch = self, objective.whole
        if rows:
            batch = batch.resized(rows.size)
            if averaged >= rows.epoch:  # Over whole epochs, the minibatches' errors cancel.
                averaged = round(averaged // rows.epoch * rows.epoch)
            if length >= 4 * rows.epoch:
                rng.shuffle(rows.order)
        shape = ((objective.particles + 1) // 2, objective.form.noise_size(batch))
        size = math.prod(shape) + (rows.size if rows else 0)
        chunk = next((n for n in (CHUNK, 10) if n * size <= MOST_IN_BLOCK), 1)
        state, losses, taken = at_rest(len(objective.origin)), [], 0
        start = objective.form, objective.origin, objective.stride, objective.particles
        given = (
            self,
            start,
            rng.bit_generator.state,
            rows and (batch.rows, rows.size, rows.position),
        )
        file, objective = Checkpoint(checkpoints.of(lambda: given)), jax.device_put(objective)
        if saved := file.load((state, 0)):
            (state, earlier), rng.bit_generator.state = saved
            losses, taken = [earlier], len(earlier)
            done(min(taken, length))
            if rows:
                rows.skip(taken)
        for first in range(taken, length, chunk):
            checkpoint()
            step = np.arange(first, first + chunk)
            randomness = rng.standard_normal((chunk, *shape)), rows.next(chunk) if rows else None
            forgetting = (step < length) / np.maximum(step + 1 - (length - averaged), 1)
            steps = Steps(randomness, (step < length) * rate, forgetting)
            jax.block_until_ready(state)  # The noise above is drawn while the last chunk runs.
            state, values = take_steps(objective, state, steps)
            losses.append(values)
            done(min(chunk, length - first))
            if finished := first + chunk >= length:  # Only the average is of any further use.
                state = jax.tree.map(lambda _: 0, state)._replace(average=state.average)
            if file.is_due(finished):
                file.save((state, np.concatenate(losses)), rng.bit_generator.state)
        return np.asarray(state.average), np.concatenate(losses)[:length]
