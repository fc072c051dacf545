"""sbi-core's gibbs() with its defaults, on the problems of `benchmarks.deconvolution`."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.signal import fftconvolve

import sbi_core as sc
from benchmarks.runners.job import serve


def model(problem, blur, shape):
    def blurred(x):
        if problem == "periodic":
            return jnp.fft.irfft2(jnp.fft.rfft2(x) * blur, shape)
        return blur @ x if problem == "signal" else fftconvolve(x, blur, mode="same")

    prior = sc.Smooth if problem == "bordered" else sc.Normal
    return sc.Model(
        d=sc.Gamma(1, rate=1e-4),
        l=sc.Gamma(1, rate=1e-4),
        x=lambda d: prior(0, d**-0.5, shape=shape),
        y=lambda x, l: sc.Normal(blurred(x), l**-0.5),  # noqa: E741
    )


def deconvolution(job):
    with job.timed("sample"):
        bound = model(job["problem"], job["blur"], job["y"].shape).given(y=job["y"])
        posterior = sc.sample(job["seed"], bound, sc.gibbs(), draws=job["draws"])
        chains = np.dstack([posterior.chains[name] for name in "dl"])
    job.keep(chains, notes=list(posterior.notes))


if __name__ == "__main__":
    serve(deconvolution)
