"""The orthonormal sines and cosines that diagonalise differences, and many blurs, on a grid."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.fft
from jax import Array
from jax.scipy import fft

BOUNDARIES = {"periodic": "Fourier", "reflect": "cosine", "zero": "sine"}
"""What a field does beyond its edge, and the transform that belongs to that."""


class Waves(NamedTuple):
    """A real basis over the last axes. It takes NumPy or JAX arrays, and keeps their kind.

    >>> waves = Waves((4,), "reflect")
    >>> waves.analyse(np.ones(4)).round(6) + 0
    array([2., 0., 0., 0.])
    """

    shape: tuple[int, ...]
    boundary: str

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(-len(self.shape), 0))

    @property
    def roughness(self) -> np.ndarray:
        """Each wave's sum of squared differences between neighbours: the Laplacian's spectrum."""

        def along(length: int) -> np.ndarray:
            k = np.arange(length)
            turns = {"periodic": 2 * k, "reflect": k, "zero": (k + 1) * length / (length + 1)}
            return (2 * np.sin(np.pi / 2 * turns[self.boundary] / length)) ** 2

        return functools.reduce(np.add.outer, map(along, self.shape))

    def analyse(self, field: Any) -> Any:
        """The amplitude of each wave."""
        in_numpy = isinstance(field, np.ndarray)
        library: Any = scipy.fft if in_numpy else jnp.fft
        if self.boundary == "periodic":  # Hartley's transform
            spectrum = library.fftn(field, axes=self.axes, norm="ortho")
            return spectrum.real - spectrum.imag
        if self.boundary == "reflect":
            return (scipy.fft if in_numpy else fft).dctn(field, axes=self.axes, norm="ortho")
        if in_numpy:
            return scipy.fft.dstn(field, type=1, axes=self.axes, norm="ortho")
        return functools.reduce(_sines, self.axes, field)

    def synthesise(self, amplitudes: Any) -> Any:
        """The field with these amplitudes."""
        if self.boundary != "reflect":
            return self.analyse(amplitudes)
        library: Any = scipy.fft if isinstance(amplitudes, np.ndarray) else fft
        return library.idctn(amplitudes, axes=self.axes, norm="ortho")


def _sines(field: Array, axis: int) -> Array:
    """The sine transform of type 1, which JAX lacks."""
    field = jnp.moveaxis(field, axis, -1)
    shifted = jnp.concatenate([jnp.zeros_like(field[..., :1]), field], -1)
    spectrum = jnp.fft.rfft(shifted, 2 * shifted.shape[-1], norm="ortho")
    return jnp.moveaxis(-2 * spectrum.imag[..., 1:-1], -1, axis)
