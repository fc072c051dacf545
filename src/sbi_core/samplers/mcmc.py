"""Markov chains on blackjax kernels, with windowed adaptation.

Each chain runs on its own thread, so none waits for another's longer trajectory. Kernels move in
coordinates `u`, with `z = root @ u`, where `root` is estimated during the warm-up.

No one step size suits both ends of a funnel, and no local kernel crosses between modes. So in few
dimensions, each transition is preceded by a jump: one step of iterated importance resampling
(Samsonov et al. 2022, arXiv:2111.02702) from a mixture fitted to all chains' warm-up.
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
from sbi_core.model.mixture import Mixture
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.runtime.execution import checkpoint, concurrently
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import as_key, key_words

CHUNK = 200
CANDIDATES = 10
MOST_FOR_JUMPS = 20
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


Kernel = NUTSKernel | SliceKernel


@dataclass(frozen=True)
class MCMC:
    kernel: Kernel
    chains: int
    warmup: int
    jumps: bool

    def __post_init__(self) -> None:
        require_count("chains", self.chains, most=10_000)
        require_count("warmup", self.warmup, least=20)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        gradients = isinstance(self.kernel, NUTSKernel)
        if gradients and (names := [slot.name for slot in target.space.slots if slot.discrete]):
            raise ModelError(f"{quoted(names)} is discrete, so nuts() cannot move it. Use smc().")
        length = max(4, -(-draws // self.chains))
        size, streams = target.space.size, rng.spawn(self.chains)
        z, log_densities = _starts(rng, target, self.chains)
        tuning = _tuning_start(self.kernel, 0.1)
        chains = [_Chain(*start, tuning) for start in zip(z, log_densities, strict=True)]
        root = np.eye(size) if size <= MOST_DENSE else np.ones(size)
        mixture = (
            Mixture.fit(rng, target.space.starting_rows(rng, 2000)) if self._jumps(size) else None
        )

        def advance(steps: int, adapt: bool) -> tuple[np.ndarray, np.ndarray]:
            stretch = _Stretch(self.kernel, target, root, mixture, steps, adapt, bar.update)
            chains[:], *traces = zip(
                *concurrently(stretch.run, zip(streams, chains, strict=True)), strict=True
            )
            return np.stack(traces[0]), np.stack(traces[1])

        first, *windows, last = _windows(self.warmup)
        with progress("Sampling", self.chains * (self.warmup + length)) as bar:
            advance(first, adapt=True)
            for window in windows:
                z, _ = advance(window, adapt=True)
                previous, root = root, _root(z, root)
                if mixture:
                    mixture = Mixture.fit(
                        rng, np.resize(rng.permutation(z.reshape(-1, size)), (2000, size))
                    )
                step_size = np.exp(np.mean([chain.tuning.log_step_size_avg for chain in chains]))
                tuning = _tuning_start(
                    self.kernel, float(min(step_size * _shrinkage(previous, root), 1))
                )
                chains[:] = [chain._replace(tuning=tuning) for chain in chains]
            advance(last, adapt=True)
            z, divergent = advance(length, adapt=False)
        return Draws(z, "NUTS", divergent=divergent) if gradients else Draws(z, "slice sampling")

    def _jumps(self, size: int) -> bool:
        return self.jumps and size <= MOST_FOR_JUMPS


class _Chain(NamedTuple):
    z: Any
    log_density: Any
    tuning: Any


class _Stretch(NamedTuple):
    """A number of transitions over which only the step size may change."""

    kernel: Kernel
    target: Target
    root: np.ndarray
    mixture: Mixture | None
    steps: int
    adapt: bool
    done: Callable[[int], Any]

    def run(self, job: tuple[Generator, _Chain]) -> tuple[_Chain, np.ndarray, np.ndarray]:
        """The chain afterwards, and each transition's position and divergence."""
        (rng, chain), parts = job, []
        inverse = np.linalg.inv(self.root) if self.root.ndim == 2 else 1 / self.root
        for start in range(0, self.steps, CHUNK):
            checkpoint()
            count, words = min(CHUNK, self.steps - start), key_words(rng, CHUNK)
            jumps = self.mixture and _Jumps.draw(rng, self.target, self.mixture)
            arguments = (self.root, inverse), jumps, chain, words, count, self.adapt
            chain, *trace = jax.device_get(_chunk(self.kernel, self.target, *arguments))
            parts.append([part[:count] for part in trace])
            self.done(count)
        positions, divergent = map(np.concatenate, zip(*parts, strict=True))
        return chain, positions, divergent


class _Jumps(NamedTuple):
    """For each transition, the winner among some draws from the mixture.

    The chain goes there unless its own log weight beats `score`. Both carry Gumbel noise, so
    each candidate, the chain included, is chosen in proportion to its importance weight.
    """

    mixture: Mixture
    z: Any
    score: Any

    @staticmethod
    def draw(rng: Generator, target: Target, mixture: Mixture) -> "_Jumps":
        z = mixture.sample(rng, CHUNK * CANDIDATES)
        scores = np.add(*target.score_rows(z)) - mixture.log_prob(z) + rng.gumbel(size=len(z))
        best = scores.reshape(CHUNK, CANDIDATES).argmax(1) + CANDIDATES * np.arange(CHUNK)
        return _Jumps(mixture, z[best], scores[best] - rng.gumbel(size=CHUNK))

    def apply(self, index: Array, chain: _Chain) -> Array:
        log_weight = chain.log_density - self.mixture.log_prob(chain.z)
        return jnp.where(self.score[index] > log_weight, self.z[index], chain.z)


def nuts(
    chains: int = 4,
    warmup: int = 1000,
    target_acceptance: float = 0.9,
    max_depth: int = 10,
    jumps: bool = True,
) -> MCMC:
    """The No-U-Turn sampler (Hoffman and Gelman 2014, arXiv:1111.4246), with adaptation.

    With `jumps`, in up to 20 dimensions, chains also leap between the regions that the warm-up
    found. A mode that it did not find stays unseen: `smc()` is the sampler for many modes.
    """
    if not 0 < target_acceptance < 1:
        raise SbiError(f"target_acceptance lies between 0 and 1, but got {target_acceptance}.")
    return MCMC(NUTSKernel(target_acceptance, max_depth), chains, warmup, jumps)


def slice_sampler(chains: int = 4, warmup: int = 300, jumps: bool = True) -> MCMC:
    """Slice sampling (Neal 2003) along the posterior's own axes. It needs no gradient."""
    return MCMC(SliceKernel(), chains, warmup, jumps)


def _starts(rng: Generator, target: Target, chains: int) -> tuple[np.ndarray, np.ndarray]:
    """For each chain, one of its own batch of prior draws, by likelihood, and its log density."""
    batch = int(np.clip(100_000 // target.space.size, 2, 250))
    z = target.space.starting_rows(rng, chains * batch)
    log_prior, log_likelihood = target.score_starts(z)
    scores = np.where(np.isfinite(log_prior), log_likelihood, -np.inf) + rng.gumbel(size=len(z))
    best = scores.reshape(chains, batch).argmax(1) + batch * np.arange(chains)
    best = np.where(np.isfinite(scores[best]), best, scores.argmax())
    return z[best], (log_prior + log_likelihood)[best]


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
    """A square root of the covariance within chains, or their sds alone in many dimensions."""
    z = (z - z.mean(1, keepdims=True)).reshape(-1, z.shape[-1])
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


def _dual_averaging(kernel: Kernel) -> Any:
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    return dual_averaging_adaptation(kernel.target_acceptance)


def _tuning_start(kernel: Kernel, step_size: float) -> Any:
    tuning = _dual_averaging(kernel)[0](step_size)
    return jax.tree.map(np.asarray, tuning)


def _times(matrix: Array, vector: Array) -> Array:
    """A product with a dense matrix, or with the diagonal of one."""
    return (matrix * vector).sum(-1) if matrix.ndim == 2 else matrix * vector


@functools.partial(jax.jit, static_argnums=0)
def _chunk(
    kernel: Kernel,
    target: Target,
    roots: tuple[Array, Array],
    jumps: _Jumps | None,
    start: _Chain,
    words: Array,
    count: int,
    adapt: bool,
) -> tuple[_Chain, Array, Array]:
    (root, inverse), size, keys = roots, target.space.size, as_key(words)

    @jax.jit
    def log_density(u: Array) -> Array:
        return target.log_density(_times(root, u))

    def step(index: Array, carry: tuple[_Chain, Array, Array]) -> tuple[_Chain, Array, Array]:
        chain, positions, divergent = carry
        tuning = chain.tuning
        step_size = jnp.exp(jnp.where(adapt, tuning.log_step_size, tuning.log_step_size_avg))
        algorithm = kernel.algorithm(log_density, step_size, size)
        u = _times(inverse, jumps.apply(index, chain) if jumps else chain.z)
        state, info = algorithm.step(keys[index], algorithm.init(u))
        acceptance, diverged = kernel.outcome(info)
        tuning = optax.tree.where(adapt, _dual_averaging(kernel)[1](tuning, acceptance), tuning)
        chain = _Chain(_times(root, state.position), state.logdensity, tuning)
        return chain, positions.at[index].set(chain.z), divergent.at[index].set(diverged)

    return jax.lax.fori_loop(
        0, count, step, (start, jnp.zeros((CHUNK, size)), jnp.zeros(CHUNK, bool))
    )
