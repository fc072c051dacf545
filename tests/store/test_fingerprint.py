"""What makes two simulators the same."""

import functools
import sys
from types import ModuleType

import distrax
import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbi_core as sc
from sbi_core.distributions import as_distribution
from sbi_core.simulation.store.fingerprint import fingerprint

SOURCE = """
import numpy as np
import neighbour

SETTINGS, GRID, DT, log, count = {"noise": 0.1}, np.arange(3), 0.5, [], 0

class Solver:
    order = 4
    def __init__(self, gain):
        self.gain, self.calls = gain, 0
    def __call__(self, t):
        self.calls += 1
        return self.gain * t ** self.order

solve = Solver(2.0)

def step(t):
    return solve(t) + 1

def simulator(rng, t, shift=7):
    "The first description."
    global count
    count += 1
    log.append(t)
    state = Solver(1)
    state.DT = DT
    return [rng.normal(step(x), SETTINGS["noise"]) + neighbour.drift(t) for x in GRID]
"""


def digest(monkeypatch, old="", new="", calls=0):
    neighbour, module = ModuleType("neighbour"), ModuleType("wave")
    exec("def drift(t): return t / 9".replace(old, new), vars(neighbour))
    module.__file__ = "/project/wave.py"  # The name of a standard module too.
    for each in (neighbour, module):
        monkeypatch.setitem(sys.modules, each.__name__, each)
    exec(SOURCE.replace(old, new), vars(module))
    for _ in range(calls):
        module.simulator(np.random.default_rng(0), 1.0)
    return fingerprint("y", sc.Simulator(module.simulator))


@pytest.mark.parametrize(
    "edit",
    [
        ("0.1", "0.2"),
        ("arange(3)", "arange(4)"),
        ("0.5", "0.25"),
        ("order = 4", "order = 5"),
        ("Solver(2.0)", "Solver(3.0)"),
        ("t ** self", "t * self"),
        ("solve(t) + 1", "solve(t) - 1"),
        ("shift=7", "shift=8"),
        ("rng.normal", "rng.laplace"),
        ("t / 9", "t / 8"),
    ],
)
def test_an_edit_that_may_change_the_results_counts(monkeypatch, edit):
    assert digest(monkeypatch, *edit) != digest(monkeypatch)


def test_comments_and_state_do_not_count(monkeypatch):
    edits = [("def step", "# A comment.\n\ndef step"), ("first description", "second"), ("", "", 3)]
    assert {digest(monkeypatch, *edit) for edit in edits} == {digest(monkeypatch)}


@pytest.mark.parametrize(
    "make",
    [
        lambda c: sc.Normal(np.arange(2000) == 1000 + c, 1),
        lambda c: as_distribution(stats.gamma(c)),
        lambda c: as_distribution(distrax.Gumbel(0.0, float(c))),
        lambda c: jax.jit(lambda key, t: c * t),
        lambda c: functools.partial(np.add, c),
        lambda c: stats.norm(c),
        lambda c: pd.DataFrame({"a": [c], "b": ["text"]}),
        lambda c: sc.Program(["sh", "-c", f"echo {c}"]),
        lambda c: (
            sc.Model.from_pair({"t": sc.Normal(0, 1)}, lambda k, t: c).graph.vertices["y"].rule
        ),
    ],
)
def test_values_count_by_content(make):
    one, same, other = (fingerprint("x", make(c)) for c in (2, 2, 3))
    assert one == same != other


def test_a_programs_script_counts_by_content(tmp_path):
    digests = []
    for name, text in (("a.sh", "echo 1"), ("b.sh", "echo 1"), ("a.sh", "echo 2")):
        (tmp_path / name).write_text(text)
        digests.append(fingerprint("y", sc.Program(["sh", str(tmp_path / name)])))
    assert digests[0] == digests[1] != digests[2]


def test_a_generator_of_its_own_is_refused():
    own = np.random.default_rng(0)
    with pytest.raises(sc.SbiError, match="generator of its own, 'own'"):
        fingerprint("y", lambda rng: own.random())
