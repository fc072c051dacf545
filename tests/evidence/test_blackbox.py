"""Likelihoods that JAX cannot trace."""

import math

import jax
import numpy as np
import pytest
from scipy import stats

import sbi_core as sc

OFFSET = 1e9  # Beyond float32.
SEEN = []


def log_likelihood(t, data, label):
    SEEN.append(float(t))
    if not OFFSET <= t <= OFFSET + 1 or label != "run":
        raise RuntimeError("called outside the prior")
    return -(((data[0] - t) / 0.05) ** 2) / 2 - math.log(0.05 * math.sqrt(2 * math.pi))


MODEL = sc.Model(t=sc.Uniform(OFFSET, OFFSET + 1), fit=sc.BlackBox(log_likelihood))
BOUND = MODEL.given(data=[OFFSET + 0.4], label="run")


@pytest.mark.parametrize(
    "sampler",
    [sc.importance(), sc.smc(1000), sc.nested(200), sc.slice_sampler(2, 50, jumps=False)],
    ids=["importance", "smc", "nested", "slice"],
)
def test_samplers_without_gradients(sampler):
    posterior = sc.sample(0, BOUND, sampler, 2000)
    assert stats.kstest(posterior["t"] - OFFSET, stats.norm(0.4, 0.05).cdf).statistic < 0.06
    if posterior.log_evidence is not None:
        assert abs(posterior.log_evidence) < 3 * posterior.log_evidence_error


def test_it_is_called_once_for_each_draw_inside_the_prior():
    SEEN.clear()
    posterior = sc.sample(0, BOUND, sc.importance(sc.Model(t=sc.Normal(OFFSET, 1))), 1234)
    posterior.summary()
    assert 300 < len(SEEN) == posterior.details.evaluations < 500


def test_gradient_methods_refuse_it():
    with pytest.raises(sc.ModelError, match=r"'fit' is a BlackBox.*importance\(\)"):
        sc.sample(0, BOUND, sc.nuts())
    with pytest.raises(sc.ModelError, match=r"'fit'.*no gradient.*importance\(\)"):
        jax.grad(BOUND.target().log_density)(np.zeros(1))


def test_an_error_shows_its_cause_and_the_values():
    with pytest.raises(Exception, match=r"RuntimeError: called outside the prior, at .*t=1000"):
        sc.sample(0, BOUND.given(label="other"), sc.importance())
