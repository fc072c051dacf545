"""The one optimiser step, which networks and variational fits share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import optax
from jax import Array


class Descent(NamedTuple):
    """The current weights, their running average, and the optimiser's state."""

    weights: Any
    average: Any
    optimizer: Any

    @staticmethod
    def start(optimizer: optax.GradientTransformation, weights: Any) -> "Descent":
        return Descent(weights, weights, optimizer.init(weights))


class Steps(NamedTuple):
    """For each step: what the loss reads, the factor on the update, its share in the average."""

    batches: Any
    rates: Any
    forgetting: Any


def descend(
    loss: Callable[[Any, Any], Array],
    optimizer: optax.GradientTransformation,
    state: Descent,
    steps: Steps,
) -> tuple[Descent, Array]:
    """Take `steps` down `loss(weights, batch)`, and give each one's loss. Call it under `jit`."""

    def step(state: Descent, step: Steps) -> tuple[Descent, Array]:
        value, gradient = jax.value_and_grad(loss)(state.weights, step.batches)
        updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.weights)
        weights = optax.apply_updates(state.weights, optax.tree.scale(step.rates, updates))
        average = optax.incremental_update(weights, state.average, step.forgetting)
        return Descent(weights, average, optimizer_state), value

    return jax.lax.scan(step, state, steps)
