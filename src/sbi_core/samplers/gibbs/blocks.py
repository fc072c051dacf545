"""What a sweep asks of a step, and what it hands to one."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from jax import Array

from sbi_core.model.latent import LatentSpace
from sbi_core.samplers.gibbs.structure import Names, Structure
from sbi_core.samplers.gibbs.terms import Values


class Block(NamedTuple):
    """Variables that move together, and the other nodes whose densities depend on them."""

    step: "Step"
    names: Names
    children: Names
    description: str


class Turn(NamedTuple):
    """A block's turn in sweep number `sweep`: the free variables' values, and its own memory."""

    block: Block
    space: LatentSpace
    values: Values
    memory: Any
    key: Array
    sweep: Array
    warmup: Array

    @property
    def at_milestone(self) -> Array:
        """Whether the sweep's number is 0 or a power of two."""
        return self.sweep & (self.sweep - 1) == 0


class Move(NamedTuple):
    """The block's new values, and whether its solve failed or its trajectory diverged."""

    values: Values
    memory: Any = ()
    unsolved: Any = False
    divergent: Any = False


@runtime_checkable
class Step(Protocol):
    """A configured way to move a block that leaves its conditional distribution unchanged."""

    def block(self, structure: Structure, names: Names) -> Block:
        """These variables as a block, or a `ModelError` if this step cannot move them."""

    def first_memory(self, size: int) -> Any: ...

    def move(self, turn: Turn) -> Move: ...
