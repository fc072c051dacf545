"""Can I trust this, for my observation? All checks, and one answer."""

import html
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import Generator

from sbi_core.diagnostics import calibration as calibrating
from sbi_core.diagnostics.calibration import Calibration, calibrate, replay
from sbi_core.diagnostics.contraction import cdf_gaps, contraction
from sbi_core.diagnostics.findings import Finding
from sbi_core.diagnostics.rounds import missed_mass
from sbi_core.diagnostics.routine import routine_findings
from sbi_core.diagnostics.typicality import Reference
from sbi_core.errors import (
    InferenceError,
    ModelError,
    SbiError,
    SimulationError,
    quoted,
    require_count,
)
from sbi_core.estimators.fitted import Fitted
from sbi_core.estimators.scaling import Scaling
from sbi_core.model.columns import column_names, table
from sbi_core.posterior.convergence import ess_bulk
from sbi_core.posterior.posterior import Draws, Posterior
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.execution import float64
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.samplers.sampler import default_sampler
from sbi_core.sampling import sample
from sbi_core.simulation.dataset import Dataset

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CALIBRATION_CHECKS = ("ranks", "coverage", "TARP", "local C2ST")
FEWEST_CASES = 50
REFIT = "Simulate more, or use more rounds or another estimator."
BIND = "Bind the observation with given(...), and check that."


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The findings of `check`, with the evidence behind them.

    Attributes:
        simulations: the budget of new runs.
        predictive: runs of the model at posterior draws.
    """

    findings: tuple[Finding, ...]
    simulations: int
    fitted: Fitted | None
    posterior: Posterior | None
    calibration: Calibration | None
    predictive: Dataset | None

    @property
    def ok(self) -> bool:
        """Whether no check failed and, if a network was trained, its calibration was checked."""
        return not self._with("failed") and (self.fitted is None or self.calibration is not None)

    @property
    def verdict(self) -> str:
        """The answer in one sentence."""
        if failed := self._with("failed"):
            return f"Do not trust this posterior: it failed on {', '.join(failed)}."
        if not self.ok:
            return "Undecided: no check failed, but the fit's calibration was not checked."
        skipped = (
            f" Not checked: {', '.join(names)}." if (names := self._with("not checked")) else ""
        )
        return f"No check found a fault.{skipped}"

    def plots(self) -> "Mapping[str, Figure]":
        """Every plot that there is evidence for, by name."""
        from sbi_core.report.plot import of_report

        return of_report(self)

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(
                f"  {f.status.upper() if f.status == 'failed' else f.status:<12}{f.check:<22}{f}",
                width=110,
                subsequent_indent=" " * 36,
            )
            for f in self.findings
        ]
        return "\n".join([self.verdict, *lines])

    def _repr_html_(self) -> str:
        cells = ((f.status, f.check, str(f)) for f in self.findings)
        rows = (
            "".join(f'<td style="text-align:left">{html.escape(c)}</td>' for c in r) for r in cells
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p><b>{html.escape(self.verdict)}</b></p><table>{body}</table>"

    def _with(self, status: str) -> list[str]:
        return list(dict.fromkeys(f.check for f in self.findings if f.status == status))


@float64
def check(
    key: Seed, result: Fitted | Posterior, simulations: int = 300, *, workers: Any = None
) -> Report:
    """Run every check that a budget of new `simulations` allows, and say what each one found.

    With an observation, a third of the budget (up to 500 runs) goes to the posterior predictive
    check; the rest goes to calibration. At most about 2% of exact posteriors fail.
    """
    require_count("simulations", simulations, least=0, most=100_000)
    if not isinstance(result, Fitted | Posterior):
        raise SbiError(f"check takes a Fitted or a Posterior, but got a {type(result).__name__}.")
    if result.model.separate():
        raise SbiError("check takes one observation: pass one of the posteriors that sample gave.")
    # Streams of its own, or the seed of the simulations would replay the training runs.
    rng = np.random.default_rng(generator(key).integers(2**63, size=2))
    fitted = result if isinstance(result, Fitted) else result.fitted
    posterior = result if isinstance(result, Posterior) else None
    if fitted and not posterior and set(fitted.observed) <= fitted.model.bound.keys():
        posterior = sample(rng, fitted, draws=4000, extrapolate=True)

    findings = list(routine_findings(fitted, posterior.z if posterior else None)) if fitted else []
    runs, predictive, calibration = min(simulations // 3, 500) if posterior else 0, None, None
    if posterior:
        findings += _sampling_findings(rng, posterior)
        predictive, finding = _predictive(rng, posterior, runs, workers)
        findings.append(finding)
    else:
        skipped = ("typicality", "convergence", "posterior predictive")
        findings += [
            Finding(name, "not checked", "No observation is bound.", BIND) for name in skipped
        ]
    if fitted and fitted.data.proposal:
        findings.append(missed_mass(rng, fitted))

    try:
        if simulations - runs < FEWEST_CASES:
            raise SimulationError(f"{simulations} simulations are too few. Allow 300 or more.")
        calibration = calibrate(rng, posterior or result, simulations - runs, 300, workers=workers)
        findings += _calibration_findings(calibration, posterior)
    except (ModelError, SimulationError, InferenceError) as error:
        findings += [Finding(name, "not checked", str(error)) for name in CALIBRATION_CHECKS]
    findings.append(_contraction(rng, fitted, posterior))
    return Report(tuple(findings), simulations, fitted, posterior, calibration, predictive)


def _observed(posterior: Posterior) -> tuple[tuple[str, ...], np.ndarray]:
    names = posterior.fitted.observed if posterior.fitted else posterior.model.roles.observed
    return names, np.concatenate([[], *(np.ravel(posterior.model.bound[n]) for n in names)])


def _sampling_findings(rng: Generator, posterior: Posterior) -> Iterator[Finding]:
    """Convergence, and agreement with a second run, which shows a mode that all chains missed."""
    all_well = "R-hat, the effective sample sizes and any divergences are in order."
    all_well = "The draws are independent." if posterior.raw.independent else all_well
    yield Finding.judged("convergence", " ".join(posterior.sampling_problems), all_well)
    if (weights := posterior.weights) is not None:
        fault = f"A few draws carry most of the weight: Pareto k is {weights.k:.2f}."
        yield Finding.judged(
            "Pareto k",
            None if weights.reliable else fault,
            "The importance weights have a light tail.",
            "Sample with more particles, or by another method.",
        )
    if posterior.target.space.size > calibrating.MOST_REPLAYED:
        yield Finding("second run", "not checked", "There are too many free values.")
        return
    second = default_sampler(posterior.target)(rng, posterior.target, 4000)
    gaps = cdf_gaps(posterior.z, second.z.reshape(-1, posterior.z.shape[1]))
    noise = np.sqrt(1 / _effective(posterior.raw) + 1 / _effective(second))
    limit = 0.02 + noise * np.sqrt(np.log(2 * len(gaps) / 0.001) / 2)
    names = [n for n, far in posterior.target.space.split(gaps > limit).items() if far.any()]
    yield Finding.judged(
        "second run",
        (names and f"A second run, by {second.method}, disagrees on {quoted(names)}.") or None,
        f"A second run, by {second.method}, agrees: no CDF differs by more than {gaps.max():.2f}.",
        "A mode may be missing or wrongly weighted. Sample with smc() and more particles.",
    )


def _effective(draws: Draws) -> np.ndarray:
    """The effective number of draws of each latent. Shuffled copies would look independent."""
    if draws.independent and draws.log_weights is not None:
        return np.minimum(ess_bulk(draws.z), Weights(draws.log_weights).ess)
    return ess_bulk(draws.z)


def _predictive(
    rng: Generator, posterior: Posterior, runs: int, workers: Any
) -> tuple[Dataset | None, Finding]:
    check, (names, observation) = "posterior predictive", _observed(posterior)
    if not names:
        return None, Finding(check, "not checked", "The model has no observed variable to draw.")
    if runs < 30:
        return None, Finding(check, "not checked", "It needs 90 simulations or more in all.")
    try:
        data = posterior.predict(rng, draws=runs, workers=workers)
    except SimulationError as error:
        return None, Finding(check, "not checked", str(error))
    outputs = table(data.values, names)[~data.failed_in(names)]
    if len(outputs) < 20:
        return data, Finding(check, "not checked", f"Only {len(outputs)} of {runs} runs succeeded.")
    present = np.flatnonzero(~np.isnan(observation))  # Masked entries are NaN.
    columns, outputs = np.take(column_names(data.values, names), present), outputs[:, present]
    reference = Reference(columns.tolist(), outputs, Scaling.fit(outputs), False)
    missed = reference.judge(observation[present]).atypical
    return data, Finding.judged(
        check,
        (missed and f"Runs from the posterior do not reproduce the observed {quoted(missed)}.")
        or None,
        f"{len(outputs)} runs from the posterior cover the observation.",
        "The model may be misspecified: look at the predictive plot, and at the noise model.",
    )


def _calibration_findings(
    calibration: Calibration, posterior: Posterior | None
) -> Iterator[Finding]:
    cases = f"{len(calibration.z)} simulated cases"
    faults = [
        f"{name!r} is {_fault(ranks)}"
        for name, ranks, leaves in zip(
            calibration.names,
            calibration.ranks.T,
            calibration.leaves_band(calibration.ranks),
            strict=True,
        )
        if leaves
    ]
    yield Finding.judged(
        "ranks",
        (faults and f"In {cases}, the posterior of {'; '.join(faults[:8])}.") or None,
        f"In {cases}, the true values rank among the draws as they should.",
        REFIT,
    )
    for name, ranks, regions in (
        ("coverage", calibration.density_ranks, "highest-density regions"),
        ("TARP", calibration.tarp_ranks, "regions around random points"),
    ):
        held = (
            f"The 50% and 90% {regions} hold the truth in {np.mean(ranks <= 0.5):.0%} and "
            f"{np.mean(ranks <= 0.9):.0%} of cases"
        )
        fault = (
            f"{held}, and the curve leaves its band." if calibration.leaves_band(ranks) else None
        )
        yield Finding.judged(name, fault, f"{held}.", REFIT)
    if posterior is None:
        yield Finding("local C2ST", "not checked", "No observation is bound.", BIND)
        return
    p = calibration.local_p_value(_observed(posterior)[1])
    found = "A classifier tells true parameters from posterior draws near the observation"
    fault = f"{found} (p = {p:.3f})." if p <= calibrating.FALSE_ALARMS else None
    all_well = f"Near the observation, no error stands out to a classifier (p = {p:.3f})."
    yield Finding.judged("local C2ST", fault, all_well, REFIT)


def _fault(ranks: np.ndarray) -> str:
    """Name the shape of a rank histogram by its most significant moment."""
    shift, spread = (ranks.mean() - 0.5) * 12**0.5, (np.abs(ranks - 0.5).mean() - 0.25) * 48**0.5
    if abs(shift) > abs(spread):
        return "too low" if shift > 0 else "too high"
    return "too narrow" if spread > 0 else "too wide"


def _contraction(rng: Generator, fitted: Fitted | None, posterior: Posterior | None) -> Finding:
    if posterior:
        cases = [(posterior.target, posterior.z[:: 1 + posterior.draws // 5000])]
    else:
        assert fitted is not None
        outputs = fitted.examples.outputs[:10]
        targets = [fitted.surrogate.target(x) for x in outputs]
        cases = list(
            zip(
                targets,
                replay(rng, targets, fitted.examples.z[:10], outputs, 1000).z[:, 1:],
                strict=True,
            )
        )
    try:
        return contraction(cases, cases[0][0].space.prior_rows(rng, 4000))
    except ModelError:
        return Finding("contraction", "not checked", "A flat prior has no width to compare with.")
