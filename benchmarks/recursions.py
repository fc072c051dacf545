"""The loops inside two posteriordb models, in JAX, so that every toolkit runs the same ones."""

import jax
import jax.numpy as jnp

from benchmarks.dynamics import solve


def volatility(y, first, mu, alpha0, alpha1, beta1):
    """The standard deviation of each return under GARCH(1, 1)."""

    def step(variance, previous):
        return alpha0 + alpha1 * (previous - mu) ** 2 + beta1 * variance, variance

    return jnp.sqrt(jax.lax.scan(step, jnp.asarray(first**2, float), y)[1])


def yearly_log_populations(theta, start, years):
    """Lotka-Volterra's log prey and log predators, by four Runge-Kutta steps a year."""
    alpha, beta, gamma, delta = theta

    def slope(state):
        prey, predators = jnp.exp(state)
        return jnp.stack([alpha - beta * predators, delta * prey - gamma])

    return solve(slope, jnp.log(start), 1.0, years, 4)
