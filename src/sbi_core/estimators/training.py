"""The one training loop: any loss, on compiled chunks of optax steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.random import Generator

from sbi_core.errors import InferenceError, SbiError, require_count
from sbi_core.estimators.optimizer import default_optimizer
from sbi_core.runtime.descent import Descent, Steps, descend
from sbi_core.runtime.execution import checkpoint
from sbi_core.runtime.seeds import key_words

CHUNK = 25
"""Steps per compiled call. Batches are gathered outside it, so no size of data recompiles."""


class Objective(Protocol):
    """What is trained. It is hashable, as a key for `jit`, and handles one example at a time."""

    def initial(self, key: Array, example: Any) -> Any: ...

    def loss(self, weights: Any, example: Any) -> Array: ...


@dataclass(frozen=True)
class Training:
    """How a network is trained.

    Attributes:
        steps: the most steps; by default they grow with the square root of the data.
        batch_size: rows per step; by default from 32 to 256, since small batches overfit less.
        validation: the share of rows held out to choose the best checkpoint.
        patience: stop when there has been no better checkpoint for this share of `steps`, plus
            three times that share of the steps to the best one.
        optimizer: any optax optimiser, used as it is. The default is Muon for hidden matrices and
            Adam elsewhere, with a short warm-up and a linear decay to zero.
    """

    steps: int | None = None
    batch_size: int | None = None
    validation: float = 0.1
    patience: float = 0.15
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        require_count("steps", 1 if self.steps is None else self.steps)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size, most=100_000)
        if not 0 < self.validation < 1:
            raise SbiError(f"validation is a share between 0 and 1, but got {self.validation}.")

    def sized(self, rows: int, effort: float = 1.0) -> "Training":
        """These settings with the defaults for so many rows, and a share of the steps."""
        steps = self.steps or max(1500, 25 * rows**0.5)
        batch_size = self.batch_size or 2 ** int(np.clip(np.round(np.log2(rows / 40)), 5, 8))
        return replace(self, steps=CHUNK * math.ceil(effort * steps / CHUNK), batch_size=batch_size)


class Losses(NamedTuple):
    """The mean loss on training batches and on held-out rows, at each of `steps`."""

    steps: np.ndarray
    train: np.ndarray
    validation: np.ndarray


def train(
    rng: Generator,
    objective: Objective,
    examples: Any,
    importance: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    settings: Training,
    start: Any = None,
    done: Callable[[float], Any] = lambda _: None,
) -> tuple[Any, Losses]:
    """The averaged weights with the best held-out loss, and the history of the losses.

    `examples` is a tree of arrays with one row each, weighted by `importance`, and `split` holds
    the training and the held-out rows. `done` is told each share of the work as it finishes.
    """
    rows, held_out = split
    sized: Any = settings.sized(len(importance))
    steps, size, chances = sized.steps, sized.batch_size, np.cumsum(importance[rows])
    optimizer = settings.optimizer or default_optimizer()

    def gather(index: np.ndarray) -> Any:
        return jax.tree.map(lambda array: array[index], examples)

    def held_out_loss(weights: Any) -> float:
        padded = np.resize(held_out, (math.ceil(len(held_out) / 256), 256))
        losses = np.concatenate([_losses(objective, weights, gather(block)) for block in padded])
        return np.average(losses[: len(held_out)], weights=importance[held_out])

    with jax.enable_x64(False):
        state = _start(objective, optimizer, key_words(rng, 2).ravel(), gather(rows[0]))
        state = state if start is None else state._replace(weights=start, average=start)
        # The untrained network is a candidate too: the linear fit may be all that there is.
        best, best_loss, best_step, history = state.average, held_out_loss(state.average), 0, []
        for step in range(CHUNK, steps + 1, CHUNK):
            checkpoint()
            # Systematic sampling: each chunk holds every row about as often as its weight asks.
            points = (np.arange(CHUNK * size) + rng.random()) / (CHUNK * size)
            index = rows[np.searchsorted(chances, points * chances[-1])]
            batches = gather(rng.permutation(index).reshape(CHUNK, size))
            schedule = _schedule(step, steps, decaying=settings.optimizer is None)
            state, loss = _chunk(objective, optimizer, state, Steps(batches, *schedule))
            done(CHUNK / steps)
            if (steps - step) // CHUNK % (1 + step // 500):
                continue  # Late checkpoints differ less, so fewer of them are scored.
            history.append((step, float(loss), held_out_loss(state.average)))
            if history[-1][2] < best_loss:
                best, best_loss, best_step = state.average, history[-1][2], step
            if step - best_step > settings.patience * (steps + 3 * best_step) or not np.isfinite(
                loss
            ):
                break
    if not np.isfinite([loss, best_loss]).all():
        raise InferenceError(
            f"The loss was not finite after {step} steps. If the network or the optimiser is your "
            "own, check that its density is finite, or lower the learning rate."
        )
    done(1 - step / steps)
    return best, Losses(*map(np.array, zip(*history, strict=True)))


def _schedule(last: int, steps: int, decaying: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each step of a chunk, the factor on its update and its share in the average."""
    now = np.arange(last - CHUNK, last, dtype=np.float32)
    rates = np.minimum((now + 1) / 30, 1) * (1 - now / steps) if decaying else np.ones_like(now)
    return rates, np.maximum(5 / (now + 5), 1 / 500)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _start(objective: Objective, optimizer: Any, words: Array, example: Any) -> Descent:
    # This generator compiles several times faster than the default one.
    weights = objective.initial(jax.random.wrap_key_data(words, impl="unsafe_rbg"), example)
    return Descent.start(optimizer, weights)


@functools.partial(jax.jit, static_argnums=0)
def _losses(objective: Objective, weights: Any, batch: Any) -> Array:
    return jax.vmap(objective.loss, (None, 0))(weights, batch)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chunk(
    objective: Objective, optimizer: Any, state: Descent, steps: Steps
) -> tuple[Descent, Array]:
    state, losses = descend(
        lambda *given: _losses(objective, *given).mean(), optimizer, state, steps
    )
    return state, jnp.mean(losses)
