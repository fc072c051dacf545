"""Benchmarks of sbi-core. Each command adds to a results folder, and resumes when rerun."""

import argparse
from pathlib import Path

from benchmarks import (
    accuracy,
    calibration,
    deconvolution,
    evidence,
    expensive,
    funnel,
    geometric,
    lynx_hare,
    plot,
    posteriordb,
    scoring,
    streaming,
    tables,
    variational,
    verdict,
    verification,
    workflow,
)
from benchmarks.methods import METHODS
from benchmarks.process import RunFailed
from benchmarks.reference import OBSERVATIONS
from benchmarks.tasks import TASKS


def many(choices, default=None, **more):
    default = list(default or choices)
    return {"nargs": "+", "choices": list(choices), "default": default, "metavar": "", **more}


def number(default, meaning):
    return {"type": int, "default": default, "help": f"{meaning} (default: %(default)s)"}


def path(meaning, **more):
    return {"type": lambda text: Path(text).expanduser().resolve(), "help": meaning, **more}


OPTIONS = {
    "results": path("the results folder (default: %(default)s)", default="results/benchmarks"),
    "cache": path(
        "for reference data and environments (default: %(default)s)",
        default="~/.cache/sbi-core-benchmarks",
    ),
    "tasks": many(TASKS, help="default: all of %(choices)s"),
    "task": {"choices": list(TASKS), "default": "two_moons"},
    "observations": many(OBSERVATIONS, type=int, help="default: 1 to 5; 6 to 10 are held out"),
    "budgets": {"nargs": "+", **number([10_000], "numbers of simulations")},
    "seed": number(0, "of the simulations, the training and the sampling"),
    "repeats": number(3, "runs of each method, with seeds from 0"),
    "cases": number(200, "simulated cases for calibration; 0 makes `accuracy` skip coverage"),
    "chains": number(1, "sbi's slice chains for each case"),
    "timeout": number(None, "seconds after which a run is stopped, and recorded as slower"),
    "folds": {"choices": range(6), **number(5, "C2ST folds to score; 0 leaves it for later")},
    "data": path("the folder of public data that README.md describes", required=True),
    "published": path("a CSV of task, simulations, algorithm, observation, c2st"),
    "out": path("the folder for tables.md and accuracy.png (default: the results folder)"),
}


def run_and_score(folds, results, cache, **options):
    failures = accuracy.run(results=results, cache=cache, **options)
    scoring.run(results, cache, folds)
    return failures


def publish(results, published, out):
    out = out or results
    out.mkdir(parents=True, exist_ok=True)
    page = tables.page(results, published)
    (out / "tables.md").write_text(page)
    if not (runs := tables.scored_runs(results)).empty:
        plot.accuracy(runs, published).savefig(out / "accuracy.png")
    print(page)


def parser():
    root = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = root.add_subparsers(required=True)

    def command(name, run, summary, shared, **own):
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(run=run)
        for option, settings in (own | {key: OPTIONS[key] for key in shared.split()}).items():
            subparser.add_argument(f"--{option.replace('_', '-')}", **settings)

    command(
        "accuracy",
        run_and_score,
        "Run methods on the sbibm tasks, then score them.",
        "tasks budgets observations seed cases timeout folds results cache",
        methods=many(METHODS, ["infer"], help="default: infer; any of %(choices)s"),
    )
    command("score", scoring.run, "Score saved draws by C2ST.", "folds results cache")
    command(
        "workflow",
        workflow.run,
        "Time a whole NLE analysis beside sbijax.",
        "repeats results cache",
        methods=many(workflow.METHODS, help="default: all of %(choices)s"),
    )
    command(
        "calibration",
        calibration.run,
        "Time simulation-based calibration beside sbi.",
        "task cases chains results cache",
        methods=many(calibration.CHOICES, help="default: all of %(choices)s"),
        simulations=number(10_000, "to train on"),
    )
    command(
        "funnel",
        funnel.run,
        "Compare methods with a funnel's exact posterior, over seeds.",
        "results",
        methods=many(funnel.METHODS, help="default: all of %(choices)s"),
        seeds=number(20, "independent repeats, with seeds from 0"),
    )
    command(
        "verdict",
        verdict.run,
        "Count the verdict's false alarms, and the faults that it catches.",
        "results",
        faults=many(verdict.FAULTS, help="default: all of %(choices)s"),
        trials=number(100, "for each fault, with seeds from 0"),
    )
    command(
        "lynx-hare",
        lynx_hare.run,
        "Compare `infer` with Stan on real data.",
        "data seed results cache",
        simulations=number(30_000, "the budget"),
    )
    command(
        "geometric",
        geometric.run,
        "Time MGVI and geoVI beside NIFTy.",
        "data results cache",
        sides={"nargs": "*", **number([128], "of the square fields; NIFTy stops at 512")},
        repeats=number(1, "runs of each method, with seeds from 0"),
        toolkits=many(geometric.TOOLKITS, help="default: all of %(choices)s"),
    )
    command(
        "variational",
        variational.run,
        "Time SVI beside NumPyro.",
        "repeats results cache",
        problems=many(variational.PROBLEMS, help="default: all of %(choices)s"),
    )
    command(
        "deconvolution",
        deconvolution.run,
        "Time Gibbs sampling beside CUQIpy.",
        "data repeats results cache",
        problems=many(deconvolution.DRAWS, deconvolution.PROBLEMS, help="any of %(choices)s"),
    )
    integrals = [str(case) for case in evidence.CASES]
    command(
        "evidence",
        evidence.run,
        "Compare estimates of the evidence, and their error bars, with UltraNest's.",
        "results cache",
        methods=many(["importance", "smc", "nested"], ["importance"], help="any of %(choices)s"),
        cases=many(integrals, help="the banana, or dimensions: %(choices)s"),
        seeds=number(100, "for each case"),
        peer_cases=many(integrals, integrals[:3], help="UltraNest's"),
        peer_seeds=number(3, "UltraNest's"),
    )
    command(
        "posteriordb",
        posteriordb.run,
        "Compare `infer` with Stan's draws, and time it beside NumPyro and nutpie.",
        "data results cache",
        methods=many(posteriordb.METHODS, ["infer", "numpyro"], help="any of %(choices)s"),
        models=many(posteriordb.POSTERIORS, help="default: all of %(choices)s"),
        seeds=number(1, "independent repeats, with seeds from 0"),
    )
    command(
        "expensive",
        expensive.run,
        "Time simulation beside sbi, and kill an analysis at random moments.",
        "results cache",
        kills=number(50, "how often"),
        cases=many(expensive.CASES, help="default: all of %(choices)s"),
    )
    command(
        "streaming",
        streaming.run,
        "Fit to a store that is larger than the memory used. It needs 8 GB of disk.",
        "results cache",
        runs=number(1_000_000, "of 1,000 outputs each"),
        steps=number(2000, "for the case that names its estimator"),
        cases=many(streaming.CASES, help="default: all of %(choices)s"),
    )
    command(
        "verify",
        verification.run,
        "Check the tasks against their reference draws.",
        "tasks observations cache",
    )
    command("tables", publish, "Write the tables and the plot.", "results published out")
    return root


def main(arguments=None):
    options = vars(parser().parse_args(arguments))
    try:
        failures = options.pop("run")(**options)
    except RunFailed as error:
        raise SystemExit(str(error)) from None
    if failures:
        raise SystemExit(f"{failures} failed.")


if __name__ == "__main__":
    main()
