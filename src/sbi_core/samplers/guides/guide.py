"""What a guide must offer. A `Guide` is the user's choice, and a `Form` that choice at work."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import ModelError
from sbi_core.model.batch import Batch

NETWORK_PACE = 0.1


@dataclass(frozen=True)
class Weight:
    """A trainable array at its start, and the size of its steps as a multiple of the rate."""

    initial: Any
    pace: float = 1.0


def trainable(name: str, value: Any) -> Any:
    """A user's number or array as a `Weight`, or their network's tree as a tree of them."""
    if isinstance(value, list):
        value = np.array(value) if all(np.isscalar(entry) for entry in value) else value
    leaves, structure = jax.tree.flatten(value)
    arrays = [np.asarray(leaf) for leaf in leaves]
    if not arrays or any(a.dtype.kind not in "fiu" or not np.isfinite(a).all() for a in arrays):
        raise ModelError(
            f"To be fitted, {name!r} must be finite numbers or a tree of them, not {value!r:.60}."
        )
    pace = 1.0 if jax.tree_util.treedef_is_leaf(structure) else NETWORK_PACE
    return jax.tree.unflatten(structure, [Weight(array.astype(float), pace) for array in arrays])


class Frame(NamedTuple):
    """Roughly where the posterior lies: `loc + factor ε`, for standard normal `ε`.

    `factor` is a lower triangular matrix, or a vector that stands for a diagonal one.
    """

    loc: Any
    factor: Any

    def stretch(self, u: Any) -> Any:
        return self.factor @ u if self.factor.ndim == 2 else self.factor * u

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=1) if self.factor.ndim == 2 else self.factor


class Form(Protocol):
    """A pytree that, with its weights, is a distribution over the `z` of a batch."""

    @property
    def frame(self) -> Frame | None:
        """Where the latents lie that the rows share."""

    def noise_size(self, batch: Batch) -> int: ...

    def draw(self, weights: Any, batch: Batch, noise: Array) -> Array:
        """The `z` for this standard normal noise."""

    def log_prob(self, weights: Any, batch: Batch, z: Array, noise: Any = None) -> Array:
        """The log density, in which the batch's rows stand for all rows. A point adds nothing.

        The `noise` that gave `z` may save work. The gradient then need only give the right ELBO
        gradient on average.
        """

    def rebased(self, weights: Any) -> tuple["Form", Any]:
        """The same distribution, with weights in the units that now suit it best."""


@runtime_checkable
class Guide(Protocol):
    """A configured family of distributions."""

    def has_density(self, batch: Batch) -> bool:
        """Whether no variable is held at a point."""

    def pilot(self, batch: Batch) -> "Guide | None":
        """A guide to fit first, whose frame this one starts from."""

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Any]:
        """The form, and a tree of `Weight`. `frame` is for the latents that `batch` shares."""
