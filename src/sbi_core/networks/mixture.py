"""The default network: autoregressive, with a mixture for each conditional."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

Weights = dict[str, Array]


class AutoregressiveMixture(nn.Module):
    """p(x | context) as a product of one-dimensional mixtures.

    A residual trunk reads the context once. Each dimension has a small head that also sees the
    earlier dimensions. So one pass gives the density, and even one dimension can have several
    modes. Untrained, it is close to a standard normal.
    """

    size: int
    width: int = 64
    depth: int = 3
    head: int = 32
    components: int = 8

    def log_prob(self, x: Array, context: Array) -> Array:
        log_weights, means, log_scales = self._conditionals(x, context)
        white = (x[:, None] - means) * jnp.exp(-log_scales)
        terms = log_weights - log_scales - white**2 / 2
        return jnp.sum(_log_sum(terms) - _log_sum(log_weights)) - self.size * 0.9189385332

    def log_mass(self, x: Array, below: Array, above: Array, context: Array) -> Array:
        """The log probability of the cell from `x - below` to `x + above`.

        An entry whose cell has no width contributes a density. The components are logistic here,
        because their mass is cheap and stable far into the tails.
        """
        log_weights, means, log_scales = self._conditionals(x, context)
        rates, offsets = jnp.exp(0.55 - log_scales), x[:, None] - means
        low, high = (offsets - below[:, None]) * rates, (offsets + above[:, None]) * rates
        # The mass is σ(-low) σ(high) (1 - exp(low - high)). Its exponential decay goes into the
        # log and the rest stays a factor, which spares three logarithms for each component.
        half = jnp.tanh((below + above)[:, None] * rates / 2)
        spans = jnp.where((below + above)[:, None] > 0, 2 * half / (1 + half), rates)
        factors = spans / ((1 + jnp.exp(-jnp.abs(low))) * (1 + jnp.exp(-jnp.abs(high))))
        decay = jnp.maximum(low, 0) + jnp.maximum(-high, 0)
        return jnp.sum(_log_sum(log_weights - decay, factors) - _log_sum(log_weights))

    def sample(self, key: Array, context: Array) -> Array:
        features, heads = self(context)
        choice_key, noise_key = jax.random.split(key)
        choices = jax.random.uniform(choice_key, (self.size,), context.dtype)
        noise = jax.random.normal(noise_key, (self.size,), context.dtype)

        def draw(x: Array, step: tuple[Any, ...]) -> tuple[Array, None]:
            index, head, choice, white = step
            log_weights, means, log_scales = _mixture(head, features, x)
            bounds = jnp.cumsum(nn.softmax(log_weights))
            chosen = jnp.sum(bounds[:-1] < choice)
            return x.at[index].set(means[chosen] + jnp.exp(log_scales[chosen]) * white), None

        steps = (jnp.arange(self.size), heads, choices, noise)
        return jax.lax.scan(draw, jnp.zeros_like(noise), steps)[0]

    def _conditionals(self, x: Array, context: Array) -> tuple[Array, Array, Array]:
        features, heads = self(context)
        return jax.vmap(_mixture, (0, None, None))(heads, features, x)

    @nn.compact
    def __call__(self, context: Array) -> tuple[Array, Weights]:
        """The trunk's features, and the heads' weights stacked along a leading axis."""
        dense = functools.partial(nn.Dense, self.width, kernel_init=_uniform(1.0))
        # The default optimiser prunes the inputs of weights named sparse. Among many inputs some
        # are noise, but among a few even the faint ones tend to matter.
        name = "sparse_reading" if len(context) > 48 else "reading"
        features = context @ self.param(name, _uniform(1.0), (len(context), self.width))
        features += self.param("bias", _uniform(0.5, fan_in=1), (self.width,))
        for _ in range(self.depth):
            features += dense()(nn.silu(features))

        def stacked(name: str, initial: Callable[..., Array], *shape: int) -> Array:
            return self.param(name, initial, (self.size, *shape), jnp.float32)

        earlier = np.tri(self.size, k=-1, dtype=np.float32)[:, :, None]
        outputs, zeros = 3 * self.components + 2, nn.initializers.zeros
        return features, {
            "features": stacked("features", _uniform(0.7), self.width, self.head),
            "earlier": stacked("sparse_earlier", _uniform(0.7), self.size, self.head) * earlier,
            "first_bias": stacked("first_bias", _uniform(0.5, fan_in=1), self.head),
            "hidden": stacked("hidden", _uniform(1.0), self.head, self.head),
            "second_bias": stacked("second_bias", zeros, self.head),
            "output": stacked("output", zeros, self.head, outputs),
            "output_bias": stacked("output_bias", zeros, outputs),
        }


def mixture_flow(
    width: int = 64, depth: int = 3, head: int = 32, components: int = 8
) -> Callable[[int], nn.Module]:
    """The default network: a trunk of `depth` layers of `width`, and a head per dimension."""
    return functools.partial(
        AutoregressiveMixture, width=width, depth=depth, head=head, components=components
    )


def _mixture(head: Weights, features: Array, x: Array) -> tuple[Array, Array, Array]:
    """One dimension's unnormalised log weights, means and log scales."""
    hidden = nn.silu(features @ head["features"] + x @ head["earlier"] + head["first_bias"])
    hidden += nn.silu(hidden @ head["hidden"] + head["second_bias"])
    output = hidden @ head["output"] + head["output_bias"]
    location, log_scale = output[0], jnp.clip(output[1], -9, 5)
    log_weights, offsets, log_ratios = jnp.split(output[2:], 3)
    # Components start apart, or they would never come to differ.
    offsets += np.linspace(-0.6, 0.6, len(offsets), dtype=np.float32)
    log_scales = jnp.clip(log_scale + log_ratios - 0.08, -9, 5)
    return log_weights, location + jnp.exp(log_scale) * offsets, log_scales


def _log_sum(terms: Array, factors: Array | float = 1.0) -> Array:
    peak = jax.lax.stop_gradient(terms.max(-1))
    return peak + jnp.log((factors * jnp.exp(terms - peak[..., None])).sum(-1))


def _uniform(gain: float, fan_in: int | None = None) -> Callable[..., Array]:
    """Weights of sd `gain / sqrt(fan_in)`. Uniform draws compile faster than truncated normals."""

    def initial(key: Array, shape: tuple[int, ...], dtype: Any = jnp.float32) -> Array:
        bound = gain * (3 / (fan_in or shape[-2])) ** 0.5
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return initial
