from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest

import sbi_core as sc
from sbi_core.diagnostics import uniformity
from sbi_core.report.plot.scale import Scale

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NORMAL = np.random.default_rng(0).normal(size=4000)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def test_every_plot_of_a_report_shows_in_a_notebook_and_sets_nothing(report):
    before = matplotlib.rcParams.copy()
    plots = report.plots()
    assert " ".join(plots) == "pairs marginals predictive calibration coverage rounds losses"
    # As mathtext, the model's names would fail to render.
    assert all(figure._repr_png_().startswith(b"\x89PNG") for figure in plots.values())
    assert [axes.get_xlabel() for axes in plots["marginals"].axes] == ["t (<i>$^$)", "=<b>$_$"]
    assert matplotlib.rcParams.copy() == before


def test_pairs_overlay_the_prior_and_the_truth(posterior_of, tmp_path):
    posterior = posterior_of(a=sc.Normal(1e9, 1e-3), n=sc.Poisson(3.0), c=sc.Cauchy(0, 1))
    figure = sc.plot.pairs(posterior, truth={"c": 90.0})
    figure.savefig(tmp_path / "pairs.pdf")
    assert legend(figure) == ["posterior", "prior", "truth"]
    assert len(figure.axes) == 6
    assert figure.axes[2].get_xlabel() == "a − 1000000000"
    assert "0" in [tick.get_text() for tick in figure.axes[2].get_xticklabels()]
    assert figure.axes[-1].get_xlim()[1] > line(figure.axes[-1], "truth").get_xdata()[0] == 90
    assert legend(sc.plot.pairs(posterior, "a", prior=False)) == ["posterior"]


def test_a_long_vector_is_cut_short_or_drawn_along_its_coordinate(posterior_of):
    depth = np.linspace(0, 4.9, 50)
    posterior = posterior_of(f=sc.Node(sc.Normal(depth, 0.1), unit="K", coords={"depth": depth}))
    assert "first 8 of 50" in sc.plot.traces(posterior).get_suptitle()
    assert sc.plot.pairs(posterior, ["f[3]"]).axes[0].get_xlabel() == "f[depth=0.3] (K)"
    (axes,) = sc.plot.marginals(posterior).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("depth", "f (K)")
    np.testing.assert_allclose(line(axes, "median").get_xydata().T, [depth, depth], atol=0.02)


def test_traces_show_each_chain(posterior_of):
    posterior = posterior_of(a=sc.Flat())
    (axes,) = sc.plot.traces(posterior).axes
    np.testing.assert_array_equal([c.get_ydata() for c in axes.lines], posterior.chains["a"])
    assert legend(sc.plot.marginals(posterior)) == ["posterior"]  # A flat prior has no draws.


def test_the_prior_predictive_shows_the_observation_and_counts_failures():
    def simulator(rng, t):
        return {"curve": rng.normal(t, 1, 2), "peak": t if t < 1 else np.nan}

    node = sc.Node(sc.Simulator(simulator), coords={"day": [3, 7]})
    model = sc.Model(t=sc.Normal(0, 1), y=node).given(curve=[1.0, 2.0], peak=9.0)
    data = sc.simulate(0, model, 100)
    figure = sc.plot.predictive(data, model)
    assert line(figure.axes[0], "observed").get_xydata().tolist() == [[3, 1], [7, 2]]
    assert figure.axes[1].get_xlim()[1] > 9
    assert f"{data.failed.sum()} of 100 runs failed" in figure.get_suptitle()


def test_calibration_names_the_entry_that_strays_among_many():
    ranks = np.random.default_rng(0).random((200, 30))
    ranks[:, 23] **= 2
    result = SimpleNamespace(
        names=[f"_w[{i}]" for i in range(30)],
        ranks=ranks,
        band=lambda tests: (uniformity.GRID, *uniformity.band(200, 0.01 / tests)),
    )
    figure = sc.plot.calibration(result)
    assert "_w[23]" in legend(figure)
    assert len(legend(figure)) == 10


@pytest.mark.parametrize(
    ("draws", "log"),
    [
        (NORMAL * 1e-12, False),
        (NORMAL + 1e12, False),
        (np.exp(4 * NORMAL), True),
        (NORMAL / NORMAL[::-1], False),
        (np.round(1000 * NORMAL), False),
    ],
)
def test_the_bins_resolve_the_bulk_of_any_draws(draws, log):
    scale = Scale.of(draws)
    shares = np.histogram(draws, scale.edges)[0] / len(draws)
    assert scale.log == log
    assert shares.sum() > 0.96
    assert shares.max() < 0.4


def test_a_small_distant_mode_and_a_constant_stay_in_view():
    assert Scale.of(np.r_[NORMAL - 5, NORMAL[:100] + 500]).limits[1] > 500
    low, high = Scale.of(np.array([2.5, 2.5, np.nan])).limits
    assert low < 2.5 < high


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda p: sc.plot.pairs(p, ["rat"]), "Did you mean 'rate'"),
        (lambda p: sc.plot.pairs(p, ["rate[2]"]), r"no 'rate\[2\]'"),
        (lambda p: sc.plot.pairs(p, []), "nothing to plot"),
        (lambda p: sc.plot.pairs(p, truth={"rate": 1.0}), r"has shape \(2,\)"),
        (sc.plot.losses, "no losses"),
        (sc.plot.rounds, "no rounds"),
    ],
)
def test_a_plot_that_cannot_be_made_says_why(posterior_of, draw, message):
    with pytest.raises(sc.SbiError, match=message):
        draw(posterior_of(rate=sc.Normal(np.zeros(2), 1)))
