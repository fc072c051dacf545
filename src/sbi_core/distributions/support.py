"""Staying inside an interval, and the bijection onto one. Either end may be infinite."""

import jax
import jax.numpy as jnp
from jax import Array

from sbi_core.distributions.parameters import Parameter


def interior(x: Parameter, low: Parameter, high: Parameter) -> Array:
    """`x`, moved off any end of the interval that it has been rounded onto."""
    least = _least()

    def inward(end: Array, direction: float) -> Array:
        end = jnp.clip(end, -1 / least, 1 / least)
        fixed = jax.lax.stop_gradient(end)
        spacing = jnp.abs(jnp.nextafter(fixed, direction * jnp.inf) - fixed)
        return end + direction * jnp.maximum(spacing, least)

    return jnp.clip(x, inward(jnp.asarray(low, float), 1), inward(jnp.asarray(high, float), -1))


def capped_exp(y: Array) -> Array:
    """exp(y), held just past where `interior` cuts it off. An overflow would spoil gradients."""
    return jnp.exp(jnp.minimum(y, 1 - jnp.log(_least())))


def constrain(z: Array, low: Parameter, high: Parameter) -> tuple[Array, Array]:
    """An increasing map of the real line onto the interval, and the log of its slope."""
    cases, low, high = _cases(low, high)
    above, below = (capped_exp(jnp.where(cases[i], y, 0)) for i, y in ((1, z), (2, -z)))
    width = jnp.where(cases[0], high - low, 1)
    between = jnp.where(z > 0, high - width * jax.nn.sigmoid(-z), low + width * jax.nn.sigmoid(z))
    log_slope = jnp.log(width) + jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)
    value = jnp.select(cases, [between, low + above, high - below], z)
    return value, jnp.select(cases, [log_slope, z, -z], 0.0)


def unconstrain(x: Array, low: Parameter, high: Parameter) -> Array:
    """The inverse of `constrain`."""
    (_, has_low, has_high), low, high = _cases(low, high)
    z = jnp.log(jnp.where(has_low, x - low, 1)) - jnp.log(jnp.where(has_high, high - x, 1))
    return jnp.where(has_low | has_high, z, x)


def _least() -> float:
    """The smallest positive value that leaves a density room to divide it by a scale."""
    info = jnp.finfo(jnp.result_type(float))
    return float(info.tiny / info.eps)


def _cases(low: Parameter, high: Parameter) -> tuple[list[Array], Array, Array]:
    """Which ends are finite (both, low, high), and the ends with 0 for the infinite ones."""
    has_low, has_high = jnp.isfinite(low), jnp.isfinite(high)
    cases = [has_low & has_high, has_low, has_high]
    return cases, jnp.where(has_low, low, 0.0), jnp.where(has_high, high, 0.0)
