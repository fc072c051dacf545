"""Families on the whole real line."""

from dataclasses import InitVar, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from sbi_core.distributions import tails
from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.inversion import LOGIT_BETA
from sbi_core.distributions.parameters import Parameter, finite, positive, stored
from sbi_core.errors import ModelError


@family
class Normal(Distribution):
    """Mean `loc`, and standard deviation `scale` (by default 1) or `precision ** -0.5`.

    >>> Normal(0, 1, shape=3)
    Normal(loc=0, scale=1, shape=(3,))
    >>> Normal(0, precision=4)
    Normal(loc=0, scale=0.5)
    """

    loc: Parameter = 0.0
    scale: Parameter = None
    precision: InitVar[Parameter] = field(default=None, kw_only=True)
    rules = (finite("loc"), positive("scale"))

    def __post_init__(self, precision: Parameter) -> None:  # type: ignore[override]
        if self.scale is None:
            with np.errstate(all="ignore"):  # `check` reports a scale that is not positive.
                scale = 1.0 if precision is None else stored(precision) ** -0.5
            object.__setattr__(self, "scale", scale)
        elif precision is not None:
            raise ModelError("Normal takes a scale or a precision, but got both.")
        super().__post_init__()

    def _log_density(self, x: Array) -> Array:
        # Standardising first avoids the square of a very small or large scale.
        return stats.norm.logpdf(self._score(x)) - jnp.log(self.scale)

    def _quantile(self, z: Array) -> Array:
        return z * self.scale + self.loc

    def _score(self, x: Array) -> Array:
        return (x - self.loc) / self.scale


@family
class Laplace(Distribution):
    """Density proportional to exp(-|x - loc| / scale)."""

    loc: Parameter = 0.0
    scale: Parameter = 1.0
    rules = (finite("loc"), positive("scale"))

    def _log_density(self, x: Array) -> Array:
        return stats.laplace.logpdf(x, self.loc, self.scale)

    def _quantile(self, z: Array) -> Array:
        sign, left = tails.fold(z)
        return -sign * (tails.log_cdf(left) + jnp.log(2)) * self.scale + self.loc

    def _score(self, x: Array) -> Array:
        sign, left = tails.fold((x - self.loc) / self.scale)
        return -sign * special.ndtri(jnp.exp(left) / 2)


@family
class Cauchy(Distribution):
    """Median `loc` and half width at half maximum `scale`."""

    loc: Parameter = 0.0
    scale: Parameter = 1.0
    rules = (finite("loc"), positive("scale"))

    def _log_density(self, x: Array) -> Array:
        return stats.cauchy.logpdf(x, self.loc, self.scale)

    def _quantile(self, z: Array) -> Array:
        sign, left = tails.fold(z)
        return sign / jnp.tan(jnp.pi * special.ndtr(left)) * self.scale + self.loc

    def _score(self, x: Array) -> Array:
        sign, left = tails.fold((x - self.loc) / self.scale)
        return -sign * special.ndtri(jnp.arctan2(1.0, -left) / jnp.pi)


@family
class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, scaled by `scale` and shifted by `loc`."""

    df: Parameter
    loc: Parameter = 0.0
    scale: Parameter = 1.0
    rules = (positive("df"), finite("loc"), positive("scale"))

    def _log_density(self, x: Array) -> Array:
        return stats.t.logpdf(x, self.df, self.loc, self.scale)

    def _quantile(self, z: Array) -> Array:
        # If y is the logit of a Beta(df/2, df/2) variable, √df sinh(y/2) has Student's law.
        y = LOGIT_BETA.quantile(z, self.df / 2, self.df / 2)
        return jnp.sqrt(self.df) * jnp.sinh(y / 2) * self.scale + self.loc

    def _score(self, x: Array) -> Array:
        y = 2 * jnp.arcsinh((x - self.loc) / self.scale / jnp.sqrt(self.df))
        return LOGIT_BETA.score(y, self.df / 2, self.df / 2)

    def _draw(self, key: Array) -> Array:
        return jax.random.t(key, self.df, self.shape) * self.scale + self.loc
