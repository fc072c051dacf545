"""CUQIpy's hybrid Gibbs sampler with its defaults, as in its tutorial on hierarchical models."""

import cuqi
import numpy as np
from cuqi.distribution import GMRF, Gamma, Gaussian, JointDistribution
from cuqi.sampler import Conjugate, HybridGibbs, LinearRTO
from scipy.signal import fftconvolve

from benchmarks.runners.job import serve


def operator(job):
    """The blur, and the geometry of the field."""
    blur, shape = job["blur"], job["y"].shape
    if job["problem"] == "signal":
        return cuqi.model.LinearModel(blur), shape[0]
    image = cuqi.geometry.Image2D(shape)

    def apply(x):  # The blur is symmetric, so it is its own adjoint.
        if job["problem"] == "periodic":
            return np.fft.irfft2(np.fft.rfft2(x) * blur, shape)
        return fftconvolve(x, blur, mode="same")

    return cuqi.model.LinearModel(apply, apply, image, image), image


def deconvolution(job):
    np.random.seed(job["seed"])  # noqa: NPY002 (CUQIpy draws from the global stream)
    with job.timed("sample"):
        (blur, geometry), zeros = operator(job), np.zeros(job["y"].size)
        d, l = Gamma(1, 1e-4, name="d"), Gamma(1, 1e-4, name="l")  # noqa: E741
        if job["problem"] == "bordered":
            x = GMRF(zeros, lambda d: d, bc_type="zero", geometry=geometry, name="x")
        else:
            x = Gaussian(zeros, lambda d: 1 / d, geometry=geometry, name="x")
        y = Gaussian(blur(x), lambda l: 1 / l, name="y")  # noqa: E741
        posterior = JointDistribution(d, l, x, y)(y=job["y"].ravel())
        sampler = HybridGibbs(posterior, {"x": LinearRTO(), "d": Conjugate(), "l": Conjugate()})
        sampler.warmup(job["warmup"]).sample(job["draws"])
        samples = sampler.get_samples()
    job.keep(np.dstack([samples[name].samples.ravel()[-job["draws"] :] for name in "dl"]))


if __name__ == "__main__":
    serve(deconvolution)
