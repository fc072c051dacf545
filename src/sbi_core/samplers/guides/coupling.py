"""A flow guide: coupling layers (Dinh et al. 2017, arXiv:1605.08803) ahead of a full-rank normal.

Each layer shifts, scales, skews and bends the tails of half the entries, by the sinh-arcsinh map
(Jones and Pewsey 2009), given the other half. Drawing and the density both take a single pass.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import require_count
from sbi_core.model.batch import Batch
from sbi_core.samplers.guides import perceptron
from sbi_core.samplers.guides.guide import NETWORK_PACE, Form, Frame, Guide, Weight
from sbi_core.samplers.guides.normal import Triangular, Weights, full_rank, log_standard


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Couplings:
    """`moved` says, for each layer, which entries it changes."""

    normal: Triangular
    moved: Any

    @property
    def frame(self) -> Frame:
        return self.normal.frame

    def noise_size(self, batch: Batch) -> int:
        return self.normal.noise_size(batch)

    def draw(self, weights: Weights, batch: Batch, noise: Array) -> Array:
        def forward(x: Array, layer: Any) -> tuple[Array, None]:
            shift, log_scale, skew, log_tail = _settings(x, *layer)
            bent = jnp.sinh(jnp.arcsinh(x) * jnp.exp(log_tail) + skew)
            return shift + jnp.exp(log_scale) * bent, None

        u, _ = jax.lax.scan(forward, noise, (weights["layers"], self.moved))
        return self.normal.draw(weights["normal"], batch, u)

    def log_prob(self, weights: Weights, batch: Batch, z: Array, noise: Any = None) -> Array:
        def inverse(y: Array, layer: Any) -> tuple[Array, Array]:
            shift, log_scale, skew, log_tail = _settings(y, *layer)
            bent = (y - shift) * jnp.exp(-log_scale)
            x = jnp.sinh((jnp.arcsinh(bent) - skew) * jnp.exp(-log_tail))
            return x, jnp.sum(log_scale + log_tail + (jnp.log1p(bent**2) - jnp.log1p(x**2)) / 2)

        layers = (weights["layers"], self.moved)
        noise, growth = jax.lax.scan(inverse, self.standardise(weights, z), layers, reverse=True)
        return log_standard(noise) - growth.sum() - self.normal.log_volume(weights["normal"])

    def standardise(self, weights: Weights, z: Array) -> Array:
        return self.normal.standardise(weights["normal"], z)

    def rebased(self, weights: Weights) -> tuple[Form, Weights]:
        normal, own = self.normal.rebased(weights["normal"])
        return Couplings(normal, self.moved), weights | {"normal": own}


def _settings(x: Array, network: Weights, moved: Array) -> Array:
    """The four settings of each entry: zero, for the identity, where it is not moved."""
    raw = perceptron.apply(network, jnp.where(moved, 0, x)).reshape(4, -1)
    limits = np.array([[30], [3], [1], [0.3]])
    return jnp.where(moved, limits * jnp.tanh(raw / limits), 0)


@dataclass(frozen=True, repr=False)
class Flow:
    layers: int
    hidden: int

    def has_density(self, batch: Batch) -> bool:
        return True

    def pilot(self, batch: Batch) -> Guide | None:
        return full_rank()

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Weights]:
        normal, own = full_rank().start(rng, batch, frame)
        size, depth = batch.space.size, np.arange(self.layers)[:, None]
        networks = perceptron.start(rng, size, self.hidden, 4 * size, (self.layers,))
        # The layers share one task, so at full pace they would overshoot together.
        networks = {k: Weight(w.initial, min(w.pace, NETWORK_PACE)) for k, w in networks.items()}
        # Each pair of layers splits the entries by another bit of their index.
        bits = np.arange(size) >> (depth // 2 % max((size - 1).bit_length(), 1))
        return Couplings(normal, (bits + depth) % 2 == 0), {"normal": own, "layers": networks}

    def __repr__(self) -> str:
        return f"flow(layers={self.layers}, hidden={self.hidden})"


def flow(layers: int = 6, hidden: int = 16) -> Flow:
    """A normalising flow, for a posterior that is skewed or curved. It rarely finds two modes."""
    require_count("layers", layers, least=2, most=64)
    require_count("hidden", hidden, most=1024)
    return Flow(layers, hidden)
