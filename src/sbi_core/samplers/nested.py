"""Nested sampling (Skilling 2006) by blackjax's slice moves (Yallup et al., arXiv:2601.23252).

The prior volumes are worked out here in NumPy. Their number differs from run to run, so compiled
code would be compiled anew each time.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator
from scipy.special import softmax

from sbi_core.errors import InferenceError, ModelError, require_count
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import checkpoint
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import as_key, key_words
from sbi_core.samplers.importance import Effort, resampled

MOST_STEPS = 20_000
REPLACED = 0.25
"""The share of the live points that each step replaces."""
LEFT = 0.001
"""The run ends when the live points can add at most this share to the evidence."""


class _Points(NamedTuple):
    """`birth` is the likelihood above which a point was drawn, or NaN for the whole prior."""

    z: Any
    log_prior: Any
    log_likelihood: Any
    birth: Any


@dataclass(frozen=True)
class Nested:
    live: int
    moves: int | None

    def __post_init__(self) -> None:
        require_count("live", self.live, least=50, most=1_000_000)
        if self.moves is not None:
            require_count("moves", self.moves, most=100_000)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        size = target.space.size
        if self.live < 5 * size:
            raise ModelError(f"In {size:,} dimensions, nested() needs live={5 * size} or more.")
        z = target.prior_rows(rng, self.live)
        live = _Points(z, *target.score_starts(z), np.full(self.live, np.nan))
        moves, replaced = self.moves or max(6, 3 * size), int(REPLACED * self.live)
        dead, evaluations, log_evidence = [], self.live, -np.inf
        with progress("Sampling", 1) as bar:
            for step in range(MOST_STEPS):
                checkpoint()
                heights, log_volume = np.sort(live.log_likelihood), step * np.log1p(-REPLACED)
                rest = heights[-1] + log_volume
                on_plateau = heights[replaced - 1] == heights[-1]
                if on_plateau or rest < log_evidence + np.log(LEFT):
                    break
                shell = np.logaddexp.reduce(heights[:replaced]) + log_volume - np.log(self.live)
                log_evidence = np.logaddexp(log_evidence, shell)
                live, points, used = jax.device_get(
                    _step(target, live, key_words(rng), moves, replaced)
                )
                dead.append(points)
                evaluations += int(used)
                bar.update(max(np.exp(log_evidence - np.logaddexp(log_evidence, rest)) - bar.n, 0))
            else:
                raise InferenceError(
                    f"nested() did not end in {MOST_STEPS:,} steps. Is the likelihood unbounded?"
                )
        z, weights, error = _integrate(_Points(*map(np.concatenate, zip(*dead, live, strict=True))))
        result = resampled(rng, z, weights, draws, "nested sampling")
        return result._replace(log_normaliser_error=error, details=Effort(evaluations))


def nested(live: int = 500, moves: int | None = None) -> Nested:
    """Nested sampling, for the evidence of hard shapes. It needs no gradient, but a proper prior.

    The error of the log evidence falls as the square root of `live`, the number of points. Each new
    point takes `moves` slice moves: by default three for each dimension.
    """
    return Nested(live, moves)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _step(
    target: Target, live: _Points, words: Array, moves: int, replaced: int
) -> tuple[_Points, _Points, Array]:
    """The live points after the lowest are replaced, those lowest, and the evaluations used."""
    import blackjax

    @jax.jit
    def log_likelihood(z: Array) -> Array:
        return jnp.fmax(target.log_likelihood(z), -jnp.inf)

    algorithm = blackjax.nss(target.log_prior, log_likelihood, moves, num_delete=replaced)
    state = algorithm.init(live.z)  # Its evaluations are not used, so they are compiled away.
    state = state._replace(particles=type(state.particles)(*live))
    state, (dead, slices) = algorithm.step(as_key(words), state)
    used = (slices.num_expansions + slices.num_shrink + 2).sum()
    return _Points(*state.particles), _Points(*dead), used


def _integrate(points: _Points) -> tuple[np.ndarray, Weights, float]:
    """All points in order, weights whose mean is the evidence, and the error of its logarithm.

    A point that leaves `n` live ones shrinks the log volume by 1/n, give or take 1/n. Counting the
    live ones from births and deaths is right on plateaus too (Fowlie et al., arXiv:2010.13884).
    """
    order = np.argsort(points.log_likelihood)
    heights, later = points.log_likelihood[order], ~np.isnan(points.birth)
    born = (~later).sum() + np.searchsorted(np.sort(points.birth[later]), heights)
    shrinkage = 1 / (born - np.arange(len(heights)))
    log_volumes = shrinkage - np.cumsum(shrinkage)
    log_shells = log_volumes + np.append(np.log(-np.expm1(-shrinkage[:-1])), 0)
    log_weights = heights + log_shells
    # A shrinkage moves the evidence by the share that lies above its point's likelihood.
    inside = np.exp(heights + log_volumes - np.logaddexp.reduce(log_weights))
    above = np.cumsum(softmax(log_weights)[::-1])[::-1] - inside
    error = float(np.linalg.norm(above * shrinkage))
    return points.z[order], Weights(log_weights + np.log(len(heights))), error
