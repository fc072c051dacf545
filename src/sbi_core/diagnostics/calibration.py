"""Calibration: infer from simulated observations, and see where the known truths fall."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from sbi_core.diagnostics import uniformity
from sbi_core.errors import ModelError, SimulationError, require_count
from sbi_core.estimators.fitted import Fitted
from sbi_core.estimators.scaling import Scaling
from sbi_core.model.columns import column_names, table
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Posterior
from sbi_core.runtime.execution import concurrently, float64
from sbi_core.runtime.progress import progress
from sbi_core.runtime.seeds import Seed, generator
from sbi_core.samplers.converging import Converging, suits_smc
from sbi_core.samplers.sampler import Sampler, default_sampler
from sbi_core.samplers.smc import SMC, smc
from sbi_core.simulation.forward import run_at

FALSE_ALARMS = 0.004
"""For each of the four tests: ranks, coverage, TARP and the local classifier."""
MOST_STRINGENT = 1000
"""Bands are no narrower than for this many cases, since smaller errors do not matter in use."""
MOST_REPLAYED = 2000
FEWEST_CASES = 20


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """Posteriors of simulated cases, beside the parameters that generated them.

    If the posteriors are right, a truth is just one more draw, and every kind of rank is uniform.
    Each is computed when it is first asked for.

    Attributes:
        z: latents with shape `(cases, 1 + draws, size)`; the truth comes first.
        outputs: each case's observation, as a row.
    """

    targets: list[Target]
    z: np.ndarray
    outputs: np.ndarray

    @cached_property
    def names(self) -> list[str]:
        """The entries of the parameters."""
        space = self.targets[0].space
        return column_names(space.value_rows(self.z[0]), space.names)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each truth's quantile in its marginal posterior, with shape `(cases, entries)`.

        Source: Talts et al. (2018), arXiv:1804.06788.
        """
        return _rank_of_first(self._values)

    @cached_property
    def density_ranks(self) -> np.ndarray:
        """The smallest level whose highest-density region, over `z`, holds each truth."""
        return _rank_of_first(-self._log_densities)

    @cached_property
    def tarp_ranks(self) -> np.ndarray:
        """The same for balls around random points (Lemos et al. 2023, arXiv:2302.03026)."""
        centres = np.roll(self.z[:, -1:], 1, axis=0)
        return _rank_of_first((((self.z - centres) / self.z.std((0, 1))) ** 2).sum(-1))

    def coverage(self, level: float) -> float:
        """The share of truths within the highest-density region of that level."""
        return float(np.mean(self.density_ranks <= level))

    def band(self, tests: int = 1) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A grid, and the bounds within which `tests` ECDFs of ranks should all stay."""
        bounds = uniformity.band(min(len(self.z), MOST_STRINGENT), FALSE_ALARMS / tests)
        return uniformity.GRID, *bounds

    def leaves_band(self, ranks: np.ndarray) -> np.ndarray:
        """For each column of `ranks`, whether it is too far from uniform."""
        _, low, high = self.band(ranks[0].size)
        curves = uniformity.ecdf(ranks)
        return ((curves < low - 1e-9) | (curves > high + 1e-9)).any(-1)

    def local_p_value(self, observation: np.ndarray) -> float:
        """The local classifier two-sample test (Linhart et al. 2023, arXiv:2306.03580).

        A least-squares classifier tells truths from draws by the normal scores of their ranks and
        the squares of those. Cases are weighted by their nearness to the observation. The
        statistic is the classifier's departure from chance, and each draw in turn plays the truth
        to give its null distribution.
        """
        scaling = Scaling.fit(self.outputs)
        distances = np.nansum((scaling(self.outputs) - scaling(observation)) ** 2, axis=1)
        reach = min(len(distances) // 2, MOST_STRINGENT // 2)
        weights = np.maximum(1 - distances.argsort().argsort() / reach, 0)
        near, rng = weights > 0, np.random.default_rng(0)
        features = np.dstack([self._values[near], self._log_densities[near]])
        order = np.lexsort((rng.random(features.shape), features), axis=1)
        scores = ndtri((order.argsort(axis=1) + 0.5) / features.shape[1])
        hermite = np.dstack([scores, (scores**2 - 1) / np.sqrt(2)])
        statistics = (np.tensordot(weights[near], hermite, 1) ** 2).sum(-1)
        return float(np.mean(statistics >= statistics[0]))

    def __repr__(self) -> str:
        cases, draws = len(self.z), self.z.shape[1] - 1
        levels = ", ".join(f"{self.coverage(p):.0%} at {p:.0%}" for p in (0.5, 0.9, 0.95))
        return f"Calibration({cases:,} cases of {draws:,} draws; coverage {levels})"

    @cached_property
    def _values(self) -> np.ndarray:
        space = self.targets[0].space
        values = table(space.value_rows(self.z.reshape(-1, space.size)), space.names)
        return values.reshape(*self.z.shape[:2], -1)

    @cached_property
    def _log_densities(self) -> np.ndarray:
        cases = zip(self.targets, self.z, strict=True)
        return np.stack(concurrently(lambda case: np.add(*case[0].score_rows(case[1])), cases))


@float64
def calibrate(
    key: Seed,
    result: Fitted | Posterior,
    cases: int = 200,
    draws: int = 1000,
    *,
    workers: Any = None,
) -> Calibration:
    """Simulate `cases` new observations, and take `draws` posterior draws for each.

    A fit made in rounds is calibrated with the focus of its last proposal as the prior, since it
    claims to be accurate only there. Failed runs are left out.
    """
    require_count("cases", cases, least=FEWEST_CASES, most=100_000)
    require_count("draws", draws, least=100, most=10_000)
    rng, fitted = generator(key), result if isinstance(result, Fitted) else result.fitted
    model, sampler, proposal = result.model, None, fitted and fitted.data.proposal
    if fitted:
        space, observed = fitted.space, fitted.observed
    else:
        assert isinstance(result, Posterior)
        space, observed, sampler = result.target.space, model.roles.observed, result.sampler
    if space.has_factors or not observed or model.graph.below(observed) & set(space.names):
        raise ModelError(
            "A model with a factor, or a parameter below its data, cannot be replayed."
        )

    if space.size > MOST_REPLAYED:
        raise ModelError(
            f"Calibration samples every case afresh, so it takes up to {MOST_REPLAYED:,} free "
            f"values, but there are {space.size:,}. Check a smaller version of the model."
        )

    focus = proposal._replace(prior_share=0.0) if proposal else None
    truths = focus.sample(rng, space, cases) if focus else space.prior_rows(rng, cases)
    data = run_at(rng, model, space, truths, workers)
    rows = np.flatnonzero(~data.failed_in(observed))
    if len(rows) < FEWEST_CASES:
        raise SimulationError(f"Only {len(rows)} of {cases} runs succeeded, too few to calibrate.")
    outputs = table(data.values, observed)[rows]

    if fitted:
        targets = [fitted.surrogate.target(x) for x in outputs]
    else:
        targets = [model.observing({n: data[n][row] for n in observed}).target() for row in rows]
    if focus:
        targets = [replace(target, prior=focus, draw=None) for target in targets]
    return replay(rng, targets, truths[rows], outputs, draws, sampler)


def replay(
    rng: Generator,
    targets: list[Target],
    truths: np.ndarray,
    outputs: np.ndarray,
    draws: int,
    sampler: Sampler | None = None,
) -> Calibration:
    """Sample every target through one compiled program, on all cores."""
    chosen = sampler or default_sampler(targets[0])
    if isinstance(chosen, Converging) and suits_smc(targets[0]):
        chosen = smc()
    if isinstance(chosen, SMC):
        # Sampling noise averages out over the cases, so each needs far fewer particles.
        enough = max(300, min(draws, 1000), 100 * targets[0].space.size)
        chosen = replace(chosen, particles=min(chosen.particles or enough, enough))

    def one(job: tuple[Generator, Target]) -> np.ndarray:
        stream, target = job
        z = chosen(stream, target, draws).z.reshape(-1, target.space.size)
        bar.update()
        return stream.permutation(z)[:draws]

    first, *rest = zip(rng.spawn(len(targets)), targets, strict=True)
    with progress("Calibrating", len(targets)) as bar:
        z = np.stack([one(first), *concurrently(one, rest)])
    return Calibration(targets, np.concatenate([truths[:, None], z], axis=1), outputs)


def _rank_of_first(values: np.ndarray) -> np.ndarray:
    """The rank of the first entry along axis 1, spread evenly over its ties, in (0, 1)."""
    below, tied = (values < values[:, :1]).sum(1), (values == values[:, :1]).sum(1)
    return (below + np.random.default_rng(0).random(below.shape) * tied) / values.shape[1]
