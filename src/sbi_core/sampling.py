"""Drawing a posterior from a model or a fit, with the checks that cost nothing."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.random import Generator

from sbi_core.diagnostics.routine import routine_findings
from sbi_core.diagnostics.typicality import typicality
from sbi_core.errors import SbiError, require_count
from sbi_core.estimators.fitted import Fitted
from sbi_core.joint import Model
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Posterior
from sbi_core.runtime.execution import concurrently, float64
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.samplers.sampler import Sampler, default_sampler

DRAWS = 10_000
USUAL_VALUES = 40_000_000
MOST_VALUES = 1_000_000_000


@float64
def sample(
    key: Seed,
    bound: Model | Fitted,
    sampler: Sampler | None = None,
    draws: int | None = None,
    *,
    extrapolate: bool = False,
) -> Any:
    """The `Posterior` of a model or a fit whose data are bound.

    `draws` is the total over chains: by default 10,000, or fewer for a model of thousands of
    values. Observations bound by `sc.each` give a list: the posteriors of separate calls with the
    same seed, from one compilation. An observation far beyond all simulations is refused unless
    `extrapolate` is set.

    >>> import sbi_core as sc
    >>> model = sc.Model(mean=sc.Normal(0, 1), y=lambda mean: sc.Normal(mean, 1))
    >>> posterior = sc.sample(0, model.given(y=2.0))
    >>> print(f"{posterior['mean'].mean():.1f} ± {posterior['mean'].std():.1f}")
    1.0 ± 0.7
    """
    require_draws(sampler, draws)
    if not isinstance(bound, Model | Fitted):
        raise SbiError(f"sample takes a Model or a Fitted, but got a {type(bound).__name__}.")
    rng = generator(key)
    cases: Sequence[Model | Fitted] | None = bound.separate()
    if cases is None:
        return _sample(rng, bound, sampler, draws, extrapolate)

    def one(case: Model | Fitted) -> Posterior:
        posterior = _sample(copy.deepcopy(rng), case, sampler, draws, extrapolate)
        bar.update()
        return posterior

    with progress("Sampling", len(cases)) as bar:
        return [one(cases[0]), *concurrently(one, cases[1:])]


def require_draws(sampler: Sampler | None, draws: int | None) -> None:
    """Refuse a request for draws that cannot be met, before any work is done."""
    require_count("draws", DRAWS if draws is None else draws, least=2)
    if sampler is not None and not callable(sampler):
        raise SbiError(f"A sampler is a value such as sc.nuts(), but got {sampler!r}.")


def _default_draws(sampler: Sampler, target: Target) -> int:
    """A sampler whose draws are costly says how many it can afford. Else memory decides."""
    if hasattr(sampler, "default_draws"):
        return sampler.default_draws(target, DRAWS)
    return min(DRAWS, max(USUAL_VALUES // target.space.size, 1000))


def _sample(
    rng: Generator,
    bound: Model | Fitted,
    sampler: Sampler | None,
    draws: int | None,
    extrapolate: bool,
) -> Posterior:
    target = bound.target()
    sampler = sampler or default_sampler(target)
    draws = draws or _default_draws(sampler, target)
    require_count("draws times parameters", draws * target.space.size, most=MOST_VALUES)
    if isinstance(bound, Model):
        raw = sampler(rng, target, draws)
        if learned := getattr(raw.details, "learned", None):  # Inputs fitted by svi(learn=...).
            bound = bound.given(**learned)
            target = bound.target()
        return Posterior(bound, target, raw, draws, sampler, notes=raw.notes)
    if not extrapolate:
        typicality(bound).refuse_if_far()
    posterior = Posterior(bound.model, target, sampler(rng, target, draws), draws, sampler, bound)
    findings = list(routine_findings(bound, posterior.z))
    return replace(
        posterior,
        notes=(
            *bound.notes,
            *posterior.raw.notes,
            *(str(f) for f in findings if f.status == "note"),
        ),
        fit_problems=tuple(str(f) for f in findings if f.status == "failed"),
    )
