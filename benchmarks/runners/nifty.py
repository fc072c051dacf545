"""NIFTy.re on the problems of `benchmarks/geometric.py`, with the solver settings of its tutorials.

`compiled` chooses between its two kinds of solver: loops in Python, or compiled ones.
"""

import logging

import jax
import jax.numpy as jnp
import nifty.re as jft
import numpy as np

from benchmarks.runners.job import serve

jax.config.update("jax_enable_x64", True)
jft.logger.setLevel(logging.ERROR)


def solver(likelihood, job, iterations):
    """A function from a seed and a number of pairs by iteration to samples. It compiles once."""
    size, compiled = jft.size(likelihood.domain), job["compiled"]
    cg = {"cg": jft.conjugate_gradient.static_cg} if compiled else {}
    newton = {"minimize": jft.optimize._static_newton_cg} if compiled else {}
    quiet = {"name": None, "xtol": 1e-4, "cg_kwargs": {"name": None}}
    engine = jft.OptimizeVI(
        likelihood, iterations, linear_minimizer_jit=compiled, nonlinear_minimizer_jit=compiled
    )
    linear = {"cg_kwargs": {"absdelta": 1e-5 * size, "maxiter": 100}, **cg}

    def solve(seed, pairs):
        start, key = jax.random.split(jax.random.key(seed))
        return jft.optimize_kl(
            likelihood,
            0.1 * jft.Vector(likelihood.init(start)),
            key=key,
            n_total_iterations=iterations,
            n_samples=pairs,
            draw_linear_kwargs=linear,
            nonlinearly_update_kwargs={"minimize_kwargs": {**quiet, "maxiter": 5}, **newton},
            kl_kwargs={"minimize_kwargs": {**quiet, "maxiter": 35}},
            sample_mode="nonlinear_resample" if job["method"] == "geovi" else "linear_resample",
            _optimize_vi=engine,
        )[0]

    return solve


def line(job):
    """Six iterations of four pairs, the last of `draws / 2`."""
    slope, intercept = jft.LogNormalPrior(4.0, 3.0, name="a"), jft.NormalPrior(0.0, 3.0, name="b")
    x = jnp.asarray(job["x"])
    response = jft.Model(lambda z: slope(z) * x + intercept(z), init=slope.init | intercept.init)
    noise = {"noise_cov_inv": lambda r: r / 100, "noise_std_inv": lambda r: r / 10}
    solve = solver(jft.Gaussian(jnp.asarray(job["d"]), **noise).amend(response), job, 6)
    for index, stage in enumerate(("first", "warm")):
        with job.timed(stage):
            z = solve(job["seed"] + index, lambda i: job["draws"] // 2 if i == 5 else 4).samples
            draws = np.stack([slope(z), intercept(z)], axis=1)
        job.keep(draws)


def field(job):
    """Six iterations of four pairs, of two in the first two."""
    with job.timed("first"):
        maker = jft.CorrelatedFieldMaker("")
        maker.set_amplitude_total_offset(0.0, (1.0, 1e-3))
        maker.add_fluctuations(
            job["d"].shape,
            1 / len(job["d"]),
            fluctuations=(0.5, 0.25),
            loglogavgslope=(-3.0, 0.5),
            flexibility=(0.5, 0.2),
            non_parametric_kind="power",
        )
        log_sky, sd = maker.finalize(), job["noise"]
        sky = jft.Model(lambda z: jnp.exp(log_sky(z)), init=log_sky.init)
        noise = {"noise_cov_inv": lambda r: r / sd**2, "noise_std_inv": lambda r: r / sd}
        solve = solver(jft.Gaussian(jnp.asarray(job["d"]), **noise).amend(sky), job, 6)
        samples = solve(job["seed"], lambda i: 2 if i < 2 else 4)
        draws = np.stack([log_sky(z) for z in samples])
    job.keep(draws)


if __name__ == "__main__":
    serve(line, field)
