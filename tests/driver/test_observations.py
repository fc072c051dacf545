import numpy as np
import pytest

import sbi_core as sc
from sbi_core.driver.observations import bind


def simulated(function):
    return sc.Model(T=sc.Normal(0, 1), y=sc.Simulator(function))


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "data.csv").write_text(text, encoding=encoding)
        return tmp_path / "data.csv"

    return write


def test_columns_are_outputs_and_inputs_and_cost_no_run(file):
    model = simulated(lambda rng, T, x: 1 / 0)
    bound, notices, runs = bind(model, file("X,t,Y\r\n1,0,0.5\r\n2,1,1.5\r\n", "utf-8-sig"))
    assert {n: v.tolist() for n, v in bound.bound.items()} == {"x": [1, 2], "y": [0.5, 1.5]}
    assert "Ignored 't'" in notices[1]
    assert runs == 0


@pytest.mark.parametrize(
    ("shape", "text"),
    [((), "y\n1"), ((1,), "y\n1"), ((2,), "y[0],y[1]\n1,2"), ((2, 1), "y[0]\n1\n2")],
)
def test_rows_take_the_shape_of_the_output(file, shape, text):
    model = simulated(lambda rng, T: rng.normal(T, 1, shape))
    assert bind(model, file(text)).model.bound["y"].shape == shape


def test_the_keys_of_a_dict_are_found_and_every_run_is_counted(file):
    calls = []

    def simulator(rng, T, size):
        calls.append(size)
        return {"peak": T, "curve": np.ones(size), "rest": T} if len(calls) > 2 else np.nan

    observed = bind(simulated(simulator), file("size,Peak,curve[0],curve[1]\n2,0.5,1,2\n"))
    assert observed.model.bound["peak"] == 0.5
    assert observed.model.bound["curve"].tolist() == [1, 2]
    assert observed.runs == len(calls) == 3
    assert "no 'rest'" in observed.notices[-1]


def test_an_archive_holds_any_shapes_but_no_pickle(tmp_path):
    model, path = simulated(lambda rng, T, x: np.eye(2)), tmp_path / "data.npz"
    np.savez(path, y=np.eye(2), x=np.arange(3), other=1)
    assert {n: v.shape for n, v in bind(model, path).model.bound.items()} == {
        "x": (3,),
        "y": (2, 2),
    }
    np.savez(path, y=np.array([{}]), x=1)
    with pytest.raises(sc.ObservationError, match="plain arrays"):
        bind(model, path)
    path.write_text("y\n1\n")
    with pytest.raises(sc.ObservationError, match="plain arrays"):
        bind(model, path)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("x,why\n1,2\n3,4\n", "utf-8", "no column for 'y'.*'why'"),
        ("y\n1\n2\n", "utf-8", "'y' takes 'x', which is neither a node nor a column"),
        ("x,y\n1,2\n3,\n", "utf-8", "data.csv: line 3, column 'y' is empty"),
        ("x,y\n1,2\n3,4\n", "utf-16", "not UTF-8"),
    ],
)
def test_a_file_that_does_not_suit_the_model_is_refused(file, text, encoding, message):
    with pytest.raises(sc.ObservationError, match=message):
        bind(simulated(lambda rng, T, x: T * x), file(text, encoding))
