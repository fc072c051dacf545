"""The correlated field against its covariance matrix, written out."""

import jax
import numpy as np
import pytest
from scipy import stats

import sbi_core as sc
from sbi_core.runtime.execution import float64


@pytest.mark.parametrize(
    ("shape", "spacing"), [((7,), 1), ((4, 5), [0.5, 2]), ((3, 2, 4), 0.1)], ids=str
)
@float64
def test_a_matern_field_has_its_covariance(shape, spacing):
    options = {"cutoff": 0.2, "offset": 3, "offset_scale": 0.7, "spacing": spacing}
    field, size = sc.CorrelatedField(1.5, -3, **options, shape=shape), np.prod(shape)
    places = np.indices(shape).reshape(len(shape), -1).T * spacing
    axes = map(np.fft.fftfreq, shape, np.broadcast_to(spacing, len(shape)))
    k = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(size, -1)[1:]
    power = (0.2**2 + (k**2).sum(1)) ** -1.5
    waves = np.cos(2 * np.pi * (places[:, None] - places) @ k.T)
    covariance = 0.7**2 + 1.5**2 * waves @ power / power.sum()

    @jax.jit
    def figures(z):
        values = field.from_latent(z)
        return values, field.to_latent(values), field.log_prob(values)

    units = np.eye(size).reshape(size, *shape)
    values, back, log_probs = jax.device_get(figures(units))
    root = values.reshape(size, size) - 3
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-12)
    np.testing.assert_allclose(back, units, atol=1e-12)
    np.testing.assert_allclose(log_probs, stats.multivariate_normal(cov=covariance).logpdf(root))


@pytest.mark.parametrize(("curve", "order"), [("bends", 2), ("jumps", 1)])
@float64
def test_the_spectrum_strays_by_a_wiener_process_tied_at_both_ends(curve, order):
    def log_power(kicks):
        return jax.numpy.log(sc.CorrelatedField(1, 0, **{curve: kicks}, shape=128).spectrum()[1])

    strays = np.asarray(jax.jit(jax.jacfwd(log_power))(np.zeros(41 - order)))
    strays, span = strays - strays[0], np.log(64)
    np.testing.assert_allclose(strays[-1], 0, atol=1e-12)
    midway = span**3 / 48 if order == 2 else span / 4
    assert (strays[7] ** 2).sum() == pytest.approx(midway, rel=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one to three lengths"),
        ({"shape": (2, 2, 2, 2)}, "one to three lengths"),
        ({"shape": 4, "slope": np.ones(4)}, "slope must be one number"),
        ({"shape": 4, "bends": 1}, "bends must be a vector"),
        ({"shape": 4, "spacing": 0}, "spacing must be positive"),
        ({"shape": 4, "fluctuations": -1}, "fluctuations must be positive"),
    ],
)
def test_an_impossible_field_is_refused(options, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.Model(field=sc.CorrelatedField(**options))
