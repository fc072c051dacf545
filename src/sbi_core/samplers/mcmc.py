"""Markov chains on blackjax kernels, with windowed adaptation.

Each chain runs on its own thread, so none waits for another's longer trajectory. Kernels move in
coordinates `u`, with `z = root @ u`, where `root` is estimated from the chain's warm-up.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpy.random import Generator

from sbi_core.errors import ModelError, SbiError, quoted, require_count
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.execution import checkpoint, concurrently
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import as_key, key_words

CHUNK = 200
MOST_DENSE = 100
"""The most dimensions for which correlations are adapted to, as well as scales."""


@dataclass(frozen=True)
class NUTSKernel:
    target_acceptance: float
    max_depth: int

    def algorithm(self, log_density: Callable[[Array], Array], step_size: Array, size: int) -> Any:
        import blackjax

        return blackjax.nuts(
            log_density, step_size, jnp.ones(size), max_num_doublings=self.max_depth
        )

    def outcome(self, info: Any) -> tuple[Any, Any]:
        return info.acceptance_rate, info.is_divergent


@dataclass(frozen=True)
class SliceKernel:
    target_acceptance: float = 1.0

    def algorithm(self, log_density: Callable[[Array], Array], step_size: Array, size: int) -> Any:
        from blackjax.mcmc.slice import coordinate_slice, stepping_out

        return coordinate_slice(log_density, initial_widths=3.0, interval=stepping_out)

    def outcome(self, info: Any) -> tuple[Any, Any]:
        return 1.0, False


@dataclass(frozen=True)
class MCMC:
    kernel: NUTSKernel | SliceKernel
    chains: int
    warmup: int

    def __post_init__(self) -> None:
        require_count("chains", self.chains, most=10_000)
        require_count("warmup", self.warmup, least=20)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        gradients = isinstance(self.kernel, NUTSKernel)
        if gradients and (names := [slot.name for slot in target.space.slots if slot.discrete]):
            raise ModelError(f"{quoted(names)} is discrete, so nuts() cannot move it. Use smc().")
        length = max(4, -(-draws // self.chains))
        jobs = zip(rng.spawn(self.chains), _starts(rng, target, self.chains), strict=True)
        with progress("Sampling", self.chains * (self.warmup + length)) as bar:
            results = concurrently(lambda job: self._chain(*job, target, length, bar.update), jobs)
        z, divergent = map(np.stack, zip(*results, strict=True))
        return Draws(z, "NUTS", divergent=divergent) if gradients else Draws(z, "slice sampling")

    def _chain(
        self, rng: Generator, z: np.ndarray, target: Target, length: int, done: Callable[[int], Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        root = np.eye(len(z)) if len(z) <= MOST_DENSE else np.ones(len(z))
        tuning: Any = _tuning_start(self.kernel, 0.1)

        def advance(steps: int, adapt: bool) -> tuple[np.ndarray, np.ndarray]:
            nonlocal z, tuning
            parts = []
            for start in range(0, steps, CHUNK):
                checkpoint()
                count = min(CHUNK, steps - start)
                u = np.linalg.solve(root, z) if root.ndim == 2 else z / root
                tuning, *trace = _chunk(
                    self.kernel,
                    target,
                    root,
                    _Chain(u, tuning),
                    key_words(rng, CHUNK),
                    count,
                    adapt,
                )
                parts.append([np.asarray(part)[:count] for part in trace])
                z = parts[-1][0][-1]
                done(count)
            positions, divergent = map(np.concatenate, zip(*parts, strict=True))
            return positions, divergent

        first, *windows, last = _windows(self.warmup)
        advance(first, adapt=True)
        for window in windows:
            previous, root = root, _root(advance(window, adapt=True)[0], root)
            step_size = np.exp(np.asarray(tuning.log_step_size_avg)) * _shrinkage(previous, root)
            tuning = _tuning_start(self.kernel, float(min(step_size, 1.0)))
        advance(last, adapt=True)
        return advance(length, adapt=False)


def nuts(
    chains: int = 4, warmup: int = 1000, target_acceptance: float = 0.9, max_depth: int = 10
) -> MCMC:
    """The No-U-Turn sampler (Hoffman and Gelman 2014, arXiv:1111.4246), with adaptation.

    Chains rarely cross between separated modes: `smc()` gives those their right weights.
    """
    if not 0 < target_acceptance < 1:
        raise SbiError(f"target_acceptance lies between 0 and 1, but got {target_acceptance}.")
    return MCMC(NUTSKernel(target_acceptance, max_depth), chains, warmup)


def slice_sampler(chains: int = 4, warmup: int = 300) -> MCMC:
    """Slice sampling (Neal 2003) along the posterior's own axes. It needs no gradient."""
    return MCMC(SliceKernel(), chains, warmup)


def _starts(rng: Generator, target: Target, chains: int) -> list[np.ndarray]:
    """For each chain, one of its own batch of prior draws, chosen by likelihood."""
    batch = int(np.clip(100_000 // target.space.size, 2, 250))
    z = target.space.starting_rows(rng, chains * batch)
    log_prior, log_likelihood = target.score_starts(z)
    scores = np.where(np.isfinite(log_prior), log_likelihood, -np.inf) + rng.gumbel(size=len(z))
    best = scores.reshape(chains, batch).argmax(1) + batch * np.arange(chains)
    return list(z[np.where(np.isfinite(scores[best]), best, scores.argmax())])


def _windows(warmup: int) -> list[int]:
    """A first stretch to arrive, doubling windows for the metric, and a last for the step size.

    >>> _windows(1000)
    [50, 25, 50, 100, 625, 150]
    """
    first, last = min(50, warmup // 5), warmup * 15 // 100
    windows, left, size = [], warmup - first - last, 25
    while left >= 4 * size:
        windows.append(size)
        left, size = left - size, 2 * size
    return [first, *windows, left, last]


def _root(z: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """A square root of the covariance of a window, or its sds alone in many dimensions."""
    sd = z.std(0)
    if not (sd > 0).all():  # The chain did not move, so its steps were too long.
        return previous / 10
    if previous.ndim == 1:
        return sd
    # Shrink in the previous coordinates, so that strong correlations build up over windows.
    covariance = np.atleast_2d(np.cov(np.linalg.solve(previous, z.T)))
    share = len(sd) / (len(z) / 3 + len(sd))
    shrunk = (1 - share) * covariance + share * np.diag(covariance.diagonal())
    return previous @ np.linalg.cholesky(shrunk)


def _shrinkage(previous: np.ndarray, root: np.ndarray) -> float:
    """By how much a step can grow in the new coordinates: the most that any axis shrank."""
    return np.max(np.diagonal(previous) / np.diagonal(root) if root.ndim == 2 else previous / root)


class _Chain(NamedTuple):
    state: Any
    tuning: Any


def _dual_averaging(kernel: NUTSKernel | SliceKernel) -> Any:
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    return dual_averaging_adaptation(kernel.target_acceptance)


@functools.partial(jax.jit, static_argnums=0)
def _tuning_start(kernel: NUTSKernel | SliceKernel, step_size: float) -> Any:
    tuning = _dual_averaging(kernel)[0](step_size)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf).astype(jnp.result_type(leaf)), tuning)


@functools.partial(jax.jit, static_argnums=0)
def _chunk(
    kernel: NUTSKernel | SliceKernel,
    target: Target,
    root: Array,
    start: _Chain,
    words: Array,
    count: int,
    adapt: bool,
) -> tuple[Any, Array, Array]:
    """`count` transitions: the tuning after them, and each one's position and divergence."""
    size, keys = len(root), as_key(words)

    def to_z(u: Array) -> Array:
        return (root * u).sum(-1) if root.ndim == 2 else root * u

    @jax.jit
    def log_density(u: Array) -> Array:
        return target.log_density(to_z(u))

    def step(index: Array, carry: tuple[_Chain, Array, Array]) -> tuple[_Chain, Array, Array]:
        (state, tuning), positions, divergent = carry
        step_size = jnp.exp(jnp.where(adapt, tuning.log_step_size, tuning.log_step_size_avg))
        state, info = kernel.algorithm(log_density, step_size, size).step(keys[index], state)
        acceptance, diverged = kernel.outcome(info)
        tuning = optax.tree.where(adapt, _dual_averaging(kernel)[1](tuning, acceptance), tuning)
        positions = positions.at[index].set(to_z(state.position))
        return _Chain(state, tuning), positions, divergent.at[index].set(diverged)

    state = kernel.algorithm(log_density, jnp.ones(()), size).init(start.state)
    empty = _Chain(state, start.tuning), jnp.zeros((CHUNK, size)), jnp.zeros(CHUNK, bool)
    chain, positions, divergent = jax.lax.fori_loop(0, count, step, empty)
    return chain.tuning, positions, divergent
