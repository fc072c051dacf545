"""The one signature of all samplers, and the default for a target."""

from typing import Protocol

from numpy.random import Generator

from sbi_core.model.blackbox import black_boxes
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.direct import direct
from sbi_core.samplers.mcmc import nuts, slice_sampler
from sbi_core.samplers.smc import smc

MOST_FOR_SMC = 30


class Sampler(Protocol):
    """A configured way to take at least `draws` draws. It is called with JAX in float64."""

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws: ...


def default_sampler(target: Target) -> Sampler:
    """Direct draws if there are any; else SMC, which weighs modes, wherever it is feasible."""
    if target.draw is not None:
        return direct()
    if suits_smc(target):
        return smc()
    discrete = any(slot.discrete for slot in target.space.slots)
    return slice_sampler() if discrete or black_boxes(target.space) else nuts()


def suits_smc(target: Target) -> bool:
    """Whether priors are proper, and the dimensions are few or some are discrete."""
    slots = target.space.slots
    feasible = target.space.size <= MOST_FOR_SMC or any(slot.discrete for slot in slots)
    return feasible and all(slot.proper for slot in slots)
