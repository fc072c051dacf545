"""The `sbi-core` command. It imports nothing heavy until its arguments have been accepted."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from sbi_core.errors import SbiError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A failed verdict is a result, not an error."""
    options = vars(_parser().parse_args(arguments))
    try:
        from sbi_core.driver.run import Settings, run

        run(Settings(**options))
    except SbiError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except KeyboardInterrupt:
        return _fail("Interrupted.", status=130)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"sbi-core: {message}", file=sys.stderr)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sbi-core", description="From a prior, a simulator and data to a checked posterior."
    )
    parser.add_argument("--version", action="version", version=f"sbi-core {version('sbi-core')}")
    run = parser.add_subparsers(required=True, metavar="COMMAND").add_parser(
        "run",
        help="infer a posterior, check it, and write the results",
        description="Infer the posterior of a model, check it, and print a summary and a verdict. "
        "Writes draws.csv, summary.csv, pairs.png, losses.png and report.html.",
    )
    add = run.add_argument
    add("problem", type=Path, metavar="PROBLEM.py", help="a Python file that defines `model`")
    add(
        "--observed",
        type=Path,
        metavar="DATA.csv",
        help="a CSV or .npz file of the observed nodes and inputs, unless the model has them bound",
    )
    add(
        "--simulations",
        type=_at_least(1),
        default=10_000,
        metavar="N",
        help="the budget of runs, checks included (default: %(default)s)",
    )
    add(
        "--out",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="where to write; earlier results there move to a numbered subfolder",
    )
    add(
        "--seed",
        type=_at_least(0),
        default=0,
        metavar="N",
        help="the same seed gives the same draws (default: %(default)s)",
    )
    add(
        "--workers",
        type=_at_least(1),
        default=1,
        metavar="N",
        help="processes that run a Python simulator (default: %(default)s)",
    )
    add(
        "--method",
        choices=["auto", "npe", "nle"],
        default="auto",
        help="learn the posterior (npe) or the likelihood (nle) (default: %(default)s)",
    )
    add(
        "--rounds",
        type=_at_least(1),
        metavar="N",
        help="equal rounds of simulation, by nle unless --method says npe; 1 uses the prior only",
    )
    add(
        "--draws",
        type=_at_least(2),
        default=10_000,
        metavar="N",
        help="draws from the posterior (default: %(default)s)",
    )
    add(
        "--check",
        type=_at_least(0),
        metavar="N",
        help="the part of --simulations for the checks (default: a tenth, and at most 300)",
    )
    add(
        "--extrapolate",
        action="store_true",
        help="answer even if the observation is far beyond all simulations",
    )
    return parser


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if (value := int(text)) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, but is {value}")
        return value

    return integer
