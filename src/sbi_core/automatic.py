"""`infer` and `fit`: every automatic choice of method lives here."""

from collections.abc import Iterable
from dataclasses import replace

from sbi_core.errors import SbiError, require_count
from sbi_core.estimators.estimator import Estimator, Examples
from sbi_core.estimators.fitted import FEWEST_RUNS, Fitted, fit_examples, prepare
from sbi_core.estimators.likelihood import nle
from sbi_core.estimators.posterior import npe
from sbi_core.joint import Model
from sbi_core.posterior.posterior import Posterior
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.sampling import DRAWS, sample
from sbi_core.sequential import Plan, run_rounds
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.proposal import widened


@float64
def fit(
    key: Seed,
    model: Model,
    data: Dataset,
    estimator: Estimator | None = None,
    observed: Iterable[str] | None = None,
    parameters: Iterable[str] | None = None,
) -> Fitted:
    """Train an estimator on simulations."""
    rng = generator(key)
    names, examples = prepare(model, data, observed, parameters)
    estimator, notes = (estimator, ()) if estimator else _choose(examples)
    return replace(fit_examples(rng, model, data, estimator, names, examples), notes=notes)


def infer(key, bound, simulations=10_000, draws=DRAWS, *, workers=None, extrapolate=False):
    sizes = [simulations // 5] * 3
    plan = Plan([*sizes, simulations - sum(sizes)], _choose, None, widened())
    return run_rounds(generator(key), bound, plan, draws, workers, extrapolate)


def _choose(examples):
    return nle(), ()
