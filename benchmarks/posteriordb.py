"""Six analytic models of posteriordb on default settings, beside NumPyro and nutpie.

The score is the smallest bulk ESS per second, compilation included. Accuracy is judged against
Stan's reference draws.
"""

import numpy as np

from benchmarks import records
from benchmarks.lynx_hare import _read
from benchmarks.metrics import moment_errors
from benchmarks.process import launch
from sbi_core.posterior.convergence import ess_bulk, rhat

POSTERIORS = {
    "eight_schools": "eight_schools-eight_schools_noncentered",
    "kidiq": "kidiq-kidscore_momiq",
    "earnings": "earnings-logearn_interaction",
    "blr": "sblrc-blr",
    "garch": "garch-garch11",
    "lotka_volterra": "hudson_lynx_hare-lotka_volterra",
}
METHODS = {
    "infer": ("ours_posteriordb", {"nuts": False}),
    "nuts": ("ours_posteriordb", {"nuts": True}),
    "numpyro": ("numpyro", {"dense": False}),
    "numpyro-dense": ("numpyro", {"dense": True}),
    "nutpie": ("nutpie", {}),
}
DRAWS = 10_000


def load(folder, model):
    """A model's data as arrays, the names of its variables, and Stan's draws of their entries."""
    data = _read(folder, f"data/{POSTERIORS[model].partition('-')[0]}.json")
    chains = _read(folder, f"draws/{POSTERIORS[model]}.json")
    names = list(dict.fromkeys(entry.partition("[")[0] for entry in chains[0]))
    draws = np.hstack([list(chain.values()) for chain in chains]).T
    return {name: np.array(value, float) for name, value in data.items()}, names, draws


def run(results, cache, data, methods=("infer", "numpyro"), models=POSTERIORS, seeds=1):
    """Add the missing runs, and print the table. `data` is a folder that holds posteriordb.

    nutpie is left out by default, since its calls back to Python take minutes.
    """
    path = results / "posteriordb.jsonl"
    done = {(row["model"], row["method"], row["seed"]) for row in records.read(path)}
    for model in models:
        arrays, names, stan = load(data, model)
        for seed, method in ((seed, method) for seed in range(seeds) for method in methods):
            if (model, method, seed) in done:
                continue
            row = {"model": model, "method": method, "seed": seed, **records.provenance()}
            runner, options = METHODS[method]
            inputs = {"model": model, "names": names, "seed": seed, "draws": DRAWS, **options}
            report, (chains,) = launch(runner, "posteriordb", cache, **inputs, **arrays)
            row |= report.pop("posteriors")[0] | report
            row |= {"ess": float(ess_bulk(chains).min()), "rhat": float(rhat(chains).max())}
            errors = moment_errors(np.concatenate(chains), stan.mean(0), stan.std(0))
            records.append(path, row | errors)
    print(table(records.read(path)))


def table(rows):
    """Medians over seeds and the worst errors; then each method's speed over NumPyro's."""
    import pandas as pd

    frame = pd.DataFrame(rows)
    frame["seconds"] = [seconds["sample"] for seconds in frame["seconds"]]
    frame["ess/s"] = frame["ess"] / frame["seconds"]
    frame["with imports"] = frame["ess"] / frame["wall"]
    for error in ("mean_error", "sd_error"):
        frame[error] = [np.abs(errors).max() for errors in frame[error]]
    speeds = ["ess/s", "with imports"]
    columns = dict.fromkeys(["seconds", "ess", *speeds], "median")
    columns |= dict.fromkeys(["rhat", "mean_error", "sd_error"], "max")
    summary = frame.groupby(["method", "model"], sort=False).agg(columns)
    text = summary.swaplevel().round(3).to_string()
    if "numpyro" not in summary.index:
        return text
    converged = summary[speeds].where(summary["rhat"] < 1.05, axis=0)
    log_ratios = np.log(converged.div(converged.loc["numpyro"], level="model"))
    means = np.exp(log_ratios.groupby("method", sort=False).mean()).round(2)
    return f"{text}\n\nGeometric mean over NumPyro's, where both converged:\n{means}"
