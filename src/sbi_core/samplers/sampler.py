"""The one signature of all samplers, and the default for a target."""

from typing import Protocol

from numpy.random import Generator

from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.direct import direct
from sbi_core.samplers.mcmc import nuts
from sbi_core.samplers.smc import smc

MOST_FOR_SMC = 30


class Sampler(Protocol):
    """A configured way to take at least `draws` draws. It is called with JAX in float64."""

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws: ...


def default_sampler(target: Target) -> Sampler:
    """Direct draws if there are any; else SMC, which weighs modes, wherever it is feasible."""
    slots = target.space.slots
    if target.draw is not None:
        return direct()
    if any(slot.discrete for slot in slots):
        return smc()
    return smc() if target.space.size <= MOST_FOR_SMC and all(s.proper for s in slots) else nuts()
