"""JAX simulators, and the distributions and functions below them, vectorised in blocks."""

import functools
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, SimulationError
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Vertex, blaming
from sbi_core.model.impossible import finite_rows, require_possible
from sbi_core.model.nodes import Factor, Simulator
from sbi_core.runtime.constants import with_own_arrays
from sbi_core.runtime.execution import BLOCK, concurrently, in_blocks
from sbi_core.runtime.seeds import as_key
from sbi_core.simulation.records import require_room
from sbi_core.simulation.table import require_batch
from sbi_core.simulation.worker import take


def run_compiled(
    vertex: Vertex,
    words: np.ndarray,
    rows: np.ndarray,
    parents: Mapping[str, Any],
    inputs: Mapping[str, Any],
) -> Iterator[tuple[np.ndarray, Any]]:
    """Some of `rows` and their outputs, each from its own key. `parents` go with `rows`.

    The first piece has no rows. It shows the shapes, so that a mistake costs no runs. The others
    take about a second each, so that a store can save them as they come.
    """
    arguments, batch = Arguments.of(inputs), (words[rows], dict(parents))
    shapes, _ = _block.eval_shape(vertex, arguments, jax.tree.map(_block_shape, batch))
    yield rows[:0], jax.tree.map(lambda s: np.empty((0, *s.shape[1:]), s.dtype), shapes)
    size = sum(s.size * s.dtype.itemsize for s in jax.tree.leaves(shapes))
    require_room(f"{vertex.name!r}, which is computed in blocks,", BLOCK, size // BLOCK)

    def block(start: int) -> Any:
        part = jax.tree.map(lambda array: array[start : start + BLOCK], batch)
        return in_blocks(functools.partial(_block, vertex, arguments), part)

    start, blocks, cores = 0, 1, os.cpu_count() or 1
    while start < len(rows):
        began, stop = time.monotonic(), min(start + blocks * BLOCK, len(rows))
        results = concurrently(block, range(start, stop, BLOCK))
        output, drawn = jax.tree.map(lambda *parts: np.concatenate(parts), *results)
        span, start = slice(start, stop), stop
        blocks = cores * int(np.clip(blocks / cores / (time.monotonic() - began + 1e-9), 1, 64))
        if drawn.any():
            yield from _possible(vertex, rows[span], output, take(dict(parents), span))
        else:
            yield rows[span], output


def _possible(
    vertex: Vertex, rows: np.ndarray, draws: np.ndarray, parents: Mapping[str, Any]
) -> Iterator[tuple[np.ndarray, Any]]:
    """A distribution may be undefined only where one of its parents has failed."""
    sound = finite_rows(parents, len(rows))
    require_possible(vertex.name, draws[sound], take(parents, sound))
    if draws.dtype.kind == "i":
        yield rows[~sound], np.array(np.nan)
        rows, draws = rows[sound], draws[sound]
    yield rows, draws


def _block_shape(rows: np.ndarray) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((BLOCK, *rows.shape[1:]), rows.dtype)


@functools.partial(jax.jit, static_argnums=0)
def _block(vertex: Vertex, inputs: Arguments, rows: tuple[Array, dict[str, Any]]) -> Any:
    """The node's value in each row, and whether that is a draw from a distribution."""
    keys, parents = as_key(rows[0]), rows[1]

    def run(key: Array, parents: dict[str, Any]) -> tuple[Any, bool]:
        return _run(vertex, key, parents | inputs.merged())

    if isinstance(vertex.rule, Simulator) and vertex.rule.batched:
        batch, _ = run(keys[0], parents)
        require_batch(vertex.name, batch, len(keys))
        return batch, jnp.zeros(len(keys), bool)
    return jax.vmap(run)(keys, parents)


def _run(vertex: Vertex, key: Array, arguments: dict[str, Any]) -> tuple[Any, bool]:
    if isinstance(vertex.rule, Simulator):
        with blaming(vertex.name, SimulationError):
            output = with_own_arrays(vertex.rule.function)(key, **arguments)
            if isinstance(output, Mapping):
                return {name: _numbers(value) for name, value in output.items()}, False
            return _numbers(output), False
    result = vertex.evaluate(arguments)
    if isinstance(result, Factor):
        raise ModelError(
            f"The factor {vertex.name!r} depends on a simulated value. A factor in a "
            "simulation may depend on parameters only."
        )
    with blaming(vertex.name):
        return (result.sample(key), True) if isinstance(result, Distribution) else (result, False)


def _numbers(output: Any) -> Array:
    if jnp.iscomplexobj(array := jnp.asarray(output)):
        raise SimulationError("it returned complex values, but outputs must be real numbers.")
    return array
