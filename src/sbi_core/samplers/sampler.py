"""The one signature of all samplers, and the default for a target."""

from typing import Protocol

from numpy.random import Generator

from sbi_core.model.blackbox import black_boxes
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.converging import converging, suits_smc
from sbi_core.samplers.direct import direct
from sbi_core.samplers.mcmc import nuts, slice_sampler
from sbi_core.samplers.smc import smc


class Sampler(Protocol):
    """A configured way to take at least `draws` draws. It is called with JAX in float64."""

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws: ...


def default_sampler(target: Target) -> Sampler:
    """Direct draws if there are any. For a learned likelihood, SMC wherever it is feasible."""
    if target.draw is not None:
        return direct()
    if not target.learned:
        return converging()
    if suits_smc(target):
        return smc()
    return slice_sampler() if black_boxes(target.space) else nuts()
