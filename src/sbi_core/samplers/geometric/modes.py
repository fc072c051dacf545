"""The posterior's mode, and Laplace's Gaussian about it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ModelError
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.geometric.algebra import Algebra
from sbi_core.samplers.geometric.approximation import Approximation, unfinished
from sbi_core.samplers.geometric.dense import Dense
from sbi_core.samplers.geometric.geometry import obstacle, require_smooth
from sbi_core.samplers.geometric.iterations import descend, record
from sbi_core.samplers.geometric.records import History
from sbi_core.samplers.geometric.sizes import (
    affordable_draws,
    algebra_for,
    fits_densely,
    require_options,
)
from sbi_core.samplers.geometric.starts import Initial, Modes, require_initial, search, start

ROUNDS = 4


@dataclass(frozen=True, kw_only=True)
class Mode:
    """The maximum a posteriori (MAP) point, by Newton's method. Every draw is that point.

    It is the mode of the latents `z`, which are standard normal under the prior, and is reported
    in the user's units. So it is the same in any parameterisation, and with no data it is the
    prior's median. It is the mode of the density in the user's units only for normal priors.
    The options are those of `mgvi`.
    """

    initial: Initial = field(default=None, repr=False)
    dense: bool | None = field(default=None, repr=False)
    most_steps: int = field(default=2000, repr=False)

    def __post_init__(self) -> None:
        require_initial(self.initial)
        require_options(self.dense, None, self.most_steps)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        history = self._find(rng, target, "MAP")[1]
        return Draws(
            np.broadcast_to(history.centre, (1, draws, target.space.size)),
            "MAP",
            independent=True,
            notes=("Every draw is the mode of the latents z, so there is no spread to report.",),
            problems=unfinished("MAP", history),
            details=history,
        )

    def default_draws(self, target: Target, most: int) -> int:
        """How many draws to make if no number is asked for."""
        return affordable_draws(target, False, most)

    def _find(self, rng: Generator, target: Target, method: str) -> tuple[Algebra, History, Modes]:
        require_smooth(target, method)
        reason = obstacle(target)
        if reason and (self.dense is False or not fits_densely(target)):
            raise ModelError(f"{method} cannot run matrix-free: {reason}. Use svi() or nuts().")
        dense = True if reason else self.dense
        algebra = algebra_for(target, dense, None, self.most_steps, hessian=True)
        modes, here = search(rng, algebra), np.zeros((1, target.space.size))
        centre = start(rng, algebra, self.initial, modes.z)
        enough, records = 1e-12 if isinstance(algebra, Dense) else 1e-5, []
        for _ in range(ROUNDS):
            found = descend(algebra, centre, here, lambda _: enough)
            centre = found.x[0]
            records.append(record(algebra, found, here))
            if found.converged[0] or not found.steps[0]:
                break
        return algebra, History(centre, tuple(records), records[-1].converged), modes


@dataclass(frozen=True, kw_only=True)
class Laplace(Mode):
    """Laplace's approximation: a Gaussian in the latents `z` about their `mode`.

    Its precision is the Hessian in a dense solve, and otherwise the metric of `mgvi`, whose
    options it shares. A small model needs only gradients, so factors and flat priors will do.
    """

    correct: bool = True

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        algebra, history, modes = self._find(rng, target, "Laplace")
        sampled, seed = np.ones(target.space.size, bool), int(rng.integers(2**62))
        fit = Approximation("Laplace", algebra, history, sampled, False, modes, seed)
        return fit.draws(rng, draws, self.correct)


mode = Mode
laplace = Laplace
