"""The `sbi-core` command. It imports nothing heavy until its arguments have been accepted."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sbi_core.driver.settings import MOST_FOR_CHECKS, SAMPLERS, SIMULATIONS, Settings
from sbi_core.errors import SbiError

FAULT, WAITING, INTERRUPTED = 1, 3, 130
IN_THE_SHELL = {
    r"pass (sc\.Store\(path, edited=True\)|edited=True)": "add --edited",
    r"pass from_prior=False and fit with sc\.nle\(\)": "add --any-design to fit by nle",
    r"name its keys with outputs=\[\.\.\.\]": "let --observed show its keys",
    r"extrapolate=True": "--extrapolate",
    r"Use another folder\.": "Choose another --out, or name a new store with --runs.",
    r"Go on with sc\.infer or .*": "Add to them with `sbi-core run`, or name a new --runs.",
    r"\bcall again": "give the same command again",
}
"""The library's advice, in the terms of the command line."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A failed verdict is a result, not an error."""
    options = vars(_parser().parse_args(arguments))
    try:
        _dispatch(options.pop("command"), options)
    except SbiError as error:
        return _stop(str(error), WAITING if hasattr(error, "ask") else FAULT)
    except OSError as error:
        return _stop(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        kept = f"Finished runs and results are kept in {options.get('out', 'their folder')}"
        return _stop(f"Interrupted. {kept}. To resume, give the same command again.", INTERRUPTED)
    return 0


def _dispatch(command: str, options: dict[str, Any]) -> None:
    if command == "status":
        from sbi_core.driver.status import status

        print(status(options.get("out") or options["folder"]))
    elif command == "run":
        from sbi_core.driver.run import run

        run(Settings(**options))
    else:
        from sbi_core.driver import steps

        given = {name: value for name, value in options.items() if value is not None}
        getattr(steps, command)(steps.completed(given))


def _stop(message: str, status: int = FAULT) -> int:
    for advice, instead in IN_THE_SHELL.items():
        message = re.sub(advice, instead, message)
    print(f"sbi-core: {message}", file=sys.stderr)
    return status


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, but is {value}")
        return value

    return integer


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[\d.e+]+", text) or not 1e-3 <= float(text) < 1e8:
        raise argparse.ArgumentTypeError(f"must be a positive number of seconds, but is {text}")
    return float(text)


def _subfolder(text: str) -> str:
    if not re.fullmatch(r"runs[\w.-]*", text):
        raise argparse.ArgumentTypeError(f"must be a name that starts with runs, but is {text}")
    return text


def _count(least: int, text: str) -> dict[str, Any]:
    return {"type": _at_least(least), "metavar": "N", "help": text}


def _flag(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


OPTIONS: dict[str, dict[str, Any]] = {
    "out": {"type": Path, "required": True, "metavar": "FOLDER", "help": "the folder of results"},
    "observed": {
        "type": Path,
        "metavar": "DATA.csv",
        "help": "a CSV or .npz file of the observed nodes and inputs, unless they are bound",
    },
    "simulations": _count(1, f"all runs, stored ones included (default: {SIMULATIONS})"),
    "check": _count(0, f"runs for the checks (default: a tenth of all, at most {MOST_FOR_CHECKS})"),
    "seed": _count(0, "the same seed gives the same draws (default: 0)"),
    "method": {
        "choices": ["auto", "npe", "nle"],
        "help": "learn the posterior (npe) or the likelihood (nle) (default: auto)",
    },
    "rounds": _count(1, "equal rounds, by nle unless --method says npe; 1 uses the prior only"),
    "sampler": {"choices": ["auto", *SAMPLERS], "help": "how to draw (default: auto)"},
    "draws": _count(2, "draws from the posterior (default: 10000, or fewer for large models)"),
    "extrapolate": _flag("answer even if the observation is far beyond all simulations"),
    "workers": _count(1, "processes that run a Python simulator (default: 1)"),
    "scheduler": {"metavar": "ADDRESS", "help": "a Dask scheduler, in place of --workers"},
    "timeout": {"type": _seconds, "metavar": "SECONDS", "help": "stop any run that takes longer"},
    "retries": _count(
        0, f"repeats of a run that timed out or crashed (default: {Settings.retries})"
    ),
    "runs": {"type": _subfolder, "metavar": "NAME", "help": "the store to use, within FOLDER"},
    "simulator-version": {"metavar": "LABEL", "help": "marks a change that the code does not show"},
    "edited": _flag("accept changed code, on your word that its results are the same"),
    "table": {
        "type": Path,
        "action": "append",
        "metavar": "RUNS.csv",
        "help": "fit your own simulations, from a CSV, Parquet or .npz file; may be repeated",
    },
    "any-design": _flag("the table's parameters are not draws from the prior; fits by nle"),
}
WORKERS, STORE = "workers scheduler timeout retries", "runs simulator-version edited"
COMMANDS = {
    "run": (
        "infer a posterior, check it and write the results; run again to resume",
        f"observed simulations check method rounds sampler draws extrapolate {WORKERS} {STORE}",
    ),
    "simulate": (
        "add runs from the prior to the folder",
        f"observed simulations {WORKERS} {STORE}",
    ),
    "fit": (
        "train on the folder's runs, or on a table of your own",
        f"observed method table any-design {STORE}",
    ),
    "sample": (
        "draw a posterior from the folder's fit, or from a known likelihood",
        "observed sampler draws extrapolate edited",
    ),
    "check": ("check the folder's posterior, and write the report", f"check {WORKERS} edited"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sbi-core", description="From a prior, a simulator and data to a checked posterior."
    )
    parser.add_argument("--version", action="version", version=f"sbi-core {version('sbi-core')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, text: str, **others: Any) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{name}: {text}.", **others)

    for name, (text, options) in COMMANDS.items():
        command = add(name, text, argument_default=argparse.SUPPRESS)
        problem: dict[str, Any] = {"help": "a Python file that defines `model`"}
        if name != "run":
            problem = {"nargs": "?", "default": None, "help": "by default, the folder's last one"}
        command.add_argument("problem", type=Path, metavar="PROBLEM.py", **problem)
        pools = command.add_mutually_exclusive_group() if "workers" in options else command
        for option in ["out", *options.split(), "seed"]:
            flags = [f"--{option}", *["--simulations"] * (option == name == "check")]
            owner = pools if option in ("workers", "scheduler") else command
            owner.add_argument(*flags, **OPTIONS[option])
    either = add("status", "say what a folder holds").add_mutually_exclusive_group(required=True)
    either.add_argument(
        "folder", type=Path, nargs="?", metavar="FOLDER", help="a folder of results"
    )
    either.add_argument("--out", type=Path, metavar="FOLDER", help="the same")
    return parser
