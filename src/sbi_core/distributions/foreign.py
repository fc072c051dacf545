"""distrax, TFP and NumPyro distributions that have no counterpart among our families."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.parameters import Parameter
from sbi_core.distributions.support import constrain, unconstrain
from sbi_core.errors import ModelError


@dataclass(frozen=True)
class Support:
    """Where a distribution lives. Without `forward`, it can be observed but not inferred.

    `forward` maps `z` to a value and the summed log Jacobian. `contains` gives a truth value
    per entry or per event.
    """

    contains: Callable[[Array], Array] = jnp.isfinite
    forward: Callable[[Array], tuple[Array, Array]] | None = None
    inverse: Callable[[Array], Array] = jnp.asarray
    discrete: bool = False


def interval(low: Parameter, high: Parameter) -> Support:
    """Every entry lies between these ends."""

    def forward(z: Array) -> tuple[Array, Array]:
        x, log_slope = constrain(z, low, high)
        return x, log_slope.sum()

    return Support(lambda x: (low <= x) & (x <= high), forward, lambda x: unconstrain(x, low, high))


def integers(low: Parameter = 0, high: Parameter = np.inf) -> Support:
    """Every entry is an integer between these ends."""
    return Support(lambda x: (low <= x) & (x <= high) & (x == x.round()), discrete=True)


def support_of(d: Distribution) -> Support:
    """The support of a converted distribution."""
    if isinstance(d, Foreign):
        return d.support
    if d.latent_shape != d.shape:
        return Support(d._contains)
    return (integers if d.discrete else interval)(*d._bounds)


def envelope(components: list[Distribution]) -> Support:
    """The smallest interval that holds the support of every component of a mixture."""
    first = components[0]
    if isinstance(first, Foreign) or first.latent_shape != first.shape:
        return support_of(first)
    low = reduce(jnp.minimum, (jnp.min(part._bounds[0]) for part in components))
    high = reduce(jnp.maximum, (jnp.max(part._bounds[1]) for part in components))
    return (integers if first.discrete else interval)(low, high)


def image(inner: Support, forward: Callable, inverse: Callable[[Array], Array]) -> Support:
    """`inner`, moved by a bijection whose `forward` also returns its log Jacobian."""

    def chained(z: Array) -> tuple[Array, Array]:
        y, first = inner.forward(z)  # type: ignore[misc]
        x, second = forward(y)
        return x, first + second.sum()

    def contains(x: Array) -> Array:
        # The round trip finds constraints that the inverse ignores, such as a sum of 1.
        y = inverse(x)
        if y.shape == x.shape:
            return inner.contains(y)
        fresh = y + 0  # or TFP would recognise `y` and hand back `x`
        return jnp.isclose(forward(fresh)[0], x, rtol=1e-4, atol=1e-6)

    return Support(
        contains, chained if inner.forward else None, lambda x: inner.inverse(inverse(x))
    )


@family
class Foreign(Distribution):
    """Another library's distribution, masked by its support. It computes in its own precision."""

    source: Any = field(repr=False)
    support: Support = field(repr=False)
    draw: Callable[[Array, tuple[int, ...]], Array] = field(repr=False)
    cast: Callable[[Array], Array] = field(default=jnp.asarray, repr=False)
    standard = False

    @property
    def event_ndim(self) -> int:
        return len(self.source.event_shape)

    @property
    def discrete(self) -> bool:
        return self.support.discrete

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return jax.eval_shape(lambda: self.support.inverse(jnp.zeros(self.shape))).shape

    def __repr__(self) -> str:
        return f"{type(self.source).__name__}({f'shape={self.shape}' if self.shape else ''})"

    def _broadcast(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return np.broadcast_shapes(shape, (*self.source.batch_shape, *self.source.event_shape))

    def _contains(self, x: Array) -> Array:
        inside = self.support.contains(x)
        entries = jnp.expand_dims(inside, tuple(range(inside.ndim, x.ndim))) & jnp.isfinite(x)
        return entries.all(tuple(range(-self.event_ndim, 0)))

    def _stand_in(self) -> Array:
        if self.support.forward is None:
            return jnp.zeros(())
        return jax.lax.stop_gradient(self._quantile(jnp.zeros(self.latent_shape)))

    def _log_density(self, x: Array) -> Array:
        return self.source.log_prob(self.cast(x)).astype(float)

    def _forward(self, z: Array) -> tuple[Array, Array]:
        if self.support.forward is None:
            raise ModelError(
                f"{self} has no map from the real line onto its values, so it can be an "
                "output of a model, but not a parameter. Use one of sbi_core's own families."
            )
        return self.support.forward(z)

    def _quantile(self, z: Array) -> Array:
        return self._forward(z)[0].astype(float)

    def _score(self, x: Array) -> Array:
        return self.support.inverse(x).astype(float)

    def _latent_log_density(self, z: Array) -> Array:
        x, log_jacobian = self._forward(z)
        return self.log_prob(x).sum() + log_jacobian

    def _draw(self, key: Array) -> Array:
        """Independent draws along every axis that `expand` has added or grown."""
        own = self._broadcast((1,) * len(self.shape))
        grown = [axis for axis, size in enumerate(self.shape) if size != own[axis]]
        sizes = tuple(self.shape[axis] for axis in grown)
        kept = tuple(size for axis, size in enumerate(own) if axis not in grown)
        x = self.draw(key, sizes).reshape(sizes + kept).astype(float)
        return jnp.moveaxis(x, range(len(grown)), grown)
