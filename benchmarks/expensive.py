"""Expensive simulators: throughput beside sbi, and what `kill -9` at random moments costs."""

import hashlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sbi_core as sc
from benchmarks import records
from benchmarks.process import ROOT, launch
from sbi_core.simulation.store.reading import Reader

# By name: the runner, the seconds per run, the runs, the workers and sbi's seed.
CASES = {
    "ours, trivial, 1 worker": ("ours_expensive", 0, 200_000, 1, 0),
    "ours, trivial, 2 workers": ("ours_expensive", 0, 200_000, 2, 0),
    "ours, trivial, Dask": ("ours_expensive", 0, 200_000, "dask", 0),
    "sbi, trivial, 1 worker": ("sbi", 0, 20_000, 1, 0),
    "sbi, trivial, 1 worker, no seed": ("sbi", 0, 200_000, 1, None),
    "sbi, trivial, 2 workers": ("sbi", 0, 10_000, 2, 0),
    "ours, 10 ms, 2 workers": ("ours_expensive", 0.01, 3000, 2, 0),
    "sbi, 10 ms, 2 workers": ("sbi", 0.01, 1000, 2, 0),
}
COST, RUNS = 0.004, 1600


def run(results, cache, kills=50, cases=tuple(CASES)):
    """Add the missing measurements, and print them all."""
    throughput(results / "throughput.jsonl", cache, cases)
    survival(results / "kills.jsonl", kills)


def throughput(path, cache, cases):
    for case in (c for c in cases if c not in {row["case"] for row in records.read(path)}):
        toolkit, *settings = CASES[case]
        inputs = dict(zip(("cost", "runs", "workers", "seed"), settings, strict=True))
        row = {"case": case, **inputs, **records.provenance()}
        report, outputs = launch(toolkit, "throughput", cache, **inputs)
        digest = hashlib.sha256(outputs.tobytes()).hexdigest()[:8]
        records.append(path, row | {"seconds": report["seconds"], "data": digest})
    print(f"{'runs per second':32} {'first call':>10} {'again':>10}  data      share of the ideal")
    for row in records.read(path):
        rates = [row["runs"] / row["seconds"][stage] for stage in ("first", "again")]
        ideal = [f"{rate * row['cost'] / row['workers']:.0%}" for rate in rates if row["cost"]]
        figures = " ".join(f"{rate:10,.0f}" for rate in rates)
        print(f"{row['case']:32} {figures}  {row['data']}  {', '.join(ideal)}")


def survival(path, kills):
    """Kill one analysis again and again until it ends, then the next, until there are `kills`."""

    def recorded():
        return [kill for row in records.read(path) for kill in row["kills"]]

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if len(recorded()) < kills:
            _analyse(scratch / "unbroken", 1).wait()
            expected = sc.Dataset.load(scratch / "unbroken" / "saved")
        while (left := kills - len(recorded())) > 0:
            trial = len(records.read(path))
            row = {"trial": trial, "workers": 1 + trial % 2, **records.provenance()}
            row["kills"] = _harass(folder := scratch / str(trial), row["workers"], trial, left)
            found = [sc.Dataset.load(folder / part) for part in ("store", "saved")]
            row["same"] = all(np.array_equal(d[n], expected[n]) for d in found for n in expected)
            records.append(path, row)
    if rows := records.read(path):
        phases = [kill["phase"] for kill in recorded()]
        counts = ", ".join(f"{phases.count(phase)} {phase}" for phase in sorted(set(phases)))
        print(f"{len(phases)} kills ({counts}) in {len(rows)} analyses")
        print(f"{sum(row['same'] for row in rows)} ended with the data of an unbroken run")
        print(f"most simulation lost by one kill: {max(k['lost'] for k in recorded()):.2f} s")


def _harass(folder, workers, seed, most):
    """Kill after a random delay: at once, or when the analysis next saves or trains."""
    rng, kills, wasted = np.random.default_rng(seed), [], 0
    aims = [(lambda *_: True, 0.02), (_saving, 0.001), (_training, 0.3)]
    while True:
        began, process = time.time(), _analyse(folder, workers)
        (is_due, pause), deadline = aims[rng.choice(3, p=[0.5, 0.25, 0.25])], np.inf
        while process.poll() is None and len(kills) < most:
            if deadline == np.inf and _newer([folder / "started"], began):
                deadline = time.time() + rng.uniform(0, 4)
            if time.time() > deadline and is_due(folder, began):
                process.kill()
            time.sleep(pause)
        if process.wait() == 0:
            return kills
        if process.returncode != -9:
            raise RuntimeError(f"The analysis failed with status {process.returncode}.")
        calls, saved = folder / "calls", sum(each.finished for each in _status(folder))
        before, wasted = wasted, (calls.stat().st_size if calls.exists() else 0) - saved
        phase = "training" if _training(folder, began) else "simulating"
        lost = (wasted - before) * COST / workers
        kills.append({"phase": "saving" if _saving(folder, began) else phase, "lost": lost})


def _status(folder):
    return Reader(folder / "store").status() if (folder / "store/store.json").exists() else []


def _training(folder, _):
    return any(each.finished == each.planned for each in _status(folder)[-1:])


def _saving(folder, since):
    return _newer([*folder.glob("store/**/.*.draft"), *folder.glob(".saved-*")], since)


def _newer(paths, since):
    try:
        return any(path.stat().st_mtime > since for path in paths)
    except FileNotFoundError:
        return False


def _analyse(folder, workers):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "benchmarks.runners.ours_expensive", "analyse", folder]
    # Nothing is timed here, so the restarts may share their compilations.
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(folder.parent / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }
    settings = map(str, (COST, RUNS, workers))
    return subprocess.Popen([*command, *settings], cwd=ROOT, env=os.environ | cache)
