import numpy as np
import pytest

import sbi_core as sc
from sbi_core.posterior.posterior import Draws


@pytest.fixture(scope="session")
def report():
    """A small checked fit in rounds, with names that markup would swallow."""
    model = sc.Model(
        t=sc.Node(sc.Normal(0, 1), unit="<i>$^$"),
        **{"=<b>$_$": lambda t: -2 * t},
        y=sc.Node(
            sc.Simulator(lambda rng, t: rng.normal(t, 1, 3)), unit="m", coords={"day": [2, 4, 8]}
        ),
    )
    bound, estimator = model.given(y=[0.5, 1.0, 1.5]), sc.npe(members=1, steps=100)
    posterior = sc.run_sequential(0, bound, estimator, rounds=2, simulations=300, draws=500)
    return sc.check(1, posterior, 90)


@pytest.fixture(scope="session")
def posterior_of():
    """The posterior of a model without data, which is its prior, as four chains."""

    def make(**nodes):
        model = sc.Model(**nodes)
        z = np.random.default_rng(0).normal(size=(4, 500, model.target().space.size))
        return sc.Posterior(model, model.target(), Draws(z, "test"), 2000, None)

    return make
