"""The evidence by UltraNest: its defaults, with vectorised slice steps from ten dimensions on."""

import numpy as np
from ultranest import ReactiveNestedSampler, popstepsampler

from benchmarks.integrals import LIKELIHOODS
from benchmarks.runners.job import serve


def evidence(job):
    size = job["size"]
    for seed, name in zip(job["seeds"], job["names"], strict=True):
        np.random.seed(seed)  # noqa: NPY002, as UltraNest has no other stream
        with job.timed("sample"):
            labels = [f"t{index}" for index in range(size)]
            sampler = ReactiveNestedSampler(
                labels, LIKELIHOODS[name], lambda u: u - 0.5, vectorized=True
            )
            if size >= 10:
                direction = popstepsampler.generate_mixture_random_direction
                sampler.stepsampler = popstepsampler.PopulationSliceSampler(
                    100, 2 * size, direction
                )
            found = sampler.run(show_status=False, viz_callback=False)
        job.keep(
            found["samples"][:100],
            log_evidence=found["logz"],
            bar=found["logzerr"],
            evaluations=int(found["ncall"]),
            flagged=not found["insertion_order_MWW_test"]["converged"],
        )


if __name__ == "__main__":
    serve(evidence)
