"""Simulations that were made elsewhere: whole tables, and ask and tell."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sbi_core as sc
from sbi_core.estimators.fitted import prepare
from sbi_core.simulation.offline import Offline, Waiting
from sbi_core.simulation.sheets import flattened

MODEL = sc.Model(
    t=sc.Uniform(0, 1, shape=2), k=sc.Bernoulli(0.3), y=sc.Simulator(Offline("t", "k"))
)
RNG = np.random.default_rng(0)
ARRAYS = {"t": RNG.random((400, 2)), "k": 1 * (RNG.random(400) < 0.3), "y": RNG.random((400, 2, 3))}
FRAME = pd.DataFrame(flattened(ARRAYS) | {"note": "text"})
WRITERS = {
    "a.csv": FRAME.to_csv,
    "b.csv": lambda path: FRAME.iloc[:, ::-1].to_csv(path, sep=";", encoding="utf-8-sig"),
    "a.parquet": FRAME.to_parquet,
    "b.parquet": FRAME.drop(columns=["t[0]", "t[1]"]).assign(t=list(ARRAYS["t"])).to_parquet,
    "a.npz": lambda path: np.savez(path, **ARRAYS),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_exact_values(name, tmp_path):
    WRITERS[name](tmp_path / name)
    np.testing.assert_equal(sc.Dataset.of(MODEL, tmp_path / name).values, ARRAYS)


def test_the_latents_are_as_a_simulation_would_give_them():
    data = sc.Dataset.of(MODEL, FRAME)
    np.testing.assert_allclose(data.latents["t"], stats.norm.ppf(ARRAYS["t"]), atol=1e-9)
    assert stats.kstest(data.latents["k"], "norm").pvalue > 1e-3
    assert prepare(MODEL, data)[0] == ("y",)


def test_the_keys_of_a_dict_are_named_or_bound():
    table = {"t": ARRAYS["t"], "k": ARRAYS["k"], "a": ARRAYS["y"], "b": ARRAYS["k"]}
    assert sc.Dataset.of(MODEL, table, outputs=["a", "b"]).outputs == {"y": ("a", "b")}
    assert sc.Dataset.of(MODEL.given(b=1), table).outputs == {"y": ("b",)}


def test_a_grid_that_touches_the_edges_is_taken_on_request():
    grid = np.linspace(0, 1, 400) ** 3
    data = sc.Dataset.of(MODEL, ARRAYS | {"t": np.stack([grid, grid], 1)}, from_prior=False)
    assert np.abs(prepare(MODEL, data)[1].z).max() < 6


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.drop(columns="k"), "has no 'k'"),
        (FRAME.drop(columns="t[0]"), "each entry of 't'"),
        (FRAME.assign(k="one"), "real numbers .* 'k'"),
        (FRAME[:0], "no rows"),
        (FRAME.assign(k=FRAME.k.drop(7)), "no finite 'k' in row 7"),
        ({"t": ARRAYS["t"], "k": ARRAYS["k"]}, "no column 'y'"),
        (ARRAYS | {"k": ARRAYS["k"][1:]}, "one row per run"),
        (ARRAYS | {"t": ARRAYS["t"][:, 0]}, r"'t' has shape \(2,\)"),
        (ARRAYS | {"t": 2 * ARRAYS["t"]}, "outside the prior's support"),
        (ARRAYS | {"t": ARRAYS["t"] ** 2}, r"'t\[0\]' was not drawn from the model's prior"),
        ("absent.csv", "cannot be read"),
        (ARRAYS["t"], "not a ndarray"),
    ],
)
def test_a_wrong_table_is_refused(table, message):
    with pytest.raises(sc.SbiError, match=message):
        sc.Dataset.of(MODEL, table)


def test_an_npz_file_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", **ARRAYS | {"y": ARRAYS["y"].astype(object)})
    with pytest.raises(sc.SbiError, match="cannot be read"):
        sc.Dataset.of(MODEL, tmp_path / "a.npz")


def test_ask_and_tell_in_instalments(tmp_path):
    def ask():
        with pytest.raises(Waiting) as caught:
            sc.simulate(0, MODEL, 40, tmp_path)
        asked = pd.read_csv(caught.value.ask, engine="pyarrow")
        return asked.assign(y=asked["t[0]"] + asked["k"]), caught.value.tell

    first, tell = ask()
    assert len(set(first["seed"])) == 40
    first[:30][::-1].to_csv(tell / "one.csv")
    rest, _ = ask()
    assert rest["run"].tolist() == list(range(30, 40))

    rest.assign(run=rest["run"] + 1).to_csv(tell / "two.csv")
    with pytest.raises(sc.SimulationError, match="not asked for"):
        sc.simulate(0, MODEL, 40, tmp_path)
    rest.loc[0, "y"] = np.nan
    rest.assign(missing=rest["run"] == 39).to_csv(tell / "two.csv")
    data = sc.simulate(0, MODEL, 40, tmp_path)
    assert (len(data), len(data.missing), np.flatnonzero(data.failed).tolist()) == (39, 1, [30])
    assert np.array_equal(data["y"][~data.failed], (data["t"][:, 0] + data["k"])[~data.failed])
    assert not any((tmp_path / "ask").iterdir())


def test_an_offline_simulator_needs_a_store():
    with pytest.raises(sc.SimulationError, match="only with a store"):
        sc.simulate(0, MODEL, 40)
