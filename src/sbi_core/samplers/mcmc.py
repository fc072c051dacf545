"""NUTS and slice sampling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import ModelError, SbiError, quoted, require_count
from sbi_core.model.blackbox import refuse_black_boxes
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws, Posterior
from sbi_core.runtime.progress import progress
from sbi_core.samplers.chains import Chains, Kernel, Transition, mixture_of
from sbi_core.samplers.proposals import latents_of

MOST_FOR_JUMPS = 20
Initial = Posterior | Mapping[str, Any] | None


@dataclass(frozen=True)
class NUTSKernel:
    max_depth: int = 10
    name: ClassVar[str] = "NUTS"
    gradients: ClassVar[bool] = True

    def transition(
        self, key: Array, log_density: Callable[[Array], Array], start: Array, step_size: Array
    ) -> Transition:
        import blackjax

        metric = jnp.ones_like(start)
        nuts = blackjax.nuts(log_density, step_size, metric, max_num_doublings=self.max_depth)
        state, info = nuts.step(key, nuts.init(start))
        outcome = info.acceptance_rate, info.is_divergent, info.num_integration_steps
        return Transition(state.position, state.logdensity, state.logdensity_grad, *outcome)


@dataclass(frozen=True)
class SliceKernel:
    name: ClassVar[str] = "slice sampling"
    gradients: ClassVar[bool] = False

    def transition(
        self, key: Array, log_density: Callable[[Array], Array], start: Array, step_size: Array
    ) -> Transition:
        from blackjax.mcmc.slice import coordinate_slice, stepping_out

        sweep = coordinate_slice(log_density, initial_widths=3.0, interval=stepping_out)
        state, info = sweep.step(key, sweep.init(start))
        evaluations = info.num_expansions + info.num_shrink + 2 * len(start)
        return Transition(state.position, state.logdensity, None, 1.0, False, evaluations)


@dataclass(frozen=True)
class MCMC:
    kernel: Kernel
    chains: int
    warmup: int
    jumps: bool
    target_acceptance: float = 1.0
    initial: Initial = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        require_count("chains", self.chains, most=10_000)
        require_count("warmup", self.warmup, least=20)
        if not isinstance(self.initial, Posterior | Mapping | None):
            raise SbiError(f"initial is a Posterior or a dict of values, not {self.initial!r:.60}.")

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        length = max(4, -(-draws // self.chains))
        with progress("Sampling", self.chains * (self.warmup + length)) as bar:
            chains = self.start(rng, target, bar.update).warmed(rng, self.warmup)
            return as_draws(self.kernel, chains.run(rng, length)[1])

    def start(self, rng: Generator, target: Target, done: Callable[[int], Any]) -> Chains:
        """The chains before their warm-up."""
        space = target.space
        if self.kernel.gradients:
            refuse_black_boxes(space, "nuts()")
            if names := [slot.name for slot in space.slots if slot.discrete]:
                raise ModelError(
                    f"{quoted(names)} is discrete, so nuts() cannot move it. Use smc()."
                )
        if self.initial is None:
            z = _starts(rng, target, self.chains)
        else:
            z = np.resize(
                rng.permutation(latents_of(self.initial, space)), (self.chains, space.size)
            )
            if not np.isfinite(np.add(*target.score_rows(z))).all():
                raise ModelError("The likelihood is zero or undefined at the initial values.")
        jumps = self.jumps and space.size <= MOST_FOR_JUMPS
        mixture = mixture_of(rng, space.starting_rows(rng, 2000)) if jumps else None
        others = {"mixture": mixture, "learns_mixture": jumps, "done": done}
        return Chains.at(z, target, self.kernel, self.target_acceptance, **others)


def as_draws(kernel: Kernel, history: Transition) -> Draws:
    return Draws(
        history.position, kernel.name, divergent=history.divergent if kernel.gradients else None
    )


def nuts(
    chains: int = 4,
    warmup: int = 500,
    target_acceptance: float = 0.9,
    max_depth: int = 10,
    jumps: bool = True,
    initial: Initial = None,
) -> MCMC:
    """The No-U-Turn sampler (Hoffman and Gelman 2014, arXiv:1111.4246), with adaptation.

    With `jumps`, in up to 20 dimensions, chains also leap between the regions that the warm-up
    found. A mode that it did not find stays unseen: `smc()` is the sampler for many modes.
    `initial` is an earlier posterior, or a value for each free variable, to start from.
    """
    if not 0 < target_acceptance < 1:
        raise SbiError(f"target_acceptance lies between 0 and 1, but got {target_acceptance}.")
    require_count("max_depth", max_depth, most=20)
    return MCMC(NUTSKernel(max_depth), chains, warmup, jumps, target_acceptance, initial)


def slice_sampler(
    chains: int = 4, warmup: int = 300, jumps: bool = True, initial: Initial = None
) -> MCMC:
    """Slice sampling (Neal 2003) along the posterior's own axes. It needs no gradient."""
    return MCMC(SliceKernel(), chains, warmup, jumps, initial=initial)


def _starts(rng: Generator, target: Target, chains: int) -> np.ndarray:
    """For each chain, one of its own batch of prior draws, by likelihood."""
    batch = int(np.clip(100_000 // target.space.size, 2, 250))
    z = target.space.starting_rows(rng, chains * batch)
    log_prior, log_likelihood = target.score_starts(z)
    scores = np.where(np.isfinite(log_prior), log_likelihood, -np.inf) + rng.gumbel(size=len(z))
    best = scores.reshape(chains, batch).argmax(1) + batch * np.arange(chains)
    return z[np.where(np.isfinite(scores[best]), best, scores.argmax())]
