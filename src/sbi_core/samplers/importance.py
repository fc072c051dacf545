"""Importance sampling: exact weights on independent draws, and the evidence."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from sbi_core.errors import InferenceError, ModelError, SbiError, quoted, require_count
from sbi_core.joint import Model
from sbi_core.model.latent import LatentSpace
from sbi_core.model.target import Target
from sbi_core.posterior.density import locate_rows
from sbi_core.posterior.posterior import LEAST_ESS, Draws, Posterior
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import BLOCK
from sbi_core.samplers.adaptation import Adaptation, Stage
from sbi_core.samplers.proposals import (
    Blend,
    Learned,
    Proposal,
    fitted_proposal,
    latents_of,
    require_variables,
)

MOST_ADAPTED = 50
"""The most dimensions in which a proposal is adapted."""
RETRIES = 4


class Effort(NamedTuple):
    """The `details` of a posterior with evidence: how often the likelihood was evaluated."""

    evaluations: int


class _Weighted(NamedTuple):
    z: np.ndarray
    weights: Weights
    evaluations: int
    note: str
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Importance:
    proposal: Model | Posterior | None = field(repr=False)
    most_evaluations: int

    def __post_init__(self) -> None:
        require_count("most_evaluations", self.most_evaluations, least=2000)
        if not isinstance(self.proposal, Model | Posterior | None):
            raise SbiError(
                f"A proposal is a Model or a Posterior, but got {self.proposal!r:.60}. To draw "
                "from the prior, pass the model itself."
            )

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        if isinstance(self.proposal, Model):
            found = _from_model(rng, target, self.proposal, draws)
        elif isinstance(self.proposal, Posterior):
            found = _from_posterior(rng, target, self.proposal, draws)
        else:
            found = _adapted(rng, target, draws, self.most_evaluations)
        if not found.weights.ess:
            raise InferenceError(
                f"None of {found.evaluations:,} draws had support: the prior or the likelihood is "
                "zero at all of them. Use a proposal nearer the posterior, or more draws; "
                "importance() with no proposal draws more by itself, up to most_evaluations."
            )
        problems = (*found.problems, *_weight_problems(found.weights, self.proposal))
        result = resampled(rng, found.z, found.weights, draws, "importance sampling")
        return result._replace(
            notes=(found.note,), problems=problems, details=Effort(found.evaluations)
        )


def importance(
    proposal: Model | Posterior | None = None, most_evaluations: int = 1_000_000
) -> Importance:
    """Importance sampling with Pareto smoothing (Vehtari et al. 2024). It needs no gradient.

    Args:
        proposal: a model, whose prior on the same variables is drawn from, or an earlier
            posterior. The likelihood is then evaluated `draws` times. By default a mixture is
            adapted, within those `draws` evaluations if that gives reliable weights.
        most_evaluations: how far the default may go beyond `draws`.

    >>> import sbi_core as sc
    >>> model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t, 0.1))
    >>> print(f"{sc.sample(0, model.given(y=2.0), sc.importance()).log_evidence:.1f}")
    -2.9
    """
    return Importance(proposal, most_evaluations)


def resampled(rng: Generator, z: np.ndarray, weights: Weights, draws: int, method: str) -> Draws:
    """Equally weighted draws, with the evidence, from weighted rows."""
    return Draws(
        z[None, weights.resample(rng, draws)],
        method,
        independent=True,
        log_normaliser=weights.log_mean,
        log_normaliser_error=weights.log_mean_error,
        log_weights=weights.log_weights,
        weighted_z=z,
    )


def _adapted(rng: Generator, target: Target, draws: int, most: int) -> _Weighted:
    """Only draws from a proposal that was fixed beforehand count, so the evidence is unbiased."""
    if target.space.size > MOST_ADAPTED:
        raise ModelError(
            f"importance() adapts a proposal in up to {MOST_ADAPTED} dimensions, but the model has "
            f"{target.space.size:,}. Give it a posterior as its proposal, or use nested()."
        )
    target.space.require_possible(target.space.value_rows(target.space.prior_rows(rng, BLOCK)))
    adaptation = Adaptation.run(rng, target, most // 2)
    count = max(draws - adaptation.evaluations, draws // 3, int(np.clip(draws, 1000, 4000)))
    wanted = max(draws / 10, 2 * LEAST_ESS)
    for retries_left in range(RETRIES, -1, -1):
        stage = Stage.draw(rng, target, adaptation.proposal, count)
        weights, spent = Weights(stage.log_weights()), adaptation.evaluations + count
        count = min(int(count * np.clip(1.5 * wanted / (weights.ess + 1), 1, 4)), most - spent)
        if (weights.reliable and weights.ess >= wanted) or not retries_left or count < len(weights):
            break
        adaptation.learn(rng, stage)
    note = f"Evaluated the likelihood {spent:,} times, the last {len(weights):,} of them to weigh."
    return _Weighted(stage.z, weights, spent, note)


def _from_model(rng: Generator, target: Target, model: Model, draws: int) -> _Weighted:
    """The two priors are compared in the user's units, since their latents may differ."""
    space = target.space
    model.require_single("A proposal")
    source = model.roles.upstream((), space.names)
    drawn = source.value_rows(source.prior_rows(rng, draws))
    values = {name: drawn[name] for name in space.names}
    require_variables(values, space)
    if names := [s.name for s in space.slots if s.discrete != model.roles.slots[s.name].discrete]:
        raise ModelError(
            f"{quoted(names)} must be discrete in both model and proposal, or in neither."
        )
    z, log_prior = locate_rows(space, values)
    log_weights = np.full(draws, -np.inf)
    if (inside := np.isfinite(log_prior) & np.isfinite(z).all(1)).any():
        log_ratio = log_prior[inside] - locate_rows(source, values)[1][inside]
        log_weights[inside] = (
            log_ratio + np.add(*target.score_rows(z[inside])) - space.log_prior_rows(z[inside])
        )
    problems = _unreached(rng, space, source)
    return _Weighted(
        z, Weights(log_weights), int(inside.sum()), "Drew from a model's prior.", problems
    )


def _unreached(rng: Generator, space: LatentSpace, source: LatentSpace) -> tuple[str, ...]:
    """No weight can show that a proposal has no support where the posterior may have some."""
    values = space.value_rows(space.starting_rows(rng, 4 * BLOCK))
    if share := np.isneginf(locate_rows(source, values)[1]).mean():
        return (
            f"The proposal cannot reach {share:.1%} of the prior. The draws and the evidence "
            "leave out any posterior mass there. Give the proposal the prior's support.",
        )
    return ()


def _from_posterior(rng: Generator, target: Target, posterior: Posterior, draws: int) -> _Weighted:
    proposal: Proposal = fitted_proposal(rng, latents_of(posterior, target.space), target.space)
    note = f"Drew from a mixture fitted to a posterior by {posterior.raw.method}."
    if posterior.target.draw is not None and _same_latents(posterior, target.space):
        proposal = Blend((0.7, 0.3), (Learned(posterior.target), proposal))
        note = "Drew from a neural posterior, and from a wider mixture fitted to it."
    stage = Stage.draw(rng, target, proposal, draws)
    return _Weighted(stage.z, Weights(stage.log_weights()), draws, note)


def _same_latents(posterior: Posterior, space: LatentSpace) -> bool:
    """Whether the posterior's `z` stand for the same values here."""
    if posterior.target.space.slots != space.slots:
        return False
    values = space.value_rows(posterior.z[:BLOCK])
    return all(
        np.allclose(values[n], posterior[n][:BLOCK], rtol=1e-12, atol=0) for n in space.names
    )


def _weight_problems(weights: Weights, proposal: Model | Posterior | None) -> list[str]:
    advice = (
        "Use smc() or nested()." if proposal is None else "Let importance() adapt the proposal."
    )
    # Nothing bounds the weights under a model, and above k = 0.5 they have no variance.
    unbounded = isinstance(proposal, Model) and weights.k > 0.5 and not weights.even
    if unbounded or not weights.reliable:
        return [
            f"The importance weights are unreliable: Pareto k is {weights.k:.2f}, and they are "
            f"worth {weights.ess:,.0f} draws. The evidence may be off by more than its error. "
            f"{advice}"
        ]
    if weights.ess < min(LEAST_ESS, len(weights) / 2):
        return [f"The importance weights are worth only {weights.ess:.0f} draws. {advice}"]
    return []
