"""The time of simulation-based calibration on a fitted estimator, beside sbi's `run_sbc`.

Training is not counted, and compilation is. Our time includes simulating the cases; sbi's does not.
"""

from benchmarks import records
from benchmarks.methods import METHODS, simulate

CHOICES = ("npe", "sbi-npe", "nle", "sbi-nle")


def run(methods, task, simulations, cases, chains, results, cache):
    """Add the missing methods. `chains` is the number of sbi's slice chains for each case."""
    path = results / "calibration.jsonl"
    for method in methods:
        row = {"task": task, "simulations": simulations, "cases": cases, "method": method}
        row |= {"chains": chains} if method == "sbi-nle" else {}
        if any(row.items() <= earlier.items() for earlier in records.read(path)):
            continue
        row |= records.provenance()
        theta, x = simulate(task, cases, seed=100)
        inputs = {"cases": cases, "chains": chains, "case_theta": theta, "case_x": x}
        report, _ = METHODS[method].launch("calibration", task, simulations, 0, cache, **inputs)
        records.append(path, row | report)
        print(f"{method}: {report['seconds']['calibrate']:.1f} s", flush=True)
