"""`infer` and `fit`, which choose a method for the user."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from sbi_core.automatic.estimator import choose
from sbi_core.errors import SbiError, require_count
from sbi_core.estimators.estimator import Estimator
from sbi_core.estimators.fitted import FEWEST_RUNS, Fitted, fit_examples, prepare
from sbi_core.estimators.sources import continued, read
from sbi_core.joint import Model
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.sampling import require_draws, sample
from sbi_core.sequential import Plan, run_rounds
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.forward import simulate
from sbi_core.simulation.proposal import widened
from sbi_core.simulation.store import Location, Store
from sbi_core.simulation.store.checkpoints import Checkpoints
from sbi_core.simulation.store.reading import Reader

SIMULATIONS = 10_000
FEWEST_FOR_ROUNDS = 250


@float64
def fit(
    key: Seed,
    model: Model,
    data: Dataset | Reader | Store | str | os.PathLike[str],
    estimator: Estimator | None = None,
    observed: Iterable[str] | None = None,
    parameters: Iterable[str] | None = None,
    *,
    initial: Fitted | None = None,
    store: Location = None,
) -> Fitted:
    """Train an estimator on simulations. Without one, `notes` says which was chosen.

    By default the outputs are the bound variables or, if there are none, the leaves; and the
    parameters are the random variables above them. Other parameters are marginalised.

    `data` may be a store, which is streamed if it is large. With `initial`, training goes on from
    that fit, on its runs and the new ones. With `store`, a folder, training saves its state there
    as it goes, and the same call resumes.

    >>> import sbi_core as sc
    >>> model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(lambda rng, t: rng.normal(t, 1)))
    >>> fitted = sc.fit(1, model, sc.simulate(0, model, 5000), sc.npe(steps=200))
    >>> print(f"{sc.sample(2, fitted.given(y=2.0))['t'].std():.1f}")
    0.7
    """
    sources = Dataset | Reader | Store | str | os.PathLike
    if not isinstance(model, Model) or not isinstance(data, sources):
        raise SbiError(
            "fit takes a seed, a Model, and the Dataset that sc.simulate gave or a store."
        )
    if not isinstance(initial, Fitted | None):
        raise SbiError(f"initial is a Fitted, but got a {type(initial).__name__}.")
    rng, checkpoints = generator(key), Checkpoints.within(store)
    data, stream = (data, None) if isinstance(data, Dataset) else read(data)
    if initial is None:
        names, examples = prepare(model, data, observed, parameters)
        estimator, notes = (estimator, ()) if estimator else choose(examples)
    else:
        data, names, examples = continued(initial, model, data, observed, parameters, bool(stream))
        estimator, notes = estimator or initial.estimator, ("Went on from an earlier fit.",)
    examples = replace(examples, course=replace(examples.course, checkpoints=checkpoints))
    if stream:
        examples, notes = stream.behind(examples, names), (*notes, stream.note(data))
    return replace(fit_examples(rng, model, data, estimator, names, examples), notes=notes)


def infer(
    key: Seed,
    bound: Model,
    simulations: int | None = None,
    draws: int | None = None,
    store: Location = None,
    workers: Any = None,
    *,
    extrapolate: bool = False,
) -> Any:
    """From a model with its data bound to a `Posterior`, whose `notes` say what was chosen.

    `simulations` is the whole budget, 10,000 by default. A model whose likelihood is known needs
    none, and is sampled until the draws have converged. Observations bound by `sc.each` share one
    fit, and give a list. With a `store`, a second call resumes.
    """
    if not isinstance(bound, Model):
        raise SbiError(
            f"infer takes a Model with its data bound, but got a {type(bound).__name__}."
        )
    roles = bound.roles
    if (roles.observed or roles.factors) and set(roles.observed) <= roles.slots.keys():
        return sample(key, bound, draws=draws)
    simulations = SIMULATIONS if simulations is None else simulations
    require_count("simulations", simulations, least=FEWEST_RUNS)
    rng = generator(key)
    if bound.separate():
        require_draws(None, draws)
        fitted = fit(rng, bound, simulate(rng, bound, simulations, store, workers), store=store)
        return sample(rng, fitted, draws=draws, extrapolate=extrapolate)
    early = [simulations // 5] * 3 if simulations >= FEWEST_FOR_ROUNDS else []
    plan = Plan([*early, simulations - sum(early)], choose, None, widened())
    posterior = run_rounds(rng, bound, plan, draws, workers, extrapolate, store)
    sizes = " + ".join(f"{size:,}" for size, _ in posterior.fitted.data.sources)  # type: ignore[union-attr]
    return replace(posterior, notes=(f"Chose rounds of {sizes} simulations.", *posterior.notes))
