"""Accuracy and convergence on the funnel of `workflow`, with everything redone for each seed."""

import numpy as np

from benchmarks import records
from benchmarks.metrics import moment_errors
from benchmarks.workflow import exact_moments

METHODS = ("nle-nuts", "npe", "nle-two-rounds")


def posterior_of(method, model, seed):
    import sbi_core as sc

    if method == "nle-two-rounds":
        return sc.run_sequential(seed, model, sc.nle(), rounds=2, simulations=4000)
    estimator, sampler = (sc.npe(), None) if method == "npe" else (sc.nle(), sc.nuts())
    return sc.sample(
        seed, sc.fit(seed, model, sc.simulate(seed, model, 10_000), estimator), sampler
    )


def run(methods, seeds, results):
    from benchmarks.models import funnel

    model, path = funnel().given(y=[-1.0, 1.0]), results / "funnel.jsonl"
    for method in methods:
        done = {row["seed"] for row in records.read(path) if row["method"] == method}
        for seed in sorted(set(range(seeds)) - done):
            row = {"method": method, "seed": seed} | records.provenance()
            posterior = posterior_of(method, model, seed)
            draws = np.column_stack([posterior["mean"], posterior["scale"]])
            rhat = max((float(np.max(value)) for value in posterior.rhat().values()), default=1.0)
            records.append(path, row | moment_errors(draws, *exact_moments()) | {"rhat": rhat})
        rows = [row for row in records.read(path) if row["method"] == method]
        means, sds = (np.abs([r[k] for r in rows]).max(1) for k in ("mean_error", "sd_error"))
        print(
            f"{method}, {len(rows)} seeds: worst mean error {np.median(means):.3f} sd (median), "
            f"{means.max():.3f} (largest); worst sd error {np.median(sds):.1%}, {sds.max():.1%}; "
            f"R-hat below 1.01 in {sum(row['rhat'] < 1.01 for row in rows)}"
        )
