from .automatic import fit as fit, infer as infer
from .diagnostics.calibration import Calibration as Calibration, calibrate as calibrate
from .diagnostics.verdict import Finding as Finding, Report as Report, check as check
from .distributions import (
    Bernoulli as Bernoulli,
    Beta as Beta,
    Binomial as Binomial,
    Categorical as Categorical,
    Cauchy as Cauchy,
    Dirichlet as Dirichlet,
    Distribution as Distribution,
    Exponential as Exponential,
    Flat as Flat,
    Gamma as Gamma,
    HalfCauchy as HalfCauchy,
    HalfNormal as HalfNormal,
    InverseGamma as InverseGamma,
    Laplace as Laplace,
    LogNormal as LogNormal,
    MultivariateNormal as MultivariateNormal,
    NegativeBinomial as NegativeBinomial,
    Normal as Normal,
    Poisson as Poisson,
    StudentT as StudentT,
    TruncatedNormal as TruncatedNormal,
    Uniform as Uniform,
)
from .errors import (
    InferenceError as InferenceError,
    ModelError as ModelError,
    ObservationError as ObservationError,
    OutOfRangeError as OutOfRangeError,
    SbiError as SbiError,
    SimulationError as SimulationError,
)
from .estimators.fitted import Fitted as Fitted
from .estimators.likelihood import nle as nle
from .estimators.posterior import npe as npe
from .joint import Model as Model
from .model.nodes import Factor as Factor, Node as Node, Simulator as Simulator, each as each
from .networks.flows import maf as maf, spline_flow as spline_flow
from .networks.mixture import mixture_flow as mixture_flow
from .posterior.posterior import Posterior as Posterior
from .report import plot as plot
from .samplers.direct import direct as direct
from .samplers.mcmc import nuts as nuts, slice_sampler as slice_sampler
from .samplers.smc import smc as smc
from .sampling import sample as sample
from .sequential import run_sequential as run_sequential
from .simulation.dataset import Dataset as Dataset
from .simulation.forward import simulate as simulate
from .simulation.proposal import truncated as truncated, widened as widened
