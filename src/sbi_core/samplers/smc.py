"""Tempered sequential Monte Carlo, with moves from a fitted Gaussian mixture.

Particles start at the prior and the likelihood is brought in gradually, so modes keep their right
weights. Two islands are resampled separately, and each moves by the mixture fitted to the other:
a mixture fitted to the particles that it moves would bias them. They serve as the two chains for
R-hat and the ESS.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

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
KEPT = 0.3
"""Each step in temperature keeps this share of the particles' effective number."""
MEMORY = 0.35
"""The correlation that the moves may leave between one temperature and the next."""


class _Island(NamedTuple):
    z: Any
    log_prior: Any
    log_likelihood: Any


@dataclass(frozen=True)
class SMC:
    particles: int | None
    most_moves: int

    def __post_init__(self) -> None:
        if self.particles is not None:
            require_count("particles", self.particles, least=100, most=1_000_000)
        require_count("most_moves", self.most_moves)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        count = (self.particles or (2000 if target.learned else 4000)) // 2
        z = target.prior_rows(rng, 2 * count)
        columns = (z, *target.score_starts(z))
        islands = [_Island(*(part[i::2] for part in columns)) for i in range(2)]
        if not all(np.isfinite(island.log_likelihood).any() for island in islands):
            raise InferenceError("Almost no draw from the prior is possible. Use more particles.")
        temperature, stages, sweeps = 0.0, [], []
        total = -(-draws // (2 * count))

        def moved(index: int, stream: Generator) -> _Island:
            checkpoint()
            mixture = Mixture.fit(stream, islands[1 - index].z[:: 1 + count // 2500])
            memory = 0.15 if temperature == 1 else MEMORY
            arguments = temperature, key_words(stream), memory, self.most_moves
            return jax.device_get(_move(target, mixture, islands[index], *arguments))

        with progress("Sampling", 2) as bar:
            for _ in range(MOST_STAGES + total):
                if temperature < 1:
                    tempered = _temper(key_words(rng, 2), islands, temperature)
                    reached, islands, log_weights = jax.device_get(tempered)
                    temperature = float(reached)
                    stages.append(log_weights)
                islands = concurrently(lambda job: moved(*job), enumerate(rng.spawn(2)))
                sweeps += [[island.z for island in islands]] * (temperature == 1)
                bar.update(temperature + len(sweeps) / total - bar.n)
                if len(sweeps) == total:
                    break
            else:
                raise InferenceError(f"SMC did not reach the posterior in {MOST_STAGES} stages.")
        # Resampling keeps siblings side by side, and so does this with each particle's sweeps.
        # The autocorrelation along an island therefore sees all dependence between draws.
        chains = np.stack(sweeps, axis=2).reshape(2, total * count, -1)
        log_normaliser, error = _log_normaliser(np.array(stages))
        chains = chains[:, : max(4, -(-draws // 2))]
        return Draws(
            chains,
            "SMC",
            log_normaliser=log_normaliser,
            log_weights=log_weights,
            log_normaliser_error=error,
        )


def smc(particles: int | None = None, most_moves: int = 100) -> SMC:
    """Tempered SMC (Del Moral, Doucet and Jasra 2006). It needs no gradient, but a proper prior.

    At each temperature the particles move until they have forgotten where they were, or for
    `most_moves`. It suits up to a few dozen dimensions. By default there are 4,000 particles, or
    2,000 for a learned likelihood, whose own error outweighs theirs.
    """
    return SMC(particles, most_moves)


def _log_normaliser(log_weights: np.ndarray) -> tuple[float, float]:
    """The estimate and its standard error, from weights of shape `(stages, 2, count)`.

    The variances of the stages add up, as for a chain with autocorrelation `MEMORY`. If the
    islands disagree by more, their gap is the error.
    """
    count = log_weights.shape[-1]
    totals = np.logaddexp.reduce(log_weights, axis=-1, keepdims=True)
    by_island = (totals - np.log(count)).sum((0, 2))
    variance = (np.exp(2 * (log_weights - totals)).sum(-1) - 1 / count).clip(0).sum() / 4
    error = max(np.sqrt(variance * (1 + MEMORY) / (1 - MEMORY)), np.ptp(by_island) / 2)
    return float(np.logaddexp(*by_island) - np.log(2)), float(error)


@jax.jit
def _temper(
    words: Array, islands: list[_Island], temperature: float
) -> tuple[Array, list[_Island], Array]:
    """The next temperature, the islands resampled for it, and the log weights for that."""
    from blackjax.smc import ess, resampling, solver

    log_likelihood = jnp.stack([island.log_likelihood for island in islands])
    count, wanted = log_likelihood.shape[1], KEPT * jnp.isfinite(log_likelihood).sum(1)

    def surplus(log_step: Array) -> Array:
        return jnp.min(jax.vmap(ess.log_ess)(jnp.exp(log_step) * log_likelihood) - jnp.log(wanted))

    # On a log scale, because the first step can be tiny.
    left = jnp.log1p(-temperature)
    log_step = solver.dichotomy(surplus, jnp.asarray(-700.0), left, eps=0.01)
    log_weights = jnp.exp(log_step) * log_likelihood
    resample = jax.vmap(resampling.systematic, (0, 0, None))
    chosen = resample(as_key(words), jax.nn.softmax(log_weights), count)
    return (
        jnp.where(log_step == left, 1.0, temperature + jnp.exp(log_step)),
        [_Island(*(part[chosen[i]] for part in island)) for i, island in enumerate(islands)],
        log_weights,
    )


@jax.jit
def _move(
    target: Target,
    mixture: Mixture,
    island: _Island,
    temperature: float,
    words: Array,
    memory: float,
    most_moves: int,
) -> _Island:
    """Metropolis moves until no coordinate's correlation with its start exceeds `memory`.

    The proposal is reversible with respect to the mixture, so the acceptance ratio is that of a
    symmetric proposal on the tempered density divided by the mixture's.
    """
    from blackjax.mcmc import random_walk

    def log_ratio(z: Array) -> Array:
        tempered = target.log_prior(z) + temperature * target.log_likelihood(z)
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

    z, log_density = island.z, island.log_prior + temperature * island.log_likelihood
    start = random_walk.RWState(z, log_density - mixture.log_prob(z))

    def unfinished(carry: tuple[Any, Array]) -> Array:
        state, moves = carry
        correlation = (standardised(start) * standardised(state)).mean(0).max()
        return (moves < 1) | ((correlation > memory) & (moves < most_moves))

    def sweep(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, moves = carry
        keys = jax.random.split(jax.random.fold_in(as_key(words), moves), len(z))
        return jax.vmap(kernel)(keys, state)[0], moves + 1

    z, ratio = jax.lax.while_loop(unfinished, sweep, (start, jnp.zeros((), int)))[0]
    log_prior = jax.vmap(target.log_prior)(z)
    return _Island(z, log_prior, (ratio + mixture.log_prob(z) - log_prior) / temperature)


def _propose(mixture: Mixture, key: Array, z: Array) -> Array:
    """Mostly a fresh draw from the mixture; else a pCN step within a component that holds `z`."""
    draws = jax.random.normal(key, (len(z) + 3,))
    noise, (kind, component, length) = draws[3:], jax.scipy.special.ndtr(draws[:3])
    fresh = kind < 0.7
    chances = jax.nn.softmax(jnp.where(fresh, mixture.log_weights, mixture.log_joint(z)))
    chosen = jnp.sum(jnp.cumsum(chances)[:-1] < component)
    mean, stride = mixture.means[chosen], jnp.where(fresh, 1.0, 0.05**length)
    step = (mixture.roots[chosen] * noise).sum(-1)
    return mean + jnp.sqrt(1 - stride**2) * (z - mean) + stride * step
