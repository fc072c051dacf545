"""One run of a model, node by node, for inspection."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.errors import SimulationError
from sbi_core.model.bindings import Arguments, require_shape
from sbi_core.model.graph import Vertex, blaming
from sbi_core.model.nodes import Factor
from sbi_core.model.roles import Roles
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import generator, new_key
from sbi_core.simulation.python import PATIENCE
from sbi_core.simulation.records import Records
from sbi_core.simulation.runners import all_failed, runner
from sbi_core.simulation.table import by_name
from sbi_core.simulation.worker import take

_ROW = np.arange(1)


class Site(NamedTuple):
    """A node in a trace. A factor has no value; simulated and derived nodes have no density."""

    value: np.ndarray | None
    log_prob: float | None


@float64
def trace(rng: Generator, roles: Roles) -> dict[str, Site]:
    """Draw the free nodes in turn. Bound nodes keep their values."""
    return dict(_sites(rng, roles))


@float64
def log_prob(roles: Roles) -> float:
    """The joint log density. It stops at a value outside its support, which children may refuse."""
    total = 0.0
    for _, site in _sites(generator(0), roles):
        if (total := total + (site.log_prob or 0.0)) == -np.inf:
            break
    return total


@float64
def shapes(roles: Roles) -> dict[str, tuple[int, ...]]:
    """The shape of every variable in the first run that does not fail."""

    def attempt(seed: int) -> dict[str, tuple[int, ...]]:
        sites = _sites(generator(seed), roles, any_value=True)
        return {name: site.value.shape for name, site in sites if site.value is not None}

    for seed in range(1, PATIENCE):
        with suppress(SimulationError):
            return attempt(seed)
    return attempt(PATIENCE)


def _sites(rng: Generator, roles: Roles, any_value: bool = False) -> Iterator[tuple[str, Site]]:
    """With `any_value`, a flat prior gives a point of its support."""
    # Node functions get JAX arrays, as they do when they are compiled.
    values = jax.tree.map(jnp.asarray, Arguments.of(roles.bound)).merged()
    records = Records(roles, 1, {})
    for name, vertex in roles.graph.vertices.items():
        if name in roles.graph.simulators:
            result: Any = _simulated(rng, vertex, records)
        else:
            result = vertex.evaluate(values)
        if isinstance(result, Factor):
            yield name, Site(None, float(jnp.sum(result.log_density)))
            continue
        density = None
        if isinstance(prior := result, Distribution):
            result = values[name] if name in values else _draw(rng, name, prior, any_value)
            if name in roles.bound:
                require_shape(name, result, prior.shape, "the model gives")
            density = float(jnp.sum(prior.log_prob(result)))
        named = {k: np.array(roles.bound.get(k, v)) for k, v in by_name(name, result).items()}
        result = named if isinstance(result, dict) else named[name]
        records.put(name, _ROW, take(result, np.newaxis))
        values[name] = jax.tree.map(jnp.asarray, result)
        yield from ((key, Site(value, density)) for key, value in named.items())


def _simulated(rng: Generator, vertex: Vertex, records: Records) -> Any:
    runner(rng, vertex, records)(_ROW, False)
    if vertex.name not in records:
        raise all_failed(records, vertex.name, 1)
    return take(records.get(vertex.name, _ROW), 0)


def _draw(rng: Generator, name: str, prior: Distribution, any_value: bool) -> jax.Array:
    if any_value and not prior.proper:
        return prior.from_latent(jnp.zeros(prior.latent_shape))
    with blaming(name):
        return prior.sample(new_key(rng))
