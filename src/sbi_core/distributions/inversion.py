"""Quantiles without a closed form: the gamma and beta laws, and the families built on them."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy import special, stats

from sbi_core.distributions import tails
from sbi_core.distributions.distribution import family
from sbi_core.distributions.parameters import Parameter

MAX_STEPS = 100


@family
class Law:
    """A law of `y` on the real line, with positive shape parameters.

    Its three functions take `(y, *shapes)`, except that `guess` takes `z` for `y`. The methods
    broadcast, and are differentiable in every argument.
    """

    raw_score: Callable[..., Array]
    log_density: Callable[..., Array]
    guess: Callable[..., Array]

    def score(self, y: Parameter, *shapes: Parameter) -> Array:
        """Φ⁻¹(F(y))."""
        return _run(_score, self, y, *shapes)

    def quantile(self, z: Parameter, *shapes: Parameter) -> Array:
        """The `y` whose score is `z`."""
        reach = 37 if jnp.result_type(float) == jnp.float64 else 12  # Φ underflows beyond
        return _run(_quantile, self, jnp.clip(z, -reach, reach), *shapes)

    def slope(self, z: Array, y: Array, *shapes: Array) -> Array:
        """dz/dy, where `z` is the score of `y`."""
        return jnp.exp(self.log_density(y, *shapes) - stats.norm.logpdf(z))


@partial(jax.jit, static_argnums=(0, 1))
def _run(function: Callable[..., Array], law: Law, *arguments: Parameter) -> Array:
    return function(law, *jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in arguments)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _score(law: Law, y: Array, *shapes: Array) -> Array:
    return law.raw_score(y, *shapes)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantile(law: Law, z: Array, *shapes: Array) -> Array:
    """Newton's method on the score, bisecting whenever a step leaves the bracket."""
    tolerance = jnp.finfo(z.dtype).eps ** 0.5  # the step after it squares the error

    def step(state: tuple) -> tuple:
        y, low, high, _, count = state
        reached = law.raw_score(y, *shapes)
        error = reached - z
        low, high = jnp.where(error < 0, y, low), jnp.where(error > 0, y, high)
        newton = y - error / law.slope(reached, y, *shapes)
        middle = jnp.sinh((jnp.arcsinh(low) + jnp.arcsinh(high)) / 2)
        y = jnp.where((newton >= low) & (newton <= high), newton, middle)
        return y, low, high, error, count + 1

    def unfinished(state: tuple) -> Array:
        return (jnp.abs(state[3]) > tolerance).any() & (state[4] < MAX_STEPS)

    far = jnp.full_like(z, 1e15)
    y, _, _, error, _ = jax.lax.while_loop(
        unfinished, step, (law.guess(z, *shapes), -far, far, far, 0)
    )
    return jnp.where(jnp.isnan(error), jnp.nan, y)


def _shape_effect(law: Law, y: Array, shapes: list[Array], tangents: list[Array]) -> Array:
    """The score's tangent at fixed `y`. JAX has none for the beta law, so take differences."""
    step = float(jnp.finfo(y.dtype).eps) ** (1 / 3)
    effect = jnp.zeros_like(y)
    for i, tangent in enumerate(tangents):
        if not isinstance(tangent, SymbolicZero):
            pair = jnp.stack([shapes[i] * (1 + step), shapes[i] * (1 - step)])
            above, below = law.score(y, *shapes[:i], pair, *shapes[i + 1 :])
            effect += (above - below) / (2 * step * shapes[i]) * tangent
    return effect


def _score_jvp(law: Law, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (y, *shapes), (dy, *dshapes) = primals, tangents
    z = _score(law, y, *shapes)
    direct = 0 if isinstance(dy, SymbolicZero) else law.slope(z, y, *shapes) * dy
    return z, direct + _shape_effect(law, y, shapes, dshapes)


def _quantile_jvp(law: Law, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The implicit function theorem, applied to score(y, shapes) = z."""
    (z, *shapes), (dz, *dshapes) = primals, tangents
    y = _quantile(law, z, *shapes)
    direct = 0 if isinstance(dz, SymbolicZero) else dz
    return y, (direct - _shape_effect(law, y, shapes, dshapes)) / law.slope(z, y, *shapes)


_score.defjvp(_score_jvp, symbolic_zeros=True)
_quantile.defjvp(_quantile_jvp, symbolic_zeros=True)


def _underflows(y: Array) -> Array:
    """Whether exp(y) is so small that a tail is the first term of its series."""
    return y < jnp.log(jnp.finfo(y.dtype).tiny) / 2


def _gamma_score(y: Array, a: Array) -> Array:
    series = a * y - special.gammaln(a + 1)
    x = jnp.exp(y)
    lower = jnp.where(_underflows(y), jnp.exp(series), special.gammainc(a, x))
    upper = jnp.where(_underflows(y), -jnp.expm1(series), special.gammaincc(a, x))
    return tails.score(lower, upper)


def _gamma_guess(z: Array, a: Array) -> Array:
    """The larger of Wilson and Hilferty's cube and the lower tail's asymptote."""
    root = jnp.maximum(1 - 1 / (9 * a) + z / (3 * jnp.sqrt(a)), 0)
    asymptote = (jnp.log(special.ndtr(z)) + special.gammaln(a + 1)) / a
    return jnp.maximum(jnp.log(a) + 3 * jnp.log(root), asymptote)


def _beta_log_density(y: Array, a: Array, b: Array) -> Array:
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    return a * jax.nn.log_sigmoid(y) + b * jax.nn.log_sigmoid(-y) - log_beta


def _beta_score(y: Array, a: Array, b: Array) -> Array:
    mirror = y > jnp.log((a + 1) / (b + 1))  # work from the nearer end, where digits survive
    y, a, b = jnp.where(mirror, -y, y), jnp.where(mirror, b, a), jnp.where(mirror, a, b)
    series = jnp.exp(_beta_log_density(y, a, b)) / a
    tail = jnp.where(_underflows(y), series, special.betainc(a, b, jax.nn.sigmoid(y)))
    return jnp.where(mirror, -1, 1) * special.ndtri(tail)


LOG_GAMMA = Law(_gamma_score, lambda y, a: a * y - jnp.exp(y) - special.gammaln(a), _gamma_guess)
"""The law of log x for x ~ Gamma(a, 1)."""

LOGIT_BETA = Law(
    _beta_score, _beta_log_density, lambda z, a, b: jnp.log(a / b) + z * jnp.sqrt(1 / a + 1 / b)
)
"""The law of logit x for x ~ Beta(a, b)."""
