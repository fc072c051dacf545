"""The error of the log evidence, its error bars and its cost, on targets of known evidence.

Seeds take the kinds of target in turn. `error × √n` is the root-mean-square error times the root
of the evaluations, so its square is the cost of a given accuracy.
"""

from itertools import product

import numpy as np

from benchmarks import integrals, records
from benchmarks.process import launch

KINDS = ("correlated", "two_modes", "heavy_tails")
CASES = ("banana", 2, 5, 10, 20)
"""The curved valley in two dimensions, and the `KINDS` in each of these dimensions."""


def run(
    results,
    cache,
    methods=("importance",),
    cases=CASES,
    seeds=100,
    peer_cases=CASES[:3],
    peer_seeds=3,
):
    """Add the missing runs and print the table. `methods` may also hold "smc" and "nested"."""
    path = results / "evidence.jsonl"
    plan = [*product(methods, cases, [seeds]), *product(["ultranest"], peer_cases, [peer_seeds])]
    for method, case, count in plan:
        done = {
            r["seed"] for r in records.read(path) if (r["method"], r["case"]) == (method, str(case))
        }
        if not (missing := [seed for seed in range(count) if seed not in done]):
            continue
        size = 2 if case == "banana" else int(case)
        names = [case if case == "banana" else KINDS[seed % len(KINDS)] for seed in missing]
        stamp = {"method": method, "case": str(case), **records.provenance()}
        runner = "ultranest" if method == "ultranest" else "ours_evidence"
        report, _ = launch(
            runner, "evidence", cache, method=method, size=size, names=names, seeds=missing
        )
        for seed, name, row in zip(missing, names, report["posteriors"], strict=True):
            error = row["log_evidence"] - integrals.log_evidence(name, size)
            facts = {"seed": seed, "target": name, "error": error, "versions": report["versions"]}
            records.append(path, stamp | row | facts)
    print(table(records.read(path)))


def table(rows):
    import pandas as pd

    def figures(runs):
        rmse, evaluations = np.sqrt((runs["error"] ** 2).mean()), runs["evaluations"].astype(float)
        return pd.Series(
            {
                "seeds": len(runs),
                "rms error": rmse,
                "error bar": runs["bar"].mean(),
                "within 2 bars": (runs["error"].abs() < 2 * runs["bar"]).mean(),
                "evaluations": evaluations.median(),
                "most": evaluations.max(),
                "error × √n": rmse * np.sqrt(evaluations.mean()),
                "flagged": runs["flagged"].sum(),
                "seconds": np.median([seconds["sample"] for seconds in runs["seconds"]]),
            }
        )

    groups = pd.DataFrame(rows).groupby(["case", "method"], sort=False)
    return groups.apply(figures, include_groups=False).round(3).to_string()
