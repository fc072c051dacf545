"""The one signature of all samplers."""

from typing import Protocol

from numpy.random import Generator

from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws


class Sampler(Protocol):
    """A configured way to take at least `draws` draws. It is called with JAX in float64."""

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws: ...
