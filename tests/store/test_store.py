"""A store gives the data of an unbroken run, whatever befalls it, and refuses other work."""

import errno
import json
import os
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import sbi_core as sc
from sbi_core.runtime.seeds import generator
from sbi_core.simulation import forward
from sbi_core.simulation.store import Store, files, opened, writing
from sbi_core.simulation.store.files import StoreError
from sbi_core.simulation.store.reading import Reader
from sbi_core.simulation.worker import Killed

CALLS = []
STOP = {"at": None}


def first(rng, t, days):
    if len(CALLS) == STOP["at"]:
        STOP["at"] = None
        raise KeyboardInterrupt
    CALLS.append(t)
    if t > 0.9:
        raise ValueError("too large \udcff")
    image = np.float32(rng.random((2, 3))) if t > 0.2 else np.nan
    return np.nan if t < 0.1 else {"counts": rng.poisson(days), "image": image, "none": np.ones(0)}


MODEL = sc.Model(
    t=sc.Uniform(0, 1),
    run=sc.Simulator(first),
    u=sc.Simulator(lambda rng, run: rng.normal(run["counts"]) + rng.random(), batched=True),
    v=sc.Simulator(lambda key, u: u + jax.random.normal(key, u.shape), batched=True),
    flag=sc.Simulator(lambda rng, t: rng.random() < t),
).given(days=[1, 2])


def assert_same(data, expected):
    np.testing.assert_equal(data.values, expected.values)
    np.testing.assert_equal(data.latents, expected.latents)
    np.testing.assert_equal(data.fixed, expected.fixed)
    assert [(n, v.dtype) for n, v in data.values.items()] == [
        (n, v.dtype) for n, v in expected.values.items()
    ]
    assert (data.sources, data.outputs) == (expected.sources, expected.outputs)
    assert data.exceptions.keys() == expected.exceptions.keys()


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(autouse=True)
def calls():
    CALLS.clear()
    STOP["at"] = None


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    STOP["at"] = None
    assert_same(sc.simulate(0, MODEL, 2300, folder), expected := sc.simulate(0, MODEL, 2300))
    return folder, expected


@pytest.fixture
def store(whole, tmp_path):
    return shutil.copytree(whole[0], tmp_path / "store")


@pytest.fixture
def expected(whole):
    return whole[1]


def test_interrupts_repeat_no_run(expected, tmp_path):
    for STOP["at"] in (0, 1, 30, 700, 2299):
        with pytest.raises(KeyboardInterrupt):
            sc.simulate(0, MODEL, 2300, tmp_path)
        assert Reader(tmp_path).status()[0].finished == len(sc.Dataset.load(tmp_path))
    assert_same(sc.simulate(0, MODEL, 2300, tmp_path), expected)
    assert expected["t"].tolist() == CALLS


def test_a_resume_works_from_every_state_that_a_kill_could_leave(tmp_path, monkeypatch):
    states, write, live = [], files.write, tmp_path / "live"

    def write_and_copy(path, data):
        write(path, data)
        states.append(shutil.copytree(live, tmp_path / str(len(states))))

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", write_and_copy)
        unbroken = sc.simulate(0, MODEL, 60, live)
    assert len(states) > 15
    for state in states:
        assert len(sc.Dataset.load(state)) == sum(r.finished for r in Reader(state).status())
        assert_same(sc.simulate(0, MODEL, 60, state), unbroken)


def test_more_runs_keep_the_first_and_fewer_cost_nothing(store, expected):
    more = sc.simulate(0, MODEL, 2400, store)
    assert len(CALLS) == 100 and len(sc.Dataset.load(store)) == 2400
    for data in (more, sc.simulate(0, MODEL, 2300, store)):
        np.testing.assert_equal({name: data[name][:2300] for name in data}, expected.values)
    assert len(CALLS) == 100


def test_it_is_read_without_a_model_whole_in_batches_and_by_pandas(store, expected):
    assert_same(sc.Dataset.load(store), expected)
    assert Reader(store).status() == [(2300, 2300, len(expected.exceptions), 0, True)]
    batches = list(Reader(store).batches(1000))
    assert list(map(len, batches)) == [1000, 1000, 300]
    np.testing.assert_equal(sum(batches[1:], batches[0]).values, expected.values)
    joined = pd.read_parquet(store / "parameters").merge(pd.read_parquet(store / "outputs/flag"))
    assert np.array_equal(joined.sort_values("_run")["flag"], expected["flag"])


def test_runs_that_stay_in_the_store_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(forward, "SEGMENT_BYTES", 1)
    noisy = sc.Simulator(lambda key, run: run["image"] + jax.random.normal(key))
    model = sc.Model(t=sc.Uniform(0, 1), run=sc.Simulator(first), y=noisy).given(days=[1, 2])
    STOP["at"] = 1500
    with pytest.raises(KeyboardInterrupt):
        forward.simulate_into(0, model, 2001, tmp_path)
    reader = forward.simulate_into(0, model, 2001, tmp_path)
    assert len(CALLS) == 2001
    assert_same(reader.dataset(), sc.simulate(0, model, 2001))


def test_a_saved_data_set_comes_back(expected, tmp_path):
    expected.save(tmp_path / "saved")
    assert_same(sc.Dataset.load(tmp_path / "saved"), expected)
    with pytest.raises(StoreError, match="exists"):
        expected.save(tmp_path / "saved")
    with pytest.raises(StoreError, match="saved data set"):
        sc.simulate(0, MODEL, 10, tmp_path / "saved")


def test_a_saved_data_set_keeps_its_proposals_and_missing_runs(tmp_path):
    def simulator(rng, t):
        if t > 2:
            raise Killed
        return t

    model, rng = sc.Model(t=sc.Normal(0, 1), y=sc.Simulator(simulator)), np.random.default_rng(0)
    data = sc.simulate(0, model, 128)
    for focus in (sc.widened(), sc.truncated()):
        proposal = focus(rng, model.roles.upstream(), rng.normal(size=(200, 1)))
        data += sc.simulate(rng, model, 50, proposal=proposal)
    data.save(tmp_path)
    loaded = sc.Dataset.load(tmp_path)
    assert data.missing
    for field in ("values", "sources", "missing"):
        np.testing.assert_equal(getattr(loaded, field), getattr(data, field))


@pytest.mark.parametrize(
    ("seed", "model", "version", "message"),
    [
        (1, MODEL, None, "another seed"),
        (0, MODEL, 2, "another version"),
        (0, MODEL.given(days=[1, 3]), None, "another value of 'days'"),
        (0, sc.Model(t=sc.Uniform(0, 1)), None, "another graph"),
    ],
)
def test_other_work_is_refused_and_nothing_is_touched(store, seed, model, version, message):
    before = contents(store)
    with pytest.raises(StoreError, match=message):
        sc.simulate(seed, model, 3000, Store(store, version))
    assert contents(store) == before


def test_other_priors_and_code_are_refused(tmp_path):
    def model(high=1, noise=0.1):
        return sc.Model(t=sc.Uniform(0, high), y=sc.Simulator(lambda rng, t: rng.normal(t, noise)))

    data = sc.simulate(0, model(), 5, tmp_path)
    with pytest.raises(StoreError, match="another prior for 't'"):
        sc.simulate(0, model(high=2), 5, Store(tmp_path, edited=True))
    with pytest.raises(StoreError, match=r"code, in 'y'.*edited=True"):
        sc.simulate(0, model(noise=0.2), 5, tmp_path)
    assert_same(sc.simulate(0, model(noise=0.2), 5, Store(tmp_path, edited=True)), data)


def test_a_second_writer_and_a_foreign_folder_are_refused(store, tmp_path):
    with opened(store, generator(0), MODEL, False):
        before = contents(store / "outputs")
        with pytest.raises(StoreError, match="Another process"):
            sc.simulate(0, MODEL, 3000, store)
        assert len(sc.Dataset.load(store)) == 2300 and contents(store / "outputs") == before
    with pytest.raises(StoreError, match="is no store"):
        sc.simulate(0, MODEL, 10, tmp_path)


def test_a_start_that_failed_does_not_block_the_next(tmp_path):
    def needs_file(rng, t):
        return float((tmp_path / "licence").read_text())

    for function in (lambda rng, t: 1 / 0, needs_file):
        model = sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(function))
        with pytest.raises(sc.SimulationError, match="first 50 runs"):
            sc.simulate(0, model, 100, tmp_path / "store")
    (tmp_path / "licence").write_text("1")
    assert not sc.simulate(0, model, 100, tmp_path / "store").failed.any()


def test_a_full_disk(expected, tmp_path, monkeypatch):
    def fsync(_):
        if len(CALLS) > 1000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(writing, "SAVE_SECONDS", 0)
        with pytest.raises(StoreError, match=r"No space left.*intact"):
            sc.simulate(0, MODEL, 2300, tmp_path)
    assert not list(tmp_path.rglob("*.draft"))
    CALLS.clear()
    assert_same(sc.simulate(0, MODEL, 2300, tmp_path), expected)
    assert 1300 <= len(CALLS) < 2200


@pytest.mark.parametrize("table", ["parameters", "outputs/run", "outputs/v", "faults"])
@pytest.mark.parametrize("harm", [lambda b: b[:-40], lambda b: b[:100] + bytes(99) + b[199:]])
def test_a_damaged_file_of_runs_is_named_and_only_its_runs_are_made_again(
    store, expected, table, harm
):
    path = max((store / table).iterdir(), key=lambda path: path.stat().st_size)
    path.write_bytes(harm(path.read_bytes()))
    for attempt in (lambda: sc.simulate(0, MODEL, 2300, store), lambda: sc.Dataset.load(store)):
        with pytest.raises(
            StoreError, match=rf"(?s){path.name} is truncated or damaged.*Delete it"
        ):
            attempt()
    path.unlink()
    assert_same(sc.simulate(0, MODEL, 2300, store), expected)
    assert len(CALLS) < (2300 if table in ("outputs/run", "faults") else 1)


@pytest.mark.parametrize("name", ["store.json", "fixed.npz"])
def test_a_truncated_description_has_a_copy(store, expected, name):
    os.truncate(store / name, 50)
    with pytest.raises(StoreError, match=rf"truncated or damaged.*copies.{name}"):
        sc.Dataset.load(store)
    shutil.copy(store / "copies" / name, store)
    assert_same(sc.Dataset.load(store), expected)


def test_a_newer_version(store):
    (store / "store.json").write_text(json.dumps({"format": files.FORMAT, "version": 2}))
    before = contents(store)
    for attempt in (lambda: sc.simulate(0, MODEL, 10, store), lambda: sc.Dataset.load(store)):
        with pytest.raises(StoreError, match=r"version 2, from a newer.*upgrade"):
            attempt()
    assert contents(store) == before
