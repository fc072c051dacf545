import sys
from functools import partial
from pathlib import Path

import pytest

import sbi_core as sc
from sbi_core.cli import main

SOURCE = """
import os, time

def f(rng, t):
    {first}
    with open("marks", "a") as file:
        file.write(".")
    return rng.normal(t, {noise}, 2)

model = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(f))
"""


@pytest.fixture
def problem(tmp_path, monkeypatch):
    """Write a problem file. What loading it adds to the import system is undone afterwards."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def write(source, name="problem.py"):
        (tmp_path / name).write_text(f"import sbi_core as sc\n{source}\n", encoding="utf-8")
        return tmp_path / name

    yield write
    for file in tmp_path.glob("*.py"):
        if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
            del sys.modules[file.stem]


@pytest.fixture
def command(capsys, monkeypatch):
    """Give a command on the folder `out`, and get what it printed. Fits are brief; no plots."""
    for name, estimator in {"npe": sc.npe, "nle": sc.nle}.items():
        monkeypatch.setattr(sc, name, partial(estimator, members=1, steps=100))
    monkeypatch.setattr(sc.plot, "of_report", lambda report: {})

    def give(line, status=0):
        found = main([*line.split(), "--out", "out"])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return give


@pytest.fixture
def counted(problem):
    """Write a problem whose simulator leaves a mark at each run."""

    def write(noise="1", first="pass"):
        problem(SOURCE.format(noise=noise, first=first))
        Path("data.csv").write_text("y\n1\n2\n")
        Path("marks").write_text("")

    return write


@pytest.fixture
def new_runs():
    """The runs of `counted` since this was last asked."""

    def count():
        marks = Path("marks").read_text()
        Path("marks").write_text("")
        return len(marks)

    return count


@pytest.fixture
def snapshot():
    return lambda path: {f: f.read_bytes() for f in Path(path).rglob("*") if f.is_file()}
