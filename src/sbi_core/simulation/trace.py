"""One run of a model, node by node, for inspection."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.model.graph import blaming
from sbi_core.model.nodes import Factor
from sbi_core.model.roles import Roles
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import new_key
from sbi_core.simulation.forward import by_name, run_node
from sbi_core.simulation.python import take


class Site(NamedTuple):
    """A node in a trace. A factor has no value; simulated and derived nodes have no density."""

    value: np.ndarray | None
    log_prob: float | None


@float64
def trace(rng: Generator, roles: Roles, any_value: bool = False) -> dict[str, Site]:
    """Draw the free nodes in turn. With `any_value`, a flat prior gives a point of its support."""
    graph, values, sites = roles.graph, dict(roles.bound), {}
    for name, vertex in graph.vertices.items():
        if name in graph.simulators:
            if name not in values:
                rows = take({n: v for n, v in values.items() if n in graph.vertices}, np.newaxis)
                inputs = {n: v for n, v in values.items() if n in graph.inputs}
                values[name] = take(run_node(rng, vertex, rows, inputs, 1)[0], 0)
            named = by_name(name, values[name])
            named.update({key: roles.bound[key] for key in named if key in roles.bound})
            sites |= {key: Site(np.asarray(value), None) for key, value in named.items()}
            continue
        result = vertex.evaluate(values)
        if isinstance(result, Factor):
            sites[name] = Site(None, float(jnp.sum(result.log_density)))
        elif isinstance(result, Distribution):
            if name not in values and any_value and not result.proper:
                values[name] = np.asarray(result.from_latent(jnp.zeros(result.latent_shape)))
            elif name not in values:
                with blaming(name):
                    values[name] = np.asarray(result.sample(new_key(rng)))
            sites[name] = Site(values[name], float(jnp.sum(result.log_prob(values[name]))))
        else:
            sites[name] = Site(values.setdefault(name, np.asarray(result)), None)
    return sites
