"""Variational runs that resume from checkpoints, or go on from a saved posterior."""

import functools

import numpy as np
import pytest

import sbi_core as sc
from sbi_core.simulation.store import checkpoints

X = np.linspace(0, 1, 40)
MODEL = sc.Model(a=sc.LogNormal(0, 1), b=sc.Normal(0, 1), y=lambda a, b, x: sc.Normal(a * x + b, 1))
BOUND = MODEL.given(x=X, y=2 * X)
MGVI = functools.partial(sc.mgvi, 5, tolerance=0, correct=False)


@pytest.mark.parametrize(
    ("method", "stop"),
    [
        (MGVI, 2),
        (functools.partial(MGVI, dense=False), 2),
        (functools.partial(sc.svi, sc.guides.full_rank(), batch_size=7, steps=800), 11),
    ],
    ids=["dense", "matrix-free", "svi"],
)
def test_a_run_resumes_to_the_same_draws(method, stop, tmp_path, monkeypatch):
    saves, save = [], checkpoints.Checkpoint.save

    def interrupted(*given):
        saves.append(save(*given))
        if len(saves) == stop:
            raise KeyboardInterrupt

    def run(store, bound=BOUND):
        return sc.sample(0, bound, method(store=store), 50)

    monkeypatch.setattr(checkpoints, "SAVE_SECONDS", 0)
    monkeypatch.setattr(checkpoints.Checkpoint, "save", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "one")
    resumed, again, work = run(tmp_path / "one"), run(tmp_path / "one"), len(saves)
    unbroken = run(tmp_path / "two")
    assert len(saves) == 2 * work
    for posterior in (resumed, again, run(None)):
        np.testing.assert_array_equal(posterior.z, unbroken.z)
        assert repr(posterior.details) == repr(unbroken.details)
    other = BOUND.given(y=3 * X)
    np.testing.assert_array_equal(run(tmp_path / "one", other).z, run(None, other).z)


def test_a_run_goes_on_from_a_saved_posterior(tmp_path):
    first = sc.sample(0, BOUND, MGVI(store=tmp_path), 50)
    first.save(tmp_path / "first")
    loaded = sc.load(tmp_path / "first")
    assert loaded.sampler.store is None
    for method in (MGVI, functools.partial(sc.svi, sc.guides.full_rank(), batch_size=7, steps=50)):
        draws = (sc.sample(1, BOUND, method(initial=start), 50).z for start in (loaded, first))
        np.testing.assert_array_equal(*draws)
