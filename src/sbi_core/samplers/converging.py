"""The default for known likelihoods: it tries methods until one has converged.

SMC comes first wherever it is feasible, since only it weighs modes. Gibbs sampling follows if its
steps are exact, and Markov chains come last. They start from SMC's particles, if there are any.

SMC's islands share their proposals, so they can agree and yet both be too narrow, as in a hierarchy
with strong data. Its result therefore stands only if fresh importance draws bear it out, and
if it shows no such hierarchy.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.random import Generator

from sbi_core.errors import require_count
from sbi_core.model.mixture import Mixture
from sbi_core.model.target import Target
from sbi_core.posterior import convergence
from sbi_core.posterior.posterior import Draws
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.progress import progress
from sbi_core.samplers.adaptation import Stage
from sbi_core.samplers.chains import Chains, mixture_of
from sbi_core.samplers.importance import MOST_ADAPTED
from sbi_core.samplers.mcmc import as_draws, nuts, slice_sampler
from sbi_core.samplers.proposals import fitted_proposal
from sbi_core.samplers.smc import smc

FEWEST_JUDGED = 4000
ENOUGH_ESS = 1000
CONFIRMING_SHARE = 0.4
"""Where a mixture's draws are worth less than this, SMC's sds can be over 5% too small."""
LEAST_GROUP_SPREAD = 0.7
MOST_FOR_SMC = 30
MOST_RHAT = 1.01
APART = 1.1
MOST_DIVERGENT = 0.003
CHAINS = 8
WARMUP = 250
ACCEPTANCES = (0.85, 0.95, 0.99)
MOST_RUNS = 4
MOST_FOR_LATE_JUMPS = 100
MOST_AFTER_GIBBS = 2000
MOST_VALUES = 200_000_000


class _Attempt(NamedTuple):
    """A method's draws, why it was chosen, and the worst figures among the latents.

    `weights` are those of the importance draws that were to confirm it.
    """

    draws: Draws
    reason: str
    rhat: float
    ess: float
    divergent: float
    doubted: bool = False
    weights: Weights | None = None

    @staticmethod
    def of(draws: Draws, reason: str) -> "_Attempt":
        figures = (1.0, np.inf) if draws.independent else convergence.worst(draws.z)
        divergent = 0.0 if draws.divergent is None else float(draws.divergent.mean())
        return _Attempt(draws, reason, *figures, divergent)

    @property
    def mixed(self) -> bool:
        count = self.draws.z.shape[0] * self.draws.z.shape[1]
        return self.rhat <= MOST_RHAT + 10 / count and self.ess >= min(count / 10, ENOUGH_ESS)

    @property
    def good(self) -> bool:
        faulty = self.doubted or self.divergent > MOST_DIVERGENT or self.draws.problems
        return self.mixed and not faulty

    def __str__(self) -> str:
        remarks = [f"R-hat {self.rhat:.2f}", f"ESS {self.ess:,.0f}"]
        remarks += [f"{self.divergent:.1%} divergent"] * (self.divergent > MOST_DIVERGENT)
        remarks += ["may be too narrow"] * self.doubted
        return f"{self.draws.method} ({', '.join(remarks)})"


@dataclass(frozen=True)
class Converging:
    most_evaluations: int

    def __post_init__(self) -> None:
        require_count("most_evaluations", self.most_evaluations, most=10**15)

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        count = max(draws, min(FEWEST_JUDGED, MOST_VALUES // 20 // target.space.size))
        attempts = []
        for attempt in self._attempts(rng, target, count):
            attempts.append(attempt)
            if attempt.good:
                break
        best = max(attempts, key=lambda a: (a.good, a.mixed, not a.doubted, a.ess))
        notes = [f"Chose {best.draws.method}, {best.reason}.", *best.draws.notes]
        if others := [str(attempt) for attempt in attempts if attempt is not best]:
            notes.append(f"Also tried, and set aside: {'; '.join(others)}.")
        problems = (*best.draws.problems, *_failures(best, attempts[-1]))
        found = _thinned(best.draws, draws)._replace(notes=tuple(notes), problems=problems)
        if (weights := attempts[0].weights) is None or not weights.reliable:
            return found
        error = weights.log_mean_error
        return found._replace(log_normaliser=weights.log_mean, log_normaliser_error=error)

    def _attempts(self, rng: Generator, target: Target, count: int) -> Iterator[_Attempt]:
        """The methods in turn. Each runs only if those before it were not good."""
        from sbi_core.samplers.gibbs import gibbs, suits  # Learned targets need not wait for it.

        size, particles = target.space.size, None
        if suits_smc(target):
            yield (particles := _confirmed(rng, target, smc()(rng, target, count)))
        elif suits(target):
            for length in (count, 5 * count):
                if length == count or length * size <= MOST_VALUES:
                    found = _thinned(gibbs()(rng, target, length), count)
                    yield _Attempt.of(found, "since the model has exact steps")
            if size > MOST_AFTER_GIBBS:
                return
        yield from self._chains(rng, target, count, particles)

    def _chains(
        self, rng: Generator, target: Target, count: int, particles: _Attempt | None
    ) -> Iterator[_Attempt]:
        """Runs of chains. One that is not good tunes the next, which is longer or more careful."""
        sampler, reason = slice_sampler(CHAINS), "since the model has no gradient"
        if _differentiable(target):
            sampler = nuts(CHAINS, target_acceptance=ACCEPTANCES[0])
            reason = "which suits flat priors and many dimensions"
        length, thin, spent = max(4, -(-count // CHAINS)), 1, 0.0
        with progress("Sampling", CHAINS * (WARMUP + length)) as bar:
            chains = sampler.start(rng, target, bar.update)
            if particles is not None:
                chains, reason = _restarted(rng, chains, particles.draws.z), "from SMC's particles"
            for _ in range(MOST_RUNS):
                chains, history = chains.warmed(rng, WARMUP * thin).run(rng, length, thin)
                kept = f", keeping one draw in {thin}" if thin > 1 else ""
                yield (attempt := _Attempt.of(as_draws(chains.kernel, history), reason + kept))
                if particles and particles.mixed and attempt.rhat > APART:
                    return  # There are modes, and only SMC has weighed them.
                cost = history.evaluations.sum() * thin
                growth = (
                    1 if attempt.mixed else int(np.clip(2 * ENOUGH_ESS / (attempt.ess + 1), 2, 3))
                )
                careful = [a for a in ACCEPTANCES if a > chains.acceptance]
                if attempt.divergent > MOST_DIVERGENT and careful:
                    chains = replace(chains, acceptance=careful[0])
                elif attempt.mixed:
                    return
                if (spent := spent + cost) + growth * cost > self.most_evaluations:
                    return
                if attempt.rhat > APART and chains.mixture is None:
                    chains = replace(chains, mixture=_chain_mixture(history.position))
                thin *= growth
                bar.reset(CHAINS * (WARMUP + length) * thin)


def converging(most_evaluations: int = 20_000_000) -> Converging:
    """Choose a method, and sample until R-hat and the ESS are good. `notes` says what was done.

    Chains are not run again if that would take them past `most_evaluations` of the density.
    """
    return Converging(most_evaluations)


def suits_smc(target: Target) -> bool:
    """Whether priors are proper, and the dimensions are few or some are discrete."""
    slots = target.space.slots
    feasible = target.space.size <= MOST_FOR_SMC or any(slot.discrete for slot in slots)
    return feasible and all(slot.proper for slot in slots)


def _differentiable(target: Target) -> bool:
    if any(slot.discrete for slot in target.space.slots):
        return False
    try:
        jax.eval_shape(jax.grad(target.log_density), np.zeros(target.space.size))
    except (ValueError, NotImplementedError):  # A BlackBox, a while loop or a callback.
        return False
    return True


def _confirmed(rng: Generator, target: Target, particles: Draws) -> _Attempt:
    """SMC's draws, judged by importance sampling around them, which also sharpens the evidence."""
    attempt = _Attempt.of(particles, "which weighs modes and gives the evidence")
    rows = particles.z.reshape(-1, target.space.size)
    if target.space.size > MOST_ADAPTED or attempt.ess < 2 * target.space.size:
        return attempt
    proposal = fitted_proposal(rng, rows[:: -(-len(rows) // FEWEST_JUDGED)], target.space)
    stage = Stage.draw(rng, target, proposal, FEWEST_JUDGED)
    weights = Weights(stage.log_weights())
    confirmed = weights.ess > CONFIRMING_SHARE * len(weights) and (
        (np.abs(weights.smoothed @ stage.z - rows.mean(0)) < 0.15 * rows.std(0)).all()
    )
    doubted = not confirmed or _has_pinned_group(target, rows)
    return attempt._replace(doubted=doubted, weights=weights)


def _has_pinned_group(target: Target, rows: np.ndarray) -> bool:
    """Whether data pin down a variable whose prior depends on others.

    Its latents then form a funnel, whose neck neither SMC nor a mixture around it can reach.
    """
    space = target.space
    spreads, dependent = space.split(rows.std(0)), space.graph.below(space.names)
    groups = (s.name for s in space.slots if s.name in dependent and not s.discrete)
    return any(spreads[name].min() < LEAST_GROUP_SPREAD for name in groups)


def _restarted(rng: Generator, chains: Chains, z: np.ndarray) -> Chains:
    """Chains from the particles that lie farthest apart, so that R-hat sees every mode."""
    rows = rng.permutation(z.reshape(-1, z.shape[-1]))[:FEWEST_JUDGED]
    scaled, chosen = rows / (rows.std(0) + 1e-300), [0]
    while len(chosen) < CHAINS:
        chosen.append(int(((scaled[:, None] - scaled[chosen]) ** 2).sum(2).min(1).argmax()))
    mixture = mixture_of(rng, rows) if rows.shape[1] <= MOST_FOR_LATE_JUMPS else None
    settings = chains.target, chains.kernel, chains.acceptance
    return Chains.at(rows[chosen], *settings, mixture=mixture, done=chains.done)


def _chain_mixture(z: np.ndarray) -> Mixture | None:
    """A component for each chain, so that chains in separate modes can visit each other."""
    if z.shape[2] > MOST_FOR_LATE_JUMPS or not (variances := z.var(1)).all():
        return None
    centred = z - z.mean(1, keepdims=True)
    ridge = 1e-9 * variances[:, None] * np.eye(z.shape[2])
    return Mixture.of(np.ones(len(z)), z.mean(1), centred.mT @ centred / z.shape[1] + ridge)


def _thinned(found: Draws, draws: int) -> Draws:
    """About `draws` of them, evenly spaced along every chain."""
    chains, length = found.z.shape[:2]
    if (wanted := max(4, -(-draws // chains))) >= length:
        return found
    kept = np.arange(wanted) * length // wanted
    divergent = None if found.divergent is None else found.divergent[:, kept]
    return found._replace(z=found.z[:, kept], divergent=divergent)


def _failures(best: _Attempt, last: _Attempt) -> list[str]:
    """Why the best is not good enough. Chains that stay apart are no reason to doubt SMC."""
    if best.mixed and (not best.doubted or last.rhat > APART):
        return []
    cause = (
        "The chains stay apart: there may be separate modes, or a parameter that neither the data "
        "nor its prior holds. Narrow the priors, or order parameters that can swap places."
        if best.rhat > APART
        else "The chains move slowly. Ask for more draws, or remove parameters that offset others."
    )
    return [f"No method converged; the best was {best}. {cause}"]
