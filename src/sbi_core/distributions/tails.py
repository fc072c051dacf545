"""The standard normal's distribution function and its inverse, accurate in both tails."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats


def fold(z: Array) -> tuple[Array, Array]:
    """The sign of `z` and -|z|, with a slope at 0 that stays right when the sign is put back."""
    sign = jnp.where(z > 0, 1.0, -1.0)
    return sign, -sign * z


def log_cdf(z: Array) -> Array:
    """log Φ(z). JAX's own loses the digits of 1 - Φ(z) for positive `z`."""
    _, left = fold(z)
    return jnp.where(z > 0, jnp.log1p(-special.ndtr(left)), special.log_ndtr(left, series_order=5))


def score(lower: Array, upper: Array) -> Array:
    """The `z` with these probabilities below and above it, from whichever is smaller."""
    left = lower < upper
    return jnp.where(left, 1, -1) * special.ndtri(jnp.where(left, lower, upper))


def score_of_logs(log_lower: Array, log_upper: Array) -> Array:
    """Like `score`, from log probabilities, which may be too small to exponentiate."""
    left = log_lower < log_upper
    target = jnp.where(left, log_lower, log_upper)
    fixed = jax.lax.stop_gradient(target)
    asymptote = -jnp.sqrt(-2 * fixed - jnp.log(-4 * jnp.pi * fixed))
    z = jnp.where(fixed > -80, special.ndtri(jnp.exp(fixed)), asymptote)
    for _ in range(2):  # Newton steps, which also carry the derivative
        reached = special.log_ndtr(z, series_order=5)
        z += (target - reached) * jnp.exp(reached - stats.norm.logpdf(z))
    return jnp.where(left, 1, -1) * jnp.where(jnp.isneginf(fixed), -jnp.inf, z)
