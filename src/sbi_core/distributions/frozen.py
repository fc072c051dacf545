"""Frozen SciPy distributions: converted by family, or else called on the host."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats

from sbi_core.distributions import bounded, discrete, multivariate, positive, real, tails
from sbi_core.distributions.affine import affine
from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.parameters import Parameter, shown, stored, traced
from sbi_core.errors import ModelError

Builder = Callable[..., Distribution]

# Each builder takes SciPy's own arguments, in SciPy's order.
UNIVARIATE: dict[str, Builder] = {
    "norm": real.Normal,
    "laplace": real.Laplace,
    "cauchy": real.Cauchy,
    "t": real.StudentT,
    "uniform": lambda loc, scale: bounded.Uniform(loc, loc + scale),
    "beta": lambda a, b, loc, scale: affine(bounded.Beta(a, b), loc, scale),
    "reciprocal": lambda a, b, loc, scale: affine(bounded.LogUniform(a, b), loc, scale),
    "truncnorm": lambda a, b, loc, scale: affine(bounded.TruncatedNormal(0, 1, a, b), loc, scale),
    "lognorm": lambda s, loc, scale: affine(positive.LogNormal(_log(scale), s), loc),
    "halfnorm": lambda loc, scale: affine(positive.HalfNormal(scale), loc),
    "halfcauchy": lambda loc, scale: affine(positive.HalfCauchy(scale), loc),
    "expon": lambda loc, scale: affine(positive.Exponential(1 / scale), loc),
    "gamma": lambda a, loc, scale: affine(positive.Gamma(a, 1 / scale), loc),
    "chi2": lambda df, loc, scale: affine(positive.Gamma(df / 2, 0.5 / scale), loc),
    "invgamma": lambda a, loc, scale: affine(positive.InverseGamma(a, scale), loc),
    "poisson": lambda mu, loc, _: affine(discrete.Poisson(mu), loc),
    "bernoulli": lambda p, loc, _: affine(discrete.Bernoulli(p), loc),
    "binom": lambda n, p, loc, _: affine(discrete.Binomial(n, p), loc),
    "nbinom": lambda n, p, loc, _: affine(discrete.NegativeBinomial(n, p), loc),
    "geom": lambda p, loc, _: affine(discrete.NegativeBinomial(1, p), loc + 1),
    "randint": lambda low, high, loc, _: affine(discrete.DiscreteUniform(high - low), loc + low),
}
MULTIVARIATE: dict[str, Builder] = {
    "multivariate_normal": lambda d: multivariate.MultivariateNormal(d.mean, d.cov),
    "dirichlet": lambda d: multivariate.Dirichlet(d.alpha),
}


def from_univariate(frozen: Any) -> Distribution:
    """One of SciPy's frozen univariate distributions as our own."""
    law = frozen.dist
    names = [*(law.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1} | dict(zip(names, frozen.args, strict=False)) | frozen.kwds
    *shapes, loc, scale = (stored(given[name]) for name in names)
    built_in = type(law).__module__.startswith("scipy.")
    if built_in and (build := UNIVARIATE.get(type(law).__name__.removesuffix("_gen"))):
        with np.errstate(divide="ignore", invalid="ignore"):  # `check` reports these
            return build(*shapes, loc, scale)
    if traced(shapes):
        raise ModelError(
            f"The shape parameters of scipy.stats.{law.name} cannot depend on other nodes, since "
            "JAX cannot trace SciPy. Use a family from sbi_core, TFP or NumPyro."
        )
    shape = np.broadcast_shapes(*(value.shape for value in shapes))
    return affine(Hosted(law(*shapes), shape=shape), loc, scale)


def from_multivariate(frozen: Any) -> Distribution:
    """One of SciPy's frozen multivariate distributions as our own."""
    name = type(frozen).__name__.removesuffix("_frozen")
    if name not in MULTIVARIATE:
        raise ModelError(
            f"scipy.stats.{name} cannot be a node, since JAX cannot trace it. Use the same "
            "family from TFP or NumPyro."
        )
    return MULTIVARIATE[name](frozen)


def _log(x: Parameter) -> Parameter:
    return jnp.log(x) if traced(x) else np.log(x)


@family
class Hosted(Distribution):
    """A frozen univariate SciPy distribution, which compiled code calls back into."""

    frozen: Any = field(repr=False)

    @property
    def discrete(self) -> bool:
        return hasattr(self.frozen, "logpmf")

    def check(self) -> None:
        if np.isnan(self._bounds).any():
            raise ModelError(f"{self}: SciPy does not allow these parameters.")
        if (getattr(self.frozen.dist, "xk", np.zeros(1)) % 1).any():
            raise ModelError(f"{self}: the values of a discrete distribution must be integers.")

    def __repr__(self) -> str:
        return f"scipy.stats.{self.frozen.dist.name}({', '.join(map(shown, self.frozen.args))})"

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        low, high = np.array(np.broadcast_arrays(*self.frozen.support()), float)
        return low, high

    def _log_density(self, x: Array) -> Array:
        if self.discrete:
            return _on_host(self.frozen.logpmf, x)
        return _with_slope(self.frozen.logpdf, lambda x, _: _on_host(self._density_slope, x), x)

    def _quantile(self, z: Array) -> Array:
        # Each side gets the other's entries at the median, where they are cheap.
        def call(tail: np.ndarray) -> np.ndarray:
            upper = np.signbit(tail)
            above = self.frozen.isf(np.where(upper, -tail, 0.5))
            return np.where(upper, above, self.frozen.ppf(np.where(upper, 0.5, tail)))

        def slope(signed_tail: Array, x: Array) -> Array:
            return jnp.exp(-self.log_prob(self._finished(x)))

        sign, left = tails.fold(z)
        signed_tail = -sign * special.ndtr(left)
        return (
            _on_host(call, signed_tail) if self.discrete else _with_slope(call, slope, signed_tail)
        )

    def _score(self, x: Array) -> Array:
        def call(x: np.ndarray) -> np.ndarray:
            from scipy.special import ndtri

            half_step = self.frozen.pmf(x) / 2 if self.discrete else 0
            lower, upper = self.frozen.cdf(x) - half_step, self.frozen.sf(x) + half_step
            return np.where(lower < upper, ndtri(lower), -ndtri(upper))

        return _with_slope(call, lambda x, z: jnp.exp(self.log_prob(x) - stats.norm.logpdf(z)), x)

    def _density_slope(self, x: np.ndarray) -> np.ndarray:
        """The derivative of the log density, by a central difference within the support."""
        low, high = self._bounds
        step = 1e-5 * np.minimum(np.minimum(x - low, high - x), 1 + abs(x))
        left, right = x - step, x + step
        return np.nan_to_num(
            (self.frozen.logpdf(right) - self.frozen.logpdf(left)) / (right - left)
        )


def _on_host(function: Callable[[np.ndarray], np.ndarray], x: Array) -> Array:
    """An elementwise NumPy function of a traced array, with no derivative.

    Values cross as bytes: the callback's thread is outside any float64 scope, so JAX would
    round floats to float32 there.
    """
    dtype = x.dtype

    def call(raw: Array) -> np.ndarray:
        with np.errstate(all="ignore"):
            result = function(np.array(raw).view(dtype)[..., 0].astype(np.float64))
            return np.array(result, dtype, order="C")[..., None].view(np.uint8)

    raw = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), jnp.uint8)
    result = jax.ShapeDtypeStruct(raw.shape, raw.dtype)
    raw = jax.pure_callback(call, result, raw, vmap_method="expand_dims")
    return jax.lax.bitcast_convert_type(raw, dtype)


def _with_slope(function: Callable, slope: Callable[[Array, Array], Array], x: Array) -> Array:
    """`_on_host`, with the derivative `slope(x, result)`."""
    wrapped: jax.custom_jvp = jax.custom_jvp(lambda x: _on_host(function, x))
    wrapped.defjvps(lambda dx, result, x: slope(x, result) * dx)
    return wrapped(x)
