"""The steps that `gibbs(name=step)` takes, to override its choice for a variable."""

from sbi_core.samplers.gibbs.conjugate import conjugate
from sbi_core.samplers.gibbs.gaussian import gaussian
from sbi_core.samplers.gibbs.general import elliptical_slice, nuts

__all__ = ["conjugate", "elliptical_slice", "gaussian", "nuts"]
