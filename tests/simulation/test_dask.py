"""A real Dask cluster on loopback gives the same data, even if it loses a worker."""

import os
import signal

import numpy as np
import pytest

import sbi_core as sc
from sbi_core.simulation.executors import Workers

distributed = pytest.importorskip("distributed")


def test_the_data_are_the_same_on_a_cluster_that_loses_a_worker(tmp_path):
    here = os.getpid()

    def simulator(rng, t):
        if 0.5 < t < 0.51 and os.getpid() != here and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getppid(), signal.SIGKILL)  # The Dask worker whose child this is.
        if t > 0.9:
            raise ValueError("too large")
        return [rng.normal(t), np.random.rand()]  # noqa: NPY002

    batched = sc.Simulator(lambda rng, y: y + rng.random(y.shape), batched=True)
    model = sc.Model(t=sc.Uniform(0, 1), y=sc.Simulator(simulator), z=batched)
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    unwatched = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(**options, **unwatched, local_directory=tmp_path) as cluster,
        distributed.Client(cluster) as client,
    ):
        data = sc.simulate(0, model, 1500, tmp_path / "store", client)
    expected = sc.simulate(0, model, 1500)
    assert (tmp_path / "killed").exists() and not data.missing
    np.testing.assert_equal(data.values, expected.values)
    assert data.exceptions.keys() == expected.exceptions.keys()
    with pytest.raises(sc.SbiError, match="client is closed"):
        sc.simulate(0, model, 10, workers=Workers(client))
