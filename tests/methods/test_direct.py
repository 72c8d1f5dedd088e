"""`pclp_direct`, the method of `fast`, and its parts."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from pclp_jax import scm
from pclp_jax.methods.baselines.supervised import RidgeRegression
from pclp_jax.methods.closed_form import affine_prior, direct, folds
from pclp_jax.numerics import linear
from tests.drawn_features import draw_labels, first, objects, scenes, task_for
from tests.support import fit

LABELS = draw_labels()


def unlabeled_map(task, result):
    rows = task.unlabeled_rows
    return 100 * average_precision_score(LABELS[rows], task.score(result.network, result.variables, rows))


def test_patches_find_small_objects_and_the_head_gives_the_fitted_scores():
    task = task_for(objects(LABELS, side=12, size=28), first(LABELS, 60))
    result = direct.PclpDirect().fit(task)
    assert result.network.head.pool == 2
    assert unlabeled_map(task, result) > unlabeled_map(task, RidgeRegression().fit(task)) + 10
    np.testing.assert_allclose(task.score(result.network, result.variables, np.arange(300)), result.scores, atol=1e-3)


def test_useless_patches_are_voted_out_and_the_baseline_is_ridge():
    task = task_for(scenes(LABELS), first(LABELS, 150))
    result, ridge = direct.PclpDirect().fit(task), RidgeRegression().fit(task)
    assert result.chosen["predictor"]["all"] < 0.2
    assert unlabeled_map(task, result) > unlabeled_map(task, ridge) - 1
    np.testing.assert_allclose(result.baseline.held_out, ridge.held_out, atol=1e-4)


def test_held_out_scores_know_nothing_of_their_labels():
    task = task_for(objects(0 * LABELS), first(LABELS, 150))
    result = direct.PclpDirect().fit(task)
    assert average_precision_score(LABELS[:150], result.held_out) < 0.36  # Chance is 0.25.
    assert average_precision_score(LABELS[:150], result.scores[:150]) > 0.45


def test_a_refit_reads_no_patch_and_matches_a_fresh_fit():
    cache = objects(LABELS)
    task = task_for(cache, first(LABELS, 30))
    direct.PclpDirect().fit(task)
    reads, more = cache.patch_reads, dataclasses.replace(task, labels=first(LABELS, 50))
    again = direct.PclpDirect().fit(more)
    assert cache.patch_reads == reads
    np.testing.assert_array_equal(
        again.scores, direct.PclpDirect().fit(dataclasses.replace(more, label_free={})).scores
    )


def test_rows_beyond_the_sample_are_learned_from_and_held_out(table, monkeypatch):
    whole, _ = fit(table, method="pclp_direct")
    monkeypatch.setattr(direct, "_MOST_TABLE_ROWS", 50)
    sampled, scores = fit(table, method="pclp_direct")
    assert sampled.fit.scores is None
    assert scores["mAP"] > 95
    assert np.corrcoef(sampled.held_out.ravel(), whole.held_out.ravel())[0, 1] > 0.97


def test_a_late_tag_is_fitted_to_the_rows_that_know_it():
    x = np.random.default_rng(0).standard_normal((100, 8), np.float32)
    labels = np.float32(x[:, :2] > 0)
    labels[20:, 1] = np.nan
    both = linear.ridge_on_known(x, labels, np.zeros(8, np.float32))
    centred = labels[:20, 1] - (labels[:20, 1].sum() + 0.25) / 20.5
    solutions = [np.linalg.solve(x[:20].T @ x[:20] + p * np.eye(8), x[:20].T @ centred) for p in linear.PENALTIES]
    assert min(np.abs(both.kernel[:, 1] - each).max() for each in solutions) < 1e-4


@pytest.mark.parametrize(("better", "low", "high"), [(0, 0.2, 0.8), (2, 0.95, 1)])
def test_the_vote_is_split_unless_one_side_is_better(better, low, high):
    rng = np.random.default_rng(0)
    dealt = folds.Folds(LABELS, 4, 1000, rng)
    scores = LABELS + rng.standard_normal(LABELS.shape)
    rival = scores + better * LABELS + 0.02 * rng.standard_normal(LABELS.shape)
    assert low <= dealt.vote([scores, rival], margin=0)[1] <= high


def test_the_affine_prior_is_the_scm():
    labels = np.maximum(LABELS, np.roll(LABELS, 1, axis=1))
    params = scm.fit((labels - labels.mean(axis=0)) / labels.std(axis=0), pieces=1, shrinkage=0.1)
    correlation = affine_prior.correlation(labels)
    np.testing.assert_allclose(np.linalg.inv(correlation), scm.precision(params), atol=1e-3)
    adjacency = affine_prior.details(correlation, np.random.default_rng(0))["adjacency"]
    np.testing.assert_allclose(adjacency, params["adjacency"], atol=1e-4)
