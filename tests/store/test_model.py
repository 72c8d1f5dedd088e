"""A model's folder, and the session that fits many models."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import pclp_jax
from pclp_jax import pipeline
from pclp_jax.data.dataset import hide_labels
from pclp_jax.errors import UserError
from pclp_jax.numerics import scaling
from tests.support import fit, flags, pclp, settings, write, write_table


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    fit(dataclasses.replace(table, columns=tuple("ABCDEFGHIJKL")), method="ridge")[0].model.save(folder)
    return folder


def edited(saved, folder, key, value):
    about = section = json.loads((saved / "model.json").read_text())
    *sections, name = key.split(".")
    for each in sections:
        section = section[each]
    section[name] = value
    write(shutil.copytree(saved, folder / "model") / "model.json", json.dumps(about))
    return folder / "model"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("classes", list("abc"), "must name 4 different classes"),
        ("classes", list("abcde"), "must name 4 different classes"),
        ("classes", list("abca"), "must name 4 different classes"),
        ("classes", "abcd", "classes: "),
        ("classes", [1, 2, 3, None], "classes.0: "),
        ("inputs.width", -1, "inputs.width: "),
        ("inputs.width", None, "either a backbone"),
        ("inputs", {"width": 11}, "11 features, and the weights have 12"),
        ("inputs", {"backbone": "tiny", "image_size": 32}, "damaged"),
        ("inputs.columns", ["A"], "1 columns for 12 features"),
        ("network.scaling", "loud", "network.scaling: "),
        ("network.head", "magic", "no head 'magic'"),
        ("network.head", "blend", "damaged"),
        ("network.fields", {"width": 3}, "width"),
        ("network", None, "network: "),
    ],
)
def test_an_edited_record_is_refused_with_the_cause(saved, tmp_path, key, value, message):
    with pytest.raises(UserError, match=message):
        pclp_jax.load(edited(saved, tmp_path, key, value))


def test_classes_may_be_renamed(saved, tmp_path):
    assert pclp_jax.load(edited(saved, tmp_path, "classes", list("wxyé"))).classes == tuple("wxyé")


def test_saving_finds_the_home_folder_and_replaces_only_a_model(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    model = pclp_jax.load(saved)
    model.save("~/m")
    notes = write(tmp_path / "home/m/notes.txt", "mine")
    model.save("~/m")
    assert (notes.read_text(), pclp_jax.load(notes.parent).classes) == ("mine", model.classes)
    assert not (tmp_path / "~").exists()

    theirs = write(tmp_path / "tfjs/model.json", '{"format": "layers-model"}')
    with pytest.raises(UserError, match="is not a model"):
        model.save(theirs.parent)
    assert "layers-model" in theirs.read_text()


def test_a_session_gives_what_a_fresh_fit_does_and_scales_once(table, monkeypatch):
    labels = hide_labels(table.train, 0.3, 1).labels
    expected = fit(table, method="ridge", **{"data.labeled_fraction": 0.3})[0]
    session = pipeline.Session(settings(method="ridge"), table)
    first = session.fit(labels[:, :2], ["x", "y"], quick=True)
    assert (first.model.classes, first.held_out.shape) == (("x", "y"), (120, 2))
    monkeypatch.delattr(scaling, "fit")
    np.testing.assert_array_equal(session.fit(labels).probabilities, expected.probabilities)


def test_results_say_when_selection_kept_the_starting_weights(tmp_path, capsys):
    """A rate this high can only spoil the closed-form start."""
    changes = {"method": "asl", "train": {"select": "mAP", "warmup_epochs": 2, "head_rate": 10}}
    changes["data"] = {"path": write_table(tmp_path / "t.npz"), "val_fraction": 0.2}
    kept = pclp(capsys, "--config=fast", *flags(changes), f"--workdir={tmp_path / 'run'}")["kept"]["warmup"]
    assert kept["step"] == 0
    assert kept["score"] > 90
