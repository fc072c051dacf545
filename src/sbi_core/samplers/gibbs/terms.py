"""Densities of the form exp(-|residual|^degree / degree), which are what exact steps can use."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions import Distribution, Flat, Laplace, MultivariateNormal, Normal
from sbi_core.distributions.markov import EdgePreserving, MarkovField, Smooth
from sbi_core.model.latent import LatentSpace
from sbi_core.model.nodes import Factor

Values = dict[str, Any]

DEGREES = {Normal: 2, MultivariateNormal: 2, Smooth: 2, Laplace: 1, EdgePreserving: 1}


class Term(NamedTuple):
    """One node's density, as a function of its standardised `residual`.

    Attributes:
        log_scale: the logarithm of what the residual was divided by; it broadcasts against it.
        freedom: how often each entry's `log_scale` counts in the normaliser. It is 0 if masked.
    """

    residual: Array
    log_scale: Array
    freedom: Array
    degree: int


def evaluate(space: LatentSpace, values: Mapping[str, Any]) -> tuple[Values, dict[str, Any]]:
    """From the free variables' values: every value, and each node's distribution or factor."""
    values, densities = {**space.bound.merged(), **values}, {}
    for name in space.nodes:
        result = space.graph.vertices[name].evaluate(values)
        if isinstance(result, Distribution | Factor):
            densities[name] = result
        else:
            values.setdefault(name, result)
    return values, densities


def terms_of(space: LatentSpace, values: Values, names: Iterable[str]) -> dict[str, Term]:
    """The terms of these nodes at the free variables' `values`. A flat prior has none."""
    values, densities = evaluate(space, values)
    return {
        name: _term(densities[name], values[name], space.present.get(name, True))
        for name in names
        if not is_flat(densities[name])
    }


def latents_of(space: LatentSpace, values: Values, names: Iterable[str]) -> Values:
    """The latents of these variables at the free variables' `values`."""
    _, densities = evaluate(space, values)
    return {name: densities[name].to_latent(values[name]) for name in names}


def spread_of(density: Any) -> tuple[Any, float]:
    """The parameter that sets a density's scale, and the power of it that the scale goes by."""
    if isinstance(density, MultivariateNormal):
        factored = density.covariance is None
        return (density.scale_tril, 1.0) if factored else (density.covariance, 0.5)
    return density.width if isinstance(density, MarkovField) else density.scale, 1.0


def is_flat(density: Any) -> bool:
    """Whether a density is constant on the whole real line."""
    if not isinstance(density, Flat):
        return False
    return all(isinstance(e, np.ndarray) and np.isinf(e).all() for e in (density.low, density.high))


def _term(density: Any, value: Array, present: Any) -> Term:
    (spread, exponent), value, share = spread_of(density), jnp.asarray(value, float), 1.0
    if isinstance(density, MarkovField):
        residual, present = density.differences(value) / spread, jnp.all(present)
        share = density.rank / residual.size
    elif isinstance(density, MultivariateNormal):
        # Exact steps only ever scale the matrix as a whole, so one entry speaks for it.
        residual, spread = density.to_latent(value), spread[..., 0, :1]
    else:
        residual = (value - density.loc) / spread
    freedom = jnp.broadcast_to(share * present, residual.shape)
    log_scale = exponent * jnp.log(spread)
    return Term(jnp.where(present, residual, 0), log_scale, freedom, DEGREES[type(density)])
