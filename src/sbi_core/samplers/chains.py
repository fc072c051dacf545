"""Running Markov chains on blackjax kernels, and tuning them in windows.

Each chain runs on its own thread, so none waits for another's longer trajectory.

No one step size suits both ends of a funnel, and no local kernel crosses between modes. So each
transition can be preceded by a jump: one step of iterated importance resampling (Samsonov et al.
2022, arXiv:2111.02702) from a mixture that stands in for the posterior.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.model.mixture import Mixture
from sbi_core.model.target import Target
from sbi_core.runtime.execution import checkpoint, concurrently
from sbi_core.runtime.seeds import as_key, key_words
from sbi_core.samplers.coordinates import Coordinates

CHUNK = 200
CANDIDATES = 10
MIXTURE_ROWS = 2000


class Kernel(Protocol):
    """A hashable choice of transition, for a density whose scales are about one."""

    name: ClassVar[str]
    gradients: ClassVar[bool]

    def transition(
        self, key: Array, log_density: Callable[[Array], Array], start: Array, step_size: Array
    ) -> "Transition": ...


class Transition(NamedTuple):
    """Where a transition ended, and how it went. Stacked, it is the history of chains."""

    position: Any
    log_density: Any
    gradient: Any
    acceptance: Any
    divergent: Any
    evaluations: Any


class _Chain(NamedTuple):
    z: Any
    log_density: Any
    tuning: Any


@dataclass(frozen=True)
class Chains:
    """Chains as they stand, with their tuning.

    Attributes:
        mixture: what jumps are drawn from, if there are any.
        learns_mixture: whether the warm-up fits the mixture anew.
        done: is told the number of transitions as they finish.
    """

    target: Target
    kernel: Kernel
    acceptance: float
    states: list[_Chain]
    coordinates: Coordinates
    mixture: Mixture | None = None
    learns_mixture: bool = False
    done: Callable[[int], Any] = lambda _: None

    @staticmethod
    def at(
        z: np.ndarray, target: Target, kernel: Kernel, acceptance: float, **others: Any
    ) -> "Chains":
        """One chain at each row of `z`."""
        starts = zip(z, np.add(*target.score_rows(z)), strict=True)
        states = [_Chain(*start, _tuning(0.1)) for start in starts]
        return Chains(target, kernel, acceptance, states, Coordinates.of(target.space), **others)

    def warmed(self, rng: Generator, steps: int) -> "Chains":
        """The chains after a warm-up of `steps` transitions each."""
        *windows, last = _windows(steps)
        chains = self
        for index, window in enumerate(windows):
            chains, history = chains.run(rng, window, adapt=True)
            # A new centring spoils the gradients of its window, so it is not tried in every one.
            recentre = window >= 12 and (len(windows) - index) % 2 == 0
            chains = chains.retuned(rng, history, recentre)
        return chains.run(rng, last, adapt=True)[0]

    def retuned(self, rng: Generator, history: Transition, recentre: bool) -> "Chains":
        """The chains with coordinates, and perhaps a mixture, that are fitted to `history`."""
        z, mixture = history.position, self.mixture
        coordinates, growth = self.coordinates.refit(
            self.target.space, z, history.gradient, recentre
        )
        if self.learns_mixture and z.shape[1] >= 25:
            mixture = mixture_of(rng, z)
        sizes = [np.exp(state.tuning.log_step_size_avg) for state in self.states]
        states = [
            state._replace(tuning=_tuning(min(size * growth, 0.5)))
            for state, size in zip(self.states, sizes, strict=True)
        ]
        return replace(self, states=states, coordinates=coordinates, mixture=mixture)

    def run(
        self, rng: Generator, count: int, thin: int = 1, adapt: bool = False
    ) -> tuple["Chains", Transition]:
        """The chains afterwards, and `count` of each one's transitions, which are `thin` apart."""

        def run_one(job: tuple[Generator, _Chain]) -> tuple[_Chain, Transition]:
            (stream, state), parts = job, []
            for start in range(0, count * thin, CHUNK):
                checkpoint()
                steps = min(CHUNK, count * thin - start)
                jumps = self.mixture and _Jumps.draw(stream, self.target, self.mixture, steps)
                settings = self.coordinates, jumps, key_words(stream, CHUNK), steps, self.acceptance
                state, part = jax.device_get(
                    _chunk(self.kernel, self.target, state, *settings, adapt)
                )
                kept = np.arange(-start % thin, steps, thin)
                parts.append(jax.tree.map(functools.partial(np.take, indices=kept, axis=0), part))
                self.done(steps)
            return state, jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

        jobs = zip(rng.spawn(len(self.states)), self.states, strict=True)
        states, histories = zip(*concurrently(run_one, jobs), strict=True)
        history = jax.tree.map(lambda *chains: np.stack(chains), *histories)
        return replace(self, states=list(states)), history


def mixture_of(rng: Generator, z: np.ndarray) -> Mixture:
    """A mixture for latents with any leading axes. Its shape is the same for any number."""
    rows = rng.permutation(z.reshape(-1, z.shape[-1]))
    return Mixture.fit(rng, np.resize(rows, (MIXTURE_ROWS, z.shape[-1])))


class _Jumps(NamedTuple):
    """For each transition, the winner among some draws from the mixture.

    The chain goes there unless its own log weight beats `score`. Both carry Gumbel noise, so
    each candidate, the chain included, is chosen in proportion to its importance weight.
    """

    mixture: Mixture
    z: Any
    score: Any

    @staticmethod
    def draw(rng: Generator, target: Target, mixture: Mixture, count: int) -> "_Jumps":
        z = mixture.sample(rng, count * CANDIDATES)
        scores = np.add(*target.score_rows(z)) - mixture.log_prob(z) + rng.gumbel(size=len(z))
        best = scores.reshape(count, CANDIDATES).argmax(1) + CANDIDATES * np.arange(count)
        best = np.resize(best, CHUNK)
        return _Jumps(mixture, z[best], scores[best] - rng.gumbel(size=CHUNK))

    def apply(self, index: Array, z: Array, log_density: Array) -> Array:
        return jnp.where(
            self.score[index] > log_density - self.mixture.log_prob(z), self.z[index], z
        )


def _windows(steps: int) -> list[int]:
    """Growing windows, after each of which the coordinates change, and a last for the step size.

    >>> _windows(300)
    [6, 8, 11, 15, 21, 29, 40, 125, 45]
    """
    last = steps * 15 // 100
    windows, left, size = [], steps - last, 6
    while left >= 3 * size:
        windows.append(size)
        left, size = left - size, int(1.4 * size)
    return [*windows, left, last]


def _tuning(step_size: float) -> Any:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

    log_size = np.log(max(step_size, 1e-100))
    fields = log_size, log_size, 1, 0.0, log_size + np.log(3)
    return DualAveragingAdaptationState(*map(np.asarray, fields))


@functools.partial(jax.jit, static_argnums=0)
def _chunk(
    kernel: Kernel,
    target: Target,
    start: _Chain,
    coordinates: Coordinates,
    jumps: _Jumps | None,
    words: Array,
    count: int,
    acceptance: float,
    adapt: bool,
) -> tuple[_Chain, Transition]:
    """Up to `CHUNK` transitions. Each starts at `u = 0`, so a large offset costs no precision."""
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    space, keys = target.space, as_key(words)
    tune = dual_averaging_adaptation(acceptance)[1]

    @jax.jit
    def log_density(v: Array, u: Array) -> Array:
        z, log_determinant = coordinates.to_z(space, coordinates.moved(v, u))
        return target.log_density(z) + log_determinant

    def advance(index: Array, chain: _Chain) -> tuple[_Chain, Transition]:
        z, height, tuning = chain
        v = coordinates.from_z(space, jumps.apply(index, z, height) if jumps else z)
        step_size = jnp.exp(jnp.where(adapt, tuning.log_step_size, tuning.log_step_size_avg))
        moved = kernel.transition(
            keys[index], functools.partial(log_density, v), jnp.zeros_like(v), step_size
        )
        z, log_determinant = coordinates.to_z(space, coordinates.moved(v, moved.position))
        tuning = jax.tree.map(
            functools.partial(jnp.where, adapt), tune(tuning, moved.acceptance), tuning
        )
        return _Chain(z, moved.log_density - log_determinant, tuning), moved._replace(position=z)

    def step(index: Array, carry: tuple[_Chain, Transition]) -> tuple[_Chain, Transition]:
        chain, moved = advance(index, carry[0])
        return chain, jax.tree.map(lambda rows, row: rows.at[index].set(row), carry[1], moved)

    rows, column = jnp.zeros((CHUNK, space.size)), jnp.zeros(CHUNK)
    empty = Transition(
        rows, column, rows if kernel.gradients else None, column, column.astype(bool), column
    )
    return jax.lax.fori_loop(0, count, step, (start, empty))
