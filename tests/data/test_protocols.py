"""The protocols that withhold or spoil labels."""

import dataclasses

import numpy as np
import pytest

from pclp_jax.data import scenes
from tests.support import divide, settings, table

DATASET = table(rows=4000)
TRUTH = DATASET.train.labels


def given(seed=1, dataset=DATASET, **data):
    return divide(dataset, settings(seed=seed, data=data))


def test_a_single_positive_is_any_of_a_rows_with_equal_chance():
    labels = given(single_positive=True).train.labels
    known = ~np.isnan(labels)
    assert (labels[known] == 1).all() and (TRUTH[known] == 1).all()
    assert (known.sum(axis=1) == TRUTH.any(axis=1)).all()
    first_two = (TRUTH == [1, 1, 0, 0]).all(axis=1)
    assert known[first_two, 0].mean() == pytest.approx(0.5, abs=0.1)


def test_known_entries_are_true_and_nested():
    fewer, more = (given(known_fraction=share).train.labels for share in (0.1, 0.5))
    assert [(~np.isnan(labels)).mean() for labels in (fewer, more)] == pytest.approx([0.1, 0.5], abs=0.01)
    known = ~np.isnan(fewer)
    assert (fewer[known] == TRUTH[known]).all() and (more[known] == TRUTH[known]).all()


def test_false_candidates_join_the_true_labels():
    train = given(false_fraction=0.4).train
    assert (train.labels[TRUTH == 1] == 1).all() and (train.truth == TRUTH).all()
    assert train.labels[TRUTH == 0].mean() == pytest.approx(0.4, abs=0.015)


@pytest.mark.parametrize("data", [{"single_positive": True}, {"known_fraction": 0.5}, {"false_fraction": 0.5}])
def test_a_protocol_is_seeded_and_reaches_validation_rows_but_no_test_row(data):
    dataset = dataclasses.replace(DATASET, val=table(seed=5).train)
    first, again, other = (given(seed, dataset, **data) for seed in (1, 1, 2))
    assert np.array_equal(first.train.labels, again.train.labels, equal_nan=True)
    assert not np.array_equal(first.train.labels, other.train.labels, equal_nan=True)
    assert (first.val.labels == 0).mean() < 0.6 * (dataset.val.labels == 0).mean()
    assert (first.test.labels == DATASET.test.labels).all()


def test_tied_scenes_hide_some_of_what_they_have(tmp_path, monkeypatch):
    painted, paint = [], scenes.paint
    monkeypatch.setattr(scenes, "paint", lambda labels, rng: painted.append(labels) or paint(labels, rng))
    scenes.write(tmp_path / "tied", 400, 0, kind=scenes.KINDS["generated:tied_scenes"])
    labels = np.loadtxt(tmp_path / "tied/labels.csv", delimiter=",", skiprows=1, usecols=range(1, 7))
    assert np.corrcoef(labels.T)[0, 3] > 0.8 and abs(np.corrcoef(labels.T)[0, 1]) < 0.15
    assert (np.array(painted) <= labels).all()
    assert np.sum(painted) / labels.sum() == pytest.approx(0.6, abs=0.05)
