"""The compiled side of integrating a field out: the model's densities as quadratics in it."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from sbi_core.distributions import Distribution
from sbi_core.model.latent import LatentSpace, log_density
from sbi_core.model.nodes import Factor
from sbi_core.runtime.execution import in_blocks
from sbi_core.samplers.gibbs.bases import MOST_FACTORED
from sbi_core.samplers.gibbs.structure import SIGNS, Field
from sbi_core.samplers.gibbs.terms import Term, Values, evaluate, terms_of


class Quadratics(NamedTuple):
    """For each group of nodes, with weight `w`, the log density at `centre + v`:

    `constant + freedom log(w) / 2 - w (energy + 2 slope·v + v·Hv) / 2`.
    """

    constant: Any
    freedom: Any
    energy: Any
    slope: Any


class Hyperparameters(NamedTuple):
    """Rows of values, the log density of all but the field's nodes, and the groups' weights."""

    values: Values
    log_density: Any
    weights: Any


@dataclass(frozen=True)
class Expansion:
    """A field as one flat vector `x`, and its hyperparameters as another, `u`. Methods take rows.

    `u` holds latents, except for the logarithm of a gamma variable: its quantile is slow to
    compile, and for a vague prior crowds every plausible value into a sliver.
    """

    field: Field
    space: LatentSpace

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the field, if it is one variable, or else that of the flat vector."""
        shapes = [slot.shape for slot in self.space.slots if slot.name in self.field.names]
        return shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def hyperparameters(self, u: np.ndarray) -> Hyperparameters:
        return in_blocks(functools.partial(_hyperparameters, self.field, self.space), u)

    def quadratics(self, centre: np.ndarray) -> Quadratics:
        return self._expand(centre, np.zeros((self._batch, self.size)))[0]

    def products(self, rows: np.ndarray) -> np.ndarray:
        """Each group's `H` times each row."""
        batches = np.resize(rows, (-(-len(rows) // self._batch), self._batch, self.size))
        parts = [self._expand(np.zeros(self.size), batch)[1] for batch in batches]
        return np.concatenate(parts, axis=1)[:, : len(rows)]

    def latents(self, u: np.ndarray, values: Values, x: np.ndarray) -> Array:
        """All latents, from the hyperparameters' coordinates and values, and the field."""
        return _latents(self.field, self.space, u, values, x)

    @property
    def _batch(self) -> int:
        return 16 if self.size <= MOST_FACTORED else 2

    @functools.cached_property
    def _reference(self) -> Values:
        values = self.hyperparameters(np.zeros((1, self.space.size - self.size))).values
        return {name: rows[0] for name, rows in values.items()}

    def _expand(self, centre: np.ndarray, rows: np.ndarray) -> tuple[Quadratics, np.ndarray]:
        return jax.device_get(_expand(self.field, self.space, self._reference, centre, rows))


def _hyperspace(field: Field, space: LatentSpace) -> LatentSpace:
    cut = space.graph.below(field.names) | set(field.names)
    nodes = tuple(name for name in space.nodes if name not in cut)
    return replace(space, nodes=nodes, slots=tuple(s for s in space.slots if s.name not in cut))


def _unravel(field: Field, space: LatentSpace, x: Array | None = None) -> Values:
    """The field's variables from a flat vector, or else zeros."""
    zeros = [jnp.zeros(slot.shape) for slot in space.slots if slot.name in field.names]
    return dict(zip(field.names, zeros if x is None else ravel_pytree(zeros)[1](x), strict=True))


def _log_unit(field: Field, name: str, term: Term) -> Array:
    """The part of a node's log scale that varies. Its first entry speaks for all."""
    return jnp.ravel(term.log_scale)[0] * (name in field.varying)


def _place(hyperspace: LatentSpace, u: Array) -> tuple[Values, Array]:
    """The hyperparameters' values at the coordinates `u`, and the log density of those."""
    values, total, parts = hyperspace.bound.merged(), jnp.zeros(()), hyperspace.split(u)
    for name in hyperspace.nodes:
        node = hyperspace.graph.vertices[name].evaluate(values)
        if isinstance(node, Factor):
            total += jnp.sum(node.log_density)
        elif not isinstance(node, Distribution):
            values.setdefault(name, node)
        elif name not in parts:
            total += log_density(node, values[name], hyperspace.present.get(name))
        elif type(node) in SIGNS:
            values[name] = jnp.exp(parts[name])
            total += log_density(node, values[name]) + parts[name].sum()
        else:
            values[name] = node.from_latent(parts[name])
            total += node.latent_log_prob(parts[name])
    return {name: values[name] for name in parts}, total


@functools.partial(jax.jit, static_argnums=0)
def _hyperparameters(field: Field, space: LatentSpace, u: Array) -> Hyperparameters:
    def one(u: Array) -> Hyperparameters:
        values, total = _place(_hyperspace(field, space), u)
        terms = terms_of(space, values | _unravel(field, space), [g[0] for g in field.groups])
        log_units = jnp.stack([_log_unit(field, *item) for item in terms.items()])
        return Hyperparameters(values, total, jnp.exp(-2 * log_units))

    return jax.vmap(one)(u)


@functools.partial(jax.jit, static_argnums=0)
def _expand(
    field: Field, space: LatentSpace, reference: Values, centre: Array, rows: Array
) -> tuple[Quadratics, Array]:
    def expand(name: str) -> tuple[Quadratics, Array]:
        def residual(x: Array) -> tuple[Array, Term]:
            term = terms_of(space, reference | _unravel(field, space, x), [name])[name]
            unit = _log_unit(field, name, term)
            return term.residual * jnp.exp(unit), term._replace(log_scale=unit, degree=None)  # type: ignore[arg-type]

        misfit, push, term = jax.linearize(residual, centre, has_aux=True)
        pull, freedom = jax.linear_transpose(push, centre), term.freedom.sum()
        density = evaluate(space, reference | _unravel(field, space))[1][name]
        peak = log_density(density, density.loc, space.present.get(name))
        # The slope rides along with the products, so that the transpose is compiled once.
        (pulled,) = jax.vmap(pull)(jnp.concatenate([misfit[None], jax.vmap(push)(rows)]))
        constant = peak + freedom * term.log_scale
        return Quadratics(constant, freedom, (misfit**2).sum(), pulled[0]), pulled[1:]

    groups = [jax.tree.map(lambda *parts: sum(parts), *map(expand, g)) for g in field.groups]
    return jax.tree.map(lambda *parts: jnp.stack(parts), *groups)


@functools.partial(jax.jit, static_argnums=0)
def _latents(field: Field, space: LatentSpace, u: Array, values: Values, x: Array) -> Array:
    def one(u: Array, values: Values, x: Array) -> Array:
        values, densities = evaluate(space, values | _unravel(field, space, x))
        parts = _hyperspace(field, space).split(u)
        for name in space.names:
            if name in field.names or type(densities[name]) in SIGNS:
                parts[name] = densities[name].to_latent(values[name])
        return jnp.concatenate([parts[name].ravel() for name in space.names])

    return jax.vmap(one)(u, values, x)
