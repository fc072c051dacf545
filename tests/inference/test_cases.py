"""Right on default settings: every hard case, through every default route."""

import pytest

import sbi_core as sc
from tests.cases import CASES


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [sc.npe(), sc.nle(), None], ids=["npe", "nle", "infer"])
@pytest.mark.parametrize("name", CASES)
def test_marginals_match_quadrature(name, estimator):
    case = CASES[name]
    bound = case.model.given(y=case.observed)
    if estimator is None:
        posterior = sc.infer(0, bound, simulations=10_000)
    else:
        posterior = sc.sample(2, sc.fit(1, bound, sc.simulate(0, bound, 10_000), estimator))
    assert case.gap(posterior) <= 0.05
    assert case.grid.min() <= posterior["t"].min() and posterior.problems == []
