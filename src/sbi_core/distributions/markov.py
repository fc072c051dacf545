"""Priors for signals and images, which favour small differences between neighbours."""

import math
from collections.abc import Iterator
from dataclasses import field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.parameters import Parameter, finite, positive
from sbi_core.distributions.waves import BOUNDARIES, Waves
from sbi_core.errors import ModelError, quoted


@family
class MarkovField(Distribution):
    """A density of the differences of `value - loc` along every axis of a grid.

    Beyond its edge the field is `"zero"`, is `"periodic"`, or is mirrored (`"reflect"`). The last
    two say nothing of its overall level, which then has a flat prior.
    """

    loc: Parameter = 0.0
    scale: Parameter = None
    boundary: str = field(default="zero", kw_only=True, repr=False)

    @property
    def event_ndim(self) -> int:
        return len(self.shape)

    @property
    def rank(self) -> int:
        """The number of directions in which the density is not flat."""
        return math.prod(self.shape) - (self.boundary != "zero")

    @property
    def waves(self) -> Waves:
        return Waves(self.shape, self.boundary)

    def differences(self, value: Array) -> Array:
        """All differences between neighbours, along one last axis."""
        steps = [self._steps(value - self.loc, axis) for axis in self.waves.axes]
        return jnp.concatenate([self._flat(step) for step in steps], -1)

    def _steps(self, field: Array, axis: int) -> Array:
        if self.boundary == "periodic":
            return jnp.roll(field, -1, axis) - field
        ends = {"prepend": 0.0, "append": 0.0} if self.boundary == "zero" else {}
        return jnp.diff(field, axis=axis, **ends)  # type: ignore[arg-type]

    def _flat(self, array: Any) -> Array:
        return array.reshape(*array.shape[: -self.event_ndim], -1)

    def _faults(self) -> Iterator[str]:
        if self.boundary not in BOUNDARIES:
            yield f"boundary is one of {quoted(BOUNDARIES)}, but got {self.boundary!r}."
        if min(self.shape, default=0) < 2:
            yield f"give the grid's shape=, with 2 or more points per axis. It is {self.shape}."
        for name, value in self._parameters.items():
            if name != "loc" and value.ndim:
                yield f"{name} is one number for the whole field, but has shape {value.shape}."
        yield from super()._faults()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, boundary={self.boundary!r})"


@family
class Smooth(MarkovField):
    """A Gaussian Markov random field (Rue and Held 2005, chapter 3).

    Its log density falls by half the sum of squared differences, times `precision` or over
    `scale²`. With `order=2` the discrete Laplacian takes their place, which is smoother.

    >>> Smooth(precision=100, shape=(64, 64), order=2)
    Smooth(loc=0, precision=100, shape=(64, 64), boundary='zero', order=2)
    """

    precision: Parameter = field(default=None, kw_only=True)
    order: int = field(default=1, kw_only=True, repr=False)
    alternatives = ("scale", "precision")
    rules = (finite("loc"), positive("scale"), positive("precision"))

    @property
    def proper(self) -> bool:
        return self.boundary == "zero"

    @property
    def standard(self) -> bool:
        return self.proper

    @property
    def width(self) -> Parameter:
        """The scale, however it was given."""
        return self.precision**-0.5 if self.scale is None else self.scale

    def differences(self, value: Array) -> Array:
        if self.order == 1:
            return super().differences(value)
        return self._flat(sum(self._bend(value - self.loc, axis) for axis in self.waves.axes))

    def _bend(self, field: Array, axis: int) -> Array:
        mode = {"zero": "constant", "periodic": "wrap", "reflect": "edge"}[self.boundary]
        widths = [(1, 1) if other == axis else (0, 0) for other in range(-field.ndim, 0)]
        return jnp.diff(jnp.pad(field, widths, mode), 2, axis)

    def _spreads(self) -> Array:
        """The standard deviation of each wave, and 1 for a flat level."""
        roughness = self.waves.roughness
        spreads = np.where(roughness > 0, roughness, 1) ** (-self.order / 2)
        return jnp.where(roughness > 0, self.width * spreads, 1)

    def _log_density(self, x: Array) -> Array:
        energy = ((self.differences(x) / self.width) ** 2).sum(-1) / 2
        return -energy - jnp.log(self._spreads()).sum() - self.rank / 2 * np.log(2 * np.pi)

    def _quantile(self, z: Array) -> Array:
        return self.waves.synthesise(z * self._spreads()) + self.loc

    def _score(self, x: Array) -> Array:
        return self.waves.analyse(x - self.loc) / self._spreads()

    def _latent_log_density(self, z: Array) -> Array:
        return jnp.where(self.waves.roughness > 0, stats.norm.logpdf(z), 0)

    def _draw(self, key: Array) -> Array:
        if not self.proper:
            raise ModelError(f"{self} has no overall level to draw. Use boundary='zero'.")
        return super()._draw(key)

    def _faults(self) -> Iterator[str]:
        if self.order not in (1, 2):
            yield f"order is 1 or 2, but got {self.order!r}."
        yield from super()._faults()

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, order={self.order})"


@family
class EdgePreserving(MarkovField):
    """A Laplace Markov random field, which allows jumps (Bardsley 2012, doi:10.1515/jip-2012-0017).

    Its log density falls by the sum of absolute differences, times `rate` or over `scale`. The
    normaliser is right in its dependence on the scale, but lacks a constant that has no closed
    form. So this prior cannot be drawn from, and gives no evidence.

    >>> prior = EdgePreserving(rate=1, shape=4, boundary="reflect")
    >>> print(prior.log_prob([0, 0, 3, 3]) == prior.log_prob([0, 1, 2, 3]))
    True
    """

    rate: Parameter = field(default=None, kw_only=True)
    alternatives = ("scale", "rate")
    rules = (finite("loc"), positive("scale"), positive("rate"))
    proper = False
    standard = False

    @property
    def width(self) -> Parameter:
        """The scale, however it was given."""
        return 1 / self.rate if self.scale is None else self.scale

    def _log_density(self, x: Array) -> Array:
        energy = jnp.abs(self.differences(x)).sum(-1) / self.width
        return -energy - self.rank * jnp.log(2 * self.width)

    def _quantile(self, z: Array) -> Array:
        return z

    def _score(self, x: Array) -> Array:
        return x

    def _latent_log_density(self, z: Array) -> Array:
        return self._if_valid(self._log_density(z), 0)

    def _draw(self, key: Array) -> Array:
        raise ModelError(f"{self} cannot be drawn from directly. Bind data, and use gibbs().")
