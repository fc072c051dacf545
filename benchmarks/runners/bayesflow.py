"""BayesFlow's coupling flow for 100 epochs, with standardised data and a constrained support."""

import bayesflow as bf
import keras
import numpy as np

from benchmarks.runners.job import serve


def amortised(job):
    keras.utils.set_random_seed(job["seed"])
    adapter = bf.Adapter().to_array()
    if job["family"] == "uniform":
        low, high = map(np.array, job["prior"])
        adapter = adapter.constrain("theta", lower=low, upper=high)
    elif job["family"] == "lognormal":
        adapter = adapter.constrain("theta", lower=0, method="exp")
    adapter = adapter.convert_dtype("float64", "float32")
    adapter = adapter.rename("theta", "inference_variables").rename("x", "inference_conditions")
    with job.timed("fit"):
        flow = bf.BasicWorkflow(adapter=adapter, standardize="all")
        data = {"theta": job["theta"], "x": job["x"]}
        flow.fit_offline(data, epochs=100, batch_size=128, verbose=0)

    def sample(seed, x):
        return flow.sample(num_samples=job["draws"], conditions={"x": x[None]}, seed=seed)["theta"][
            0
        ]

    job.sample_each(sample)


if __name__ == "__main__":
    serve(amortised)
