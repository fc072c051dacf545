"""JAX simulators, and the distributions and functions below them, vectorised in blocks."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, SimulationError
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Vertex, blaming
from sbi_core.model.nodes import Factor, Simulator
from sbi_core.runtime.execution import in_blocks
from sbi_core.runtime.seeds import as_key
from sbi_core.simulation.python import require_batch


def run_compiled(
    vertex: Vertex,
    words: np.ndarray,
    parents: Mapping[str, Any],
    inputs: Mapping[str, Any],
    done: Callable[[int], Any],
) -> Any:
    """One value of a node for each row of its parents, each from its own key."""
    block = functools.partial(_block, vertex, Arguments.of(inputs))
    return in_blocks(block, (words, dict(parents)), done)


@functools.partial(jax.jit, static_argnums=0)
def _block(vertex: Vertex, inputs: Arguments, rows: tuple[Array, dict[str, Any]]) -> Any:
    keys, parents = as_key(rows[0]), rows[1]
    rule = vertex.rule

    def draw(key: Array, parents: dict[str, Any]) -> Any:
        arguments = parents | inputs.merged()
        if isinstance(rule, Simulator):
            with blaming(vertex.name, SimulationError):
                output = rule.function(key, **arguments)
                if isinstance(output, Mapping):
                    return {name: jnp.asarray(value) for name, value in output.items()}
                return jnp.asarray(output)
        result = vertex.evaluate(arguments)
        if isinstance(result, Factor):
            raise ModelError(
                f"The factor {vertex.name!r} depends on a simulated value. A factor in a "
                "simulation may depend on parameters only."
            )
        with blaming(vertex.name):
            return result.sample(key) if isinstance(result, Distribution) else result

    if isinstance(rule, Simulator) and rule.batched:
        batch = draw(keys[0], parents)
        require_batch(vertex.name, batch, len(keys))
        return batch
    return jax.vmap(draw)(keys, parents)
