"""Families whose values are vectors."""

from collections.abc import Iterator
from dataclasses import field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats
from jax.scipy.linalg import solve_triangular

from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.inversion import LOGIT_BETA
from sbi_core.distributions.parameters import (
    SUM_TOLERANCE,
    Parameter,
    Rule,
    finite,
    positive,
    traced,
    vector,
)


def _symmetric(matrix: Parameter) -> Parameter:
    size = abs(matrix.diagonal(0, -2, -1)) ** 0.5
    return abs(matrix - matrix.mT) <= 1e-5 * size[..., None] * size[..., None, :]


def _definite(matrix: Parameter) -> bool:
    try:
        return traced(matrix) or np.linalg.cholesky(matrix) is not None
    except np.linalg.LinAlgError:
        return False


def _triangular(matrix: Parameter) -> Parameter:
    row, column = np.indices(matrix.shape[-2:])
    return (row > column) | ((row == column) & (matrix > 0)) | ((row < column) & (matrix == 0))


@family
class MultivariateNormal(Distribution):
    """Mean `loc`, and either a `covariance` matrix or its lower Cholesky factor `scale_tril`."""

    loc: Parameter = 0.0
    covariance: Parameter = None
    scale_tril: Parameter = field(default=None, kw_only=True)
    alternatives = own_axis = ("covariance", "scale_tril")
    rules = (
        *map(finite, ("loc", "covariance", "scale_tril")),
        Rule(("covariance",), "be symmetric", _symmetric),
        Rule(("covariance",), "be positive definite", _definite),
        Rule(("scale_tril",), "be lower triangular with a positive diagonal", _triangular),
    )
    event_ndim = 1

    @property
    def _factor(self) -> Parameter:
        if self.covariance is None:
            return self.scale_tril
        # NumPy factorises once, at trace time. JAX gives NaN where there is no factor.
        in_numpy = not traced(self.covariance) and _definite(self.covariance)
        return (np if in_numpy else jnp).linalg.cholesky(self.covariance)

    def _faults(self) -> Iterator[str]:
        for name, matrix in self._parameters.items():
            length = (self.shape or matrix.shape or (1,))[-1]
            if name != "loc" and matrix.shape[-2:] != (length, length):
                yield f"{name} must be a {length}×{length} matrix, but has shape {matrix.shape}."
        yield from super()._faults()

    def _log_density(self, x: Array) -> Array:
        log_scales = jnp.log(self._factor.diagonal(0, -2, -1))
        return (stats.norm.logpdf(self._score(x)) - log_scales).sum(-1)

    def _quantile(self, z: Array) -> Array:
        return jnp.einsum("...ij,...j->...i", self._factor, z) + self.loc

    def _score(self, x: Array) -> Array:
        solve = jnp.vectorize(
            lambda a, b: solve_triangular(a, b, lower=True), signature="(n,n),(n)->(n)"
        )
        return solve(self._factor, x - self.loc)


@family
class Dirichlet(Distribution):
    """Proportions that sum to 1, with a mean proportional to `concentration`.

    `z` has one entry fewer than a value: each breaks a beta-distributed share off what is left.
    """

    concentration: Parameter
    rules = (vector("concentration", 2), positive("concentration"))
    event_ndim = 1
    _bounds = (0.0, 1.0)

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.shape[-1] - 1)

    def _contains(self, x: Array) -> Array:
        return super()._contains(x) & (jnp.abs(x.sum(-1) - 1) < SUM_TOLERANCE)

    def _log_density(self, x: Array) -> Array:
        a = self.concentration  # JAX's own Dirichlet density takes no batch of these
        return (special.xlogy(a - 1, x) - special.gammaln(a)).sum(-1) + special.gammaln(a.sum(-1))

    def _quantile(self, z: Array) -> Array:
        y = LOGIT_BETA.quantile(z, *_share_and_rest(self.concentration))
        log_left = jnp.insert(jax.nn.log_sigmoid(-y).cumsum(-1), 0, 0.0, axis=-1)
        return jnp.exp(log_left.at[..., :-1].add(jax.nn.log_sigmoid(y)))

    def _score(self, x: Array) -> Array:
        share, rest = _share_and_rest(x)
        y = jnp.log(share) - jnp.log(rest)
        return LOGIT_BETA.score(y, *_share_and_rest(self.concentration))

    def _draw(self, key: Array) -> Array:
        return jax.random.dirichlet(key, self.concentration, self.shape[:-1])


def _share_and_rest(x: Parameter) -> tuple[Array, Array]:
    """Every entry but the last, and the sum of those after it."""
    return x[..., :-1], x[..., :0:-1].cumsum(-1)[..., ::-1]
