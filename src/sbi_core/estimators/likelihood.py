"""Neural likelihood estimation (Papamakarios, Sterratt and Murray 2019, arXiv:1805.07226)."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpy.random import Generator

from sbi_core.errors import ModelError
from sbi_core.estimators.chaining import with_best_chaining
from sbi_core.estimators.density import Density, Learner, Network
from sbi_core.estimators.encoding import UNBOUNDED, Cells, Encoding
from sbi_core.estimators.estimator import Examples, Surrogate
from sbi_core.estimators.scaling import Scaling
from sbi_core.estimators.training import Losses, Training
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.networks.mixture import mixture_flow

MOST_OUTPUTS = 1000


@dataclass(frozen=True, repr=False)
class NLE:
    """Learns p(outputs | parameters), and the chance that a run succeeds if some did not."""

    learner: Learner

    def __call__(self, rng: Generator, examples: Examples) -> Surrogate:
        if (outputs := len(examples.encoding.informative)) > MOST_OUTPUTS:
            raise ModelError(
                f"nle() takes up to {MOST_OUTPUTS:,} outputs, but there are {outputs:,}. "
                "Use npe(), or summarise them."
            )
        earlier = examples.course.earlier(LearnedLikelihood)
        scaling = (
            earlier.scaling if earlier else Scaling.fit(examples.parameters, examples.from_prior)
        )

        def successes(runs: Examples) -> tuple[Cells, np.ndarray]:
            return runs.encoding(runs.outputs), scaling(runs.parameters)[runs.succeeded]

        def outcomes(runs: Examples) -> tuple[Cells, np.ndarray]:
            return _outcome(runs.succeeded[:, None]), scaling(runs.parameters)

        def learn(learner: Learner, view: Any, start: Any) -> tuple[Density, list[Losses]]:
            (cells, context), course = view(examples), examples.course.through(view)
            return learner.learn(rng, cells, context, start=start, course=course)

        density, chance, losses = None, None, list[Losses]()
        if outputs:
            learner = self.learner.sized(examples.planned, examples.effort)
            if start := earlier and earlier.density:
                learner = replace(learner, chained=bool(start.baseline.on_earlier.any()))
            else:
                learner = with_best_chaining(learner, *successes(examples))
            density, losses = learn(learner, successes, start)
        if not examples.succeeded.all():
            # Without this term, parameters that mostly fail would look as good as any others.
            learner = Learner(
                mixture_flow(32, 1, 32, 2), 2, Training(devices=self.learner.training.devices)
            )
            chance, history = learn(
                learner.sized(examples.planned), outcomes, earlier and earlier.chance
            )
            losses = losses or history
        learned = LearnedLikelihood(examples.space, examples.encoding, scaling, density, chance)
        return Surrogate(learned, losses)

    def __repr__(self) -> str:
        return "nle()"


@dataclass(frozen=True, eq=False)
class LearnedLikelihood:
    """What `nle` learns: the target for a flat vector of outputs.

    Attributes:
        scaling: the preprocessing of the parameters.
        density: that of the outputs, if any of them varies.
        chance: that of success, if any run failed.
    """

    space: LatentSpace
    encoding: Encoding
    scaling: Scaling
    density: Density | None
    chance: Density | None

    def __call__(self, x: np.ndarray) -> Target:
        observed = jax.tree.map(lambda rows: rows[0], self.encoding(x[None]))
        parts = (self.density, observed), (self.chance, _outcome(np.array([True])))
        terms = (Partial(log_likelihood, d, self.scaling, cells) for d, cells in parts if d)
        return Target(self.space, tuple(terms), learned=True)


def nle(network: Network | None = None, members: int | None = None, **training: object) -> NLE:
    """Learn the likelihood, to be sampled by `smc()`, `nuts()` or `slice_sampler()`.

    It needs no correction in rounds, and is the better choice for a few dozen outputs or fewer.

    Args:
        network: `mixture_flow()` by default; `maf()`, `spline_flow()` or your own.
        members: the size of the ensemble: by default 1 of a network that you name, and otherwise 2,
            or 4 for up to 3,000 simulations.
        training: `steps`, `batch_size`, `validation`, `patience`, `optimizer` or `devices`;
            see `Training`.
    """
    return NLE(Learner.configured(network, members, training))


def _outcome(succeeded: np.ndarray) -> Cells:
    """Success and failure as the two halves of the real line."""
    reach = np.where(succeeded, 1.0, UNBOUNDED), np.where(succeeded, UNBOUNDED, 1.0)
    return Cells(np.where(succeeded, 1.0, -1.0), *reach)


def log_likelihood(
    density: Density, scaling: Scaling, observed: Cells, space: LatentSpace, z: Array
) -> Array:
    """The members' logs are averaged, so that a spurious peak in one of them is damped."""
    values = space.values(z)
    parameters = jnp.concatenate([jnp.ravel(values[name]) for name in space.names], dtype=float)
    return density.log_probs(observed, scaling(parameters)).mean()
