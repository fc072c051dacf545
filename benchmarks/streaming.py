"""Training from a store that is larger than memory: the peak, the time and the accuracy."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks import records
from benchmarks.process import launch

CASES = ("all outputs", "default")
OUTPUTS, PARAMETERS = 1000, 2


def run(results, cache, runs=1_000_000, steps=2000, cases=CASES):
    """Add the missing cases, and print them all. `steps` limits the case "all outputs".

    The store, and a scratch copy of it, take 8 kB of the disk at `cache` for each run.
    """
    path = results / "streaming.jsonl"
    done = {row["case"] for row in records.read(path) if row["runs"] == runs}
    if missing := [case for case in cases if case not in done]:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.absolute()) as store:
            for row in _measured(Path(store), cache, runs, steps, missing):
                records.append(path, row)
    print("case              runs  store GB  peak GB  steps  seconds  mean error / sd  sd ratio")
    for row in records.read(path):
        print(
            f"{row['case']:12} {row['runs']:9,} {row['store_gb']:9.2f} "
            f"{row['peak_mb'] / 1024:8.2f} {row['steps']:6} {row['seconds']:8.0f} "
            f"{row['error']:16.3f} {row['ratio']:9.3f}"
        )


def _measured(store, cache, runs, steps, cases):
    """The outputs are linear in the parameters, with unit noise, so the posterior is known."""
    rng = np.random.default_rng(0)
    slopes = rng.normal(0, 0.1, (PARAMETERS, OUTPUTS))
    observations = rng.normal(rng.normal(size=(3, PARAMETERS)) @ slopes)
    covariance = np.linalg.inv(np.eye(PARAMETERS) + slopes @ slopes.T)
    means, sds = observations @ slopes.T @ covariance, np.sqrt(covariance.diagonal())
    inputs = {"slopes": slopes, "store": str(store), "observations": observations, "seed": 0}
    launch("ours_streaming", "fill", cache, runs=runs, **inputs)
    size = sum(file.stat().st_size for file in store.rglob("*.parquet"))
    for case in cases:
        row = {"case": case, "runs": runs, "store_gb": size / 1024**3, **records.provenance()}
        report, draws = launch("ours_streaming", "train", cache, case=case, steps=steps, **inputs)
        yield row | {
            **{name: report[name] for name in ("peak_mb", "steps", "notes")},
            "seconds": report["seconds"]["fit"],
            "error": float(np.sqrt(np.mean(((draws.mean(1) - means) / sds) ** 2))),
            "ratio": float(np.mean(draws.std(1) / sds)),
        }
