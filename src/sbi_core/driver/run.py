"""The `run` command: from a problem file and data to a folder of results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import sbi_core as sc
from sbi_core.driver import choices, results
from sbi_core.driver.folder import held
from sbi_core.driver.observations import bind
from sbi_core.driver.problem import load
from sbi_core.driver.results import say
from sbi_core.driver.settings import SIMULATIONS, Settings
from sbi_core.driver.status import outcomes
from sbi_core.driver.stores import Work, suited
from sbi_core.driver.workers import workers_of
from sbi_core.errors import SbiError
from sbi_core.estimators.fitted import FEWEST_RUNS
from sbi_core.simulation.store.fingerprint import fingerprint


def run(settings: Settings) -> None:
    """Infer, check and write, and go on from whatever runs of this work the folder holds."""
    model = load(settings.problem)
    with workers_of(settings) as workers:
        bound, notices, probes = bind(model, settings.observed, workers=workers)
        choices.require_data(bound)
        learned = not choices.has_likelihood(bound) or _chosen(settings)
        sampler = choices.sampler(settings, learned)
        checking = choices.runs_for_checks(settings, bound, learned)
        fitting = _runs_for_fit(settings, checking, probes) if learned else 0
        with held(settings.out) as folder, results.listing(folder):
            store, remarks = _store(settings, bound) if learned else (None, [])
            say(*notices, *remarks)
            path = Path(store.path) if store else None
            results.remember(folder, settings, path)
            with results.working(folder, "run"):
                if learned:
                    posterior = _learn(settings, bound, sampler, fitting, store, workers)
                else:
                    posterior = sc.sample(settings.seed, bound, sampler, settings.draws)
                results.write_posterior(folder, posterior)
                if posterior.fitted:
                    results.write_fit(folder, posterior.fitted)
                shown = replace(settings, check=checking, runs=path.name if path else None)
                subject = _subject(shown, posterior) if store else None
                if not (subject and results.copy_report(folder, subject)):
                    report = results.checked(settings, posterior, checking, workers)
                    say(spent := _spending(settings, posterior, report, probes), "")
                    results.write_report(folder, report, shown, [*notices, spent], subject)


def _subject(settings: Settings, posterior: sc.Posterior) -> str:
    """The same options, model and draws would repeat the checks, run for run."""
    model = posterior.model
    rules = [vertex.rule for vertex in model.graph.vertices.values()]
    return fingerprint("the model", (repr(settings), rules, model.bound, posterior.z))


def _chosen(settings: Settings) -> bool:
    return settings.method != "auto" or settings.rounds is not None


def _runs_for_fit(settings: Settings, checking: int, probes: int) -> int:
    total = settings.simulations or SIMULATIONS
    fitting, least = total - checking - probes, FEWEST_RUNS * (settings.rounds or 1)
    if fitting < least:
        raise SbiError(
            f"--simulations {total} leaves {max(fitting, 0)} for the fit after {checking} for "
            f"--check, but it needs at least {least}."
        )
    return fitting


def _store(settings: Settings, bound: sc.Model) -> tuple[sc.Store | None, list[str]]:
    try:
        work = Work.of(settings, bound, in_rounds=settings.rounds != 1)
    except sc.StoreError as error:  # The model has no identity, so no store could resume it.
        return None, [f"These runs cannot be resumed: {error}"]
    path, notices = suited(work)
    if not notices and work.resumes(path) and (finished := outcomes(path)[0].sum()):
        notices = [f"Going on from the {finished:,} runs in {path}."]
    return work.store(path), notices


def _learn(
    settings: Settings,
    bound: sc.Model,
    sampler: Any,
    simulations: int,
    store: sc.Store | None,
    workers: sc.Workers | None,
) -> sc.Posterior:
    """The sampler has no say in the rounds, so that the stored runs do not depend on it."""
    seed, estimator = settings.seed, choices.estimator(settings)
    drawing: dict[str, Any] = {"draws": settings.draws, "extrapolate": settings.extrapolate}
    if settings.rounds == 1:  # A larger budget must lengthen this round, and not add a steered one.
        data = sc.simulate(seed, bound, simulations, store, workers)
        fitted = sc.fit(seed, bound, data, estimator or sc.nle(), store=store)
        return sc.sample(seed, fitted, sampler, **drawing)
    options = {"simulations": simulations, "store": store, "workers": workers, **drawing}
    if _chosen(settings):
        options |= {"rounds": settings.rounds} if settings.rounds else {}
        posterior = sc.run_sequential(seed, bound, estimator, **options)
    else:
        posterior = sc.infer(seed, bound, **options)
    if sampler and posterior.fitted:
        again = sc.sample(seed, posterior.fitted, sampler, **drawing)
        return replace(again, rounds=posterior.rounds)
    return posterior


def _spending(settings: Settings, posterior: sc.Posterior, report: sc.Report, probes: int) -> str:
    runs = {
        "to find the outputs' shapes": probes,
        "for the fit": len(posterior.fitted.data) if posterior.fitted else 0,
        "for the checks": report.simulations,
    }
    parts = ", ".join(f"{count:,} {purpose}" for purpose, count in runs.items() if count) or "none"
    if not posterior.fitted:
        return f"The likelihood is known, so nothing was learned. Simulations: {parts}."
    return f"Simulations, of a budget of {settings.simulations or SIMULATIONS:,}: {parts}."
