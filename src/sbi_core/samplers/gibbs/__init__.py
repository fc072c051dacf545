"""Gibbs sampling, with a step for each block that is chosen by reading the model."""

from sbi_core.samplers.gibbs import steps
from sbi_core.samplers.gibbs.sampler import gibbs, suits

__all__ = ["gibbs", "steps", "suits"]
