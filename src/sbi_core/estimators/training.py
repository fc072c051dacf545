"""The one training loop: any loss, on compiled chunks of optax steps."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.random import Generator

from sbi_core.errors import InferenceError, SbiError, require_count
from sbi_core.estimators.devices import sharded
from sbi_core.estimators.optimizer import default_optimizer
from sbi_core.runtime.descent import Descent, Steps, descend
from sbi_core.runtime.execution import checkpoint
from sbi_core.runtime.seeds import key_words
from sbi_core.simulation.store.checkpoints import Checkpoint, Checkpoints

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
        devices: the most devices that share each batch; by default all of this process.
    """

    steps: int | None = None
    batch_size: int | None = None
    validation: float = 0.1
    patience: float = 0.15
    optimizer: optax.GradientTransformation | None = None
    devices: int | None = None

    def __post_init__(self) -> None:
        require_count("steps", 1 if self.steps is None else self.steps)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size, most=100_000)
        require_count("devices", 1 if self.devices is None else self.devices)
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


@dataclass
class _Record:
    """How far training has come. Each row of `history` is one of `Losses`."""

    best_loss: float
    best_step: int = 0
    step: int = 0
    finished: bool = False
    history: list[tuple[int, float, float]] = field(default_factory=list)

    def add(self, loss: float, held_out: float, settings: Any) -> None:
        self.history.append((self.step, loss, held_out))
        if held_out < self.best_loss:
            self.best_loss, self.best_step = held_out, self.step
        patience = settings.patience * (settings.steps + 3 * self.best_step)
        stale = self.step - self.best_step > patience
        self.finished = stale or self.step == settings.steps or not math.isfinite(loss)


def train(
    rng: Generator,
    objective: Objective,
    examples: Any,
    importance: np.ndarray,
    split: tuple[np.ndarray, np.ndarray],
    settings: Training,
    start: Any = None,
    done: Callable[[float], Any] = lambda _: None,
    checkpoints: Checkpoints | None = None,
) -> tuple[Any, Losses]:
    """The averaged weights with the best held-out loss, and the history of the losses.

    `examples` is a tree of arrays with one row each, weighted by `importance`, and `split` holds
    the training and the held-out rows. `done` is told each share of the work as it finishes.
    `checkpoints` must already stand for the examples, the split and the start.
    """
    rows, held_out = split
    sized: Any = settings.sized(len(importance))
    steps, size, chances = sized.steps, sized.batch_size, np.cumsum(importance[rows])
    optimizer = settings.optimizer or default_optimizer()
    chunk = sharded(functools.partial(_chunk, objective, optimizer), size, settings.devices)

    def gather(index: np.ndarray) -> Any:
        return jax.tree.map(lambda array: array[index], examples)

    def held_out_loss(weights: Any) -> float:
        padded = np.resize(held_out, (math.ceil(len(held_out) / 256), 256))
        losses = np.concatenate([_losses(objective, weights, gather(block)) for block in padded])
        return np.average(losses[: len(held_out)], weights=importance[held_out])

    def steps_to(last: int, index: np.ndarray) -> Steps:
        schedule = _schedule(last, steps, decaying=settings.optimizer is None)
        return Steps(gather(index.reshape(CHUNK, size)), *schedule)

    def identity() -> Any:
        given = jax.eval_shape(
            lambda *given: given, state, steps_to(CHUNK, np.resize(rows, CHUNK * size))
        )
        leaves, structure = jax.tree.flatten(given)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        return seed, steps, settings.patience, _program(objective, optimizer, structure, shapes)  # type: ignore[arg-type]

    with jax.enable_x64(False):
        seed, file = (
            rng.bit_generator.state,
            Checkpoint((checkpoints or Checkpoints()).of(identity)),
        )
        state = _start(objective, optimizer, key_words(rng, 2).ravel(), gather(rows[0]))
        state = state if start is None else state._replace(weights=start, average=start)
        # The untrained network is a candidate too: the linear fit may be all that there is.
        best, record = state.average, _Record(held_out_loss(state.average))
        if saved := file.load((state, best)):
            (state, best), (rng.bit_generator.state, fields) = saved
            record = _Record(**fields)
            done(record.step / steps)
        while not record.finished:
            checkpoint()
            record.step = step = record.step + CHUNK
            # Systematic sampling: each chunk holds every row about as often as its weight asks.
            points = (np.arange(CHUNK * size) + rng.random()) / (CHUNK * size)
            index = rows[np.searchsorted(chances, points * chances[-1])]
            state, loss = chunk(state, steps_to(step, rng.permutation(index)))
            done(CHUNK / steps)
            # Late weights differ less, so fewer of them are scored.
            if (steps - step) // CHUNK % (1 + step // 500) == 0:
                record.add(float(loss), float(held_out_loss(state.average)), sized)
                best = state.average if record.best_step == step else best
            if file.is_due(record.finished):
                file.save((state, best), (rng.bit_generator.state, vars(record)))
    if not np.isfinite([record.history[-1][1], record.best_loss]).all():
        raise InferenceError(
            f"The loss was not finite after {record.step} steps. If the network or the optimiser "
            "is your own, check that its density is finite, or lower the learning rate."
        )
    done(1 - record.step / steps)
    return best, Losses(*map(np.array, zip(*record.history, strict=True)))


@functools.lru_cache(maxsize=16)
def _program(objective: Any, optimizer: Any, structure: Any, shapes: Any) -> str:
    """The text of a chunk, which shows any change to a network or to an optimiser's settings."""
    return _chunk.lower(objective, optimizer, *structure.unflatten(shapes)).as_text()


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
