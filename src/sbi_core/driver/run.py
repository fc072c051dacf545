"""The `run` command: from a problem file and data to a folder of results."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import sbi_core as sc
from sbi_core.driver.folder import Folder
from sbi_core.driver.observations import Observed, bind
from sbi_core.driver.problem import load
from sbi_core.errors import SbiError
from sbi_core.estimators.fitted import FEWEST_RUNS
from sbi_core.report import page, tables

MOST_FOR_CHECKS = 300


@dataclass(frozen=True)
class Settings:
    """The options of `sbi-core run`."""

    problem: Path
    observed: Path | None
    simulations: int
    out: Path
    seed: int
    workers: int
    method: str
    rounds: int | None
    draws: int
    extrapolate: bool
    check: int | None


def run(settings: Settings) -> None:
    """Infer, check and write. The draws are saved first, so that no later fault loses them."""
    model = load(settings.problem)
    bound, notices, probes = (
        bind(model, settings.observed) if settings.observed else Observed(model, [], 0)
    )
    if not bound.roles.observed and not bound.roles.factors:
        raise SbiError("The model has no data. Name a file of them with --observed.")
    fitting, checking = _divide(settings, probes)
    folder = Folder(settings.out)
    _say(*notices)

    posterior = _infer(settings, bound, fitting)
    folder.write("draws.csv", tables.draws_csv(posterior).encode())
    folder.write("summary.csv", tables.summary_csv(posterior).encode())
    if folder.earlier:
        _say(f"Moved the earlier results to {folder.earlier}.")
    _say("", repr(posterior), "")
    try:
        report = sc.check(settings.seed + 1, posterior, checking, workers=settings.workers)
        spent = _spending(settings, posterior, report, probes)
        _say(spent, "", repr(report), "")
        images = {name: figure.png() for name, figure in sc.plot.of_report(report).items()}
        for name in ("pairs", "losses"):
            if name in images:
                folder.write(f"{name}.png", images[name])
        shown = asdict(settings) | {"check": checking}
        html = page.render(report, images, shown, [*notices, spent])
        folder.write("report.html", html.encode())
    finally:
        _say(f"Wrote {', '.join(folder.written)} to {folder.path}.")


def _divide(settings: Settings, probes: int) -> tuple[int, int]:
    """The simulations for the fit and for the checks."""
    total = settings.simulations
    checking = min(MOST_FOR_CHECKS, total // 10) if settings.check is None else settings.check
    fitting, least = total - checking - probes, FEWEST_RUNS * (settings.rounds or 1)
    if fitting < least:
        raise SbiError(
            f"--simulations {total} leaves {max(fitting, 0)} for the fit after {checking} for "
            f"--check, but it needs at least {least}."
        )
    return fitting, checking


def _infer(settings: Settings, bound: sc.Model, simulations: int) -> sc.Posterior:
    options: dict[str, Any] = {
        "simulations": simulations,
        "draws": settings.draws,
        "workers": settings.workers,
        "extrapolate": settings.extrapolate,
    }
    if settings.method != "auto":
        options["estimator"] = {"npe": sc.npe, "nle": sc.nle}[settings.method]()
    if settings.rounds:
        options["rounds"] = settings.rounds
    chosen = settings.method != "auto" or settings.rounds
    return (sc.run_sequential if chosen else sc.infer)(settings.seed, bound, **options)


def _spending(settings: Settings, posterior: sc.Posterior, report: sc.Report, probes: int) -> str:
    runs = {
        "to find the outputs' shapes": probes,
        "for the fit": len(posterior.fitted.data) if posterior.fitted else 0,
        "for the checks": report.simulations,
    }
    parts = ", ".join(f"{count:,} {purpose}" for purpose, count in runs.items() if count)
    return f"Simulations, of a budget of {settings.simulations:,}: {parts or 'none'}."


def _say(*lines: str) -> None:
    for line in lines:
        print(line, flush=True)
