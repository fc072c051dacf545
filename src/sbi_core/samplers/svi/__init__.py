"""Stochastic variational inference."""

from sbi_core.samplers.svi.approximation import Approximation
from sbi_core.samplers.svi.sampler import svi

__all__ = ["Approximation", "svi"]
