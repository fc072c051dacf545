"""The differential equations of the tasks, solved for the logarithm of the state.

On that scale populations stay positive, and keep their relative accuracy through deep troughs.
"""

import jax
import jax.numpy as jnp


def solve(slope, start, interval, points, substeps):
    """The state at times 0, `interval`, ..., by classical Runge-Kutta with fixed steps."""
    h = interval / substeps

    def step(_, y):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        k4 = slope(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    def advance(y, _):
        y = jax.lax.fori_loop(0, substeps, step, y)
        return y, y

    return jnp.vstack([start, jax.lax.scan(advance, start, length=points - 1)[1]])


def infected_share(theta):
    """The SIR model's I / N on days 0, 17, ..., 153, from one case in a million."""
    contact, recovery = theta

    def slope(state):
        susceptible, infected = jnp.exp(state)
        return jnp.stack([-contact * infected, contact * susceptible - recovery])

    return jnp.exp(solve(slope, jnp.log(jnp.array([1 - 1e-6, 1e-6])), 17.0, 10, 34)[:, 1])


def log_populations(theta, start, interval, points):
    """Lotka-Volterra's log prey and log predators, of shape (points, 2)."""
    alpha, beta, gamma, delta = theta

    def slope(state):
        prey, predators = jnp.exp(state)
        return jnp.stack([alpha - beta * predators, delta * prey - gamma])

    return solve(slope, jnp.log(start), interval, points, round(interval / 0.025))
