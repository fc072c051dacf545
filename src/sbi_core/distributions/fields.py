"""Gaussian random fields on periodic grids, whose spectrum can be inferred with them."""

import functools
import math
from collections.abc import Iterator
from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import stats

from sbi_core.distributions.distribution import Distribution, family
from sbi_core.distributions.parameters import Parameter, finite, nonnegative, positive, traced

_CURVES = ("bends", "jumps")


class _Modes(NamedTuple):
    """A grid's distinct wavenumbers from 0 up, each one's number of modes, and the place among
    them of every mode that a real FFT keeps."""

    wavenumbers: np.ndarray
    counts: np.ndarray
    places: np.ndarray


@family
class CorrelatedField(Distribution):
    """A stationary, isotropic Gaussian field on a periodic grid of one to three axes.

    Its power at wavenumber k is proportional to `(cutoff² + k²) ** (slope / 2)`: a power law or,
    with a cutoff, a Matérn spectrum. `bends` and `jumps` free its shape. Any parameter but
    `spacing` may be another node. Source: Arras et al. (2022), arXiv:2002.05218.

    Attributes:
        fluctuations: the standard deviation of the field about its spatial mean.
        slope: the slope of log power against log k. The more negative, the smoother.
        cutoff: the wavenumber, in cycles per unit length, below which the spectrum is flat.
        bends: a vector of changes in that slope, at even steps in log k. If they are N(0, s), log
            power strays by an integrated Wiener process of strength s, whatever their number.
        jumps: likewise for changes in log power itself, which make the spectrum rough.
        offset, offset_scale: the mean and standard deviation of the spatial mean.
        spacing: the distance between neighbours: a number, or one for each axis.

    >>> prior = CorrelatedField(fluctuations=2, slope=-1, shape=(64, 64))
    >>> print(f"{prior.from_latent(np.random.default_rng(0).normal(size=(64, 64))).std():.0f}")
    2
    """

    fluctuations: Parameter = 1.0
    slope: Parameter = -4.0
    cutoff: Parameter = field(default=0.0, kw_only=True)
    bends: Parameter = field(default=(), kw_only=True)
    jumps: Parameter = field(default=(), kw_only=True)
    offset: Parameter = field(default=0.0, kw_only=True)
    offset_scale: Parameter = field(default=1.0, kw_only=True)
    spacing: Parameter = field(default=1.0, kw_only=True)
    own_axis = (*_CURVES, "spacing")
    rules = (
        *map(positive, ("fluctuations", "offset_scale")),
        *map(finite, ("slope", "offset")),
        nonnegative("cutoff"),
    )

    @property
    def event_ndim(self) -> int:
        return len(self.shape)

    def spectrum(self) -> tuple[np.ndarray, Array]:
        """The distinct wavenumbers above 0, and the variance that one mode of each adds."""
        wavenumbers, counts = self._modes.wavenumbers[1:], self._modes.counts[1:]
        log_power = self.slope / 2 * jnp.log(self.cutoff**2 + wavenumbers**2)
        for curve, order in ((self.bends, 2), (self.jumps, 1)):
            if curve.size and len(wavenumbers) > 1:
                log_power += _wander(curve, order, np.log(wavenumbers / wavenumbers[0]))
        power = jnp.exp(log_power - log_power[0])
        return wavenumbers, self.fluctuations**2 / (counts @ power) * power

    def __repr__(self) -> str:
        return super().__repr__().replace(", bends=[]", "").replace(", jumps=[]", "")

    @property
    def _modes(self) -> _Modes:
        spacing = np.broadcast_to(self.spacing, len(self.shape))
        # New views, since JAX remembers an array's conversion whatever the precision was.
        return _Modes(*(part.view() for part in _modes(self.shape, tuple(spacing.tolist()))))

    @property
    def _axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @property
    def _amplitudes(self) -> Array:
        """The standard deviation of the modes at each distinct wavenumber."""
        return jnp.append(self.offset_scale, jnp.sqrt(self.spectrum()[1]))

    def _quantile(self, z: Array) -> Array:
        # A Hartley transform, by way of the Hermitian half that an inverse real FFT takes.
        mirrored = jnp.roll(jnp.flip(z, self._axes), 1, self._axes)
        kept = self.shape[-1] // 2 + 1
        own, other = z[..., :kept], mirrored[..., :kept]
        amplitudes = (self._amplitudes * (math.prod(self.shape) / 2))[self._modes.places]
        half = amplitudes * (own + other) + 1j * (amplitudes * (other - own))
        return jnp.fft.irfftn(half, self.shape, self._axes) + self.offset

    def _score(self, x: Array) -> Array:
        half = (
            jnp.fft.rfftn(x - self.offset, axes=self._axes) / self._amplitudes[self._modes.places]
        )
        white = jnp.fft.irfftn(half, self.shape, self._axes)
        modes = jnp.fft.fftn(white, axes=self._axes, norm="forward")
        return modes.real - modes.imag

    def _log_density(self, x: Array) -> Array:
        size = math.prod(self.shape)
        log_volume = self._modes.counts @ jnp.log(self._amplitudes) + size / 2 * np.log(size)
        return stats.norm.logpdf(self._score(x)).sum(self._axes) - log_volume

    def _finished(self, x: Array) -> Array:
        return self._if_valid(x, self.event_ndim)

    def _faults(self) -> Iterator[str]:
        if not 1 <= len(self.shape) <= 3 or min(self.shape) < 2:
            yield f"shape must be one to three lengths of at least 2, but is {self.shape}."
        for name, value in self._parameters.items():
            if name in _CURVES and value.ndim != 1:
                yield f"{name} must be a vector, but has shape {value.shape}."
            elif name not in self.own_axis and value.ndim:
                yield f"{name} must be one number, but has shape {value.shape}."
        spacing = self.spacing
        if traced(spacing) or spacing.shape not in ((), (len(self.shape),)):
            yield "spacing must be a constant, written in the node: a number, or one for each axis."
        elif not np.all((spacing > 0) & np.isfinite(spacing)):
            yield f"spacing must be positive and finite, but is {spacing}."
        yield from super()._faults()


def _wander(kicks: Any, order: int, log_k: np.ndarray) -> Array:
    """Kicks at even steps, summed `order` times and less their end-to-end trend, at `log_k`."""
    steps = len(kicks) + order - 1
    width = log_k[-1] / steps
    sums = np.linalg.matrix_power(np.tri(steps + 1), order)[:, order:] * width ** (order - 0.5)
    knots = (sums - np.linspace(0, 1, steps + 1)[:, None] * sums[-1]) @ jnp.asarray(kicks)
    left = np.minimum(log_k // width, steps - 1).astype(np.int32)
    return knots[left] + (log_k / width - left) * jnp.diff(knots)[left]


@functools.lru_cache(maxsize=4)
def _modes(shape: tuple[int, ...], spacing: tuple[float, ...]) -> _Modes:
    squares = [np.fft.fftfreq(n, d) ** 2 for n, d in zip(shape, spacing, strict=True)]
    lengths = np.sqrt(functools.reduce(np.add.outer, squares))
    rounded = (lengths / lengths.max()).round(12)
    _, first, index, counts = np.unique(rounded, True, True, True)
    index = index.reshape(shape)[..., : shape[-1] // 2 + 1].astype(np.int32)
    return _Modes(lengths.ravel()[first], counts.astype(float), index)
