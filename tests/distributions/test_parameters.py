"""Construction, shapes and the refusal of impossible parameters."""

import pickle
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

import sbi_core.distributions as sd
from sbi_core.errors import ModelError


@pytest.mark.parametrize(
    ("ours", "shape", "text"),
    [
        (sd.Normal(np.zeros(3), 1), (3,), "Normal(loc=[0, 0, 0], scale=1)"),
        (
            sd.Normal(np.zeros((9, 1)), 1).expand((9, 2)),
            (9, 2),
            "Normal(loc=<9×1 array>, scale=1, shape=(9, 2))",
        ),
        (
            sd.Uniform(1e9, 1e9 + 1, shape=2),
            (2,),
            "Uniform(low=1000000000, high=1000000001, shape=(2,))",
        ),
        (sd.Gamma(shape=2.0, rate=3.0), (), "Gamma(concentration=2, rate=3)"),
        (sd.Categorical(logits=np.zeros((4, 3))), (4,), "Categorical(logits=<4×3 array>)"),
        (
            sd.MultivariateNormal(0, np.eye(3)),
            (3,),
            "MultivariateNormal(loc=0, covariance=<3×3 array>)",
        ),
    ],
)
def test_shape_and_repr_survive_pickling(ours, shape, text):
    ours = pickle.loads(pickle.dumps(ours))
    ours.check()
    assert (ours.shape, repr(ours)) == (shape, text)


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        (sd.Normal(0, -1), "Normal: scale must be positive and finite, but scale = -1."),
        (sd.Normal([0, np.nan], 1), "loc[1] = nan"),
        (sd.Normal(np.zeros(3), np.ones(2)), "loc has shape (3,), scale has shape (2,)"),
        (sd.Normal(np.zeros(3), 1, shape=4), "shape=(4,)"),
        (sd.Uniform(1, 0), "low < high, but low = 1 and high = 0"),
        (sd.Uniform(0, [1, 0]), "low[1] = 0 and high[1] = 0"),
        (sd.Uniform(0, np.inf), "high = inf"),
        (sd.Flat(np.nan), "low = nan"),
        (sd.Gamma(shape=(3,), rate=1), "concentration is missing"),
        (sd.Bernoulli(1.5), "probs = 1.5"),
        (sd.Bernoulli(0.5, logits=0), "exactly one of probs and logits"),
        (sd.NegativeBinomial(3), "exactly one of probs and mean"),
        (sd.Binomial(2.5, 0.5), "n = 2.5"),
        (sd.Poisson(-1), "rate = -1"),
        (sd.Categorical([0.5, 0.6]), "sum to 1, but probs = [0.5, 0.6]"),
        (sd.Categorical(1.0), "vector"),
        (sd.Dirichlet([1, 0]), "concentration[1] = 0"),
        (sd.MultivariateNormal(0, [[1, 2], [2, 1]]), "positive definite"),
        (sd.MultivariateNormal(0, [[1, 0.5], [0, 1]]), "symmetric"),
        (sd.MultivariateNormal(0, scale_tril=[[1, 0.5], [0, 1]]), "lower triangular"),
        (sd.MultivariateNormal([0, 0], [1, 1]), "2×2 matrix"),
    ],
)
def test_check_names_the_parameter_and_its_value(ours, message):
    with pytest.raises(ModelError, match=re.escape(message)):
        ours.check()


def test_a_distribution_is_not_a_parameter():
    with pytest.raises(ModelError, match="lambda parent"):
        sd.Normal(sd.Normal(0, 1), 1)


def test_impossible_traced_parameters_give_nan_entry_by_entry():
    @jax.jit
    def run(x, key):
        normal, counts = sd.Normal(0, [x, -x]), sd.Poisson([x, -x])
        normal.check()
        results = normal.sample(key), normal.from_latent(0), normal.log_prob(0), counts.log_prob(1)
        return results, counts.sample(key)

    floats, counts = run(1.0, jax.random.key(0))
    assert np.isnan(floats).tolist() == [[False, True]] * 4
    assert counts[0] >= 0 and counts[1] == np.iinfo(np.int64).min


def test_building_distributions_starts_and_imports_nothing():
    script = """
import sys, jax, sbi_core.distributions as sd
for d in sd.Gamma(2, rate=3), sd.MultivariateNormal(0, [[1]]), sd.Categorical([1]), sd.Flat():
    d.check(), repr(d), d.latent_shape, sd.as_distribution(d)
assert sd.as_distribution([1.0]) is None
assert not jax.config.jax_enable_x64 and not jax._src.xla_bridge.backends_are_initialized()
print({"distrax", "numpyro", "tensorflow_probability", "scipy.stats"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "set()\n", result.stderr


@pytest.mark.parametrize("scopes", [(False, True), (True, False)])
def test_one_distribution_serves_both_precisions(scopes):
    ours, z = sd.Normal([0.1, 0.2], [1, 2]), np.array([0.3, 0.7])
    compiled = jax.jit(lambda: ours.from_latent(z))  # alive throughout, as JAX's memory is
    for x64 in scopes:
        with jax.enable_x64(x64):
            for x in compiled(), ours.from_latent(z):
                assert x.dtype == (np.float64 if x64 else np.float32)
                np.testing.assert_allclose(x, [0.4, 1.6], rtol=4 * np.finfo(x.dtype).eps)
