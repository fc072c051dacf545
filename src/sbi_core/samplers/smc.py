"""Tempered sequential Monte Carlo, with moves from a fitted Gaussian mixture.

Particles start at the prior and the likelihood is brought in gradually, so modes keep their right
weights. Two islands are resampled separately, and each moves by the mixture fitted to the other:
a mixture fitted to the particles that it moves would bias them. They serve as the two chains for
R-hat and the ESS.
"""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import InferenceError, require_count
from sbi_core.model.mixture import Mixture
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.execution import checkpoint, concurrently
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import as_key, key_words

MOST_STAGES = 1000


@dataclass(frozen=True)
class SMC:
    particles: int
    most_moves: int

    def __post_init__(self) -> None:
        require_count("particles", self.particles, least=100, most=1_000_000)
        require_count("most_moves", self.most_moves)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        count = self.particles // 2
        z = target.space.prior_rows(rng, 2 * count)
        log_prior, log_likelihood = (part.reshape(2, count) for part in target.score_starts(z))
        z, temperature, log_normalisers = z.reshape(2, count, -1), 0.0, np.zeros(2)
        if not np.isfinite(log_likelihood).any(axis=1).all():
            raise InferenceError("Almost no draw from the prior is possible. Use more particles.")

        def move(mixtures: list[Mixture], memory: float) -> None:
            def island(job: tuple[int, np.ndarray]) -> None:
                index, words = job
                density = log_prior[index] + temperature * log_likelihood[index]
                start = z[index], density, temperature
                z[index] = _move(target, mixtures[index], *start, words, memory, self.most_moves)
                log_prior[index], log_likelihood[index] = target.score_rows(z[index])

            checkpoint()
            concurrently(island, enumerate(key_words(rng, 2)))

        def mixtures() -> list[Mixture]:
            return [Mixture.fit(rng, island[:: 1 + count // 2500]) for island in z[::-1]]

        with progress("Sampling", 2) as bar:
            for _ in range(MOST_STAGES):
                step, chosen, gain = map(
                    np.asarray, _temper(key_words(rng, 2), log_likelihood, 1 - temperature)
                )
                temperature = 1.0 if step >= 1 - temperature else temperature + float(step)
                log_normalisers += gain
                for part in (z, log_prior, log_likelihood):
                    part[:] = part[np.arange(2)[:, None], chosen]
                move(mixtures(), 0.3)
                bar.update(temperature - bar.n)
                if temperature == 1:
                    break
            else:
                raise InferenceError(f"SMC did not reach the posterior in {MOST_STAGES} stages.")
            sweeps, final = [], mixtures()
            for _ in range(total := -(-draws // (2 * count))):
                move(final, 0.15)
                sweeps.append(z.copy())
                bar.update(1 / total)
        # Resampling keeps siblings side by side, and so does this with each particle's sweeps.
        # The autocorrelation along an island therefore sees all dependence between draws.
        chains = np.stack(sweeps, axis=2).reshape(2, total * count, -1)[:, : max(4, -(-draws // 2))]
        return Draws(chains, "SMC", log_normaliser=np.logaddexp(*log_normalisers) - np.log(2))


def smc(particles: int = 4000, most_moves: int = 100) -> SMC:
    """Tempered SMC (Del Moral, Doucet and Jasra 2006). It needs no gradient, but a proper prior.

    At each temperature the particles move until they have forgotten where they were, or for
    `most_moves`. It suits up to a few dozen dimensions.
    """
    return SMC(particles, most_moves)


@jax.jit
def _temper(words: Array, log_likelihood: Array, left: float) -> tuple[Array, Array, Array]:
    """The next step in temperature, each island's ancestors, and its log mean weight."""
    from blackjax.smc import ess, resampling, solver

    possible = jnp.isfinite(log_likelihood)

    def surplus(log_step: Array) -> Array:
        log_weights = jnp.exp(log_step) * log_likelihood
        return jnp.min(jax.vmap(ess.log_ess)(log_weights) - jnp.log(0.4 * possible.sum(1)))

    # On a log scale, because the first step can be tiny.
    step = jnp.exp(solver.dichotomy(surplus, jnp.asarray(-700.0), jnp.log(left), eps=0.01))
    step = jnp.where(surplus(jnp.log(left)) > 0, left, step)
    count, weights = log_likelihood.shape[1], jax.nn.softmax(step * log_likelihood)
    chosen = jax.vmap(resampling.systematic, (0, 0, None))(as_key(words), weights, count)
    return step, chosen, jax.nn.logsumexp(step * log_likelihood, axis=1) - np.log(count)


@jax.jit
def _move(
    target: Target,
    mixture: Mixture,
    z: Array,
    log_density: Array,
    temperature: float,
    words: Array,
    memory: float,
    most_moves: int,
) -> Array:
    """Metropolis moves until no coordinate's correlation with its start exceeds `memory`.

    The proposal is reversible with respect to the mixture, so the acceptance ratio is that of a
    symmetric proposal on the tempered density divided by the mixture's.
    """
    from blackjax.mcmc import random_walk

    def log_ratio(z: Array) -> Array:
        tempered = target.space.log_prior(z) + temperature * target.log_likelihood(z)
        return jnp.where(jnp.isnan(tempered), -jnp.inf, tempered) - mixture.log_prob(z)

    kernel = functools.partial(
        random_walk.build_rmh(),
        logdensity_fn=log_ratio,
        transition_generator=functools.partial(_propose, mixture),
    )

    def standardised(state: Any) -> Array:
        columns = jnp.column_stack([state.position, state.logdensity])
        columns -= columns.mean(0)
        return columns / (jnp.sqrt((columns**2).mean(0)) + 1e-300)

    start = random_walk.RWState(z, log_density - mixture.log_prob(z))

    def unfinished(carry: tuple[Any, Array]) -> Array:
        state, moves = carry
        correlation = (standardised(start) * standardised(state)).mean(0).max()
        return (moves < 1) | ((correlation > memory) & (moves < most_moves))

    def sweep(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, moves = carry
        keys = jax.random.split(jax.random.fold_in(as_key(words), moves), len(z))
        return jax.vmap(kernel)(keys, state)[0], moves + 1

    return jax.lax.while_loop(unfinished, sweep, (start, jnp.zeros((), int)))[0].position


def _propose(mixture: Mixture, key: Array, z: Array) -> Array:
    """Mostly a fresh draw from the mixture; else a pCN step within a component that holds `z`."""
    draws = jax.random.normal(key, (len(z) + 3,))
    noise, (kind, component, length) = draws[3:], jax.scipy.special.ndtr(draws[:3])
    fresh = kind < 0.6
    chances = jax.nn.softmax(jnp.where(fresh, mixture.log_weights, mixture.log_joint(z)))
    chosen = jnp.sum(jnp.cumsum(chances)[:-1] < component)
    mean, stride = mixture.means[chosen], jnp.where(fresh, 1.0, 0.05**length)
    step = (mixture.roots[chosen] * noise).sum(-1)
    return mean + jnp.sqrt(1 - stride**2) * (z - mean) + stride * step
