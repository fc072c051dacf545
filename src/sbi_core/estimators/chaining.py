"""Whether a likelihood's baseline should regress each output on the earlier ones.

That removes correlated noise at no cost. But where the outputs move together only because they
follow one nonlinear signal, it mixes their noise, and the network must learn to undo that.
"""

from dataclasses import replace

import numpy as np

from sbi_core.estimators.density import Learner
from sbi_core.estimators.encoding import Cells
from sbi_core.runtime.execution import concurrently

STEPS = 100
MARGIN = 0.1
"""The nats by which chaining must win, since a short trial flatters it."""


def with_best_chaining(learner: Learner, cells: Cells, context: np.ndarray) -> Learner:
    """The learner that does better on held-out rows after a short trial of each baseline."""
    if cells.x.shape[1] == 1:
        return learner
    trial = Learner(learner.network, 1, replace(learner.training, steps=STEPS))

    def loss(chained: bool) -> float:
        density, (losses,) = replace(trial, chained=chained).learn(
            np.random.default_rng(0), cells, context
        )
        # A density changes with the scale of its residual, but the mass of a cell does not.
        masses = cells.below is not None and hasattr(density.objective.module, "log_mass")
        points = (cells.below + cells.above == 0).mean(0) if masses else 1
        return losses.validation.min() + np.sum(points * np.log(density.baseline.scale))

    apart, chained = concurrently(loss, [False, True])
    return replace(learner, chained=bool(chained < apart - MARGIN))
