"""The Fisher geometry of the families that can be data for MGVI and geoVI.

A family's Fisher map takes its parameters to coordinates in which a unit step is one standard
deviation of evidence. Its Jacobian is a root of the Fisher information, so this one function gives
both methods by autodiff. Where a scale is inferred no such coordinates hold everywhere, so each
map is taken about a reference, at which it is exact. Source: Frank, Leike and Enßlin (2021),
arXiv:2105.10470.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import polygamma

from sbi_core.distributions.discrete import Bernoulli, Binomial, Categorical, Poisson, Successes
from sbi_core.distributions.distribution import Distribution
from sbi_core.distributions.multivariate import MultivariateNormal
from sbi_core.distributions.parameters import Parameter, traced
from sbi_core.distributions.positive import LogNormal
from sbi_core.distributions.real import Normal, StudentT


class Fisher(NamedTuple):
    """A family's map, and its squared residual per entry, whose expected value is 1."""

    coordinates: Callable[[Any, Any], list[Array]]
    misfit: Callable[[Any, Array], Array]


def fisher_map(here: Distribution, reference: Distribution) -> list[Array]:
    """The coordinates of `here`, as arrays whose leading axes are its batch.

    >>> print(*fisher_map(Poisson([1, 4]), Poisson([1, 1])))
    [2. 4.]
    """
    return FAMILIES[type(here)].coordinates(here, reference)


def misfit(distribution: Distribution, value: Array) -> Array:
    """The χ² of each batch entry, per degree of freedom."""
    return FAMILIES[type(distribution)].misfit(distribution, value)


def _normal(here: Any, reference: Any) -> list[Array]:
    parts = [(here.loc - reference.loc) / here.scale]
    if traced(here.scale):
        parts.append(np.sqrt(2) * jnp.log(here.scale))
    return _broadcast(parts, here.shape)


def _student(here: StudentT, reference: StudentT) -> list[Array]:
    df = reference.df
    parts = [((df + 1) / (df + 3)) ** 0.5 * (here.loc - reference.loc) / here.scale]
    if traced(here.scale, here.df):
        # The Cholesky factor of the information on the log scale and the log of `df`.
        root = (2 * df / (df + 3)) ** 0.5
        mixed = -2 * df / ((df + 1) * (df + 3)) / root
        parts.append(root * jnp.log(here.scale) + mixed * jnp.log(here.df))
        if traced(here.df):
            trigammas = polygamma(1, df / 2) - polygamma(1, (df + 1) / 2)
            own = df**2 * trigammas / 4 - df * (df + 5) / (2 * (df + 1) * (df + 3))
            parts.append(_root(own - mixed**2) * jnp.log(here.df))
    return _broadcast(parts, here.shape)


def _student_misfit(d: StudentT, value: Array) -> Array:
    """From the score, which unlike the residual has a variance for any `df`."""
    square = ((value - d.loc) / d.scale) ** 2
    return (d.df + 1) * (d.df + 3) * square / (d.df + square) ** 2


def _multivariate(here: MultivariateNormal, reference: MultivariateNormal) -> list[Array]:
    parts = [here._score(jnp.broadcast_to(reference.loc, here.shape))]
    if traced(here._factor):
        ratio = solve_triangular(reference._factor, here._factor, lower=True)
        parts.append(np.sqrt(2) * jnp.log(ratio.diagonal(0, -2, -1)))
        below = jnp.broadcast_to(jnp.tril(ratio, -1), (*here.shape, here.shape[-1]))
        return [*_broadcast(parts, here.shape), below]
    return parts


def _poisson(here: Poisson, _: Poisson) -> list[Array]:
    return _broadcast([2 * _root(here.rate)], here.shape)


def _successes(here: Successes, _: Successes) -> list[Array]:
    if here.logits is None:
        angle = jnp.arctan2(_root(here.probs), _root(1 - here.probs))
    else:
        angle = jnp.arctan(jnp.tanh(here.logits / 4))
    return _broadcast([2 * _root(here.n) * angle], here.shape)


def _successes_misfit(d: Successes, value: Array) -> Array:
    mean = d.n * jax.nn.sigmoid(d._logits)
    return _pearson(value, mean, mean * jax.nn.sigmoid(-d._logits))


def _categorical(here: Categorical, _: Categorical) -> list[Array]:
    roots = _root(here.probs if here.logits is None else jax.nn.softmax(here.logits))
    return _broadcast([2 * roots], (*here.shape, roots.shape[-1]))


def _pearson(value: Array, mean: Parameter, variance: Parameter) -> Array:
    return jnp.where(value == mean, 0, (value - mean) ** 2 / variance)


def _root(x: Parameter) -> Array:
    """The square root, with a slope of zero at 0: a certain outcome carries no information."""
    return jnp.where(x <= 0, 0, jnp.sqrt(jnp.where(x <= 0, 1, x)))


def _broadcast(parts: list[Any], shape: tuple[int, ...]) -> list[Array]:
    return [jnp.broadcast_to(part, shape) for part in parts]


FAMILIES: dict[type, Fisher] = {
    Normal: Fisher(_normal, lambda d, x: d._score(x) ** 2),
    LogNormal: Fisher(_normal, lambda d, x: d._score(x) ** 2),
    MultivariateNormal: Fisher(_multivariate, lambda d, x: (d._score(x) ** 2).mean(-1)),
    StudentT: Fisher(_student, _student_misfit),
    Poisson: Fisher(_poisson, lambda d, x: _pearson(x, d.rate, d.rate)),
    Bernoulli: Fisher(_successes, _successes_misfit),
    Binomial: Fisher(_successes, _successes_misfit),
    Categorical: Fisher(_categorical, lambda d, x: jnp.expm1(-d.log_prob(x)) / d._bounds[1]),
}
