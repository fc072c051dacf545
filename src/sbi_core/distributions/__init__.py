"""Probability distributions, each with its support and a map onto it from N(0, I)."""

from sbi_core.distributions.adapters import as_distribution, joint_nodes
from sbi_core.distributions.bounded import Beta, Flat, TruncatedNormal, Uniform
from sbi_core.distributions.discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    NegativeBinomial,
    Poisson,
)
from sbi_core.distributions.distribution import Distribution
from sbi_core.distributions.multivariate import Dirichlet, MultivariateNormal
from sbi_core.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
)
from sbi_core.distributions.real import Cauchy, Laplace, Normal, StudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "TruncatedNormal",
    "Uniform",
    "as_distribution",
    "joint_nodes",
]
