"""The small network inside flows and amortised guides. NumPy starts it, so nothing compiles."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.samplers.guides.guide import NETWORK_PACE, Weight


def start(
    rng: Generator, inputs: int, hidden: int, outputs: int, stack: tuple[int, ...] = ()
) -> dict[str, Weight]:
    """The weights of a network that gives zero, or of a `stack` of them."""
    return {
        "inner": Weight(rng.normal(0, inputs**-0.5, (*stack, inputs, hidden)), NETWORK_PACE),
        "offset": Weight(rng.normal(0, 1, (*stack, hidden)), NETWORK_PACE),
        "outer": Weight(np.zeros((*stack, hidden, outputs)), NETWORK_PACE),
        "direct": Weight(np.zeros((*stack, inputs, outputs)), inputs**-0.5),
        "bias": Weight(np.zeros((*stack, outputs))),
    }


def apply(weights: dict[str, Any], x: Array) -> Array:
    """A linear map of the last axis, plus a hidden layer for what is not linear."""
    units = jnp.tanh(x @ weights["inner"] + weights["offset"])
    return units @ weights["outer"] + x @ weights["direct"] + weights["bias"]
