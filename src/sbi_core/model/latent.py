"""A model's free variables as one flat, unconstrained vector `z`.

Wherever a family has a quantile map, its part of `z` is standard normal under the prior. So no
draw can leave the support, and units drop out.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.distributions import Distribution
from sbi_core.errors import ModelError, quoted
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph
from sbi_core.model.impossible import require_possible
from sbi_core.model.nodes import Factor
from sbi_core.runtime.execution import in_blocks
from sbi_core.runtime.seeds import as_key, key_words


class Slot(NamedTuple):
    """The part of `z` that belongs to one variable, and what samplers must know of its prior."""

    name: str
    shape: tuple[int, ...]
    standard: bool
    proper: bool
    discrete: bool


class Trace(NamedTuple):
    """One pass through the graph: values, latents and distributions by name, and the log
    density of each bound variable and factor."""

    values: dict[str, Any]
    latents: dict[str, Array]
    priors: dict[str, Distribution]
    terms: dict[str, Array]


def log_density(distribution: Distribution, value: Any, present: Any = None) -> Array:
    """The total log density of a value, or of its entries that are `present`."""
    if present is None:
        return jnp.sum(distribution.log_prob(value))
    # In place of NaN, a family evaluates a point that keeps its gradient finite.
    densities = distribution.log_prob(jnp.where(present, value, jnp.nan))
    events = tuple(range(-distribution.event_ndim, 0))
    return jnp.sum(jnp.where(jnp.all(present, events), densities, 0.0))


def walk(
    graph: Graph,
    names: tuple[str, ...],
    bound: Mapping[str, Any],
    latent_of: Callable[[str, Distribution], Array],
    present: Mapping[str, Any] | None = None,
) -> Trace:
    """Evaluate the nodes `names`, taking each free variable's latent from `latent_of`."""
    trace = Trace(dict(bound), {}, {}, {})
    for name in names:
        result = graph.vertices[name].evaluate(trace.values)
        if isinstance(result, Factor):
            trace.terms[name] = jnp.sum(result.log_density)
        elif not isinstance(result, Distribution):
            trace.values.setdefault(name, result)
        elif name in bound:
            trace.terms[name] = log_density(result, bound[name], (present or {}).get(name))
        else:
            trace.priors[name] = result
            trace.latents[name] = latent_of(name, result)
            trace.values[name] = result.from_latent(trace.latents[name])
    return trace


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LatentSpace:
    """The map between `z` and named values. Bound values are leaves, so new data compile nothing.

    Methods take one `z`, and can be traced, unless they speak of rows.

    Attributes:
        present: for each observation bound by `sc.masked`, an array of its shape that is true
            where an entry counts. Its value in `bound` holds 0 elsewhere.
    """

    bound: Arguments
    graph: Graph = field(metadata={"static": True})
    nodes: tuple[str, ...] = field(metadata={"static": True})
    slots: tuple[Slot, ...] = field(metadata={"static": True})
    has_factors: bool = field(metadata={"static": True})
    present: dict[str, Any] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        """The free variables."""
        return tuple(slot.name for slot in self.slots)

    @property
    def size(self) -> int:
        return sum(math.prod(slot.shape) for slot in self.slots)

    @property
    def standard(self) -> bool:
        """Whether the prior of `z` is N(0, I)."""
        return all(slot.standard for slot in self.slots)

    def split(self, z: Any) -> dict[str, Any]:
        """Each variable's latents, from the last axis of `z`."""
        parts, start = {}, 0
        for slot in self.slots:
            stop = start + math.prod(slot.shape)
            parts[slot.name] = z[..., start:stop].reshape(z.shape[:-1] + slot.shape)
            start = stop
        return parts

    def trace(self, z: Array) -> Trace:
        parts = self.split(z)
        return self._walk(lambda name, _: parts[name])

    def values(self, z: Array) -> dict[str, Array]:
        """The free and derived variables, in the user's units."""
        values, bound = self.trace(z).values, self.bound.merged()
        return {name: values[name] for name in self.nodes if name in values and name not in bound}

    def log_prior(self, z: Array) -> Array:
        if self.standard:
            return jnp.sum(jax.scipy.stats.norm.logpdf(z))
        trace = self.trace(z)
        return _total(trace.priors[n].latent_log_prob(trace.latents[n]) for n in self.names)

    def log_likelihood(self, z: Array) -> Array:
        """The log density of the bound variables, plus the factors."""
        return _total(self.trace(z).terms.values())

    def locate(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """The `z` of the free variables' values, and their log prior in the user's units."""
        trace = self._walk(lambda name, prior: prior.to_latent(values[name]))
        log_prior = _total(trace.priors[name].log_prob(values[name]) for name in self.names)
        return self._join(trace.latents), log_prior

    def value_rows(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """`values` for each row of `z`."""
        values = in_blocks(functools.partial(_values, self), z)
        return {name: values[name] for name in self.nodes if name in values}

    def log_prior_rows(self, z: np.ndarray) -> np.ndarray:
        return in_blocks(functools.partial(_log_priors, self), z)

    def prior_rows(self, rng: Generator, count: int) -> np.ndarray:
        """`count` draws of `z` from the prior."""
        if improper := [slot.name for slot in self.slots if not slot.proper]:
            raise ModelError(
                f"{quoted(improper)} has a flat prior, which cannot be drawn from. Give it a "
                "proper prior or, if the likelihood is known, sample with nuts()."
            )
        if self.standard:
            return rng.standard_normal((count, self.size))
        return self.starting_rows(rng, count)

    def starting_rows(self, rng: Generator, count: int) -> np.ndarray:
        """Like `prior_rows`, but a flat prior gives standard normal latents."""
        if self.standard:
            return rng.standard_normal((count, self.size))
        return in_blocks(functools.partial(_starts, self), key_words(rng, count))

    def require_possible(self, values: Mapping[str, np.ndarray]) -> None:
        """Refuse rows of values in which a prior broke down, and name the first that did."""
        for name in self.names:
            require_possible(name, values[name], self.graph.vertices[name].arguments(values))

    def _walk(self, latent_of: Callable[[str, Distribution], Array]) -> Trace:
        return walk(self.graph, self.nodes, self.bound.merged(), latent_of, self.present)

    def _join(self, latents: Mapping[str, Array]) -> Array:
        return jnp.concatenate([jnp.ravel(latents[name]) for name in self.names])


def _total(terms: Iterable[Array]) -> Array:
    return sum(map(jnp.sum, terms), jnp.zeros(()))


@jax.jit
def _values(space: LatentSpace, z: Array) -> dict[str, Array]:
    return jax.vmap(space.values)(z)


@jax.jit
def _log_priors(space: LatentSpace, z: Array) -> Array:
    return jax.vmap(space.log_prior)(z)


@jax.jit
def _starts(space: LatentSpace, words: Array) -> Array:
    def start(key: Array) -> Array:
        def latent_of(name: str, prior: Distribution) -> Array:
            own = jax.random.fold_in(key, space.names.index(name))
            if prior.proper:
                return prior.sample_latent(own)
            return jax.random.normal(own, prior.latent_shape)

        return space._join(space._walk(latent_of).latents)

    return jax.vmap(start)(as_key(words))
