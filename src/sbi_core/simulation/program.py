"""External programs as simulators. Worker processes import this module, so it leaves JAX alone."""

import inspect
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sbi_core.errors import ModelError
from sbi_core.simulation.child import ending
from sbi_core.simulation.worker import Killed

SCRIPTS = {".py", ".r", ".jl", ".sh", ".m", ".pl", ".rb", ".js", ".lua", ".jar"}
_FIELD = re.compile(r"\{\{|\}\}|\{([^\W\d]\w*)(?::([^{}]*))?\}")


def printed_numbers(folder: Path) -> np.ndarray:
    """The numbers that a program printed: one, a row or column of them, or a table."""
    lines = (folder / "stdout").read_text().replace(",", " ").splitlines()
    if not any(line.strip() for line in lines):
        raise ValueError("the program printed nothing. If it writes a file, give it a read=.")
    return np.loadtxt(lines)


@dataclass(frozen=True, eq=False)
class Program:
    """A function for `Simulator` that runs a command, without a shell, in a new folder.

    Attributes:
        arguments: the command. `{name}` stands for a parent or input, and `{seed}` for a positive
            31-bit seed. An array that is a whole argument becomes one argument per entry.
        read: gives the output from the folder, where the file `stdout` holds what was printed.
        files: the texts of files to write there first, by name, with the same placeholders.

    An exit status other than 0 is an exception. A run that a signal ends is a missing result.

    >>> import sys
    >>> double = Program([sys.executable, "-c", "print(2 * {t})"])
    >>> print(double(np.random.default_rng(0), t=1.5))
    3.0
    """

    arguments: Sequence[str | os.PathLike[str]]
    read: Callable[[Path], Any] = printed_numbers
    files: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.arguments, str | os.PathLike) or not self.arguments:
            raise ModelError(
                f"A Program takes a list of arguments, such as ['./model', '{{rate}}'], but got "
                f"{self.arguments!r}. No shell is involved."
            )
        if not callable(self.read):
            raise ModelError(f"read is a function of the run's folder, but got {self.read!r}.")
        if paths := [name for name in self.files if Path(name).name != name]:
            raise ModelError(f"files has plain file names as keys, but got {paths[0]!r}.")
        command = str(self.arguments[0])
        if (found := shutil.which(command)) is None:
            raise ModelError(f"The program {command!r} is not found, or is not executable.")
        # The command runs elsewhere, so paths that are relative to here are fixed now.
        rest = [_anchored(argument) for argument in self.arguments[1:]]
        object.__setattr__(self, "arguments", (Path(found).absolute(), *rest))

    @property
    def __signature__(self) -> inspect.Signature:
        texts = [a for a in (*self.arguments, *self.files.values()) if isinstance(a, str)]
        names = (match[1] for text in texts for match in _FIELD.finditer(text))
        return signature(name for name in names if name and name != "seed")

    def __call__(self, rng: np.random.Generator, /, **values: Any) -> Any:
        values["seed"] = rng.integers(1, 2**31)
        command = [word for argument in self.arguments for word in _words(argument, values)]
        with tempfile.TemporaryDirectory(prefix="run-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            try:
                for file, text in self.files.items():
                    (folder / file).write_text(_filled(text, values))
                with (folder / "stdout").open("wb") as out, (folder / "stderr").open("wb") as err:
                    status = subprocess.call(
                        command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=err
                    )
            except OSError as error:  # A full disk or a lack of processes is not the model's doing.
                raise Killed(f"the program could not start: {error}") from None
            if status == -signal.SIGINT:
                raise KeyboardInterrupt
            if status:
                said = (folder / "stderr").read_text(errors="replace").strip()[-2000:]
                error_type = Killed if status < 0 else RuntimeError
                raise error_type(f"{Path(command[0]).name} {ending(status)}. {said}".strip())
            return self.read(folder)


def signature(names: Iterable[str]) -> inspect.Signature:
    """The signature of a Python simulator with these parents."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(n, kind) for n in dict.fromkeys(["rng", *names])])


def _anchored(argument: Any) -> str | Path:
    """A `Path`, or the name of a script that exists, as an absolute path. Other text stays."""
    if not isinstance(argument, os.PathLike):
        argument = str(argument)
        if not (Path(argument).suffix.lower() in SCRIPTS and os.path.isfile(argument)):  # noqa: PTH113
            return argument
    return Path(argument).absolute()


def _words(argument: Any, values: Mapping[str, Any]) -> list[str]:
    if not isinstance(argument, str):
        return [str(argument)]
    if (match := _FIELD.fullmatch(argument)) and match[1]:
        return _entries(values[match[1]], match[2])
    return [_filled(argument, values)]


def _filled(text: str, values: Mapping[str, Any]) -> str:
    return _FIELD.sub(lambda m: " ".join(_entries(values[m[1]], m[2])) if m[1] else m[0][0], text)


def _entries(value: Any, spec: str | None) -> list[str]:
    """Each entry as text. Without a format, a float keeps every digit."""
    return [format(entry, spec or "") for entry in np.ravel(value).tolist()]
