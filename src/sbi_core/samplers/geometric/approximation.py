"""From a fitted centre to draws: corrected where that is possible, and honest where it is not."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from sbi_core.model.impossible import describe_row
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.geometric.algebra import Algebra, Gaussian, Offsets
from sbi_core.samplers.geometric.correction import Proposals, Transport, weigh
from sbi_core.samplers.geometric.dense import Dense, stretch
from sbi_core.samplers.geometric.geometry import assess, culprits
from sbi_core.samplers.geometric.records import History
from sbi_core.samplers.geometric.sizes import CHEAP_BLOCK, MOST_FOR_DENSITY
from sbi_core.samplers.geometric.starts import Modes

LEAST_MODE_SHARE = 0.01


@dataclass(frozen=True)
class Approximation:
    """A Gaussian about `history.centre` or, if `curved`, geoVI's bending of it.

    Attributes:
        sampled: the entries of `z` that are not point estimates.
        modes: those that a search found before the fit.
        seed, offsets: the noise and the draws of the last iteration, from which solves can start.
    """

    method: str
    algebra: Algebra
    history: History
    sampled: np.ndarray
    curved: bool
    modes: Modes
    seed: int
    offsets: Offsets | None = None

    def draws(self, rng: Generator, count: int, correct: bool) -> Draws:
        if len(self.sampled) > MOST_FOR_DENSITY:
            plain = self._plain(count, None)
            note = (
                f"These are draws of {self.method}'s approximation. Importance weights could not "
                f"check it, since there are over {MOST_FOR_DENSITY:,} latents."
            )
            return plain._replace(notes=(note,) * correct)
        gaussian = self.algebra.gaussian(self.history.centre, self.sampled)
        result = self._corrected(rng, gaussian, count) if correct else self._plain(count, gaussian)
        if missed := self._missed_mode(gaussian):
            unknown = {"log_normaliser": None, "log_normaliser_error": None}
            return result._replace(problems=(missed, *result.problems), **unknown)  # type: ignore[arg-type]
        return result

    def _corrected(self, rng: Generator, gaussian: Gaussian, count: int) -> Draws:
        algebra, weights = self.algebra, None
        transports: list[Transport] = [stretch]
        if self.curved and isinstance(algebra, Dense) and algebra.block >= CHEAP_BLOCK:
            transports.insert(0, algebra.bend)
        for transport in transports:
            if proposals := weigh(rng, algebra, gaussian, transport, count):
                if proposals.usable:
                    return self._resampled(rng, gaussian, proposals, count, transport is stretch)
                weights = weights or proposals.weights
        assert weights is not None  # A linear map cannot fold.
        plain = self._plain(count, gaussian)
        problem = (
            f"Importance weights could not correct {self.method} (Pareto k {weights.k:.2f}, ESS "
            f"{weights.ess:,.0f} of {len(weights):,}), so these are draws of its approximation, "
            f"whose means and spreads may be off. Use {'' if self.curved else 'geovi() or '}nuts()."
        )
        details = replace(self.history, weights=weights)
        return plain._replace(problems=(problem, *plain.problems), details=details)

    def _resampled(
        self, rng: Generator, gaussian: Gaussian, proposals: Proposals, count: int, linear: bool
    ) -> Draws:
        weights, has_evidence = proposals.weights, self.sampled.all()
        if proposals.exact:
            enough = len(proposals.z) >= count
            z = proposals.z[:count] if enough else self._plain(count, gaussian).z[0]
            notes = ["The importance weights are equal: the approximation is exact."]
        else:
            z = proposals.z[weights.resample(rng, count)]
            source = "its Gaussian" if self.curved and linear else "its draws"
            notes = [
                f"{self.method} was corrected by importance weights on {source} (Pareto k "
                f"{weights.k:.2f}, ESS {weights.ess:,.0f} of {len(weights):,})."
            ]
        if proposals.impossible:
            notes.append(f"Some draws were dropped as impossible: {proposals.impossible}.")
        return Draws(
            z[None],
            self.method,
            independent=True,
            log_weights=weights.log_weights,
            weighted_z=proposals.z,
            log_normaliser=weights.log_mean if has_evidence else None,
            log_normaliser_error=proposals.log_mean_error if has_evidence else None,
            notes=tuple(notes),
            # Weights correct any centre, but nothing corrects an unfinished point estimate.
            problems=() if self.sampled.all() else self._unfinished(),
            details=replace(self.history, weights=weights),
        )

    def _plain(self, count: int, gaussian: Gaussian | None) -> Draws:
        algebra, centre, pairs = self.algebra, self.history.centre, -(-count // 2)
        problems = list(self._unfinished())
        if gaussian is not None and not self.curved:
            z = stretch(gaussian, gaussian.noise(self.seed + 1, pairs)).offsets[:count]
        else:
            settings = self.sampled, self.seed, pairs, self.curved, self.offsets
            made = algebra.offsets(centre, *settings, final=True)
            z = made.rows.reshape(-1, len(centre))[:count]
            if unsolved := np.count_nonzero(~made.solved.ravel()[:count]):
                cure = "If geoVI's map folds, use mgvi() or nuts()." if self.curved else ""
                problems.append(
                    f"The solve for {unsolved:,} of {count:,} draws did not converge, so they are "
                    f"not true draws of {self.method}. Raise most_steps. {cure}".strip()
                )
        z += centre
        assessment = assess(algebra.target, z, algebra.block)
        if invalid := np.count_nonzero(np.isinf(assessment.energy)):
            problems.append(
                f"{invalid:,} of {count:,} draws are impossible: "
                f"{culprits(algebra.target.space, assessment)}. Give those priors that keep the "
                "likelihood defined, or use smc()."
            )
        return Draws(
            z[None], self.method, independent=True, problems=tuple(problems), details=self.history
        )

    def _unfinished(self) -> tuple[str, ...]:
        return unfinished(self.method, self.history)

    def _missed_mode(self, gaussian: Gaussian) -> str | None:
        """A line about the heaviest mode that lies beyond the reach of the draws, if it matters."""
        z, log_masses, _ = self.modes
        if not len(z) or not self.sampled.all():
            return None
        distances = np.linalg.norm(
            np.linalg.solve(gaussian.colour.T, (z - gaussian.centre).T), axis=0
        )
        far = distances > np.sqrt(z.shape[1]) + 4
        log_share = np.where(far, log_masses, -np.inf) - log_masses[~far].max(initial=-np.inf)
        if far.all() or log_share.max() < np.log(LEAST_MODE_SHARE):
            return None
        space = self.algebra.target.space
        values = space.value_rows(z[[log_share.argmax()]])
        where = describe_row({name: values[name] for name in space.names}, 0)
        return (
            f"The posterior has another mode, near {where}, which {self.method} cannot cover. Use "
            "smc(), which weighs modes."
        )


def unfinished(method: str, history: History) -> tuple[str, ...]:
    """A line for `problems` if a fit has not converged."""
    last, count = history.iterations[-1], len(history.iterations)
    if history.converged:
        return ()
    if last.converged:
        return (
            f"{method} had not come to rest after {count} iterations: the last moved it by "
            f"{last.shift:.2g} sd. Allow more iterations, or continue with initial=posterior.",
        )
    return (
        f"A solver did not converge in the last iteration of {method}; see posterior.details. "
        "Raise most_steps, or continue with initial=posterior.",
    )
