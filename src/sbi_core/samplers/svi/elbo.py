"""The negative evidence lower bound, and compiled steps down it.

Particles come in mirrored pairs, and the gradient leaves out the guide's score (Roeder et al. 2017,
arXiv:1703.09194). So it has no noise at all once the guide equals the posterior.
"""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from sbi_core.model.batch import Batch
from sbi_core.runtime.descent import Descent, Steps, descend
from sbi_core.samplers.guides.guide import Form

# A normal guide's gradients are of order one where they matter. With this `eps`, Adam turns into
# natural gradient descent below that, and settles where it would otherwise rattle.
OPTIMIZER = optax.chain(
    optax.stateless_with_tree_map(lambda g, _: jnp.clip(jnp.nan_to_num(g), -1e100, 1e100)),
    optax.adam(1.0, b1=0.8, b2=0.99, eps=0.1),
)


class Trial(NamedTuple):
    """A guide and the model's learned inputs at some values."""

    form: Form
    weights: Any
    learned: dict[str, Any]


@dataclass(frozen=True)
class Packing:
    """Lays a tree of arrays out as one vector, which compiles faster than many."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @staticmethod
    def of(tree: Any) -> "Packing":
        leaves, structure = jax.tree.flatten(tree)
        return Packing(structure, tuple(map(np.shape, leaves)))

    def pack(self, tree: Any) -> np.ndarray:
        leaves = zip(jax.tree.leaves(tree), self.shapes, strict=True)
        return np.concatenate([np.broadcast_to(*leaf).ravel() for leaf in leaves], dtype=float)

    def unpack(self, vector: Any) -> Any:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])[:-1]
        parts = (np if isinstance(vector, np.ndarray) else jnp).split(vector, ends)
        pairs = zip(parts, self.shapes, strict=True)
        return self.structure.unflatten(part.reshape(shape) for part, shape in pairs)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Objective:
    """The loss as a function of a `move`: the weights are `origin + stride * move`.

    They are the guide's weights and the learned inputs. `stride` is never below their `pace`.
    """

    whole: Batch
    form: Form
    origin: Any
    stride: Any
    pace: Any
    packing: Packing = field(metadata={"static": True})
    particles: int = field(metadata={"static": True})

    @staticmethod
    def at(whole: Batch, form: Form, initial: tuple[Any, Any], particles: int) -> "Objective":
        """The start, from trees of `Weight`."""
        values = jax.tree.map(lambda weight: weight.initial, initial)
        packing = Packing.of(values)
        pace = packing.pack(jax.tree.map(lambda weight: weight.pace, initial))
        particles = particles if form.noise_size(whole) else 1
        return Objective(whole, form, packing.pack(values), pace, pace, packing, particles)

    @property
    def trial(self) -> Trial:
        return Trial(self.form, *self.packing.unpack(self.origin))

    def moved(self, move: np.ndarray) -> "Objective":
        weights, learned = self.packing.unpack(self.origin + self.stride * move)
        form, weights = self.form.rebased(weights)
        return replace(self, form=form, origin=self.packing.pack((weights, learned)))

    def boosted(self, factor: Any) -> "Objective":
        return replace(self, stride=np.maximum(self.stride * factor, self.pace))

    def __call__(self, move: Array, randomness: tuple[Array, Array | None]) -> Array:
        """The mean over the particles at which the model is defined."""
        noise, index = randomness
        weights, learned = self.packing.unpack(self.origin + self.stride * move)
        batch = (self.whole if index is None else self.whole.take(index)).given(learned)

        def loss(noise: Array) -> Array:
            z = self.form.draw(weights, batch, noise)
            fixed = jax.lax.stop_gradient(weights)
            return self.form.log_prob(fixed, batch, z, noise) - batch.log_density(z)

        losses = jax.vmap(loss)(jnp.concatenate([noise, -noise])[: self.particles])
        finite = jnp.isfinite(losses)
        return jnp.where(finite, losses, 0).sum() / finite.sum()


@functools.lru_cache(maxsize=1)
def at_rest(size: int) -> Descent:
    """The optimiser's state before its first step. Made in NumPy, it compiles nothing."""
    shapes = jax.eval_shape(lambda: Descent.start(OPTIMIZER, jnp.zeros(size)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)


@jax.jit
def take_steps(objective: Objective, state: Descent, steps: Steps) -> tuple[Descent, Array]:
    return descend(objective, OPTIMIZER, state, steps)
