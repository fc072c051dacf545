"""What an estimator receives, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator

from sbi_core.estimators.course import Course
from sbi_core.estimators.encoding import Encoding
from sbi_core.estimators.training import Losses
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target


@dataclass(frozen=True, eq=False)
class Examples:
    """Simulations as tables with one row per run.

    Attributes:
        z: the latents.
        parameters: the same parameters in the user's units.
        log_ratio: for rows of latents, the log density of the proposals less that of the prior.
        from_prior: which runs belong to a round that had no proposal.
        succeeded: which runs gave finite outputs.
        outputs: the outputs of those runs alone.
        encoding: the preprocessing fitted to `outputs`.
        planned: the number of runs after the last round. Estimators size themselves by it, so
            that every round runs the same compiled code.
        course: an earlier fit to go on from, the runs that are not in memory, and checkpoints.
    """

    space: LatentSpace
    z: np.ndarray
    parameters: np.ndarray
    log_ratio: Callable[[np.ndarray], np.ndarray]
    from_prior: np.ndarray
    succeeded: np.ndarray
    outputs: np.ndarray
    encoding: Encoding
    planned: int
    course: Course = field(default_factory=Course)

    @property
    def effort(self) -> float:
        """The share of the usual training to spend: less, for a fit that only steers a round."""
        if self.course.rest or len(self.z) == self.planned:
            return 1.0
        return 0.4 * (len(self.z) / self.planned) ** 0.5


class Surrogate(NamedTuple):
    """What was learned: the target for a flat vector of outputs, and each network's losses."""

    target: Callable[[np.ndarray], Target]
    losses: list[Losses]


class Estimator(Protocol):
    """A stateless way to learn from simulations, whatever proposal they came from."""

    def __call__(self, rng: Generator, examples: Examples) -> Surrogate: ...
