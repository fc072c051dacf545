"""Timed runs on the sbibm tasks. They save their draws, which `scoring` judges afterwards."""

from itertools import product

import numpy as np

from benchmarks import records, reference
from benchmarks.methods import METHODS
from benchmarks.metrics import convergence
from benchmarks.process import RunFailed, RunStopped


def name(task, method, simulations, seed, observation):
    return f"{task}.{method}.{simulations}.seed{seed}.observation{observation}"


def pending(tasks, methods, budgets, observations, seed, done):
    """Each process still to run, as ((task, method, simulations, seed), its observations)."""
    for budget, task, method in product(budgets, tasks, methods):
        case = (task, method, budget, seed)
        missing = [number for number in observations if name(*case, number) not in done]
        together = METHODS[method].amortised or METHODS[method].toolkit == "ours"
        groups = [missing] if together else [[number] for number in missing]
        yield from ((case, group) for group in groups if group)


def run(tasks, methods, budgets, observations, seed, results, cache, cases=200, timeout=None):
    """Run what the results lack. A failure is printed and passed over; returns how many failed."""
    done = {row["name"] for row in records.read(results / "accuracy.jsonl")}
    done |= {
        name(row["task"], row["method"], row["simulations"], row["seed"], number)
        for row in records.read(results / "stopped.jsonl")
        if timeout and timeout <= row["seconds"]
        for number in observations
    }
    failures = 0
    for case, numbers in pending(tasks, methods, budgets, observations, seed, done):
        print("{}, {}, {:,} simulations, seed {}".format(*case), numbers, end=": ", flush=True)
        try:
            wall = _measure(*case, numbers, results, cache, cases=cases, timeout=timeout)
            print(f"{wall:.1f} s", flush=True)
        except RunStopped as error:
            print(error, flush=True)
            row = dict(zip(["task", "method", "simulations", "seed"], case, strict=True))
            records.append(results / "stopped.jsonl", row | {"seconds": timeout})
        except RunFailed as error:
            print(error, flush=True)
            failures += 1
    return failures


def _measure(task, method, simulations, seed, numbers, results, cache, **options):
    case = {"task": task, "method": method, "simulations": simulations, "seed": seed}
    stamp = records.provenance()
    observations = np.array([reference.observation(task, number, cache) for number in numbers])
    action = "amortised" if METHODS[method].amortised else "sequential"
    inputs = {"observations": observations, "draws": reference.DRAWS, **options}
    report, stack = METHODS[method].launch(action, task, simulations, seed, cache, **inputs)
    (results / "draws").mkdir(parents=True, exist_ok=True)
    for number, facts, draws in zip(numbers, report.pop("posteriors"), stack, strict=True):
        row = {"name": name(**case, observation=number), **case, "observation": number}
        row |= {"first": number == numbers[0]} | report | facts | stamp
        row |= convergence(draws) if draws.ndim == 3 else {}
        np.save(results / "draws" / f"{row['name']}.npy", draws.reshape(-1, draws.shape[-1]))
        records.append(results / "accuracy.jsonl", row)
    return report["wall"]
