"""Failed runs are kept; mistakes are refused before the budget is spent."""

import re

import jax.numpy as jnp
import numpy as np
import pytest

import sbi_core as sc


def model_of(function, batched=False, **nodes):
    return sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(function, batched), **nodes)


def refusal(model, message, n=100_000):
    with pytest.raises(sc.SbiError, match=re.escape(message)) as caught:
        sc.simulate(0, model, n)
    return str(caught.value)


@pytest.mark.parametrize(
    "output", [1.5, 7, True, np.arange(3), {"a": np.arange(3), "b": 0.5}], ids=repr
)
def test_failed_runs_are_kept_as_rows(output):
    def fragile(rng, t):
        if t > 0.6:
            raise OverflowError("too hot")
        return np.nan if t > 0.2 else output

    data = sc.simulate(0, model_of(fragile), 200)
    assert data.failed[0], "the shape must be found in a later run"
    assert np.array_equal(data.failed, data["t"] > 0.2)
    assert list(data.exceptions) == np.flatnonzero(data["t"] > 0.6).tolist()
    assert {failure.cause for _, failure in data.exceptions.values()} == {"OverflowError: too hot"}
    for name, value in (output if isinstance(output, dict) else {"y": output}).items():
        assert np.isnan(data[name][data.failed]).all()
        assert (data[name][~data.failed] == value).all()


def test_one_output_of_a_dict_may_fail_alone():
    model = model_of(lambda rng, t: {"a": np.ones(2) if t < 0.2 else np.nan, "b": 1})
    data = sc.simulate(0, model, 100)
    assert np.array_equal(np.isnan(data["a"]).all(1), data["t"] >= 0.2)
    assert not data.failed_in(["b"]).any()


def test_integers_and_floats_may_alternate():
    data = sc.simulate(0, model_of(lambda rng, t: 1 if t > 0.2 else t), 100)
    assert np.array_equal(data["y"], np.where(data["t"] > 0.2, 1, data["t"]))


def test_a_failure_reaches_every_descendant_and_spares_the_other_runs():
    model = model_of(
        lambda rng, t: 3 if t < 0.5 else np.nan,
        length=sc.Simulator(lambda rng, y: len(range(y))),
        large=lambda y: y > 1,
        count=lambda length: sc.Poisson(length),
    )
    data = sc.simulate(0, model, 300)
    for name in ("length", "large", "count"):
        assert np.array_equal(np.isnan(data[name]), data["t"] >= 0.5)
    assert not data.exceptions


def test_a_partly_failed_parent_gives_nan_counts():
    model = model_of(
        lambda key, t: jnp.array([1, jnp.where(t < 0.5, 1, jnp.nan)]), n=lambda y: sc.Poisson(y)
    )
    data = sc.simulate(0, model, 100)
    assert np.array_equal(data.failed_in(["n"]), data["t"] >= 0.5)
    assert np.nanmin(data["n"]) == 0


@pytest.mark.parametrize("batched", [False, True])
def test_a_simulator_that_always_raises_stops_early(batched):
    seen = []

    def broken(rng, t):
        seen.extend(np.ravel(t))
        return {}["rate"]

    message = refusal(model_of(broken, batched), "'y' raised KeyError: 'rate'")
    assert f"t={seen[0]:.12g}" in message and 'return {}["rate"]' in message
    assert len(seen) == (500 if batched else 50)


@pytest.mark.parametrize("output", [np.nan, [np.nan, np.nan], [1, np.inf], {"y": np.nan}], ids=repr)
def test_a_simulator_that_is_never_finite_stops_early(output):
    seen = []
    message = refusal(model_of(lambda rng, t: seen.append(t) or output), "first 1,000 runs")
    assert f"At t={seen[0]:.12g}, 'y' returned NaN or infinity" in message
    assert len(seen) == 1000


def test_a_jax_simulator_that_always_fails():
    refusal(model_of(lambda key, t: jnp.log(-t)), "'y' returned NaN")
    refusal(model_of(lambda key, t: 1 / 0), "'y' raised ZeroDivisionError")
    refusal(model_of(lambda key, t: t if t > 0 else 0), "'y' cannot be compiled")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cases": np.zeros(13)}, "'cases' has shape (13,), but the simulator returns (14,)"),
        ({"case": np.zeros(14)}, "no 'case'. Did you mean 'cases'?"),
        ({"report": np.zeros(14)}, "'report' returns a dict, so bind its keys"),
    ],
)
def test_a_wrong_observation_costs_one_run_of_the_whole_chain(values, message):
    seen = []
    report = sc.Simulator(lambda rng, y: {"cases": np.zeros(14)})
    refusal(model_of(lambda rng, t: seen.append(t) or t, report=report).given(**values), message)
    assert len(seen) == 1


def test_a_name_near_a_nodes_is_refused_by_given():
    with pytest.raises(sc.ObservationError, match="Did you mean 'in_bed'"):
        sc.Model(in_bed=sc.Simulator(lambda rng: 1.0)).given(inbed=3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of(lambda rng, t: np.zeros(1 + (t < 0.5))), "in one run and"),
        (model_of(lambda rng, t: {"a" if t < 0.5 else "b": t}), "in one run and"),
        (model_of(lambda rng, t: {}), "whose keys must be names"),
        (model_of(lambda rng, t: np.ma.masked_less([t, -1], 0)), "'y' returned NaN"),
        (model_of(lambda rng, t: None), "it returned None"),
        (model_of(lambda key, t: 1j * t), "'y': it returned complex values"),
        (model_of(lambda rng, t: {"t": t}), "'y' returns 't', which is also"),
        (
            model_of(lambda rng, t: {"a": t}, z=sc.Simulator(lambda rng, t: {"a": t})),
            "'z' returns 'a', which is also",
        ),
        (model_of(lambda rng, t: np.stack([t, t]), True), "'y' is declared batched"),
        (model_of(lambda key, t: t.sum(), True), "'y' is declared batched"),
        (model_of(lambda rng, t: t, fit=lambda y: sc.Factor(y)), "The factor 'fit'"),
    ],
)
def test_malformed_outputs(model, message):
    refusal(model, message, 100)


@pytest.mark.parametrize("family", [sc.HalfNormal, sc.Poisson])
@pytest.mark.parametrize("leaf", [True, False])
def test_parameters_that_are_impossible_for_some_parents(family, leaf):
    below = {} if leaf else {"y": sc.Simulator(lambda rng, b: b)}
    model = sc.Model(a=sc.Normal(2, 1), b=lambda a: family(a), **below)
    assert "at a=-" in refusal(model, "'b' has impossible parameters", 1000)


def test_a_bound_parent_that_is_impossible():
    model = sc.Model(a=sc.Normal(2, 1), b=lambda a: sc.HalfNormal(a)).given(a=-1)
    assert "at a=-1." in refusal(model, "'b' has impossible parameters", 10)


def test_too_large_a_data_set_is_refused_after_one_run():
    seen = []
    refusal(model_of(lambda rng, t: seen.append(t) or np.zeros(10_000)), "The limit is 4 GB")
    assert len(seen) == 1
    refusal(model_of(lambda key, t: jnp.zeros(10_000)), "The limit is 4 GB")
    refusal(model_of(lambda key, t: jnp.zeros(10**8)), "in blocks", n=1)
    refusal(sc.Model(t=sc.Normal(0, 1, shape=10_000)), "With the parameters")


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 1e3}, {"n": 5, "workers": 0}])
def test_counts_are_checked(options):
    with pytest.raises(sc.SbiError, match="must be an int"):
        sc.simulate(0, model_of(lambda rng, t: t), **options)
