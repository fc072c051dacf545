"""Nested sampling against exact evidence, on modes and on plateaus."""

import jax.numpy as jnp
import numpy as np
import pytest

import sbi_core as sc
from benchmarks import integrals

MODEL = sc.Model(
    t=sc.Uniform(-0.5, 0.5, shape=2),
    fit=lambda t, smooth: sc.Factor(
        jnp.where(smooth, integrals.two_modes(t), jnp.log((abs(t) < 0.15).all() * (1 + (t[0] > 0))))
    ),
)


def test_two_modes():
    posterior = sc.sample(0, MODEL.given(smooth=np.ones(1)), sc.nested())
    assert abs(posterior.log_evidence) < 3 * posterior.log_evidence_error < 0.3
    assert (posterior["t"][:, 0] > 0).mean() == pytest.approx(0.7, abs=0.08)
    assert 1000 < posterior.ess()["t"][0] < 5000 and posterior.problems == []


def test_error_bars_match_the_scatter_on_plateaus():
    runs = [sc.sample(seed, MODEL.given(smooth=np.zeros(1)), sc.nested()) for seed in range(30)]
    scores = [(run.log_evidence - np.log(0.135)) / run.log_evidence_error for run in runs]
    assert abs(np.mean(scores)) < 0.6 and 0.6 < np.std(scores) < 1.4
    assert np.mean([run["t"][:, 0] > 0 for run in runs]) == pytest.approx(2 / 3, abs=0.04)


def test_too_few_live_points_are_refused():
    model = sc.Model(t=sc.Normal(0, 1, shape=20), fit=lambda t: sc.Factor(t.sum()))
    with pytest.raises(sc.ModelError, match="needs live=100"):
        sc.sample(0, model, sc.nested(live=50))
