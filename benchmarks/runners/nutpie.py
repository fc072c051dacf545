"""The posteriordb models in nutpie, on the log densities that JAX compiles from NumPyro's models.

Densities from Stan or Numba would cost less for each call, and much more to compile.
"""

import jax
import numpy as np
import numpyro
import nutpie
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import initialize_model
from nutpie.compiled_pyfunc import from_pyfunc

from benchmarks.runners.job import serve
from benchmarks.runners.numpyro import CHAINS, MODELS, START


def posteriordb(job):
    numpyro.enable_x64()
    with job.timed("sample"):
        key, model = jax.random.key(job["seed"]), MODELS[job["model"]]
        found = initialize_model(key, lambda: model(job), init_strategy=START)
        start, unravel = ravel_pytree(found.param_info.z)
        compiled = jax.jit(jax.value_and_grad(lambda z: -found.potential_fn(unravel(z))))

        def log_density(z):
            value, gradient = compiled(z)
            return float(value), np.asarray(gradient)

        problem = from_pyfunc(
            len(start),
            lambda: log_density,
            lambda *_: lambda z: {"z": z},
            [np.dtype(float)],
            [start.shape],
            ["z"],
            make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(start, 0.1),
        )
        # On more than one thread, the calls only contend for Python's lock.
        sizes = {"draws": job["draws"] // CHAINS, "chains": CHAINS, "cores": 1}
        z = nutpie.sample(problem, seed=job["seed"], progress_bar=False, **sizes).posterior["z"]
        draws = jax.jit(jax.vmap(jax.vmap(lambda z: found.postprocess_fn(unravel(z)))))(z.values)
        chains = np.dstack([draws[name] for name in job["names"]])
    job.keep(chains)


if __name__ == "__main__":
    serve(posteriordb)
