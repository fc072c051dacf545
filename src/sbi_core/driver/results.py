"""What the commands print, and the files that they write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import sbi_core as sc
from sbi_core.driver.folder import CHECKED, DRAWS, FIT, POSTERIOR, REPORT, Folder, ledger
from sbi_core.driver.settings import Settings
from sbi_core.report import page, tables
from sbi_core.simulation.offline import offline_outputs


def say(*lines: str) -> None:
    for line in lines:
        print(line, flush=True)


def remember(folder: Folder, settings: Settings, store: Path | None = None) -> None:
    """Let later steps go without the problem, the observation and what names the store."""
    paths = {"problem": settings.problem, "observed": settings.observed}
    folder.remember(**{name: path and str(path.absolute()) for name, path in paths.items()})
    if store:
        version = settings.simulator_version
        folder.remember(runs=store.name, seed=settings.seed, simulator_version=version)


@contextmanager
def working(folder: Folder, command: str) -> Iterator[None]:
    """Let `status` know of a command until it has finished."""
    folder.remember(command=command, finished=False)
    yield
    folder.remember(finished=True)


@contextmanager
def listing(folder: Folder) -> Iterator[None]:
    """Say what was written, however the block ends."""
    try:
        yield
    finally:
        if folder.earlier:
            say(f"Moved the earlier results to {folder.earlier}.")
        if folder.written:
            say(f"Wrote {', '.join(folder.written)} to {folder.path}.")


def write_fit(folder: Folder, fitted: sc.Fitted) -> None:
    folder.write(FIT, fitted.save, f"{fitted.estimator!r} on {len(fitted.data):,} runs")


def write_posterior(folder: Folder, posterior: sc.Posterior) -> None:
    """The tables come first, so that no later fault loses the draws."""
    remark = f"{posterior.draws:,} draws by {posterior.raw.method}"
    folder.write(DRAWS, tables.draws_csv(posterior).encode(), remark)
    folder.write("summary.csv", tables.summary_csv(posterior).encode())
    say("", repr(posterior))
    if evidence := tables.evidence(posterior):
        folder.write("evidence.csv", tables.evidence_csv(posterior).encode(), evidence)
        say(evidence)
    say("")
    folder.write(POSTERIOR, posterior.save)


def checked(settings: Settings, posterior: sc.Posterior, runs: int, workers: Any) -> sc.Report:
    if runs and not posterior.fitted:
        say("Checking the sampler on simulated data. With a slow model, --check 0 skips that.")
    return sc.check(settings.seed + 1, posterior, runs, workers=workers)


def copy_report(folder: Folder, subject: str) -> bool:
    """Bring back the report that was just put away, if it is on the same `subject`."""
    last = ledger(folder.path)["settings"].get("checked") or {}
    if not (
        last.get("subject") == subject and folder.earlier and (folder.earlier / REPORT).exists()
    ):
        return False
    say("These draws were checked before, so no new runs are made.", "", last["findings"], "")
    for file in (folder.earlier / name for name in CHECKED):
        if file.exists():
            verdict = last["findings"].splitlines()[0] if file.name == REPORT else ""
            folder.write(file.name, file.read_bytes(), verdict)
    return True


def write_report(
    folder: Folder,
    report: sc.Report,
    settings: Settings,
    notices: Sequence[str] = (),
    subject: str | None = None,
) -> None:
    """`subject` identifies what was checked, and how, for `copy_report`."""
    say(repr(report), "")
    if report.fitted and offline_outputs(report.fitted.model.graph):
        notices = [*notices, "An offline simulator makes no runs for the checks."]
        say(notices[-1])
    images = {name: figure.png() for name, figure in sc.plot.of_report(report).items()}
    for name in ("pairs", "losses"):
        if name in images:
            folder.write(f"{name}.png", images[name])
    shown = {name: value for name, value in asdict(settings).items() if value is not False}
    folder.remember(checked={"subject": subject, "findings": repr(report)})
    folder.write(REPORT, page.render(report, images, shown, notices).encode(), report.verdict)
