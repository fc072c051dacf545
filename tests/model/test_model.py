"""Building, binding, printing and evaluating models, against SciPy."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import sbi_core as sc

X = np.linspace(-1, 1, 5)


def regression():
    return sc.Model(
        y=lambda line, noise: sc.Normal(line, noise),
        line=lambda slope, x: slope * x,
        slope=sc.Normal(0, 2),
        noise=sc.Node(sc.HalfNormal(1), unit="m"),
    )


def two_outputs(rng, t):
    return {"cases": rng.poisson(t, 3), "peak": t}


def outbreak():
    node = sc.Node(sc.Simulator(two_outputs), {"cases": "boys"}, {"day": range(1, 4)})
    return sc.Model(t=sc.Uniform(1, 2), run=node)


def test_log_prob_of_a_hierarchical_deconvolution():
    # The figure holds for any blur whose rows sum to one.
    gaps = np.abs(np.subtract.outer(np.arange(128), np.arange(128)))
    blur = np.exp(-(np.minimum(gaps, 128 - gaps) ** 2) / 200)
    model = sc.Model(
        d=sc.Gamma(1, rate=1e-4),
        l=sc.Gamma(1, rate=1e-4),
        x=lambda d: sc.Normal(0, d**-0.5, shape=128),
        y=lambda x, l, A: sc.Normal(A @ x, l**-0.5),  # noqa: E741
    ).given(A=blur / blur.sum(1, keepdims=True))
    values = {"d": 100, "l": 400, "x": np.ones(128), "y": np.ones(128)}
    sites = model.given(**values).trace(0)
    assert sites["x"].log_prob + sites["y"].log_prob == pytest.approx(-5957.06364, abs=1e-5)
    hyper = stats.expon(scale=1e4).logpdf([100, 400]).sum()
    assert model.log_prob(**values) == pytest.approx(-5957.06364 + hyper, abs=1e-5)
    assert model.shapes == {"d": (), "l": (), "x": (128,), "y": (128,)}
    assert str(model).splitlines()[0] == "p(d) p(l) p(x | d) p(y | x, l, A)"


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(st.floats(-50, 50), st.floats(0.01, 10), st.permutations(range(3)))
def test_log_prob_is_scipys_in_any_order_of_nodes(mean, scale, order):
    nodes = [
        ("scale", stats.gamma(2)),
        ("mean", lambda scale: sc.Normal(1, scale)),
        ("fit", lambda mean: sc.Factor(-(mean**2))),
    ]
    exact = stats.gamma(2).logpdf(scale) + stats.norm(1, scale).logpdf(mean) - mean**2
    model = sc.Model(**dict(nodes[i] for i in order))
    assert model.log_prob(mean=mean, scale=scale) == pytest.approx(exact, rel=1e-12)


def test_log_prob_is_minus_infinity_outside_a_parents_support():
    assert regression().log_prob(x=X, y=X, slope=1, noise=-1) == -np.inf


def test_trace_gives_each_value_with_its_density():
    model = regression().given(x=X)
    sites = model.trace(3)
    slope, line, noise, y = (sites[name].value for name in ("slope", "line", "noise", "y"))
    np.testing.assert_allclose(line, slope * X, rtol=1e-15)
    assert sites["line"].log_prob is None
    assert sites["y"].log_prob == pytest.approx(stats.norm(line, noise).logpdf(y).sum())
    assert np.array_equal(model.trace(jax.random.key(3))["y"].value, y)
    assert not np.array_equal(model.trace(4)["y"].value, y)


def test_node_functions_get_jax_arrays_in_a_trace():
    model = sc.Model(v=sc.Normal(0, 1, shape=2), w=lambda v, x: v.at[0].set(x.at[0].get()))
    assert model.given(x=[7.0]).trace(0)["w"].value[0] == 7


def test_trace_runs_simulators_and_keeps_bound_outputs():
    sites = outbreak().given(cases=[1, 2, 3]).trace(0)
    assert list(sites) == ["t", "cases", "peak"]
    assert sites["cases"].value.tolist() == [1, 2, 3]
    assert sites["peak"] == (sites["t"].value, None)


def test_shapes_outlast_failed_runs_and_flat_priors():
    def fragile(rng, t):
        if (luck := rng.random()) < 0.4:
            raise RuntimeError
        return np.nan if luck < 0.8 else np.zeros((2, 3))

    assert sc.Model(t=sc.Flat(), y=sc.Simulator(fragile)).shapes == {"t": (), "y": (2, 3)}


def test_printing():
    assert str(regression().given(x=X, y=X, noise=0.5)) == (
        "p(slope) p(noise) p(y | line, noise)\n"
        "  slope ~ Normal(loc=0, scale=2)\n"
        "  line  = a function of slope, x\n"
        "  noise ~ HalfNormal(scale=1) [m], given 0.5\n"
        "  y     ~ a function of line, noise, given an array of shape (5,)\n"
        "  x given an array of shape (5,)\n"
        "Free: slope"
    )
    assert str(sc.Model(t=sc.Normal(0, 1, shape=(2, 3)))).endswith("Free: t (2, 3)")
    assert "a function of slope, x" in str(regression())
    assert "run ~ a simulator of t" in outbreak()._repr_html_()


def test_units_and_coordinates():
    model = outbreak()
    assert (model.unit("cases"), model.unit("peak"), regression().unit("noise")) == (
        "boys",
        "",
        "m",
    )
    assert model.coords("cases", (3,))["day"].tolist() == [1, 2, 3]
    assert model.coords("peak", ()) == {}


def test_given_changes_nothing_and_shares_nothing():
    x, y, model = X.copy(), X.copy(), regression()
    bound = model.given(x=x, y=y)
    before = bound.log_prob(slope=1, noise=1)
    x[:] = y[:] = 9
    bound.trace(0)["y"].value[:] = 9
    assert model.bound == {}
    assert bound.log_prob(slope=1, noise=1) == before


def test_a_dict_of_outputs_binds_by_node_or_by_key():
    assert outbreak().given(run={"peak": 1.5}).bound == outbreak().given(peak=1.5).bound


def test_each_separates_rows_of_data_and_inputs():
    rows = np.stack([X, 2 * X])
    model = regression().given(x=sc.each(rows), y=sc.each(-rows))
    for row, case in zip(rows, model.separate(), strict=True):
        single = regression().given(x=row, y=-row)
        assert case.log_prob(slope=1, noise=1) == single.log_prob(slope=1, noise=1)
    assert single.separate() is None
    with pytest.raises(sc.ObservationError, match="log_prob needs one value of 'x', 'y'"):
        model.log_prob(slope=1, noise=1)
    with pytest.raises(sc.ObservationError, match="differ in their rows"):
        model.given(y=sc.each(rows[:1])).separate()


class Scaled:
    def __call__(self, t, factor=2):
        return factor * t


@pytest.mark.parametrize(
    "function",
    [
        Scaled(),
        Scaled().__call__,
        jax.jit(lambda t, factor=2: factor * t),
        functools.partial(lambda t, factor: factor * t, factor=2),
    ],
    ids=["object", "method", "jitted", "partial"],
)
def test_any_callable_is_a_node_and_defaults_are_optional_inputs(function):
    model = sc.Model(t=sc.Normal(0, 1), u=function).given(t=1.5)
    assert model.trace(0)["u"].value == 3
    assert model.given(factor=4).trace(0)["u"].value == 6


@pytest.mark.parametrize("size", [3, np.int64(3), (3,)])
def test_an_integer_input_can_be_a_size(size):
    assert sc.Model(t=lambda n: sc.Normal(jnp.zeros(n), 1)).given(n=size).shapes == {"t": (3,)}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"y": X[:4]}, "'y' has shape (4,), but the model gives (5,). Is a row missing"),
        ({"y": X[:, None]}, "'y' has shape (5, 1), but the model gives (5,)"),
        ({"y": [X, X]}, "use sc.each(rows)"),
        ({"y": [0, 0, np.nan, 0, 0]}, "'y[2]' is NaN"),
        ({"noise": np.inf}, "'noise' is infinite"),
        ({"y": "five"}, "'y' is not an array of real numbers"),
        ({"y": X * 1j}, "'y' is not an array of real numbers"),
        ({"y": np.ma.masked_less(X, 0)}, "'y' has masked entries"),
        ({"y": sc.each([])}, "at least one row"),
        ({"slop": 1}, "no 'slop'. Did you mean 'slope'?"),
    ],
)
def test_given_refuses_at_once(values, message):
    with pytest.raises(sc.ObservationError, match=re.escape(message)):
        regression().given(x=X, **values)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: sc.Model(), "at least one node"),
        (lambda: sc.Model(t=sc.Uniform(1, 0)), "'t': Uniform: low and high must satisfy"),
        (lambda: sc.Model(t=3.0), "model.given(t=...)"),
        (lambda: sc.Model(key=sc.Normal(0, 1)), "'key' is reserved"),
        (lambda: sc.Model(a=lambda b: b, b=lambda a: a), "cycle"),
        (lambda: sc.Model(y=lambda rng: 0), "wrap its function in sc.Simulator"),
        (lambda: sc.Simulator(lambda seed, t: t), "is 'seed'. Name it 'key'"),
        (lambda: sc.Simulator(3), "takes a function"),
        (
            lambda: sc.Model(rate=sc.Normal(0, 1), y=lambda rat: rat).shapes,
            "'y' takes 'rat', which is neither a node nor a bound input. Did you mean 'rate'?",
        ),
        (
            lambda: sc.Model(t=sc.Normal(0, 1), y=lambda t: np.exp(t)).shapes,
            "'y' cannot be compiled",
        ),
        (lambda: sc.Model(y=max), "'y' raised ValueError: no signature"),
        (lambda: sc.Node(sc.Flat(), coords=range(3)), "coords maps axes to labels"),
        (lambda: outbreak().given(run={"t": 1}), "'t' is not an output of 'run'"),
        (
            lambda: regression().log_prob(x=X, y=X, slope=0, noise=1, line=X),
            "'line' is a derived quantity",
        ),
        (lambda: outbreak().log_prob(t=1.5), "'run' is a simulator"),
        (lambda: regression().log_prob(x=X, y=X, slope=0), "needs a value for 'noise'"),
        (lambda: regression().given(x=X).trace(-1), "is the seed"),
        (lambda: outbreak().trace(jax.random.split(jax.random.key(0))), "one JAX key"),
    ],
)
def test_mistakes_name_the_node_and_the_cause(action, message):
    with pytest.raises(sc.SbiError, match=re.escape(message)):
        action()
