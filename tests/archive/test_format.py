"""Version 1 as docs/formats.md describes it, written by hand; and files that are harmed."""

import errno
import io
import json
import os
import zipfile

import numpy as np
import pytest

import sbi_core as sc


def write_version_1(path, version=1, prior="Normal"):
    """A posterior, and its fit of `t ~ N(1, 2)` that says `z | y ~ N(y / 2, 0.1 exp(-0.08))`."""
    objects, arrays = [], {}

    def made(kind, **fields):
        objects.append({"type": kind, "fields": fields})
        return {"object": len(objects) - 1}

    def array(values, dtype=None):
        arrays[name := f"arrays/{len(arrays)}"] = np.asarray(values, dtype)
        return {"array": name}

    def mapping(**items):
        return {"dict": list(items.items())}

    z = np.linspace(-2, 2, 50)
    simulator = made("Absent", title="this simulator", role="node", arguments=["key", "t"])
    t = mapping(rule=made(prior, loc=1, scale=2), simulator=False, unit="m")
    graph = made("Graph", nodes=mapping(t=t, y=mapping(rule=simulator, simulator=True)))
    slots = [made("Slot", name="t", shape=[], standard=True, proper=True, discrete=False)]
    model = made("Model", graph=graph, bound=mapping(y=array(1.0)), slots=slots, factors=[])
    layout = {"nodes": ["t"], "slots": slots, "has_factors": False}
    space = made("LatentSpace", bound=made("Arguments", values=mapping()), graph=graph, **layout)
    runs = {"values": mapping(t=array(1 + 2 * z), y=array(2 * z)), "latents": mapping(t=array(z))}
    rest = {"outputs": mapping(y=["y"]), "exceptions": mapping(), "fixed": mapping()}
    data = made("Dataset", sources=[[50, None]], **runs, **rest)
    scaling = made(
        "Scaling", centre=array([0.0]), width=array([1e6]), mean=array([0.0]), sd=array([1e-6])
    )
    encoding = made("Encoding", scaling=scaling, atoms=mapping(), informative=array([0]))
    shapes = dict.fromkeys(["reading", "first_bias", "second_bias"], (1, 1))
    shapes |= dict.fromkeys(["features", "sparse_earlier", "hidden"], (1, 1, 1))
    shapes |= {"bias": (1,), "output": (1, 1, 5), "output_bias": (1, 5)}
    weights = {name: np.zeros((1, *shape)) for name, shape in shapes.items()}
    weights["output_bias"][..., 3] = 0.6
    linear = {
        "on_context": [[0.5]],
        "on_earlier": [[0.0]],
        "intercept": [0.0],
        "scale": [0.1],
        "unmixing": [[1.0]],
    }
    density = made(
        "Density",
        module=made("AutoregressiveMixture", size=1, width=1, depth=0, head=1, components=1),
        weights=mapping(params=mapping(**{n: array(w, "float32") for n, w in weights.items()})),
        baseline=made("Baseline", **{name: array(part) for name, part in linear.items()}),
    )
    losses = made("Losses", steps=array([25]), train=array([1.0]), validation=array([1.0]))
    learned = made("LearnedPosterior", space=space, encoding=encoding, density=density)
    network = made(
        "partial", function={"name": "AutoregressiveMixture"}, arguments=[], keywords=mapping()
    )
    learner = made("Learner", network=network, members=1, training=made("Training"))
    fitted = made(
        "Fitted",
        **{"model": model, "data": data, "observed": ["y"], "space": space, "encoding": encoding},
        estimator=made("NPE", learner=learner),
        surrogate=made("Surrogate", target=learned, losses={"list": [losses]}),
        planned=50,
    )
    root = made(
        "Posterior",
        **{"model": model, "draws": 50, "fitted": fitted, "notes": ["A note."]},
        target=made("Target", space=space, learned=True),
        raw=made("Draws", z=array(z[None, :, None]), method="direct", independent=True),
        sampler=made("Direct"),
        chains=mapping(t=array(1 + 2 * z[None])),
    )
    header = {"format": "sbi-core archive", "version": version}
    with zipfile.ZipFile(path, "w") as file:
        contents = {**header, "root": root, "graph": graph, "objects": objects}
        file.writestr("contents.json", json.dumps(contents))
        for name, values in arrays.items():
            np.save(member := io.BytesIO(), values)
            file.writestr(f"{name}.npy", member.getvalue())
    return path


@pytest.fixture
def path(tmp_path):
    return write_version_1(tmp_path / "saved")


def names_in(folder):
    return sorted(entry.name for entry in folder.iterdir())


def test_version_1_opens(path):
    posterior = sc.load(path)
    assert posterior.summary().loc["t", "mean"] == pytest.approx(1)
    assert posterior.notes == ("A note.",) and posterior.model.unit("t") == "m"
    t = sc.sample(0, posterior.fitted.given(y=2.0))["t"]
    assert (t.mean(), t.std()) == pytest.approx((3, 0.2 * np.exp(-0.08)), abs=0.01)


def test_a_newer_version_is_refused(path):
    with pytest.raises(sc.StoreError, match=r"version 2.*up to version 1"):
        sc.load(write_version_1(path, version=2))


@pytest.mark.parametrize("name", ["os.system", "eval", "Program", "posterior_draws"])
def test_only_listed_types_are_built(path, name):
    with pytest.raises(sc.StoreError, match=name):
        sc.load(write_version_1(path, prior=name))


def test_a_pickle_is_refused(path):
    np.save(member := io.BytesIO(), np.array([{}]), allow_pickle=True)
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("arrays/more.npy", member.getvalue())
    with pytest.raises(sc.StoreError, match="allow_pickle=False"):
        sc.load(path)


def test_truncation_and_damage_are_seen(path):
    whole = path.read_bytes()
    last = whole.index(b"PK\x01\x02") - 1  # The last byte of the last array.
    for harmed in (b"", whole[:100], whole[:-10], whole[:last] + b"?" + whole[last + 1 :]):
        path.write_bytes(harmed)
        with pytest.raises(sc.StoreError, match="truncated or damaged"):
            sc.load(path)
    with pytest.raises(sc.StoreError, match="nothing at"):
        sc.load(path.with_name("other"))


def test_saving_destroys_nothing(path, tmp_path, monkeypatch):
    posterior, first = sc.load(path), path.read_bytes()
    (notes := tmp_path / "notes.txt").write_text("mine")
    for other in (notes, tmp_path):
        with pytest.raises(sc.StoreError, match="no saved fit"):
            posterior.save(other, overwrite=True)

    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(sc.StoreError, match=r"No space left.*intact"):
            posterior.save(path)
    assert path.read_bytes() == first and names_in(tmp_path) == ["notes.txt", "saved"]
    posterior.fitted.save(path)
    assert isinstance(sc.load(path), sc.Fitted) and (tmp_path / "saved.1").read_bytes() == first
    posterior.save(path, overwrite=True)
    assert names_in(tmp_path) == ["notes.txt", "saved", "saved.1"]
