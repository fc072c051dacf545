"""sbi-core's throughput with a store, and the analysis that `benchmarks.expensive` kills."""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import sbi_core as sc
from benchmarks.runners.job import serve


def model_of(seconds, log=None):
    def simulator(rng, t):
        if seconds:
            time.sleep(seconds)
        if log:
            with Path(log).open("ab") as calls:
                calls.write(b".")
        return t + 0.1 * rng.standard_normal(2)

    return sc.Model(t=sc.Uniform(0, 1, shape=2), y=sc.Simulator(simulator))


def throughput(job):
    """The first call also imports, compiles and starts the workers."""
    with ExitStack() as stack:
        workers = (
            stack.enter_context(cluster(stack)) if job["workers"] == "dask" else job["workers"]
        )
        folder, model = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())),
            model_of(job["cost"]),
        )
        for stage in ("first", "again"):
            with job.timed(stage):
                data = sc.simulate(0, model, job["runs"], folder / stage, workers)
    job.keep(data["y"])


def cluster(stack):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    return Client(stack.enter_context(LocalCluster(**options, **quiet)))


def analyse(folder, seconds, runs, workers):
    """Two rounds into a store, and then a saved copy of their data."""
    bound = model_of(seconds, str(folder / "calls")).given(y=np.array([0.4, 0.6]))
    options = {"rounds": 2, "simulations": runs, "store": folder / "store", "workers": workers}
    estimator = sc.npe(steps=200)
    (folder / "started").touch()
    posterior = sc.run_sequential(0, bound, estimator, draws=1000, **options)
    if not (folder / "saved").exists():
        posterior.fitted.data.save(folder / "saved")


if __name__ == "__main__":
    if sys.argv[1] == "analyse":
        analyse(Path(sys.argv[2]), float(sys.argv[3]), *map(int, sys.argv[4:]))
    else:
        serve(throughput)
