"""A shift and a scale, for families that other libraries give more freedom than we do."""

from dataclasses import field

import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.parameters import (
    Parameter,
    Rule,
    finite,
    positive,
    shown,
    traced,
    whole,
)
from sbi_core.distributions.support import interior


def affine(inner: Distribution, loc: Parameter, scale: Parameter = 1.0) -> Distribution:
    """The distribution of `loc + scale * inner`, for an `inner` with scalar events."""
    moved = Affine(inner, loc, scale, shape=inner.shape)
    if not traced(loc, scale) and np.all(moved.loc == 0) and np.all(moved.scale == 1):
        return inner.expand(moved.shape)
    return moved


@family
class Affine(Distribution):
    """`loc + scale * inner`. A discrete `inner` is only ever shifted."""

    inner: Distribution = field(repr=False)
    loc: Parameter
    scale: Parameter

    @property
    def rules(self) -> tuple[Rule, ...]:  # type: ignore[override]
        return finite("loc"), whole("loc") if self.discrete else positive("scale")

    @property
    def discrete(self) -> bool:
        return self.inner.discrete

    def check(self) -> None:
        self.inner.check()
        super().check()

    def __repr__(self) -> str:
        return f"{shown(self.loc)} + {shown(self.scale)} × {self.inner.expand(self.shape)}"

    @property
    def _bounds(self) -> tuple[Parameter, Parameter]:
        # An infinite end is kept out of the product, where it would spoil the gradient.
        low, high = (
            jnp.where(jnp.isinf(end), end, self._move(jnp.where(jnp.isinf(end), 0.0, end)))
            for end in self.inner._bounds
        )
        return low, high

    def _log_density(self, x: Array) -> Array:
        return self.inner.log_prob(self._move_back(x)) - jnp.log(self.scale)

    def _quantile(self, z: Array) -> Array:
        return self._move(self.inner.from_latent(z))

    def _score(self, x: Array) -> Array:
        return self.inner.to_latent(self._move_back(x))

    def _draw(self, key: Array) -> Array:
        return self._move(self.inner.expand(self.shape).sample(key))

    def _move(self, x: Array) -> Array:
        return x * self.scale + self.loc

    def _move_back(self, x: Array) -> Array:
        """Rounding must not put a value from inside the support onto its edge."""
        (low, high), back = self._bounds, (x - self.loc) / self.scale
        return jnp.where((low < x) & (x < high), interior(back, *self.inner._bounds), back)
