"""The result of every sampler."""

import html
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sbi_core.errors import SbiError, quoted, require_count, suggestion
from sbi_core.joint import Model
from sbi_core.model.target import Target
from sbi_core.posterior import convergence, density
from sbi_core.posterior.summary import SHOWN_ROWS, named_rows, summarise
from sbi_core.posterior.weights import Weights
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.simulation.dataset import Dataset
from sbi_core.simulation.forward import predict

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from sbi_core.estimators.fitted import Fitted

MOST_RHAT = 1.02
LEAST_ESS = 200
MOST_DIVERGENT = 0.01


class Draws(NamedTuple):
    """What a sampler returns.

    Attributes:
        z: equally weighted latents, with shape `(chains, n, size)`.
        method: the sampler's name.
        independent: whether there is no correlation between draws to measure.
        divergent: for NUTS, which transitions diverged, with shape `(chains, n)`.
        log_normaliser: an estimate of the log integral of the target, where there is one.
        log_weights: the importance weights by which the draws were last resampled, if they were.
        log_normaliser_error: the standard error of `log_normaliser`.
        notes: what the sampler chose.
        problems: what the sampler holds against its own draws, each with what to do next.
        details: the method's own record, such as its iterations or its guide.
        weighted_z: the rows of latents that `log_weights` belong to, if they were kept.
    """

    z: np.ndarray
    method: str
    independent: bool = False
    divergent: np.ndarray | None = None
    log_normaliser: float | None = None
    log_weights: np.ndarray | None = None
    log_normaliser_error: float | None = None
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    details: Any = None
    weighted_z: np.ndarray | None = None


class Round(NamedTuple):
    """One round: its number of new runs, and the fit and posterior that followed.

    `cut_mass` is the share of that posterior outside the round's proposal, if it was truncated.
    """

    simulations: int
    fitted: "Fitted"
    posterior: "Posterior"
    cut_mass: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Equally weighted draws. `posterior[name]` has shape `(draws, *shape)`, in the user's units.

    Attributes:
        model: the model, with its observation bound.
        fitted: the fit behind a learned posterior.
        rounds: every round's record, if there were rounds.
        notes: what was chosen, and what was seen but is no fault.
    """

    model: Model
    target: Target
    raw: Draws
    draws: int
    sampler: Any
    fitted: "Fitted | None" = None
    rounds: tuple[Round, ...] = ()
    notes: tuple[str, ...] = ()
    fit_problems: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.chains:
            raise KeyError(f"The posterior has no {name!r}. {suggestion(name, self.chains)}")
        chains = self.chains[name]
        return chains.reshape(-1, *chains.shape[2:])[: self.draws].copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self.chains)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The sampled variables. Iterating over the posterior gives the derived ones too."""
        return self.target.space.names

    @property
    def z(self) -> np.ndarray:
        """The draws as rows of latents."""
        return self.raw.z.reshape(-1, self.raw.z.shape[-1])[: self.draws]

    @cached_property
    def chains(self) -> dict[str, np.ndarray]:
        """The draws by name, with shape `(chains, n, *shape)`."""
        layout = self.raw.z.shape[:2]
        values = named_rows(self.target.space, self.raw.z.reshape(-1, self.raw.z.shape[-1]))
        return {name: rows.reshape(layout + rows.shape[1:]) for name, rows in values.items()}

    @property
    def divergences(self) -> int | None:
        """The number of divergent transitions, for NUTS."""
        return None if self.raw.divergent is None else int(self.raw.divergent.sum())

    @cached_property
    def weights(self) -> Weights | None:
        """The importance weights by which the draws were last resampled, if they were."""
        return None if self.raw.log_weights is None else Weights(self.raw.log_weights)

    @cached_property
    def weighted(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The draws before resampling, by name, and their smoothed weights, which sum to one."""
        if self.weights is None or self.raw.weighted_z is None:
            raise SbiError(f"Draws by {self.raw.method} have equal weights. Use posterior[name].")
        kept = self.weights.smoothed > 0
        return named_rows(self.target.space, self.raw.weighted_z[kept]), self.weights.smoothed[kept]

    @property
    def pareto_k(self) -> float | None:
        """The tail shape of `weights`. Above 0.7 is unreliable."""
        return None if self.weights is None else self.weights.k

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood, where the likelihood is known and the sampler gives it."""
        proper = all(slot.proper for slot in self.target.space.slots)
        return self.raw.log_normaliser if proper and not self.target.learned else None

    @property
    def log_evidence_error(self) -> float | None:
        """The standard error of `log_evidence`."""
        return None if self.log_evidence is None else self.raw.log_normaliser_error

    @property
    def details(self) -> Any:
        """The sampler's own record, such as its iterations or its guide."""
        return self.raw.details

    def ess(self, tail: bool = False) -> dict[str, np.ndarray]:
        """The bulk or tail effective sample size of each entry, by name."""
        if self.raw.independent:
            ess = float(self.draws if self.weights is None else min(self.weights.ess, self.draws))
            return {name: np.full(c.shape[2:], ess)[()] for name, c in self.chains.items()}
        return self._statistic(convergence.ess_tail if tail else convergence.ess_bulk)

    def rhat(self) -> dict[str, np.ndarray]:
        """The rank-normalised split R-hat of each entry, by name. Empty for independent draws."""
        return {} if self.raw.independent else self._statistic(convergence.rhat)

    @cached_property
    def sampling_problems(self) -> list[str]:
        """What R-hat, the ESS and divergences say against these draws."""
        problems = list(self.raw.problems)
        advice = "Ask for more draws; if that does not help, try another sampler."
        if not self.raw.independent:
            worst = {
                s.name: convergence.worst(self.chains[s.name]) for s in self.target.space.slots
            }
            for slot in self.target.space.slots:
                if slot.discrete and worst[slot.name][0] == np.inf:  # It may rightly be constant.
                    del worst[slot.name]
            if rhats := {name: rhat for name, (rhat, _) in worst.items() if rhat > MOST_RHAT}:
                problems.append(
                    f"The chains have not converged for {quoted(rhats)}: R-hat is up to "
                    f"{max(rhats.values()):.3f}. {advice}"
                )
            if sizes := {name: ess for name, (_, ess) in worst.items() if ess < LEAST_ESS}:
                problems.append(
                    f"There are too few effective draws of {quoted(sizes)}: as few as "
                    f"{min(sizes.values()):.0f}. {advice}"
                )
        if self.raw.divergent is not None and self.raw.divergent.mean() > MOST_DIVERGENT:
            problems.append(
                f"{self.raw.divergent.mean():.1%} of NUTS transitions diverged, so narrow regions "
                "may be missed. Use nuts(target_acceptance=0.99), or smc()."
            )
        return problems

    @property
    def problems(self) -> list[str]:
        """What the cheap checks found, each with what to do next. Empty when all is well."""
        return [*self.fit_problems, *self.sampling_problems]

    def summary(self) -> "pd.DataFrame":
        """A table with one row per entry: mean, sd, quantiles, unit, ESS and R-hat."""
        return summarise(self)

    def interval(self, name: str, mass: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """For each entry of `name`, the ends of the shortest interval with probability `mass`."""
        return density.shortest_interval(self[name], mass)

    def region(self, mass: float = 0.9) -> density.Region:
        """The joint region of highest density with probability `mass`."""
        return density.Region.of(self, mass)

    def log_prob(self, /, **values: Any) -> np.ndarray:
        """The normalised log density, in the user's units, at values of all the parameters.

        Values may share leading axes. The normaliser is exact for NPE, and otherwise estimated
        by importance sampling.
        """
        return density.log_height(self, values) - self._log_normaliser

    def predict(
        self, key: Seed, /, draws: int | None = None, workers: Any = None, **inputs: Any
    ) -> Dataset:
        """Run the model at each draw, or at `draws` of them, and at new `inputs` if any."""
        rng, z = generator(key), self.z
        if draws is not None:
            require_count("draws", draws)
            z = z[rng.choice(len(z), draws, replace=draws > len(z))]
        return predict(rng, self.model, self.target.space.split(z), inputs, workers)

    def plot(self, **options: Any) -> "Figure":
        """The pair plot; see `sc.plot.pairs`."""
        from sbi_core.report.plot import pairs

        return pairs(self, **options)

    def save(self, path: Any, *, overwrite: bool = False) -> None:
        """Write one file for `sc.load`. An earlier save is kept beside it, unless `overwrite`."""
        from sbi_core.archive import save

        save(self, path, overwrite)

    def to_arviz(self) -> Any:
        """The draws, divergences and observation for ArviZ, which must be installed."""
        from sbi_core.posterior.export import to_arviz

        return to_arviz(self)

    def __repr__(self) -> str:
        summary = summarise(self, SHOWN_ROWS).to_string(float_format=readable)
        return "\n".join([self._title(), summary, *self._remarks()])

    def _repr_html_(self) -> str:
        summary = summarise(self, SHOWN_ROWS).to_html(float_format=readable)
        remarks = "".join(f"<p>{html.escape(line)}</p>" for line in self._remarks())
        return f"<p><b>{html.escape(self._title())}</b></p>{summary}{remarks}"

    def _title(self) -> str:
        source = f" from {self.fitted.estimator!r}" if self.fitted else ""
        return f"Posterior: {self.draws:,} draws by {self.raw.method}{source}"

    def _remarks(self) -> list[str]:
        entries = sum(chains[0, 0].size for chains in self.chains.values())
        cut = [f"summary() has all {entries:,} entries."] if entries > SHOWN_ROWS else []
        return [*cut, *self.notes, *(f"Problem: {problem}" for problem in self.problems)]

    @cached_property
    def _statistics(self) -> dict[convergence.Statistic, dict[str, np.ndarray]]:
        return {}

    def _statistic(self, function: convergence.Statistic) -> dict[str, np.ndarray]:
        if function not in self._statistics:
            self._statistics[function] = {name: function(c) for name, c in self.chains.items()}
        return dict(self._statistics[function])

    @cached_property
    def _log_normaliser(self) -> float:
        return density.log_normaliser(self)


def readable(number: float) -> str:
    """Four significant figures, but never so few that a large offset hides the rest.

    >>> readable(0.123456), readable(8123.4), readable(1e9 + 0.5123)
    ('0.1235', '8123', '1000000000.5123')
    """
    return f"{number:.4g}" if abs(number) < 1e4 else f"{number:.14g}"
