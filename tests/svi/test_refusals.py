"""What cannot work is refused, with the cause."""

import numpy as np
import pytest

import sbi_core as sc
from sbi_core.samplers import guides

X = np.linspace(0, 1, 12)
LINE = sc.Model(t=sc.HalfNormal(1), y=lambda t, x: sc.Normal(t * x, 1)).given(x=X, y=X)
BY_ROW = sc.Model(u=lambda x: sc.Normal(x, 1), y=lambda u: sc.Normal(u, 1)).given(x=X, y=X)


def by_hand(**nodes):
    return guides.hand_written(sc.Model(**nodes), loc=0.0)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lambda t, x: sc.Normal(t * (x - x.mean()), 1), "'y' over minibatches .* does not add up"),
        (lambda t, x: sc.Normal(t * x + X, 1), "does not run on 5 rows"),
    ],
)
def test_minibatches_need_independent_rows(node, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.sample(0, sc.Model(t=sc.Normal(0, 1), y=node).given(x=X, y=X), sc.svi(batch_size=5))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (sc.Model(k=sc.Poisson(3)), {}, "'k' is discrete"),
        (sc.Model(t=sc.Normal(), fit=sc.BlackBox(lambda t: 0.0)), {}, "'fit' is a BlackBox"),
        (sc.Model(t=sc.Normal(shape=2001)), {"guide": guides.full_rank()}, "up to 2,000"),
        (BY_ROW, {"guide": guides.diagonal(), "batch_size": 4}, "'u' has a value in each row"),
        (LINE, {"guide": guides.amortised()}, "a value in each row of the data"),
        (LINE, {"batch_size": 4, "rows": ["x", "t"]}, "'t' has no rows"),
        (LINE, {"learn": "t"}, "'t' is not one"),
        (LINE, {"initial": {"t": -1}}, "outside the prior's support"),
        (LINE, {"initial": {}}, "initial needs 't'"),
        (LINE, {"guide": by_hand(s=lambda loc: loc)}, "needs a node for 't'"),
        (LINE, {"guide": by_hand(t=lambda loc, sd: sc.Normal(loc, sd))}, "'sd', which has no"),
        (LINE, {"guide": by_hand(t=lambda loc: sc.Normal(loc, shape=2))}, r"shape \(2,\)"),
        (LINE, {"guide": by_hand(t=lambda loc: sc.Normal(loc))}, "impossible under the prior"),
    ],
)
def test_a_model_that_does_not_suit(model, options, message):
    with pytest.raises(sc.ModelError, match=message):
        sc.sample(0, model, sc.svi(**options))


@pytest.mark.parametrize(
    "options",
    [
        {"guide": guides.full_rank},
        {"batch_size": 0},
        {"particles": 0},
        {"steps": 1.5},
        {"learning_rate": np.nan},
        {"tolerance": -1},
        {"initial": 3},
        {"rows": "x"},
    ],
)
def test_a_bad_option(options):
    with pytest.raises(sc.SbiError, match=next(iter(options))):
        sc.svi(**options)
