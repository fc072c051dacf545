"""MGVI, geoVI, the mode and Laplace's method: inference by the curvature of the posterior."""

from sbi_core.samplers.geometric.modes import laplace, mode
from sbi_core.samplers.geometric.variational import geovi, mgvi

__all__ = ["geovi", "laplace", "mgvi", "mode"]
