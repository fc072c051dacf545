"""What is saved comes back the same, with or without the model's code."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sbi_core as sc
from sbi_core.estimators.estimator import Surrogate
from sbi_core.estimators.summaries import Linear, Responsive, Summarised

OBSERVED = {"y": [0.5, 1.0], "count": 2}


def run(rng, t, gain):
    if t > 1.8:
        raise ValueError("too large")
    return {"y": rng.normal(gain * t, 1, 2), "count": rng.poisson(2)}


def model_with(simulator=run, scale=1, gain=1.0):
    t = sc.Node(sc.Normal(0, scale), unit="m")
    return sc.Model(t=t, twice=lambda t: 2 * t, run=sc.Simulator(simulator)).given(gain=gain)


class Gaussian(nn.Module):
    size: int
    stretch: float = 1.0

    @nn.compact
    def __call__(self, context):
        mean, log_sd = jnp.split(nn.Dense(2 * self.size)(context) / 10, 2)
        return mean, self.stretch * jnp.exp(log_sd)

    def log_prob(self, x, context):
        return jax.scipy.stats.norm.logpdf(x, *self(context)).sum()

    def sample(self, key, context):
        mean, sd = self(context)
        return mean + sd * jax.random.normal(key, mean.shape, mean.dtype)


MODEL = model_with()
SMALL = sc.npe(sc.mixture_flow(8, 0, 4, 2), steps=25)


@pytest.fixture(scope="module")
def data():
    return sc.simulate(0, MODEL, 300)


@pytest.fixture(scope="module")
def fitted(data):
    return sc.fit(1, MODEL, data, SMALL)


def reloaded(result, folder, *model, **options):
    result.save(folder / "saved")
    return sc.load(folder / "saved", *model, **options)


def draws_of(fit):
    return sc.sample(2, fit.given(**OBSERVED), draws=100)


def assert_same(loaded, posterior):
    assert list(loaded) == list(posterior) and repr(loaded) == repr(posterior)
    pd.testing.assert_frame_equal(loaded.summary(), posterior.summary(), check_exact=True)
    for attribute in (
        "chains",
        "z",
        "notes",
        "problems",
        "log_evidence",
        "pareto_k",
        "divergences",
    ):
        np.testing.assert_equal(getattr(loaded, attribute), getattr(posterior, attribute))
    np.testing.assert_equal((loaded.ess(), loaded.rhat()), (posterior.ess(), posterior.rhat()))


def test_a_new_process_draws_the_same_without_the_model(fitted, tmp_path):
    fitted.save(tmp_path / "fit")
    script = (
        "import sbi_core as sc\n"
        f"sc.sample(2, sc.load('fit').given(**{OBSERVED}), draws=100).save('posterior')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    theirs, ours = sc.load(tmp_path / "posterior", MODEL), draws_of(fitted)
    np.testing.assert_array_equal(theirs["t"], ours["t"])
    assert theirs.problems == ours.problems != []
    np.testing.assert_array_equal(np.load(tmp_path / "posterior")["chains/t"][0, :100], ours["t"])


def test_only_the_model_can_simulate_and_derive(fitted, tmp_path):
    bare = reloaded(fitted, tmp_path)
    assert repr(bare) == repr(fitted) and list(draws_of(bare)) == ["t"]
    with pytest.raises(sc.SimulationError, match=r"'(run|twice)'.*sc\.load\(path, model=model\)"):
        sc.simulate(0, bare.model, 10)
    whole, posterior = draws_of(reloaded(fitted, tmp_path, MODEL)), draws_of(fitted)
    assert_same(whole, posterior)
    np.testing.assert_equal(whole.predict(0, 5)["y"], posterior.predict(0, 5)["y"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_with(scale=2), "another prior for 't'"),
        (model_with(gain=2.0), "another value of 'gain'"),
        (model_with(lambda rng, t, gain: run(rng, t, gain)), "other code.*'run'.*edited=True"),
        (sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(run)), "another graph"),
    ],
)
def test_another_model_is_refused(fitted, tmp_path, model, message):
    with pytest.raises(sc.ModelError, match=message):
        reloaded(fitted, tmp_path, model)


def test_a_prior_that_is_code_is_asked_for_and_checked(tmp_path):
    def model(prior):
        return sc.Model(t=prior, run=sc.Simulator(run)).given(gain=1.0, shift=np.abs)

    own = model(lambda shift: sc.Normal(shift(0), 1))
    fit = sc.fit(1, own, sc.simulate(0, own, 300), SMALL)
    with pytest.raises(sc.ModelError, match=r"needs 't'.*model=model"):
        reloaded(fit, tmp_path)
    reworded = model(lambda shift: sc.Normal(shift(0.0), scale=1))
    assert_same(draws_of(reloaded(fit, tmp_path, reworded, edited=True)), draws_of(fit))
    with pytest.raises(sc.ModelError, match="other values of 't'"):
        reloaded(fit, tmp_path, model(lambda shift: sc.Normal(1, 1)), edited=True)
    with pytest.raises(sc.ModelError, match="definition of 't'"):
        draws_of(reloaded(draws_of(fit), tmp_path).fitted)


def test_an_own_network_is_asked_for_and_checked(data, tmp_path):
    fit = sc.fit(1, MODEL, data, sc.npe(Gaussian, steps=25))
    with pytest.raises(sc.ModelError, match=r"Gaussian.*network=network"):
        reloaded(fit, tmp_path)
    for other in (lambda size: Gaussian(size, 2.0), sc.maf()):
        with pytest.raises(sc.ModelError, match="this is another"):
            reloaded(fit, tmp_path, network=other)
    bare = reloaded(draws_of(fit), tmp_path)
    assert_same(
        draws_of(reloaded(bare.fitted, tmp_path, network=Gaussian)),
        draws_of(reloaded(fit, tmp_path, network=Gaussian)),
    )
    assert_same(draws_of(reloaded(fit, tmp_path, MODEL, network=Gaussian)), draws_of(fit))


@pytest.mark.parametrize("reduction", [Responsive(), Linear(correlated=True)])
def test_a_fit_on_summaries(data, tmp_path, reduction):
    fit = sc.fit(1, MODEL, data, Summarised(sc.npe(Gaussian, steps=25), reduction))
    assert_same(draws_of(reloaded(fit, tmp_path, MODEL, network=Gaussian)), draws_of(fit))


def test_an_own_estimator_cannot_be_saved_but_its_posterior_can(fitted, data, tmp_path):
    target, losses = fitted.surrogate
    fit = sc.fit(1, MODEL, data, lambda *_: Surrogate(lambda x: target(x), losses))
    with pytest.raises(sc.SbiError, match="is code"):
        fit.save(tmp_path / "fit")
    np.testing.assert_equal(reloaded(draws_of(fit), tmp_path).chains, draws_of(fitted).chains)


@pytest.mark.slow
def test_rounds_of_a_likelihood_with_failures(tmp_path):
    estimator = sc.nle(sc.mixture_flow(8, 0, 4, 2), steps=25)
    posterior = sc.run_sequential(0, MODEL.given(**OBSERVED), estimator, sc.smc(200), 2, 300, 200)
    loaded = reloaded(posterior, tmp_path)
    assert_same(loaded, posterior)
    assert_same(loaded.rounds[0].posterior, posterior.rounds[0].posterior)
    assert loaded.fitted is loaded.rounds[-1].fitted
    again = [sc.sample(1, result.fitted, result.sampler, 200) for result in (loaded, posterior)]
    np.testing.assert_array_equal(again[0]["t"], again[1]["t"])
    with pytest.raises(sc.ObservationError, match="made in rounds"):
        sc.sample(0, loaded.fitted.given(count=3))


KNOWN = sc.Model(
    level=sc.Normal(0, 1),
    t=sc.Node(lambda level: sc.Normal(level, 1, shape=2), "m", {"side": ["left", "right"]}),
    total=lambda t: t.sum(),
    y=lambda t: sc.Normal(t, 2),
).given(y=[1.0, 0.0])
SLOW = [sc.nuts(), sc.slice_sampler(), sc.smc(), sc.nested(), sc.geovi(), sc.laplace(), sc.mode()]
SLOW += [sc.mgvi(), sc.svi(sc.guides.flow()), sc.svi(sc.guides.point()), None]


@pytest.mark.parametrize(
    "sampler",
    [
        *(sc.importance(), sc.gibbs(), sc.svi()),
        *(pytest.param(sampler, marks=pytest.mark.slow) for sampler in SLOW),
    ],
    ids=lambda sampler: type(sampler).__name__,
)
def test_the_posterior_of_any_sampler_needs_no_code(sampler, tmp_path):
    posterior = sc.sample(0, KNOWN, sampler, 400)
    loaded = reloaded(reloaded(posterior, tmp_path), tmp_path)
    assert_same(loaded, posterior)
    assert (repr(loaded.details), repr(loaded.sampler)) == (
        repr(posterior.details),
        repr(posterior.sampler),
    )
    if posterior.raw.weighted_z is not None:
        np.testing.assert_equal(loaded.weighted, posterior.weighted)
    if hasattr(posterior.details, "sample"):
        guide = reloaded(loaded, tmp_path, KNOWN).details
        np.testing.assert_equal(guide.sample(1, 5), posterior.details.sample(1, 5))


def test_a_loaded_posterior_plots_and_asks_for_the_model_where_it_needs_one(tmp_path):
    posterior = sc.sample(0, KNOWN, sc.importance(), 400)
    loaded = reloaded(posterior, tmp_path)
    assert len(loaded.plot().axes) == len(posterior.plot().axes)
    assert list(loaded.model.coords("t", (2,))["side"]) == ["left", "right"]
    assert repr(sc.bayes_factor(loaded, posterior)) == repr(sc.bayes_factor(posterior, posterior))
    for use in (loaded.region, lambda: loaded.predict(0), lambda: sc.sample(0, loaded.model)):
        with pytest.raises(sc.ModelError, match="model=model"):
            use()
    assert reloaded(loaded, tmp_path, KNOWN).region().level == posterior.region().level


def test_data_and_stores_load_too(data, tmp_path):
    np.testing.assert_equal(reloaded(data, tmp_path).values, data.values)
