"""C2ST of the saved draws. It fills every core, so it runs after the timed runs, never beside."""

import numpy as np
from joblib import Parallel, delayed, parallel_config

from benchmarks import records, reference
from benchmarks.metrics import c2st


def run(results, cache, folds=5):
    """Score every run that has no score yet on at least this many folds."""
    if not folds:
        return
    path = results / "scores.jsonl"
    done = {row["name"] for row in records.read(path) if row["folds"] >= folds}
    runs = [row for row in records.read(results / "accuracy.jsonl") if row["name"] not in done]
    jobs = (
        delayed(_score)(
            row["name"],
            reference.draws(row["task"], row["observation"], cache),
            np.load(results / "draws" / f"{row['name']}.npy"),
            folds,
        )
        for row in runs
    )
    workers = max(1, min(records.cores(), len(runs)))
    with parallel_config("loky", inner_max_num_threads=1):
        for row in Parallel(workers, batch_size=1, return_as="generator_unordered")(jobs):
            records.append(path, row)
            print(f"{row['name']}: C2ST {row['c2st']:.3f}", flush=True)


def _score(name, expected, draws, folds):
    return {"name": name, "c2st": c2st(expected, draws, folds), "folds": folds}
