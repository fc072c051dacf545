"""Training that resumes, goes on from a fit, streams from a store, and spreads over devices."""

import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import sbi_core as sc
from sbi_core.estimators import sources, training
from sbi_core.estimators.baseline import Baseline
from sbi_core.estimators.density import _split
from sbi_core.estimators.scratch import blocks, spilled
from sbi_core.estimators.summaries import Linear, Responsive, Summarised
from sbi_core.simulation.store import checkpoints


class Gaussian(nn.Module):
    size: int

    @nn.compact
    def __call__(self, context):
        features = jax.numpy.concatenate([context, context**2])
        zeros = nn.initializers.zeros
        mean, log_sd = nn.Dense(2 * self.size, kernel_init=zeros)(features).reshape(2, -1)
        return mean, jax.numpy.exp(log_sd)

    def log_prob(self, x, context):
        return jax.scipy.stats.norm.logpdf(x, *self(context)).sum()

    def sample(self, key, context):
        mean, sd = self(context)
        return mean + sd * jax.random.normal(key, mean.shape, mean.dtype)


def simulator(rng, t):
    return rng.normal(t[:, None], 1, (len(t), 3))


MODEL = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(simulator, batched=True))
OPTIONS = {"steps": 200, "batch_size": 64, "optimizer": optax.sgd(0.02), "patience": 1}
NPE, NLE = sc.npe(Gaussian, **OPTIONS), sc.nle(Gaussian, **OPTIONS)
DATA = sc.simulate(0, MODEL, 1000)


def weights(fitted):
    return jax.device_get(fitted.surrogate.target.density.weights)


def assert_exact(fitted, tolerance=0.08):
    """The posterior at y = (1, 1, 0) is N(0.5, 0.5²), here by quadrature."""
    z = np.linspace(-3, 4, 300)
    density = np.exp(np.add(*fitted.given(y=[1, 1, 0]).target().score_rows(z[:, None])))
    mean = np.average(z, weights=density)
    sd = np.average((z - mean) ** 2, weights=density) ** 0.5
    assert (mean, sd) == pytest.approx((0.5, 0.5), abs=tolerance)


@pytest.fixture
def chunks(monkeypatch):
    """Every chunk of training is saved and counted, and the one numbered `stop` is interrupted."""

    class Chunks:
        taken, stop = 0, None

    def counted():
        Chunks.taken += 1
        if Chunks.taken == Chunks.stop:
            Chunks.taken = Chunks.stop = 0
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    monkeypatch.setattr(training, "checkpoint", counted)
    return Chunks


def test_a_short_fit_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 1e6)
    sc.fit(1, MODEL, DATA, NPE, store=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_fit_resumes_to_the_same_result(tmp_path, chunks):
    chunks.stop = 6
    with pytest.raises(KeyboardInterrupt):
        sc.fit(1, MODEL, DATA, NPE, store=tmp_path)
    resumed, again = (sc.fit(1, MODEL, DATA, NPE, store=tmp_path) for _ in range(2))
    assert chunks.taken == 3
    unbroken = sc.fit(1, MODEL, DATA, NPE)
    for fit in (resumed, again):
        np.testing.assert_equal((weights(fit), fit.losses), (weights(unbroken), unbroken.losses))

    (file,) = tmp_path.glob("checkpoints/*")
    file.write_bytes(file.read_bytes()[:-50])
    with pytest.raises(sc.StoreError, match=rf"{file.name} is truncated.*Delete it"):
        sc.fit(1, MODEL, DATA, NPE, store=tmp_path)


def test_other_work_does_not_find_a_checkpoint(tmp_path, chunks):
    slower = sc.npe(Gaussian, **OPTIONS | {"optimizer": optax.sgd(0.01)})
    calls = [
        (1, DATA, NPE),
        (2, DATA, NPE),
        (1, sc.simulate(1, MODEL, 1000), NPE),
        (1, DATA, slower),
    ]
    for done, (seed, data, estimator) in zip(count(1), calls):
        sc.fit(seed, MODEL, data, estimator, store=tmp_path)
        assert chunks.taken == 8 * done


def test_rounds_resume_their_training_and_can_be_saved(tmp_path, chunks):
    def run(store):
        bound = MODEL.given(y=[1, 1, 0])
        return sc.run_sequential(0, bound, NPE, None, 2, 1000, 500, store)

    unbroken, total = run(None), chunks.taken
    chunks.taken, chunks.stop = 0, total - 1
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "store")
    np.testing.assert_array_equal(run(tmp_path / "store").z, unbroken.z)
    assert chunks.taken == 2

    unbroken.save(tmp_path / "posterior")
    loaded = sc.load(tmp_path / "posterior", network=Gaussian)
    assert loaded.fitted is loaded.rounds[-1].fitted and repr(loaded) == repr(unbroken)
    np.testing.assert_array_equal(*(sc.sample(1, p.fitted).z for p in (loaded, unbroken)))


@pytest.mark.parametrize("estimator", [NPE, NLE, Summarised(NPE, Responsive())], ids=repr)
def test_training_goes_on_from_a_saved_fit(estimator, tmp_path):
    sc.fit(1, MODEL, sc.simulate(0, MODEL, 100), estimator).save(tmp_path / "fit")
    initial = sc.load(tmp_path / "fit", network=Gaussian)
    more = sc.fit(2, MODEL, sc.simulate(0, MODEL, 4000), estimator, initial=initial)
    other = sc.fit(2, MODEL, sc.simulate(1, MODEL, 4000), estimator, initial=initial)
    with pytest.raises(sc.ModelError, match=r"optimiser is absent\. Pass the estimator"):
        sc.fit(2, MODEL, DATA, initial=initial)
    assert (len(more.data), len(other.data)) == (4000, 4100)
    assert_exact(more)
    assert_exact(other)


def test_going_on_starts_from_the_earlier_weights_and_holds_out_only_new_runs():
    model = sc.Model(t=sc.Normal(0, 1), y=lambda t: sc.Normal(t**2, 1, shape=3))
    initial = sc.fit(1, model, sc.simulate(0, model, 1000), NLE)
    data, brief = sc.simulate(1, model, 1000), sc.nle(Gaussian, **OPTIONS | {"steps": 25})
    warm, cold = (sc.fit(2, model, data, brief, initial=start) for start in (initial, None))
    assert warm.losses.train[0] < cold.losses.train[0] - 0.1
    rows, held_out = _split(100, 30, 0.1, member=1)
    assert held_out.min() >= 70 and sorted([*rows, *held_out]) == list(range(100))


def test_going_on_is_refused_where_it_cannot_work():
    initial, more = sc.fit(1, MODEL, DATA, NPE), sc.simulate(1, MODEL, 100)
    shifted = sc.Model(t=sc.Normal(1, 1), y=sc.Simulator(simulator, batched=True))
    for model, data, estimator, message in [
        (MODEL, DATA, None, "Only 0 successful runs are new"),
        (MODEL, more, NLE, "another estimator"),
        (MODEL, more, sc.npe(), "another network"),
        (shifted, sc.simulate(1, shifted, 100), None, "another prior"),
    ]:
        with pytest.raises(sc.SbiError, match=message):
            sc.fit(2, model, data, estimator, initial=initial)


def test_a_small_store_is_fitted_as_its_data_are(tmp_path):
    DATA.save(tmp_path / "runs")
    fits = (sc.fit(1, MODEL, data, NPE) for data in (DATA, tmp_path / "runs"))
    np.testing.assert_equal(*map(weights, fits))


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A store that counts as large."""
    monkeypatch.setattr(sources, "SAMPLE_VALUES", 0)
    monkeypatch.setattr(sources, "FEWEST_SAMPLED", 300)
    monkeypatch.setattr(sources, "BATCH_VALUES", 5000)
    return tmp_path / "runs"


@pytest.mark.parametrize("estimator", [NPE, NLE, Summarised(NPE, Linear(False))], ids=repr)
def test_a_large_store_is_streamed(large, estimator):
    sc.simulate(0, MODEL, 4000, large)
    before = sorted(large.rglob("*"))
    fitted = sc.fit(1, MODEL, large, estimator)
    assert 250 < len(fitted.data) < 350 and "Streamed 4,000 runs" in fitted.notes[0]
    assert sorted(large.rglob("*")) == before
    assert_exact(fitted)


def test_the_sample_and_the_rest_hold_every_run_once(large):
    def faulty(rng, t):
        if t > 1:
            raise ValueError
        return t

    model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(faulty))
    whole = sc.simulate(0, model, 4000, large)
    sample, stream = sources.read(large)
    assert sorted(sample.exceptions) == list(np.flatnonzero(sample["t"] > 1))
    assert sample.sources == ((len(sample), None),)
    examples = stream.behind(sources.prepare(model, sample)[1], ("y",))
    with spilled((runs.outputs for runs in (examples, *examples.course.rest())), large) as table:
        found = np.concatenate(list(blocks(table)))
        np.testing.assert_array_equal(table[[[5, 0], [3000, 5]]], found[[[5, 0], [3000, 5]]])
    np.testing.assert_array_equal(
        np.sort(found.ravel()), np.sort(np.float32(whole["y"][~whole.failed]))
    )


@pytest.mark.parametrize("chained", [False, True])
def test_a_baseline_from_blocks_has_the_scale_of_its_errors_on_new_rows(chained):
    rng = np.random.default_rng(0)
    context = rng.normal(1, 1, size=(5300, 100))
    x = context @ rng.normal(size=(100, 8)) + rng.normal(size=(5300, 8)).cumsum(1)
    parts = [(x[rows], context[rows]) for rows in np.split(np.arange(300), 3)]
    baseline, inflation = Baseline.fit_blocks(parts, chained)
    residuals = baseline.residual(x, context)
    assert (residuals[:300] * inflation).std() == pytest.approx(1)
    assert residuals[300:].std() == pytest.approx(1, abs=0.06)
    assert baseline.scale == pytest.approx(
        Baseline.fit(x[:300], context[:300], chained)[0].scale, 0.05
    )


def test_devices_share_each_batch():
    script = f"""
import runpy, jax, numpy as np, sbi_core as sc
from sbi_core.estimators import training
globals().update(runpy.run_path({str(Path(__file__))!r}))
chunk, parts = training._chunk, set()
def watched(objective, optimizer, state, steps):
    context = jax.numpy.asarray(steps.batches[1])
    parts.add((len(context.devices()), context.addressable_shards[0].data.shape))
    return chunk(objective, optimizer, state, steps)
training._chunk = watched
fits = [sc.fit(1, MODEL, DATA, sc.npe(Gaussian, 2, devices=n, **OPTIONS)) for n in (None, 1)]
assert parts == {{(4, (25, 16, 3)), (1, (25, 64, 3))}}, parts
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *map(weights, fits))
"""
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "5"}
    subprocess.run([sys.executable, "-c", script], env=variables, check=True, timeout=300)
