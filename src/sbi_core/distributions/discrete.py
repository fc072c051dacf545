"""Families on the integers."""

from dataclasses import field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from sbi_core.distributions import tails
from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.inversion import LOG_GAMMA, LOGIT_BETA
from sbi_core.distributions.parameters import (
    Parameter,
    Rule,
    nonnegative,
    normalised,
    number,
    positive,
    probability,
    vector,
    whole,
)


class Counts(Distribution):
    """A family on 0, 1, 2, ... It writes `_edge`, from which the quantile map follows."""

    discrete = True

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return 0.0, np.inf

    def _edge(self, k: Array) -> Array:
        """Φ⁻¹(P(x ≤ k)): the `z` at which the value steps from `k` to `k + 1`."""
        raise NotImplementedError

    def _quantile(self, z: Array) -> Array:
        """Doubles until the answer lies in (low, high], then bisects."""

        def middle(low: Array, high: Array) -> tuple[Array, Array]:
            k = jnp.where(jnp.isinf(high), 2 * low + 2, jnp.floor((low + high) / 2))
            return k, (low < k) & (k < high)

        def narrow(bracket: tuple[Array, Array]) -> tuple[Array, Array]:
            k, active = middle(*bracket)
            short = self._edge(jnp.where(active, k, 0)) < z
            return jnp.where(active & short, k, bracket[0]), jnp.where(
                active & ~short, k, bracket[1]
            )

        start = jnp.full_like(z, -1), jnp.zeros_like(z) + jax.lax.stop_gradient(self._bounds[1])
        _, k = jax.lax.while_loop(lambda bracket: middle(*bracket)[1].any(), narrow, start)
        return jnp.where(jnp.isnan(z), jnp.nan, k)

    def _score(self, x: Array) -> Array:
        k = jnp.stack([x - 1, x])
        edges = jnp.select([k < 0, k >= self._bounds[1]], [-jnp.inf, jnp.inf], self._edge(k))
        z = tails.score(special.ndtr(edges).mean(0), special.ndtr(-edges).mean(0))
        return jnp.where(self._contains(x), z, jnp.nan)


def _used(count: Array, parameter: Parameter) -> Array:
    """The parameter, or a harmless one where the count is 0: 0 log 0 has no gradient."""
    return jnp.where(count == 0, 0.5, parameter)


def _poisson(key: Array, rate: Array) -> Array:
    """Poisson draws, as floats.

    JAX's sampler works in float32, which distorts large rates. There the Cornish-Fisher
    expansion is the more accurate, with an error of order 1 / rate.
    """
    first, second = jax.random.split(key)
    z = jax.random.normal(first, rate.shape)
    large = jnp.round(rate + jnp.sqrt(rate) * z + (z**2 - 1) / 6)
    return jnp.where(rate < 1e4, jax.random.poisson(second, jnp.where(rate < 1e4, rate, 0)), large)


@family
class Poisson(Counts):
    """Counts with mean `rate`."""

    rate: Parameter
    rules = (nonnegative("rate"),)

    def _log_density(self, x: Array) -> Array:
        return jnp.where(x == 0, -self.rate, stats.poisson.logpmf(x, _used(x, self.rate)))

    def _edge(self, k: Array) -> Array:
        return -LOG_GAMMA.score(jnp.log(self.rate), k + 1)

    def _draw(self, key: Array) -> Array:
        return _poisson(key, jnp.broadcast_to(self.rate, self.shape))


class Successes(Counts):
    """What `Bernoulli` and `Binomial` share: `n` trials, with `probs` or `logits`."""

    n: Parameter
    probs: Parameter
    logits: Parameter
    alternatives = ("probs", "logits")
    rules = (nonnegative("n"), whole("n"), probability("probs"), number("logits"))

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return 0.0, self.n

    @property
    def _logits(self) -> Array:
        return special.logit(self.probs) if self.logits is None else jnp.asarray(self.logits)

    def _log_density(self, x: Array) -> Array:
        rest = self.n - x
        ways = special.gammaln(self.n + 1) - special.gammaln(x + 1) - special.gammaln(rest + 1)
        if self.logits is None:
            won, lost = jnp.log(_used(x, self.probs)), jnp.log1p(-_used(rest, self.probs))
        else:
            won = jax.nn.log_sigmoid(_used(x, self.logits))
            lost = jax.nn.log_sigmoid(-_used(rest, self.logits))
        return ways + x * won + rest * lost


@family
class Bernoulli(Successes):
    """1 with probability `probs`, or with log odds `logits`; otherwise 0."""

    n: ClassVar[float] = 1.0  # type: ignore[misc]
    probs: Parameter = None
    logits: Parameter = field(default=None, kw_only=True)

    def _edge(self, k: Array) -> Array:
        return tails.score(jax.nn.sigmoid(-self._logits), jax.nn.sigmoid(self._logits))

    def _quantile(self, z: Array) -> Array:
        return jnp.where(jnp.isnan(z), jnp.nan, z > self._edge(jnp.zeros(())))


@family
class Binomial(Successes):
    """Successes in `n` trials, each with probability `probs` or log odds `logits`."""

    n: Parameter
    probs: Parameter = None
    logits: Parameter = field(default=None, kw_only=True)

    def _edge(self, k: Array) -> Array:
        return -LOGIT_BETA.score(self._logits, k + 1, self.n - k)

    def _draw(self, key: Array) -> Array:
        return jax.random.binomial(key, self.n, jax.nn.sigmoid(self._logits), self.shape)


@family
class NegativeBinomial(Counts):
    """Failures before the `n`-th success of probability `probs`, as in SciPy.

    Given `mean` in place of `probs`, the variance is `mean + mean² / n`.
    """

    n: Parameter
    probs: Parameter = None
    mean: Parameter = field(default=None, kw_only=True)
    alternatives = ("probs", "mean")
    rules = (positive("n"), probability("probs"), positive("probs"), nonnegative("mean"))

    @property
    def _odds(self) -> Parameter:
        """Of a failure."""
        return (1 - self.probs) / self.probs if self.mean is None else self.mean / self.n

    def _log_density(self, x: Array) -> Array:
        # JAX's own takes `probs`, which rounds to 1 when the mean is far below `n`.
        ways = special.gammaln(x + self.n) - special.gammaln(self.n) - special.gammaln(x + 1)
        return ways + x * jnp.log(_used(x, self._odds)) - (x + self.n) * jnp.log1p(self._odds)

    def _edge(self, k: Array) -> Array:
        return LOGIT_BETA.score(-jnp.log(self._odds), self.n, k + 1)

    def _draw(self, key: Array) -> Array:
        first, second = jax.random.split(key)
        return _poisson(first, jax.random.gamma(second, self.n, self.shape) * self._odds)


@family
class Categorical(Counts):
    """An index into the last axis of `probs`, or of unnormalised log probabilities `logits`."""

    probs: Parameter = None
    logits: Parameter = field(default=None, kw_only=True)
    alternatives = own_axis = ("probs", "logits")
    rules = (
        vector("probs", 1),
        vector("logits", 1),
        probability("probs"),
        normalised("probs"),
        Rule(("logits",), "have a finite maximum", lambda x: abs(x.max(-1)) < np.inf),
    )

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return 0.0, (self.probs if self.logits is None else self.logits).shape[-1] - 1.0

    def _log_density(self, x: Array) -> Array:
        chosen = x[..., None] == jnp.arange(self._bounds[1] + 1)
        if self.logits is None:
            return jnp.log(jnp.where(chosen, self.probs, 0).sum(-1))
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def _edge(self, k: Array) -> Array:
        probs = self.probs if self.logits is None else jax.nn.softmax(self.logits)
        below = jnp.arange(self._bounds[1] + 1) <= k[..., None]
        return tails.score((below * probs).sum(-1), (~below * probs).sum(-1))


@family
class DiscreteUniform(Counts):
    """Each of 0, ..., n - 1 equally often. Other libraries' integer ranges convert to it."""

    n: Parameter
    rules = (positive("n"), whole("n"))

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        return 0.0, self.n - 1

    def _log_density(self, x: Array) -> Array:
        return -jnp.log(self.n)

    def _edge(self, k: Array) -> Array:
        return tails.score((k + 1) / self.n, (self.n - k - 1) / self.n)
