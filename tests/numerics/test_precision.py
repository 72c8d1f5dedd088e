"""A precision to order, and thresholds of one's own."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import pclp_jax
from pclp_jax.errors import UserError
from tests.support import pclp, read_csv

CLASSES = ("clear", "fair", "noise", "rare")
RNG = np.random.default_rng(0)
Y = np.float32(RNG.random((5000, 4)) < (0.3, 0.3, 0.3, 0.3))
Y[2:400, 3], Y[:2, 3] = 0, 1
X = RNG.standard_normal((len(Y), 8)).astype(np.float32)
X[:, :4] += Y * (4, 2, 0, 4)


@pytest.fixture(scope="module")
def model():
    return pclp_jax.MultiLabelClassifier(classes=CLASSES).fit(X[:400], Y[:400]).model_


@pytest.mark.parametrize("wanted", [0.8, 0.9])
def test_new_rows_get_the_precision_and_unsupported_classes_no_tags(model, wanted, caplog):
    strict = model.at_precision(wanted)
    tags, truth = strict.predict(X[400:]), Y[400:]
    assert strict.withheld == ("noise", "rare") and "noise, rare" in caplog.text
    assert not tags[:, 2:].any()
    hits = (tags * truth).sum(axis=0)[:2]
    assert (hits / tags.sum(axis=0)[:2] > wanted - 0.05).all()
    assert (hits / truth.sum(axis=0)[:2] > (0.9, 0.25)).all()
    np.testing.assert_array_equal(strict.predict_proba(X[:5]), model.predict_proba(X[:5]))
    assert not strict.predict(X[400:], joint=True)[:, 2:].any()


@pytest.mark.parametrize("precision", [0, 1, 95, -0.5, float("nan"), "0.9"])
def test_a_precision_is_a_share(model, precision):
    with pytest.raises(UserError, match="above 0 and below 1"):
        model.at_precision(precision)


def test_a_model_stored_without_curves_says_so(model):
    with pytest.raises(UserError, match="Train it again"):
        dataclasses.replace(model, precision_curves=None).at_precision(0.9)


def test_thresholds_may_be_one_or_each_or_by_name(model):
    before, probabilities = model.thresholds.copy(), model.predict_proba(X[:200])
    np.testing.assert_array_equal(model.with_thresholds(0.7).predict(X[:200]), probabilities > 0.7)
    assert model.with_thresholds([0.1, 0.2, 0.3, 1]).withheld == ("rare",)
    for by_name in ({"Noise": 0.9, "clear": 0.1}, pd.Series({"noise": 0.9, "clear": 0.1})):
        assert model.with_thresholds(by_name).thresholds.tolist() == [0.1, before[1], 0.9, before[3]]
    np.testing.assert_array_equal(model.thresholds, before)


@pytest.mark.parametrize(
    ("thresholds", "cause"),
    [([0.5] * 3, "each of 4"), (50, "from 0 to 1"), ({"cat": 0.5}, "no class cat"), ("high", "must be numbers")],
)
def test_bad_thresholds_are_refused(model, thresholds, cause):
    with pytest.raises(UserError, match=cause):
        model.with_thresholds(thresholds)


def test_the_command_gives_a_saved_models_tags_at_a_precision(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    np.save(tmp_path / "new.npy", X[400:600])
    command = "predict", f"--model={tmp_path / 'model'}", f"--input={tmp_path / 'new.npy'}", "--precision=0.9"
    assert pclp(capsys, *command, f"--output={tmp_path / 'tags.csv'}")["withheld"] == ["noise", "rare"]
    written = [["fair" in row["labels"], "noise" in row["labels"]] for row in read_csv(tmp_path / "tags.csv")]
    np.testing.assert_array_equal(written, model.at_precision(0.9).predict(X[400:600])[:, 1:3])
    assert "Give one of them" in pclp(capsys, *command, "--joint", f"--output={tmp_path / 'no.csv'}", status=2)
