"""The commands that each take one step: `simulate`, `fit`, `sample` and `check`."""

import functools
import operator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sbi_core as sc
from sbi_core.driver import choices, results
from sbi_core.driver.folder import FIT, POSTERIOR, SAMPLED, held, ledger, stores
from sbi_core.driver.folder import results as present
from sbi_core.driver.observations import Shapes, bind
from sbi_core.driver.problem import load
from sbi_core.driver.results import say
from sbi_core.driver.settings import SIMULATIONS, Settings
from sbi_core.driver.status import outcomes, progress
from sbi_core.driver.stores import Work, in_use
from sbi_core.driver.workers import workers_of
from sbi_core.errors import ObservationError, SbiError, quoted
from sbi_core.simulation.store.files import read_manifest


def completed(options: dict[str, Any]) -> Settings:
    """A step's options, with those that it leaves out from the folder's earlier commands."""
    earlier = ledger(options["out"])["settings"]
    paths = {name: Path(earlier[name]) for name in ("problem", "observed") if earlier.get(name)}
    if "problem" in options and paths.get("problem") != options["problem"].absolute():
        paths = {}  # The observation belongs to the other problem.
    others = {name: earlier[name] for name in ("seed", "simulator_version") if name in earlier}
    merged: dict[str, Any] = paths | others | options
    return Settings(**merged)


def simulate(settings: Settings) -> None:
    """Fill a store with runs from the prior."""
    model, count = load(settings.problem), settings.simulations or SIMULATIONS
    with workers_of(settings) as workers:
        bound, notices, _ = bind(model, settings.observed, workers=workers, data_needed=False)
        work = Work.of(settings, bound, in_rounds=False)
        with held(settings.out) as folder:
            work.resumes(path := in_use(settings))
            say(*notices)
            results.remember(folder, settings, path)
            with results.working(folder, "simulate"):
                data = sc.simulate(settings.seed, bound, count, work.store(path), workers)
    say(repr(data), *progress(path))


def fit(settings: Settings) -> None:
    """Train on the finished runs of a store, or on the user's own tables."""
    model, estimator = load(settings.problem), choices.estimator(settings)
    bound, data = (_brought if settings.table else _stored)(settings, model)
    store = None if isinstance(data, sc.Dataset) else data
    with held(settings.out) as folder, results.listing(folder):
        fitted = sc.fit(settings.seed, bound, data, estimator, store=store)
        results.write_fit(folder, fitted)
        results.remember(folder, settings)
        folder.remember(command="fit", finished=True)
        say(repr(fitted), "")


def sample(settings: Settings) -> None:
    """Draw from the folder's fit or, if it has none, from a model whose likelihood is known."""
    model, learned = load(settings.problem), FIT in present(settings.out)
    sampler = choices.sampler(settings, learned)
    bound = _given(settings, model) if learned else _known(settings, model)
    with held(settings.out, builds_on=[FIT]) as folder, results.listing(folder):
        drawing: dict[str, Any] = {"draws": settings.draws, "extrapolate": settings.extrapolate}
        results.write_posterior(folder, sc.sample(settings.seed, bound, sampler, **drawing))
        results.remember(folder, settings)
        folder.remember(command="sample", finished=True)


def check(settings: Settings) -> None:
    """Check the folder's posterior, for the observation that it was drawn for."""
    if POSTERIOR not in present(settings.out):
        raise SbiError(f"{settings.out} holds no posterior. Make one with `sbi-core sample`.")
    model = load(settings.problem)
    with (
        workers_of(settings) as workers,
        held(settings.out, builds_on=[FIT, *SAMPLED]) as folder,
        results.listing(folder),
    ):
        posterior = sc.load(settings.out / POSTERIOR, model, edited=settings.edited)
        runs = choices.runs_for_checks(settings, model, posterior.fitted is not None)
        report = results.checked(settings, posterior, runs, workers)
        unknown: dict[str, Any] = dict.fromkeys(["observed", "method", "sampler", "draws"])
        results.write_report(folder, report, replace(settings, check=runs, **unknown))
        folder.remember(command="check", finished=True)


def _bound(settings: Settings, model: sc.Model, shapes: Shapes | None = None) -> sc.Model:
    """The model with the observed file, if there is one. `shapes` are those of its outputs."""
    bound, notices, _ = bind(model, settings.observed, shapes, data_needed=False)
    say(*notices)
    return bound


def _brought(settings: Settings, model: sc.Model) -> tuple[sc.Model, sc.Dataset]:
    bound, from_prior = _bound(settings, model), not settings.any_design
    tables = (sc.Dataset.of(bound, path, from_prior=from_prior) for path in settings.table or ())
    return bound, functools.reduce(operator.add, tables)


def _stored(settings: Settings, model: sc.Model) -> tuple[sc.Model, Path]:
    """The store itself, so that a large one is streamed."""
    path = in_use(settings)
    if path.name not in stores(settings.out) or not outcomes(path)[0].any():
        raise SbiError(
            f"{path} holds no runs. Make them with `sbi-core simulate`, or bring yours by --table."
        )
    columns = read_manifest(path)["columns"]
    bound = _bound(settings, model, {name: tuple(c["shape"]) for name, c in columns.items()})
    Work.of(settings, bound, in_rounds=True).require_readable(path)
    say(*progress(path))
    return bound, path


def _known(settings: Settings, model: sc.Model) -> sc.Model:
    choices.require_data(bound := _bound(settings, model))
    if not choices.has_likelihood(bound):
        raise SbiError(f"{settings.out} holds no fit. Make one with `sbi-core fit`.")
    return bound


def _given(settings: Settings, model: sc.Model) -> sc.Fitted:
    """The saved fit, with all of its outputs bound anew."""
    fitted = sc.load(settings.out / FIT, model, edited=settings.edited)
    shapes = {name: fitted.data[name].shape[1:] for name in fitted.data}
    choices.require_data(bound := _bound(settings, model, shapes))
    if set(bound.roles.observed) != set(fitted.observed):
        raise ObservationError(
            f"The fit needs {quoted(fitted.observed)}, but {quoted(bound.roles.observed)} is "
            "observed. Make a fit for these data with `sbi-core fit --observed`."
        )
    for name, value in bound.unobserved().bound.items():
        read = value is not model.bound.get(name)  # Loading has compared the others.
        if read and not np.array_equal(value, fitted.model.bound.get(name, np.nan)):
            raise ObservationError(
                f"The fit was made with another value of {name!r}, which needs its own runs."
            )
    return fitted.given(**{name: bound.bound[name] for name in fitted.observed})
