"""How distrax, TFP and NumPyro spell our families, and where their other families live."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions import bounded, discrete, multivariate, positive, real
from sbi_core.distributions.affine import affine
from sbi_core.distributions.distribution import Distribution
from sbi_core.distributions.foreign import (
    Foreign,
    Support,
    envelope,
    image,
    integers,
    interval,
    support_of,
)

Table = dict[str, Callable[[Any], Distribution | None]]
"""By class name. An entry gives None for an instance that it cannot convert."""

REAL = interval(-np.inf, np.inf)


def inherits(obj: object, package: str, name: str) -> bool:
    """Like `isinstance`, for a class in a package that may not be imported."""
    kinds = type(obj).__mro__
    return any(k.__name__ == name and k.__module__.startswith(f"{package}.") for k in kinds)


def from_distrax(d: Any) -> Distribution:
    """A distrax distribution as our own."""
    if (ours := _by_family(d, "distrax", DISTRAX)) is not None:
        return ours
    return Foreign(
        d, _distrax_support(d), lambda key, shape: d.sample(seed=key, sample_shape=shape)
    )


def from_tfp(d: Any) -> Distribution:
    """A distribution from TFP's JAX substrate as our own."""
    if (ours := _by_family(d, "tensorflow_probability", TFP)) is not None:
        return ours
    return Foreign(d, _tfp_support(d), lambda key, shape: d.sample(shape, seed=key), _cast_for(d))


def from_numpyro(d: Any) -> Distribution:
    """A NumPyro distribution as our own."""
    if (ours := _by_family(d, "numpyro", NUMPYRO)) is not None:
        return ours
    support = _numpyro_support(d)
    return Foreign(d, support, d.sample, lambda x: x.astype(int) if support.discrete else x)


def _by_family(d: Any, package: str, table: Table) -> Distribution | None:
    if not type(d).__module__.startswith(f"{package}."):  # a user's subclass may differ
        return None
    ours = table.get(type(d).__name__, lambda _: None)(d)
    return ours and ours.expand((*d.batch_shape, *d.event_shape))


def _inner(d: Any) -> Distribution:
    """A distribution inside another. distrax's may hold TFP's, and the other way round."""
    return from_distrax(d) if inherits(d, "distrax", "Distribution") else from_tfp(d)


def _chance(d: Any) -> dict[str, Array]:
    """Whichever of `probs` and `logits` a TFP distribution was given."""
    return {"logits": d.logits} if d.probs is None else {"probs": d.probs}


def _gaussian(d: Any) -> Distribution:
    return multivariate.MultivariateNormal(d.mean(), d.covariance())


def _truncated(d: Any) -> Distribution | None:
    if type(d.base_dist).__name__ != "Normal":
        return None
    ends = getattr(d, "low", -np.inf), getattr(d, "high", np.inf)
    return bounded.TruncatedNormal(d.base_dist.loc, d.base_dist.scale, *ends)


def _improper(d: Any) -> Distribution | None:
    support = getattr(d.support, "base_constraint", d.support)
    if not type(support).__name__.endswith(("Real", "Positive", "Than", "Interval")):
        return None
    return bounded.Flat(
        getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    )


def _gamma_poisson(d: Any) -> Distribution:
    return discrete.NegativeBinomial(d.concentration, mean=d.concentration / d.rate)


SHARED: Table = {
    "Normal": lambda d: real.Normal(d.loc, d.scale),
    "Laplace": lambda d: real.Laplace(d.loc, d.scale),
    "Cauchy": lambda d: real.Cauchy(d.loc, d.scale),
    "StudentT": lambda d: real.StudentT(d.df, d.loc, d.scale),
    "Uniform": lambda d: bounded.Uniform(d.low, d.high),
    "Beta": lambda d: bounded.Beta(d.concentration1, d.concentration0),
    "LogNormal": lambda d: positive.LogNormal(d.loc, d.scale),
    "HalfNormal": lambda d: positive.HalfNormal(d.scale),
    "Exponential": lambda d: positive.Exponential(d.rate),
    "Gamma": lambda d: positive.Gamma(d.concentration, d.rate),
    "Chi2": lambda d: positive.Gamma(d.df / 2, 0.5),
    "Dirichlet": lambda d: multivariate.Dirichlet(d.concentration),
}
DISTRAX: Table = SHARED | {
    "Beta": lambda d: bounded.Beta(d.alpha, d.beta),
    "LogStddevNormal": SHARED["Normal"],
    "Bernoulli": lambda d: discrete.Bernoulli(logits=d.logits),
    "Categorical": lambda d: discrete.Categorical(logits=d.logits),
    "MultivariateNormalDiag": lambda d: real.Normal(d.loc, abs(d.scale_diag)),
    "MultivariateNormalTri": _gaussian,
    "MultivariateNormalFullCovariance": lambda d: multivariate.MultivariateNormal(
        d.loc, d.covariance_matrix
    ),
    "MultivariateNormalDiagPlusLowRank": _gaussian,
    "Independent": lambda d: _inner(d.distribution),
}
TFP: Table = SHARED | {
    "Gamma": lambda d: positive.Gamma(
        d.concentration, jnp.exp(d.log_rate) if d.rate is None else d.rate
    ),
    "InverseGamma": lambda d: positive.InverseGamma(d.concentration, d.scale),
    "HalfCauchy": lambda d: affine(positive.HalfCauchy(d.scale), d.loc),
    "TruncatedNormal": lambda d: bounded.TruncatedNormal(d.loc, d.scale, d.low, d.high),
    "Poisson": lambda d: discrete.Poisson(d.rate_parameter()),
    "Bernoulli": lambda d: discrete.Bernoulli(**_chance(d)),
    "Binomial": lambda d: discrete.Binomial(d.total_count, **_chance(d)),
    "NegativeBinomial": lambda d: discrete.NegativeBinomial(d.total_count, mean=d.mean()),
    "Categorical": lambda d: discrete.Categorical(logits=d.logits_parameter()),
    "MultivariateNormalDiag": lambda d: real.Normal(d.mean(), d.stddev()),
    "MultivariateNormalTriL": _gaussian,
    "MultivariateNormalFullCovariance": _gaussian,
    "Independent": lambda d: _inner(d.distribution),
    "BatchBroadcast": lambda d: _inner(d.distribution),
    # Sample puts its axes after the batch axes, which is not a broadcast.
    "Sample": lambda d: None if len(d.batch_shape) else _inner(d.distribution),
}
NUMPYRO: Table = SHARED | {
    "Chi2": SHARED["Gamma"],
    "InverseGamma": lambda d: positive.InverseGamma(d.concentration, d.rate),
    "HalfCauchy": lambda d: positive.HalfCauchy(d.scale),
    "LogUniform": lambda d: bounded.LogUniform(d.low, d.high),
    "LeftTruncatedDistribution": _truncated,
    "RightTruncatedDistribution": _truncated,
    "TwoSidedTruncatedDistribution": _truncated,
    "ImproperUniform": _improper,
    "Poisson": lambda d: discrete.Poisson(d.rate),
    "BernoulliProbs": lambda d: discrete.Bernoulli(d.probs),
    "BernoulliLogits": lambda d: discrete.Bernoulli(logits=d.logits),
    "BinomialProbs": lambda d: discrete.Binomial(d.total_count, d.probs),
    "BinomialLogits": lambda d: discrete.Binomial(d.total_count, logits=d.logits),
    "CategoricalProbs": lambda d: discrete.Categorical(d.probs),
    "CategoricalLogits": lambda d: discrete.Categorical(logits=d.logits),
    "DiscreteUniform": lambda d: affine(discrete.DiscreteUniform(d.high - d.low + 1), d.low),
    "GammaPoisson": _gamma_poisson,
    "NegativeBinomial2": _gamma_poisson,
    "NegativeBinomialProbs": _gamma_poisson,
    "NegativeBinomialLogits": _gamma_poisson,
    "MultivariateNormal": lambda d: multivariate.MultivariateNormal(d.loc, scale_tril=d.scale_tril),
    "Independent": lambda d: from_numpyro(d.base_dist),
    "ExpandedDistribution": lambda d: from_numpyro(d.base_dist),
}


def _mixture_support(d: Any) -> Support | None:
    """For the mixtures of distrax and TFP, which do not declare one."""
    for names in (["components_distribution"], ["component_a", "component_b"]):
        if hasattr(d, names[0]):
            return envelope([_inner(getattr(d, name)) for name in names])
    return envelope(list(map(_inner, d.components))) if hasattr(d, "components") else None


def _distrax_support(d: Any) -> Support:
    if hasattr(d, "bijector"):
        start = support_of(_inner(d.distribution))
        return image(start, d.bijector.forward_and_log_det, d.bijector.inverse)
    if mixture := _mixture_support(d):
        return mixture
    match type(d).__name__:
        case "VonMises":
            return interval(-np.pi, np.pi)
        case "Quantized":
            return integers(-np.inf)
        case "Deterministic" | "ClippedNormal" | "ClippedLogistic" | "CategoricalUniform":
            return Support()
    return REAL if jnp.issubdtype(d.dtype, jnp.floating) else integers()


def _cast_for(d: Any) -> Callable[[Array], Array]:
    """TFP refuses values in any precision but that of its parameters."""
    return lambda x: x.astype(jnp.result_type(d.dtype))


def _tfp_support(d: Any) -> Support:
    if mixture := _mixture_support(d):
        return mixture
    match type(d).__name__:
        case "Skellam" | "QuantizedDistribution":
            return integers(-np.inf)
        case "Deterministic" | "VectorDeterministic" | "Empirical" | "FiniteDiscrete":
            return Support()
    try:
        bijector = d.experimental_default_event_space_bijector()
    except NotImplementedError:
        return Support()
    if bijector is None:
        return integers()
    cast, rank = _cast_for(d), len(bijector.inverse_event_shape(d.event_shape))

    def forward(z: Array) -> tuple[Array, Array]:
        log_jacobian = bijector.forward_log_det_jacobian(cast(z), event_ndims=rank)
        return bijector.forward(cast(z)), jnp.broadcast_to(log_jacobian, z.shape[: z.ndim - rank])

    return image(REAL, forward, lambda x: bijector.inverse(cast(x)))


def _numpyro_support(d: Any) -> Support:
    from numpyro.distributions import biject_to

    if d.support.is_discrete:
        return Support(lambda x: jnp.asarray(d.support(x)), discrete=True)
    transform = biject_to(d.support)

    def forward(z: Array) -> tuple[Array, Array]:
        x = transform(z)
        return x, transform.log_abs_det_jacobian(z, x).sum()

    return Support(lambda x: jnp.asarray(d.support(x)), forward, transform.inv)
