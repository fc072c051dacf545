"""What is proved about a model, and what rightly is not. Nothing here compiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from jax.scipy.signal import convolve, fftconvolve

import sbi_core as sc
from sbi_core.samplers.gibbs import suits
from sbi_core.samplers.gibbs.structure import Structure

A = np.random.default_rng(0).normal(size=(4, 4))
Y, INDEX = np.arange(4.0), np.array([0, 0, 1, 1])


def structure(**nodes):
    return Structure(sc.Model(**nodes).given(y=Y).target().space)


def looped(step, x):
    return jax.lax.fori_loop(0, 3, lambda _, state: step(*state), (x, jnp.ones(4)))[1]


def sparse(x):
    return BCOO((jnp.ones(4), jnp.stack([INDEX, INDEX], 1)), shape=(4, 4)) @ x


LINEAR = {
    "matrix": lambda x: A @ x / 3 + 1,
    "index": lambda x: x[INDEX].at[0].add(x.mean()) - jnp.roll(x, 1).cumsum(),
    "convolution": lambda x: convolve(jnp.pad(x, 1, "wrap"), A[0, :3], "valid"),
    "fft": lambda x: fftconvolve(x, A[0, :3], "same"),
    "choice": lambda x: jnp.where(Y > 1, x, 2.0),
    "solve": lambda x: jnp.linalg.solve(A, x),
    "loop": lambda x: looped(lambda a, b: (A @ b, a + b), x),
    "sparse": sparse,
}
NONLINEAR = {
    "far clip": lambda x: jnp.clip(x, -1e9, 1e9),
    "square": lambda x: x * x,
    "absolute": jnp.abs,
    "reciprocal": lambda x: 1 / x,
    "threshold": lambda x: jnp.where(x > 1e9, 0, x),
    "rounding": lambda x: x.astype(int) * 1.0,
    "hidden slope": jax.lax.stop_gradient,
    "matrix of a solve": lambda x: jnp.linalg.solve(A + jnp.diag(x), Y),
    "product in a later turn": lambda x: looped(lambda a, b: (a, a * b), x),
}


@pytest.mark.parametrize("name", [*LINEAR, *NONLINEAR])
def test_linearity(name):
    forward = (LINEAR | NONLINEAR)[name]
    found = structure(x=sc.Flat(shape=4), mean=lambda x: forward(x), y=lambda mean: sc.Normal(mean))
    assert found.is_linear(["x"]) == (name in LINEAR)


@pytest.mark.parametrize(
    "prior, child, conjugate",
    [
        (sc.Gamma(1), lambda d: sc.Normal(Y, d**-0.5), True),
        (sc.Gamma(1), lambda d: sc.Normal(Y, precision=d), True),
        (sc.Gamma(1), lambda d: sc.Normal(Y, 1 / jnp.sqrt(2 * d * (1 + Y))), True),
        (sc.Gamma(1), lambda d: sc.MultivariateNormal(Y, np.eye(4) / d), True),
        (sc.Exponential(1), lambda d: sc.Smooth(precision=d, shape=4), True),
        (sc.Gamma(1), lambda d: sc.EdgePreserving(rate=d, shape=4), True),
        (sc.InverseGamma(2), lambda d: sc.Normal(Y, jnp.sqrt(d)), True),
        (sc.Gamma(1, shape=2), lambda d: sc.Normal(Y, d[INDEX] ** -0.5), True),
        (sc.Gamma(1), lambda d: sc.Normal(Y, 1 / d), False),
        (sc.Gamma(1), lambda d: sc.Normal(Y, (d + 1e-12) ** -0.5), False),
        (sc.Gamma(1), lambda d: sc.Normal(Y, jnp.minimum(d, 1e9) ** -0.5), False),
        (sc.Gamma(1), lambda d: sc.Normal(Y + d, d**-0.5), False),
        (sc.Gamma(1), lambda d: sc.StudentT(3, Y, d**-0.5), False),
        (sc.Gamma(1), lambda d: sc.Normal(Y, jnp.where(Y > 1, d**-0.5, 1)), False),
        (sc.Gamma(1, shape=2), lambda d: sc.Normal(Y, (d[0] * d[1]) ** -0.25), False),
        (sc.LogNormal(), lambda d: sc.Normal(Y, d**-0.5), False),
    ],
)
def test_conjugacy(prior, child, conjugate):
    assert structure(d=prior, y=child).is_conjugate("d") == conjugate


def test_blocks_are_jointly_linear():
    normals = dict.fromkeys("abc", sc.Normal())
    found = structure(**normals, y=lambda a, b, c: sc.Normal(a * b * Y + c))
    assert found.linear_blocks("abc") == [("a", "c"), ("b",)]


@pytest.mark.parametrize(
    "child, expected",
    [
        (lambda x, s: sc.Normal(A @ x, jnp.sqrt(s**2 + 0.1) * (1 + Y)), True),
        (lambda x, s: sc.Normal(A @ x, s + Y), False),
        (lambda x, s: sc.Normal(s * x), False),
        (lambda x, s: sc.Normal(jnp.exp(x), s), False),
    ],
)
def test_suits_a_field_that_can_be_integrated_out(child, expected):
    model = sc.Model(s=sc.HalfNormal(), x=sc.Normal(shape=4), y=child)
    assert suits(model.given(y=Y).target()) == expected


def test_refusals_name_the_variable():
    model = sc.Model(rate=sc.Normal(), y=lambda rate: sc.Normal(jnp.exp(rate))).given(y=1.0)
    for sampler, message in [
        (sc.gibbs(rate=sc.steps.gaussian()), "'rate' is not provably linear"),
        (sc.gibbs(rate=sc.steps.conjugate()), "'rate' is not provably one gamma"),
        (sc.gibbs(rates=sc.steps.nuts()), "Did you mean 'rate'"),
    ]:
        with pytest.raises(sc.ModelError, match=message):
            sc.sample(0, model, sampler)
    counts = sc.Model(n=sc.Poisson(3), y=lambda n: sc.Normal(n)).given(y=1.0)
    with pytest.raises(sc.ModelError, match="'n' is discrete"):
        sc.sample(0, counts, sc.gibbs())
    with pytest.raises(sc.SbiError, match="takes a step"):
        sc.gibbs(rate=sc.nuts())
