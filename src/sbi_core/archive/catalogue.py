"""Everything that a file can name. Loading builds these and nothing else.

The names, and the fields of each type, are part of the format. A new field needs a default.
"""

import functools
from typing import Any

from jax.tree_util import Partial

from sbi_core import distributions
from sbi_core.distributions import affine, bounded, discrete, fields, markov
from sbi_core.estimators import baseline, density, encoding, likelihood, scaling, summaries
from sbi_core.estimators import posterior as npe
from sbi_core.estimators.estimator import Surrogate
from sbi_core.estimators.fitted import Fitted
from sbi_core.estimators.training import Losses, Training
from sbi_core.joint import Model
from sbi_core.model.batch import Batch
from sbi_core.model.bindings import Arguments
from sbi_core.model.graph import Graph
from sbi_core.model.latent import LatentSpace, Slot
from sbi_core.model.mixture import Mixture
from sbi_core.model.nodes import Each, Masked
from sbi_core.model.target import Target
from sbi_core.networks.flows import AutoregressiveFlow
from sbi_core.networks.mixture import AutoregressiveMixture
from sbi_core.posterior.posterior import Draws, Posterior, Round
from sbi_core.posterior.weights import Weights
from sbi_core.samplers import converging, direct, importance, mcmc, nested, smc
from sbi_core.samplers.geometric import modes, records, variational
from sbi_core.samplers.gibbs.sampler import Gibbs
from sbi_core.samplers.guides import coupling, encoder, guide, normal, written
from sbi_core.samplers.svi import approximation, ascent, elbo
from sbi_core.samplers.svi.sampler import SVI
from sbi_core.simulation.dataset import Dataset, Missing
from sbi_core.simulation.proposal import Proposal
from sbi_core.simulation.worker import Failure, Lost

_FAMILIES = (
    *(
        value
        for name in distributions.__all__
        if isinstance(value := getattr(distributions, name), type)
    ),
    *(affine.Affine, bounded.LogUniform, discrete.DiscreteUniform),
    *(fields.CorrelatedField, markov.Smooth, markov.EdgePreserving),
)
_MODELS = Model, Graph, LatentSpace, Slot, Arguments, Each, Masked, Target
_DATA = Dataset, Missing, Failure, Lost, Proposal, Mixture
_FITS = (
    *(Fitted, Surrogate, Losses, Training, density.Learner, density.Density, baseline.Baseline),
    *(encoding.Encoding, encoding.Atoms, encoding.Cells, scaling.Scaling),
    *(AutoregressiveMixture, AutoregressiveFlow),
    *(npe.NPE, npe.LearnedPosterior, npe.posterior_draws, npe.log_posterior_ratio),
    *(likelihood.NLE, likelihood.LearnedLikelihood, likelihood.log_likelihood),
    *(summaries.Summarised, summaries.AtSummary, summaries.Responsive, summaries.Linear),
    *(summaries.Selection, summaries.Projection),
)
_POSTERIORS = (
    *(Posterior, Draws, Round, Weights, importance.Effort, records.History, records.Iteration),
    *(approximation.Approximation, elbo.Trial, Batch, guide.Frame),
)
_SAMPLERS = (
    *(converging.Converging, direct.Direct, importance.Importance, nested.Nested, smc.SMC, Gibbs),
    *(mcmc.MCMC, mcmc.NUTSKernel, mcmc.SliceKernel, SVI, ascent.Ascent),
    *(modes.Mode, modes.Laplace, variational.MGVI, variational.GeoVI),
)
_GUIDES = (
    *(normal.PointGuide, normal.FullRank, normal.LowRank, coupling.Flow, encoder.Amortised),
    *(normal.Point, normal.Triangular, normal.Factored, coupling.Couplings, encoder.Encoder),
    *(written.HandWritten, written.Written),
)

CATALOGUE: dict[str, Any] = {
    entry.__name__: entry  # type: ignore[attr-defined]
    for entry in (
        *(*_FAMILIES, *_MODELS, *_DATA, *_FITS, *_POSTERIORS, *_SAMPLERS, *_GUIDES),
        *(functools.partial, Partial),
    )
}


def name_of(entry: Any) -> str | None:
    """The name of a type or a function, if it is in the catalogue."""
    name = getattr(entry, "__name__", None)
    return name if isinstance(name, str) and CATALOGUE.get(name) is entry else None
