"""Families on the positive half-line."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from sbi_core.distributions import tails
from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.inversion import LOG_GAMMA
from sbi_core.distributions.parameters import Parameter, finite, positive, stored, traced
from sbi_core.distributions.support import capped_exp
from sbi_core.errors import ModelError


@family
class LogNormal(Distribution):
    """The logarithm is normal, with mean `loc` and standard deviation `scale`."""

    loc: Parameter = 0.0
    scale: Parameter = 1.0
    rules = (finite("loc"), positive("scale"))
    _bounds = (0.0, np.inf)

    @classmethod
    def from_moments(cls, mean: Parameter, sd: Parameter, *, shape: Any = ()) -> Self:
        """The log-normal whose values have this mean and standard deviation.

        >>> prior = LogNormal.from_moments(4, 3)
        >>> print(f"{prior.loc:.3f} {prior.scale:.3f}")
        1.163 0.668
        """
        mean, sd = _moments(cls, mean, sd)
        xp = jnp if traced(mean, sd) else np
        variance = xp.log1p((sd / mean) ** 2)
        return cls(xp.log(mean) - variance / 2, xp.sign(sd) * xp.sqrt(variance), shape=shape)

    def _contains(self, x: Array) -> Array:
        return super()._contains(x) & (x > 0)

    def _log_density(self, x: Array) -> Array:
        return stats.norm.logpdf(jnp.log(x), self.loc, self.scale) - jnp.log(x)

    def _quantile(self, z: Array) -> Array:
        return capped_exp(z * self.scale + self.loc)

    def _score(self, x: Array) -> Array:
        return (jnp.log(x) - self.loc) / self.scale


@family
class HalfNormal(Distribution):
    """The absolute value of `Normal(0, scale)`."""

    scale: Parameter = 1.0
    rules = (positive("scale"),)
    _bounds = (0.0, np.inf)

    def _log_density(self, x: Array) -> Array:
        return stats.norm.logpdf(x, 0, self.scale) + jnp.log(2)

    def _quantile(self, z: Array) -> Array:
        tail = special.ndtr(tails.fold(z)[1])
        x = jnp.where(z > 0, -special.ndtri(tail / 2), jnp.sqrt(2) * special.erfinv(tail))
        return x * self.scale

    def _score(self, x: Array) -> Array:
        x = x / self.scale / jnp.sqrt(2)
        return tails.score(special.erf(x), special.erfc(x))


@family
class HalfCauchy(Distribution):
    """The absolute value of `Cauchy(0, scale)`. Its median is `scale`."""

    scale: Parameter = 1.0
    rules = (positive("scale"),)
    _bounds = (0.0, np.inf)

    def _log_density(self, x: Array) -> Array:
        return stats.cauchy.logpdf(x, 0, self.scale) + jnp.log(2)

    def _quantile(self, z: Array) -> Array:
        below, above = (jnp.sin(jnp.pi / 2 * special.ndtr(y)) for y in (z, -z))
        return below / above * self.scale

    def _score(self, x: Array) -> Array:
        x = x / self.scale
        return tails.score(jnp.arctan(x) * 2 / jnp.pi, jnp.arctan2(1.0, x) * 2 / jnp.pi)


@family
class Exponential(Distribution):
    """Mean `1 / rate`."""

    rate: Parameter = 1.0
    rules = (positive("rate"),)
    _bounds = (0.0, np.inf)

    def _log_density(self, x: Array) -> Array:
        return stats.expon.logpdf(x * self.rate) + jnp.log(self.rate)

    def _quantile(self, z: Array) -> Array:
        return -tails.log_cdf(-z) / self.rate

    def _score(self, x: Array) -> Array:
        return tails.score(-jnp.expm1(-x * self.rate), jnp.exp(-x * self.rate))


@family
class Gamma(Distribution):
    """Mean `concentration / rate`.

    Textbooks call the concentration the shape, so a number given as `shape` stands for it when
    it is otherwise missing.

    >>> Gamma(shape=2, rate=3)
    Gamma(concentration=2, rate=3)
    >>> Gamma(2, rate=3, shape=5)
    Gamma(concentration=2, rate=3, shape=(5,))
    """

    concentration: Parameter = None
    rate: Parameter = 1.0
    rules = (positive("concentration"), positive("rate"))
    _bounds = (0.0, np.inf)

    @classmethod
    def from_moments(cls, mean: Parameter, sd: Parameter, *, shape: Any = ()) -> Self:
        """The gamma distribution with this mean and standard deviation."""
        mean, sd = _moments(cls, mean, sd)
        return cls((mean / sd) ** 2, mean / sd**2, shape=shape)

    def __post_init__(self) -> None:
        if self.concentration is None and not isinstance(self.shape, tuple):
            object.__setattr__(self, "concentration", self.shape)
            object.__setattr__(self, "shape", ())
        super().__post_init__()

    def _log_density(self, x: Array) -> Array:
        return stats.gamma.logpdf(x * self.rate, self.concentration) + jnp.log(self.rate)

    def _quantile(self, z: Array) -> Array:
        return jnp.exp(LOG_GAMMA.quantile(z, self.concentration) - jnp.log(self.rate))

    def _score(self, x: Array) -> Array:
        return LOG_GAMMA.score(jnp.log(x) + jnp.log(self.rate), self.concentration)

    def _draw(self, key: Array) -> Array:
        return jax.random.gamma(key, self.concentration, self.shape) / self.rate


@family
class InverseGamma(Distribution):
    """The reciprocal of `Gamma(concentration, rate=scale)`."""

    concentration: Parameter
    scale: Parameter = 1.0
    rules = (positive("concentration"), positive("scale"))
    _bounds = (0.0, np.inf)

    @classmethod
    def from_moments(cls, mean: Parameter, sd: Parameter, *, shape: Any = ()) -> Self:
        """The inverse gamma distribution with this mean and standard deviation."""
        mean, sd = _moments(cls, mean, sd)
        return cls((mean / sd) ** 2 + 2, mean * ((mean / sd) ** 2 + 1), shape=shape)

    def _contains(self, x: Array) -> Array:
        return super()._contains(x) & (x > 0)

    def _log_density(self, x: Array) -> Array:
        return LOG_GAMMA.log_density(self._log_gamma(x), self.concentration) - jnp.log(x)

    def _quantile(self, z: Array) -> Array:
        return capped_exp(jnp.log(self.scale) - LOG_GAMMA.quantile(-z, self.concentration))

    def _score(self, x: Array) -> Array:
        return -LOG_GAMMA.score(self._log_gamma(x), self.concentration)

    def _draw(self, key: Array) -> Array:
        return self.scale / jax.random.gamma(key, self.concentration, self.shape)

    def _log_gamma(self, x: Array) -> Array:
        return jnp.log(self.scale) - jnp.log(x)


def _moments(kind: type, mean: Parameter, sd: Parameter) -> tuple[Parameter, Parameter]:
    mean, sd = stored(mean), stored(sd)
    for name, value in (("mean", mean), ("sd", sd)):
        if not traced(value) and (violation := positive(name).violation(value)):
            raise ModelError(f"{kind.__name__}.from_moments: {violation}")
    return mean, sd
