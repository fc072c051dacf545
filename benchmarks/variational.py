"""SVI beside NumPyro's: the time to the same ELBO, compilation included.

The regressions have known noise, so the posterior is normal, and a normal guide's shortfall from
the best ELBO is its KL divergence, in closed form. Both sides must come within `GAP` nats. Ours
runs on its defaults. NumPyro gets the fewest steps and the best schedule that reach the gap, from
a search that is not timed.
"""

import numpy as np

from benchmarks import records
from benchmarks.process import launch

GAP = 0.1
DRAWS = 10_000
COLUMNS = 5
PRIOR_SD = 10.0
PROBLEMS = {"small": (100, None), "million": (1_000_000, 1000)}  # rows, and rows in a batch


def regression(seed, rows):
    """Correlated columns with unit noise, and the exact posterior's mean and precision."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, COLUMNS)) + rng.normal(size=(rows, 1))
    y = x @ rng.normal(size=COLUMNS) + rng.normal(size=rows)
    precision = x.T @ x + np.eye(COLUMNS) / PRIOR_SD**2
    return x, y, np.linalg.solve(precision, x.T @ y), precision


def shortfall(draws, mean, precision):
    """KL(guide, posterior) for the normal guide that gave these draws."""
    draws = np.asarray(draws, float)
    error, ratio = draws.mean(0) - mean, precision @ np.cov(draws.T)
    spread = np.trace(ratio) - len(mean) - np.linalg.slogdet(ratio)[1]
    return float(error @ precision @ error + spread) / 2


def run(results, cache, repeats=2, problems=tuple(PROBLEMS)):
    """Add the missing repeats, and print the medians."""
    path = results / "variational.jsonl"
    done = {(row["problem"], row["toolkit"], row["seed"]) for row in records.read(path)}
    for problem, seed in ((problem, seed) for problem in problems for seed in range(repeats)):
        rows, batch_size = PROBLEMS[problem]
        x, y, mean, precision = regression(seed, rows)
        inputs = {"x": x, "y": y, "batch_size": batch_size, "seed": seed}
        inputs |= {"prior_sd": PRIOR_SD, "draws": DRAWS}
        for toolkit in ("ours_variational", "numpyro_svi"):
            if (problem, toolkit, seed) in done:
                continue
            row = {"problem": problem, "toolkit": toolkit, "seed": seed, **records.provenance()}
            settings = {}
            if toolkit == "numpyro_svi":
                exact = {"mean": mean, "precision": precision, "gap": GAP}
                settings = launch(toolkit, "search", cache, **inputs, **exact)[0]["settings"]
            report, (draws,) = launch(toolkit, "fit", cache, **inputs, **settings)
            row |= report.pop("posteriors")[0] | report | settings
            records.append(path, row | {"shortfall": shortfall(draws, mean, precision)})
    _print(records.read(path), problems)


def _print(rows, problems):
    print(f"{'problem':8} {'toolkit':17} {'steps':>8} {'fit s':>7} {'wall s':>7}  worst shortfall")
    for problem in problems:
        seconds = []
        for toolkit in ("ours_variational", "numpyro_svi"):
            own = [row for row in rows if (row["problem"], row["toolkit"]) == (problem, toolkit)]
            figures = [(row["steps"], row["seconds"]["fit"], row["wall"]) for row in own]
            steps, fit, wall = np.median(figures, axis=0)
            worst = max(row["shortfall"] for row in own)
            missed = " (missed the gap)" if worst > GAP else ""
            print(
                f"{problem:8} {toolkit:17} {steps:8.0f} {fit:7.2f} {wall:7.2f}  {worst:.3f}{missed}"
            )
            seconds.append(fit)
        print(f"{problem:8} NumPyro's fit takes {seconds[1] / seconds[0]:.1f} times as long")
