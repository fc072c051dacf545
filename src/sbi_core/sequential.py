"""Rounds: simulate where the posterior is, and fit again. It has no branch on the method."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from sbi_core.errors import ObservationError, require_count
from sbi_core.estimators.course import Course
from sbi_core.estimators.estimator import Estimator, Examples
from sbi_core.estimators.fitted import FEWEST_RUNS, fit_examples, prepare
from sbi_core.estimators.likelihood import nle
from sbi_core.joint import Model
from sbi_core.posterior.posterior import Posterior, Round
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.samplers.sampler import Sampler
from sbi_core.sampling import require_draws, sample
from sbi_core.simulation.campaign import Campaign, campaign
from sbi_core.simulation.proposal import Focus, Proposal, widened
from sbi_core.simulation.store import Location
from sbi_core.simulation.store.checkpoints import Checkpoints

INTERIM_DRAWS = 4000


class Plan(NamedTuple):
    """The size of each round, and how to fit, sample and propose after it.

    `choose` gives the estimator for some examples, with notes on the choice.
    """

    sizes: Sequence[int]
    choose: Callable[[Examples], tuple[Estimator, tuple[str, ...]]]
    sampler: Sampler | None
    focus: Focus


def run_sequential(
    key: Seed,
    bound: Model,
    estimator: Estimator | None = None,
    sampler: Sampler | None = None,
    rounds: int = 4,
    simulations: int = 10_000,
    draws: int | None = None,
    store: Location = None,
    workers: Any = None,
    *,
    proposal: Focus | None = None,
    extrapolate: bool = False,
) -> Posterior:
    """Spend `simulations` in equal rounds, each drawn near the posterior of the one before.

    Each fit starts afresh on all runs so far, by default with `nle()`. The `proposal` is
    `widened()` by default, or `truncated()`; both keep a share of the prior, so that a later round
    can find what an early fit missed. The result has `rounds` and the last `fitted`.

    With a `store`, a second call resumes the simulations and the training, and a larger budget
    adds rounds. Without one, an error carries the runs of the finished rounds as its `data`.
    """
    require_count("rounds", rounds, most=1000)
    require_count("simulations", simulations, least=FEWEST_RUNS * rounds)
    sizes = np.diff(np.linspace(0, simulations, rounds + 1).astype(int)).tolist()
    chosen = estimator or nle()
    plan = Plan(sizes, lambda *_: (chosen, ()), sampler, proposal or widened())
    return run_rounds(generator(key), bound, plan, draws, workers, extrapolate, store)


@float64
def run_rounds(
    rng: Generator,
    bound: Model,
    plan: Plan,
    draws: int | None,
    workers: Any,
    extrapolate: bool,
    store: Location = None,
) -> Posterior:
    """Follow a plan. Only the last round refuses an observation that is out of reach."""
    require_draws(plan.sampler, draws)
    if not isinstance(bound, Model) or not bound.roles.observed:
        raise ObservationError("Rounds need a model with its data bound: model.given(name=...).")
    if bound.separate():
        raise ObservationError(
            "Rounds serve one observation. For several, use sc.fit and sc.sample."
        )
    with campaign(store, rng, bound, workers) as runs:
        plan = plan._replace(sizes=runs.sizes(plan.sizes))
        return _follow(rng, bound, plan, draws, extrapolate, runs)


def _follow(
    rng: Generator, bound: Model, plan: Plan, draws: int | None, extrapolate: bool, runs: Campaign
) -> Posterior:
    proposal: Proposal | None = None
    records = []
    for index, size in enumerate(plan.sizes):
        last = index == len(plan.sizes) - 1
        simulating, fitting, sampling, focusing = rng.spawn(4)
        data, proposal = runs.add(simulating, size, proposal)
        if not last and runs.next_is_stored:
            continue  # Its proposal is known, and that is all that a fit here would give.
        if not last and np.sum(~data.failed_in(bound.roles.observed)) < FEWEST_RUNS:
            continue  # Too few runs have succeeded to steer by, so the next are from the prior too.
        observed, examples = prepare(bound, data)
        examples = examples if last else replace(examples, planned=sum(plan.sizes))
        estimator, notes = plan.choose(examples)
        course = Course(checkpoints=Checkpoints.within(runs.writer.path if runs.writer else None))
        examples = replace(examples, course=course)
        fitted = replace(
            fit_examples(fitting, bound, data, estimator, observed, examples), notes=notes
        )
        posterior = sample(
            sampling,
            fitted,
            plan.sampler,
            draws if last else INTERIM_DRAWS,
            extrapolate=extrapolate or not last,
        )
        cut = proposal.outside(posterior.z) if proposal and proposal.level is not None else None
        records.append(Round(size, fitted, posterior, cut))
        if not last:
            proposal = plan.focus(focusing, fitted.space, posterior.z)
    return replace(posterior, rounds=tuple(records))
