"""`gibbs()`: the choice of a step for each block, and the account of that choice."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from sbi_core.errors import InferenceError, ModelError, SbiError, quoted, require_count, suggestion
from sbi_core.model.target import Target
from sbi_core.posterior.posterior import Draws
from sbi_core.samplers.gibbs import steps
from sbi_core.samplers.gibbs.blocks import Block, Step
from sbi_core.samplers.gibbs.conjugate import Conjugate
from sbi_core.samplers.gibbs.gaussian import Gaussian
from sbi_core.samplers.gibbs.marginal import integrate_out
from sbi_core.samplers.gibbs.stretch import Stretch
from sbi_core.samplers.gibbs.structure import Names, Structure
from sbi_core.samplers.gibbs.sweeps import run_sweeps

FARTHEST = 36
"""The latent beyond which a prior's tail probability is too small for a float."""


@dataclass(frozen=True)
class Gibbs:
    chains: int
    warmup: int | None
    overrides: tuple[tuple[str, Step], ...]

    def __call__(self, rng: Generator, target: Target, draws: int) -> Draws:
        if objection := _objection(target):
            raise ModelError(objection)
        structure = Structure(target.space)
        shape = self.chains, max(4, -(-draws // self.chains))
        result, choices = self._integrated(rng, structure, shape) or self._swept(
            rng, target, structure, shape
        )
        _require_within_priors(structure, result.z)
        return result._replace(
            notes=tuple(f"Drew {quoted(names)} by {how}." for names, how in choices.items()),
            details={name: how for names, how in reversed(choices.items()) for name in names},
        )

    def _integrated(
        self, rng: Generator, structure: Structure, shape: tuple[int, int]
    ) -> tuple[Draws, dict[Names, str]] | None:
        field = None if self.overrides else structure.field()
        if not field or not (found := integrate_out(rng, structure.space, field, shape)):
            return None
        choices = {field.names: f"an exact Gaussian draw, after {found[1]}"}
        if field.hyperparameters:
            how = f"independence Metropolis, with {quoted(field.names)} integrated out"
            choices[field.hyperparameters] = how
        return found[0], choices

    def _swept(
        self, rng: Generator, target: Target, structure: Structure, shape: tuple[int, int]
    ) -> tuple[Draws, dict[Names, str]]:
        blocks = self._blocks(structure)
        warmup = self.warmup or int(np.clip(shape[1] // 2, 100, 1000))
        draws = run_sweeps(rng, target, blocks, shape, warmup)
        return draws, {block.names: block.description for block in blocks}

    def _blocks(self, structure: Structure) -> tuple[Block, ...]:
        space, chosen = structure.space, dict(self.overrides)
        for name in chosen.keys() - set(space.names):
            raise ModelError(f"{name!r} is not a free variable. {suggestion(name, space.names)}")
        shared = {id(step): step for step in chosen.values()}.values()
        plan = [(s, tuple(n for n in space.names if chosen.get(n) is s)) for s in shared]
        exact, rest = _exact_steps(structure, tuple(n for n in space.names if n not in chosen))
        if rest:
            slots = [slot for slot in space.slots if slot.name in rest]
            lone = sum(structure.sizes[name] for name in rest) == 1 and slots[0].standard
            plan.append((steps.elliptical_slice() if lone else steps.nuts(), rest))
        # Gaussian blocks go first, since their opening fit gives the others a sensible start.
        plan = sorted(exact + plan, key=lambda pair: not isinstance(pair[0], Gaussian))
        blocks = [step.block(structure, names) for step, names in plan]
        return (*blocks, *_stretches(structure, blocks))

    def __repr__(self) -> str:
        parts = [("chains", self.chains), ("warmup", self.warmup), *self.overrides]
        return f"gibbs({', '.join(f'{name}={value!r}' for name, value in parts)})"


def gibbs(chains: int = 4, warmup: int | None = None, **overrides: Step) -> Gibbs:
    """Gibbs sampling, with exact draws wherever the model is provably linear or conjugate.

    Where a few hyperparameters only scale a fixed Gaussian model, the field is integrated out and
    no sweeps are needed. The posterior's `notes` and `details` say what was chosen.

    Naming a variable with one of `sc.steps` overrides the choice, and asks for sweeps. Variables
    that are given one and the same step move together. `warmup` is the number of sweeps that each
    chain discards: by default half as many as it keeps, from 100 to 1,000.

    >>> gibbs(x=steps.nuts())
    gibbs(chains=4, warmup=None, x=NUTS(target_acceptance=0.9, max_depth=10))
    """
    require_count("chains", chains, most=10_000)
    if warmup is not None:
        require_count("warmup", warmup, least=20)
    for name, step in overrides.items():
        if not isinstance(step, Step):
            raise SbiError(f"{name} takes a step, such as sc.steps.nuts(), but got {step!r:.60}.")
    return Gibbs(chains, warmup, tuple(overrides.items()))


def suits(target: Target) -> bool:
    """Whether the field can be integrated out, or every block has an exact step.

    It traces the model, and compiles nothing.
    """
    if _objection(target):
        return False
    structure = Structure(target.space)
    return bool(structure.field()) or not _exact_steps(structure, target.space.names)[1]


def _objection(target: Target) -> str | None:
    if target.terms or target.prior or target.learned or target.draw:
        return "gibbs() reads a model's own densities, which a fit lacks. Use smc() or nuts()."
    if names := [slot.name for slot in target.space.slots if slot.discrete]:
        return f"{quoted(names)} is discrete, so gibbs() cannot move it. Use smc()."
    return None


def _exact_steps(structure: Structure, names: Names) -> tuple[list[tuple[Step, Names]], Names]:
    """The blocks among `names` that have an exact step, and the variables that are left."""
    plan: list[tuple[Step, Names]] = [(steps.gaussian(), b) for b in structure.linear_blocks(names)]
    plan += [(steps.conjugate(), (name,)) for name in names if structure.is_conjugate(name)]
    return plan, tuple(name for name in names if not any(name in block for _, block in plan))


def _stretches(structure: Structure, blocks: list[Block]) -> Iterator[Block]:
    """A joint move for each matrix-free normal field that has a precision to itself."""
    large = [b.names for b in blocks if isinstance(b.step, Gaussian) and not b.step.dense]
    fields = [(name,) for names in large if structure.degrees(names) == {2} for name in names]
    for step, (name, *_), children, _ in blocks:
        if isinstance(step, Conjugate) and structure.sizes[name] == 1 and children in fields:
            yield Stretch().block(structure, (name, *children))


def _require_within_priors(structure: Structure, z: np.ndarray) -> None:
    for name, latents in structure.space.split(z).items():
        limit = np.inf if structure.is_linear([name]) else FARTHEST
        standard = next(slot.standard for slot in structure.space.slots if slot.name == name)
        if not max(latents.max(), -latents.min()) < (limit if standard else np.inf):
            raise InferenceError(
                f"The data put {name!r} so far into the tail of its prior that its draws cannot be "
                "represented. Widen that prior, or rescale the data."
            )
