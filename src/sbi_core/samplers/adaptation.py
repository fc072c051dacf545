"""Fitting an importance proposal, from the prior to the posterior by tempering.

Each stage draws from the latest proposal. The last few stages are weighted as draws from the
mixture of their proposals (Cornuet et al. 2012, arXiv:0907.1254). The likelihood's power rises as
far as those weights allow, and the next proposal is fitted to them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sbi_core.model.target import Target
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import BLOCK, checkpoint
from sbi_core.samplers.fitting import Fit, component_parameters, fit
from sbi_core.samplers.proposals import Blend, Prior, Proposal, defensive

POOLED_STAGES = 3
MOST_STAGE_VALUES = 200_000
BROAD = 0.5
"""The last fit below this temperature stays in the proposal, to cover curved tails."""


class Stage(NamedTuple):
    """Draws from one proposal, with their scores."""

    proposal: Proposal
    z: np.ndarray
    log_prior: np.ndarray
    log_likelihood: np.ndarray

    @staticmethod
    def draw(rng: Generator, target: Target, proposal: Proposal, count: int) -> "Stage":
        checkpoint()
        z = proposal.sample(rng, count)
        return Stage(proposal, z, *target.score_rows(z))

    def log_weights(self, temperature: float = 1.0) -> np.ndarray:
        return self.tempered(temperature) - self.proposal.log_prob(self.z)

    def tempered(self, temperature: float) -> np.ndarray:
        return self.log_prior + temperature * self.log_likelihood


@dataclass
class Adaptation:
    """A proposal on its way to the posterior, which it has reached at `temperature` 1."""

    target: Target
    proposal: Proposal
    temperature: float = 1e-300
    evaluations: int = 0
    mixture: Fit | None = None
    broad: Proposal | None = None
    pool: list[Stage] = field(default_factory=list)

    @staticmethod
    def run(rng: Generator, target: Target, budget: int) -> "Adaptation":
        """Adapt until the proposal stops improving at the posterior, or `budget` is spent."""
        state = Adaptation(target, Prior(target.space))
        least = count = BLOCK * -(-4 * state.wanted // BLOCK)
        most, best = max(2 * least, MOST_STAGE_VALUES // target.space.size), 0.0
        while state.evaluations + count <= budget:
            stage, before = Stage.draw(rng, target, state.proposal, count), state.temperature
            share = Weights(stage.log_weights()).ess / count
            stalled = not state.learn(rng, stage)
            if share > 0.3 or (before == 1 and share < 1.2 * best and not stalled):
                break
            best = max(best, share * (before == 1))
            count = min(2 * count, most) if stalled else max(count // 2, least)
        return state

    @property
    def wanted(self) -> int:
        """The effective number of draws for a fit."""
        return max(250, 4 * component_parameters(self.target.space.size))

    def learn(self, rng: Generator, stage: Stage) -> bool:
        """Take in a stage and refit. Says whether there were enough effective draws for that."""
        self.pool = [*self.pool, stage][-POOLED_STAGES:]
        self.evaluations += len(stage.z)
        proposals, *columns = zip(*self.pool, strict=True)
        pool = Stage(Blend(tuple(map(len, columns[0])), proposals), *map(np.concatenate, columns))
        log_proposal = pool.proposal.log_prob(pool.z)

        def weights_at(temperature: float) -> Weights:
            return Weights(pool.tempered(temperature) - log_proposal)

        enough, space = weights_at(self.temperature).ess >= self.wanted, self.target.space
        if enough:
            self.temperature = _highest(weights_at, self.temperature, self.wanted)
        # The fit is to a slightly wider target, whose tails are better seen. One to a few heavy
        # draws would collapse, so their weights are flattened.
        log_weights = weights_at(min(self.temperature, 1 / (1 + 1 / space.size))).log_weights
        least = min(self.wanted, np.isfinite(log_weights).sum()) / 2
        weights = Weights(log_weights * _highest(lambda p: Weights(p * log_weights), 1e-300, least))
        if least > space.size + 1:
            self.mixture = fit(rng, pool.z, weights, self.mixture)
            self.proposal = defensive(self.mixture, space)
            if self.temperature < BROAD:
                self.broad = self.mixture
            elif self.broad is not None:
                self.proposal = Blend((0.85, 0.15), (self.proposal, self.broad))
        return enough


def _highest(weights_at: Callable[[float], Weights], least: float, wanted: float) -> float:
    """The highest power, from `least` to 1, at which the weights are worth `wanted` draws."""
    if weights_at(1.0).ess >= wanted:
        return 1.0
    low, high = np.log(least), 0.0
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if weights_at(np.exp(middle)).ess >= wanted else (low, middle)
    return float(np.exp(low))
