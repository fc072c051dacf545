"""Neural posterior estimation (Papamakarios and Murray 2016, arXiv:1605.06376)."""

import functools
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.random import Generator

from sbi_core.errors import SbiError
from sbi_core.estimators.density import Density, Learner, Network
from sbi_core.estimators.encoding import Cells, Encoding
from sbi_core.estimators.estimator import Examples, Surrogate
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.runtime.execution import in_blocks
from sbi_core.runtime.seeds import as_key, key_words

DRAWS_PER_CALL = 1000


@dataclass(frozen=True, repr=False)
class NPE:
    """Learns p(z | outputs). Failed runs are left out, which conditions on success."""

    learner: Learner

    def __call__(self, rng: Generator, examples: Examples) -> Surrogate:
        (z, context), course = _rows(examples), examples.course.through(_rows)
        earlier = course.earlier(LearnedPosterior)
        start = earlier.density if earlier else None
        log_ratio = examples.log_ratio(z.x)
        learner = self.learner.sized(examples.planned, examples.effort)
        if np.ptp(log_ratio) == 0:
            density, losses = learner.learn(rng, z, context, None, start, not start, course)
        elif course.rest:
            raise SbiError(
                "npe() streams only runs from the prior, but this store holds rounds. Use nle(), "
                "or load it whole with sc.load(path)."
            )
        else:
            rough = learner.sized(examples.planned, 0.3)
            pilot, _ = rough.learn(rng, z, context, start=start, course=course)
            importance = _importance(rng, examples, pilot, context, log_ratio)
            density, losses = learner.learn(rng, z, context, importance, pilot, course=course)
        return Surrogate(LearnedPosterior(examples.space, examples.encoding, density), losses)

    def __repr__(self) -> str:
        return "npe()"


@dataclass(frozen=True, eq=False)
class LearnedPosterior:
    """What `npe` learns: the target for a flat vector of outputs."""

    space: LatentSpace
    encoding: Encoding
    density: Density

    def __call__(self, x: np.ndarray) -> Target:
        given = self.density, _context(self.encoding, x[None])[0]
        draw = None if self.space.has_factors else Partial(posterior_draws, *given)
        return Target(self.space, (Partial(log_posterior_ratio, *given),), draw, learned=True)


def npe(network: Network | None = None, members: int | None = None, **training: object) -> NPE:
    """Learn the posterior, which then gives independent draws for any observation at once.

    The arguments are those of `nle`.
    """
    return NPE(Learner.configured(network, members, training))


def _rows(examples: Examples) -> tuple[Cells, np.ndarray]:
    return Cells(examples.z[examples.succeeded]), _context(examples.encoding, examples.outputs)


def _context(encoding: Encoding, outputs: np.ndarray) -> np.ndarray:
    x = encoding(outputs).x
    return x if x.size else np.zeros((len(x), 1))


def _importance(
    rng: Generator, examples: Examples, pilot: Density, context: np.ndarray, log_ratio: np.ndarray
) -> np.ndarray:
    """Weights under which runs from a proposal teach the posterior under the prior.

    The weight prior / proposal does that, and so does its product with any function of the
    outputs (Lueckmann et al. 2017, arXiv:1711.01861). Alone it would undo the rounds, by giving
    all weight to runs far from the observation. So it is divided by its mean among parameters
    that the unweighted `pilot` finds for the same outputs.
    """
    words = key_words(rng, len(context), pilot.members, -(-16 // pilot.members))
    z = in_blocks(functools.partial(_draws_by_row, pilot), (words, context))
    typical = np.exp(-examples.log_ratio(z.reshape(-1, z.shape[-1]))).reshape(z.shape[:2]).mean(1)
    return np.exp(-log_ratio) / typical


@jax.jit
def _draws_by_row(density: Density, rows: tuple[Array, Array]) -> Array:
    return jax.vmap(density.sample)(as_key(rows[0]), rows[1])


def posterior_draws(density: Density, context: Array, key: Array) -> Array:
    members = density.members
    return density.sample(jax.random.split(key, (members, DRAWS_PER_CALL // members)), context)


def log_posterior_ratio(density: Density, context: Array, space: LatentSpace, z: Array) -> Array:
    """The posterior over the prior, which is the likelihood up to a constant."""
    log_probs = density.log_probs(Cells(z), context)
    return jax.nn.logsumexp(log_probs) - np.log(len(log_probs)) - space.log_prior(z)
