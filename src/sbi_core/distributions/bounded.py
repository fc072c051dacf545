"""Families on an interval."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from sbi_core.distributions import tails
from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.inversion import LOGIT_BETA
from sbi_core.distributions.parameters import ORDERED, Parameter, finite, positive
from sbi_core.distributions.support import constrain, unconstrain
from sbi_core.errors import ModelError


@family
class Uniform(Distribution):
    """Constant density between `low` and `high`."""

    low: Parameter = 0.0
    high: Parameter = 1.0
    rules = (finite("low"), finite("high"), ORDERED)

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return self.low, self.high

    def _log_density(self, x: Array) -> Array:
        return -jnp.log(self.high - self.low)

    def _quantile(self, z: Array) -> Array:
        sign, left = tails.fold(z)
        distance = special.ndtr(left) * (self.high - self.low)
        return jnp.where(z > 0, self.high, self.low) - sign * distance

    def _score(self, x: Array) -> Array:
        width = self.high - self.low
        return tails.score((x - self.low) / width, (self.high - x) / width)


@family
class LogUniform(Uniform):
    """The logarithm is uniform. Other libraries' families of this name convert to it."""

    rules = (positive("low"), positive("high"), ORDERED)

    @property
    def _of_log(self) -> Uniform:
        return Uniform(jnp.log(self.low), jnp.log(self.high))

    def _log_density(self, x: Array) -> Array:
        return self._of_log._log_density(x) - jnp.log(x)

    def _quantile(self, z: Array) -> Array:
        return jnp.exp(self._of_log._quantile(z))

    def _score(self, x: Array) -> Array:
        return self._of_log._score(jnp.log(x))


@family
class Beta(Distribution):
    """Density proportional to x^(a - 1) (1 - x)^(b - 1) on [0, 1]."""

    a: Parameter
    b: Parameter
    rules = (positive("a"), positive("b"))
    _bounds = (0.0, 1.0)

    def _log_density(self, x: Array) -> Array:
        return stats.beta.logpdf(x, self.a, self.b)

    def _quantile(self, z: Array) -> Array:
        return jax.nn.sigmoid(LOGIT_BETA.quantile(z, self.a, self.b))

    def _score(self, x: Array) -> Array:
        return LOGIT_BETA.score(special.logit(x), self.a, self.b)

    def _draw(self, key: Array) -> Array:
        return jax.random.beta(key, self.a, self.b, self.shape)


@family
class TruncatedNormal(Distribution):
    """`Normal(loc, scale)`, restricted to lie between `low` and `high`."""

    loc: Parameter = 0.0
    scale: Parameter = 1.0
    low: Parameter = -np.inf
    high: Parameter = np.inf
    rules = (finite("loc"), positive("scale"), ORDERED)

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return self.low, self.high

    def _log_density(self, x: Array) -> Array:
        return stats.norm.logpdf(x, self.loc, self.scale) - self._log_mass(self.low, self.high)

    def _quantile(self, z: Array) -> Array:
        # The untruncated normal's tails at the result mix its tails at the two ends.
        log_below, log_above = tails.log_cdf(z), tails.log_cdf(-z)
        mixed = jnp.logaddexp(
            self._log_tails(self.low, log_above), self._log_tails(self.high, log_below)
        )
        x = tails.score_of_logs(mixed[..., 0], mixed[..., 1]) * self.scale + self.loc

        # That cannot resolve a small distance from an end, for which a series serves.
        sign, end = tails.fold(z)[0], jnp.where(z > 0, self.high, self.low)
        edge = self._standardised(end)
        log_step = jnp.minimum(log_below, log_above) + self._log_mass(self.low, self.high)
        step = jnp.exp(jnp.minimum(log_step - stats.norm.logpdf(edge), 0))
        near = jnp.isfinite(end) & (step * (1 + jnp.abs(edge)) < jnp.finfo(z.dtype).eps ** (1 / 3))
        return jnp.where(near, end - sign * step * (1 - sign * edge * step / 2) * self.scale, x)

    def _score(self, x: Array) -> Array:
        total = self._log_mass(self.low, self.high)
        below, above = self._log_mass(self.low, x), self._log_mass(x, self.high)
        return tails.score(jnp.exp(below - total), jnp.exp(above - total))

    def _standardised(self, x: Parameter) -> Array:
        """(x - loc) / scale, with 0 for an infinite `x`, which would spoil the gradient."""
        return jnp.where(jnp.isinf(x), 0, x - self.loc) / self.scale

    def _log_tails(self, x: Parameter, log_weight: Parameter = 0.0) -> Array:
        """The untruncated normal's weighted log mass below and above `x`, on a new last axis."""
        sides = jnp.array([1.0, -1.0])
        ends = jnp.asarray(x)[..., None] * sides
        logs = tails.log_cdf(self._standardised(x)[..., None] * sides)
        logs = jnp.where(jnp.isinf(ends), jnp.minimum(ends, 0), logs)
        return logs + jnp.asarray(log_weight)[..., None]

    def _log_mass(self, low: Parameter, high: Parameter) -> Array:
        """The untruncated normal's log mass between two points, from its nearer tail."""
        at_low, at_high = self._log_tails(low), self._log_tails(high)
        left = at_high[..., 0] < at_low[..., 1]
        larger = jnp.where(left, at_high[..., 0], at_low[..., 1])
        smaller = jnp.where(left, at_low[..., 0], at_high[..., 1])
        return larger + jnp.log(-jnp.expm1(smaller - larger))


@family
class Flat(Distribution):
    """An improper prior: log density 0 between `low` and `high`. It cannot be sampled."""

    low: Parameter = -np.inf
    high: Parameter = np.inf
    rules = (ORDERED,)
    proper = False
    standard = False

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return self.low, self.high

    def _log_density(self, x: Array) -> Array:
        return jnp.zeros_like(x)

    def _quantile(self, z: Array) -> Array:
        return constrain(z, self.low, self.high)[0]

    def _score(self, x: Array) -> Array:
        return unconstrain(x, self.low, self.high)

    def _latent_log_density(self, z: Array) -> Array:
        return self._if_valid(constrain(z, self.low, self.high)[1], 0)

    def _draw(self, key: Array) -> Array:
        raise ModelError(
            f"{self} is improper, so it cannot be sampled. Use a proper prior, such as a wide "
            "Normal or Uniform."
        )
