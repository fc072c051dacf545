"""From options to methods, and the refusal of those that do not suit the model."""

from typing import Any

import sbi_core as sc
from sbi_core.driver.settings import FEWEST_FOR_CHECKS, MOST_FOR_CHECKS, SIMULATIONS, Settings
from sbi_core.errors import SbiError
from sbi_core.simulation.offline import offline_outputs

NEED_A_LIKELIHOOD = ("gibbs", "mgvi", "geovi")


def has_likelihood(bound: sc.Model) -> bool:
    """Whether every observation has a density, so that nothing needs to be learned."""
    return set(bound.roles.observed) <= bound.roles.slots.keys()


def require_data(bound: sc.Model) -> None:
    if not bound.roles.observed and not bound.roles.factors:
        raise SbiError("The model has no data. Name a file of them with --observed.")
    if bound.separate():
        raise SbiError("The driver takes one observation, but the model is bound by sc.each.")


def estimator(settings: Settings) -> Any:
    """The estimator that --method names, or `None` to let the data decide."""
    if settings.any_design:
        if settings.method == "npe":
            raise SbiError("npe needs parameters from the prior. With --any-design, use nle.")
        return sc.nle()
    return None if settings.method == "auto" else getattr(sc, settings.method)()


def sampler(settings: Settings, learned: bool) -> Any:
    """The sampler that --sampler names, or `None` for the default."""
    if learned and settings.sampler in NEED_A_LIKELIHOOD:
        raise SbiError(
            f"--sampler {settings.sampler} needs a known likelihood, but this posterior is learned "
            "from simulations. Leave the option out, or choose smc or nuts."
        )
    return None if settings.sampler == "auto" else getattr(sc, settings.sampler)()


def runs_for_checks(settings: Settings, model: sc.Model, learned: bool) -> int:
    """The checks make new runs, which an offline simulator cannot."""
    if offline_outputs(model.graph):
        return 0
    if settings.check is not None:
        return settings.check
    if not learned and not settings.simulations:  # Most of them cost a whole inference each.
        return FEWEST_FOR_CHECKS
    return min(MOST_FOR_CHECKS, (settings.simulations or SIMULATIONS) // 10)
