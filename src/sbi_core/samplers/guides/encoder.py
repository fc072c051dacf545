"""Amortised guides: one network gives each row's latents from that row's data.

Source: Kingma and Welling (2014), arXiv:1312.6114. Here a row's latents also respond linearly to
the shared ones. If they did not, the guide would understate the spread of the shared ones.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from sbi_core.errors import ModelError, require_count
from sbi_core.model.batch import Batch
from sbi_core.samplers.guides import normal, perceptron
from sbi_core.samplers.guides.coupling import Flow
from sbi_core.samplers.guides.guide import Form, Frame, Guide
from sbi_core.samplers.guides.normal import Weights, log_standard

MOST_RESPONSES = 50
"""With more shared latents than this, the rows' latents are independent of them."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Encoder:
    """`shared` is the form of the shared latents. `centre` and `spread` standardise a row."""

    shared: Any
    centre: Any
    spread: Any
    point: bool = field(metadata={"static": True})

    @property
    def frame(self) -> Frame:
        return self.shared.frame

    def noise_size(self, batch: Batch) -> int:
        own = 0 if self.point else batch.count * batch.width
        return self.shared.noise_size(batch.shared()) + own

    def draw(self, weights: Weights, batch: Batch, noise: Array) -> Array:
        first, rest = jnp.split(noise, [self.shared.noise_size(batch.shared())])
        shared = self.shared.draw(weights["shared"], batch.shared(), first)
        rows, log_scale = self._given(weights, batch, shared)
        if not self.point:
            rows += jnp.exp(log_scale) * rest.reshape(rows.shape)
        return batch.join(shared, rows)

    def log_prob(self, weights: Weights, batch: Batch, z: Array, noise: Any = None) -> Array:
        shared, rows = batch.split(z)
        total = self.shared.log_prob(weights["shared"], batch.shared(), shared)
        if self.point:
            return total
        loc, log_scale = self._given(weights, batch, shared)
        own = log_standard((rows - loc) * jnp.exp(-log_scale)) - log_scale.sum()
        return total + batch.scale * own

    def rebased(self, weights: Weights) -> tuple[Form, Weights]:
        shared, own = self.shared.rebased(weights["shared"])
        return replace(self, shared=shared), weights | {"shared": own}

    def _given(self, weights: Weights, batch: Batch, shared: Array) -> tuple[Array, Array]:
        """The mean and the log of the standard deviation, with shape `(rows, width)`."""
        features = (jnp.hstack(batch.columns()) - self.centre) / self.spread
        output = perceptron.apply(weights["network"], features)
        output = output.reshape(batch.count, batch.width, -1)
        loc, log_scale, responses = output[..., 0], output[..., 1], output[..., 2:]
        if responses.size:  # Each of n rows bears about 1/√n of a shared deviation.
            u = self.shared.standardise(weights["shared"], shared)
            loc += responses @ u / math.sqrt(batch.count * batch.scale)
        return loc, log_scale


@dataclass(frozen=True, repr=False)
class Amortised:
    point: bool
    shared: Guide | None
    hidden: int

    def has_density(self, batch: Batch) -> bool:
        return not self.point and self._shared(batch).has_density(batch)

    def pilot(self, batch: Batch) -> Guide | None:
        shared = self._shared(batch).pilot(batch.shared())
        return shared and Amortised(False, shared, self.hidden)

    def start(self, rng: Generator, batch: Batch, frame: Frame) -> tuple[Form, Weights]:
        if not (batch.local and batch.columns()):
            raise ModelError(
                "An amortised guide needs a variable with a value in each row of the data, but "
                "there is none. Use guides.full_rank(), or name it in svi(rows=...)."
            )
        shared, own = self._shared(batch).start(rng, batch.shared(), frame)
        table = np.hstack(batch.columns(), dtype=float)
        responses = len(frame.loc) if len(frame.loc) <= MOST_RESPONSES else 0
        outputs = batch.width * (2 + responses)
        network = perceptron.start(rng, table.shape[1], self.hidden, outputs)
        spread = np.where(np.ptp(table, axis=0) > 0, table.std(0), 1)
        form = Encoder(shared, table.mean(0), spread, self.point)
        return form, {"shared": own, "network": network}

    def _shared(self, batch: Batch) -> Guide:
        size = batch.shared().space.size
        return self.shared or (normal.point() if self.point else normal.correlated(size))

    def __repr__(self) -> str:
        options = ["point=True"] * self.point + [f"shared={self.shared}"] * bool(self.shared)
        return f"amortised({', '.join(options)})"


def amortised(point: bool = False, shared: Guide | None = None, hidden: int = 32) -> Amortised:
    """A network of each row's data gives a normal, or a `point`, for that row's latents.

    Args:
        point: whether to fit one value in place of a distribution.
        shared: the guide of the other variables: by default a point or a correlated normal.
        hidden: the width of the network's hidden layer.
    """
    require_count("hidden", hidden, most=4096)
    if not isinstance(shared, normal.PointGuide | normal.FullRank | normal.LowRank | Flow | None):
        raise ModelError(f"shared must be a point, normal or flow guide, but got {shared!r:.60}.")
    if not isinstance(point, bool):
        raise ModelError(f"point is True or False, but got {point!r:.60}. Did you mean shared=?")
    return Amortised(point, shared, hidden)
