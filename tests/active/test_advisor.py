"""The statistics of labelling: suggestions, weights, the estimate, "can I stop?" and likely mistakes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.metrics import average_precision_score, precision_score, recall_score

import pclp_jax
from pclp_jax.active import stopping
from pclp_jax.active.advisor import Advisor
from pclp_jax.errors import UserError
from pclp_jax.numerics import calibration, estimate, importance, mistakes, platt


def clusters(sizes, width=30, seed=0):
    rng, member = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    return 5 * rng.standard_normal((len(sizes), width))[member] + rng.standard_normal((len(member), width)), member


def calibrated(rows, classes=6, seed=0, sharpness=4.0):
    """Probabilities, and labels that are drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = expit(sharpness * (rng.standard_normal((rows, classes)) - 0.6))
    return probabilities, (rng.random(probabilities.shape) < probabilities).astype(np.float32)


def only(labels, rows):
    shown = np.full_like(labels, np.nan)
    shown[rows] = labels[rows]
    return shown


def test_suggestions_are_the_greedy_choice_of_uncertainty_herding():
    x = np.random.default_rng(0).standard_normal((60, 400))
    p = np.random.default_rng(1).random((60, 3))
    centred = x - x.mean(axis=0)
    lifted = np.column_stack([centred, np.full(60, np.sqrt((centred**2).mean()))])
    unit = lifted / np.linalg.norm(lifted, axis=1, keepdims=True)
    kernel = np.exp(-((unit[:, None] - unit) ** 2).sum(axis=2))
    entropy = -(p * np.log(p) + (1 - p) * np.log(1 - p)).sum(axis=1)[2:]
    weight, chosen = entropy / entropy.mean() + 0.1, [0, 1]
    for _ in range(8):
        coverage = [weight @ kernel[2:, [*chosen, row]].max(axis=1) for row in range(60)]
        chosen.append(int(np.argmax(coverage)))
    assert pclp_jax.suggest(x, 8, labeled=[0, 1], probabilities=p).tolist() == chosen[2:]


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_matrix, pd.DataFrame, np.ndarray.tolist])
def test_suggestions_visit_each_cluster_that_has_no_label(form):
    x, member = clusters([200, 100, 50, 20, 20])
    assert sorted(member[pclp_jax.suggest(form(x), 5)]) == [0, 1, 2, 3, 4]
    assert sorted(member[pclp_jax.suggest(form(x), 3, labeled=[0, 250])]) == [2, 3, 4]


def test_suggestions_tell_apart_clusters_on_a_line_and_bear_missing_values():
    member = np.repeat(np.arange(3), 50)
    x = np.column_stack([10.0 * member, np.zeros(150)]) + np.random.default_rng(0).normal(0, 0.1, (150, 2))
    x[::7, 1] = np.nan
    assert sorted(member[pclp_jax.suggest(x, 3)]) == [0, 1, 2]


def test_suggestions_are_distinct_unlabelled_rows_even_among_copies():
    labeled = np.arange(700) < 100
    assert sorted(pclp_jax.suggest(np.ones((700, 4)), 1000, labeled)) == list(range(100, 700))
    assert labeled.sum() == 100
    assert len(pclp_jax.suggest(np.ones((5, 4)), 0)) == len(pclp_jax.suggest(np.ones((5, 4)), 3, range(5))) == 0


def test_suggestions_among_a_million_rows():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((10**6, 8), np.float32) / 10
    member = np.arange(10**6) // 125_000
    x[np.arange(10**6), member] += 3
    assert sorted(member[pclp_jax.suggest(x, 7, labeled=np.arange(30_000))]) == list(range(1, 8))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((["a.jpg", "b.jpg"], 1), "pclp_jax.embed"),
        ((np.ones(4), 1), "shape"),
        ((np.ones((4, 2)), -1), "count"),
        ((np.ones((4, 2)), 1, [4]), "from 0 to 3"),
        ((np.ones((4, 2)), 1, [True, False]), "mask of 4"),
        ((np.ones((4, 2)), 1, (), np.ones((3, 2))), "each of the 4 rows"),
        ((np.ones((4, 2)), 1, (), np.full((4, 2), 3.0)), "logits"),
    ],
)
def test_suggest_names_what_is_wrong(arguments, cause):
    with pytest.raises(UserError, match=cause):
        pclp_jax.suggest(*arguments)


def test_weights_give_chosen_rows_the_pools_frequencies_and_leave_drawn_ones_alone():
    x, member = clusters([800, *[20] * 20])
    labels = np.column_stack([member == 0, member % 2]).astype(np.float32)
    chosen = only(labels, np.unique(member, return_index=True)[1])
    assert calibration.frequency(chosen)[0] < 0.1
    weighted = calibration.frequency(chosen, importance.entry_weights(x, chosen))
    np.testing.assert_allclose(weighted, [800 / 1200, 200 / 1200], atol=0.03)
    drawn = only(labels, np.random.default_rng(0).permutation(1200)[:60])
    assert (importance.entry_weights(x, drawn) == 1).all()


def test_reviewing_one_tags_positives_does_not_raise_its_frequency():
    x, member = clusters([60] * 10)
    labels = np.column_stack([member == 0, member > 4]).astype(np.float32)
    shown = only(labels, np.arange(0, 600, 20))
    shown[:50, 0] = 1
    assert calibration.frequency(shown)[0] > 0.6
    np.testing.assert_allclose(calibration.frequency(shown, importance.entry_weights(x, shown)), [0.1, 0.5], atol=0.08)


def test_drawn_curves_have_the_covariance_of_the_whole_hessian():
    rng, prior = np.random.default_rng(0), platt.CurvePrior(0.2, 2.0)
    scores, slope, shift = rng.standard_normal((40, 2)), np.array([1.5, 2.5]), np.array([-1.0, 0.5])
    # The unknowns: the shared log-slope and shift, and then each class's own.
    hessian = np.diag(1 / np.array([4, 25, 0.2, 2, 0.2, 2]))
    for row, j in np.ndindex(40, 2):
        gradient, p = np.zeros(6), expit(slope[j] * scores[row, j] + shift[j])
        gradient[:2] = gradient[2 + 2 * j : 4 + 2 * j] = slope[j] * scores[row, j], 1
        hessian += p * (1 - p) * np.outer(gradient, gradient)
    summed = np.hstack([np.vstack([np.eye(2)] * 2), np.eye(4)])
    slopes, shifts = platt.draw(slope, shift, scores, np.ones((40, 2)), prior, 100_000, rng)
    found = np.cov(np.stack([np.log(slopes), shifts], axis=-1).reshape(-1, 4).T)
    np.testing.assert_allclose(found, summed @ np.linalg.inv(hessian) @ summed.T, atol=0.005)


def test_the_estimate_holds_when_only_the_hardest_rows_are_labelled():
    probabilities, labels = calibrated(1500)
    hardest = np.argsort((np.abs(probabilities - 0.5)).sum(axis=1))[:120]
    truth = 100 * average_precision_score(labels, probabilities)
    assert 100 * average_precision_score(labels[hardest], probabilities[hardest]) < truth - 5
    found = estimate.estimate(probabilities, only(labels, hardest), np.full(6, 0.5))
    value, low, high = found.mean_average_precision
    assert low < truth < high and abs(value - truth) < 3
    for measured, score in ((found.precision, precision_score), (found.recall, recall_score)):
        np.testing.assert_allclose(measured.value, 100 * score(labels, probabilities > 0.5, average=None), atol=9)


def test_the_estimate_believes_the_labels_and_not_a_confident_model():
    probabilities, _ = calibrated(1000)
    _, unrelated = calibrated(1000, seed=1)
    value, _, high = estimate.estimate(probabilities, only(unrelated, range(100)), np.full(6, 0.5))[0]
    assert abs(value - 100 * unrelated.mean()) < 8 and high < 50


def test_the_interval_narrows_and_with_every_label_is_about_the_plain_score():
    probabilities, labels = calibrated(600)
    few, all_ = (estimate.estimate(probabilities, only(labels, range(n)), np.full(6, 0.5))[0] for n in (30, 600))
    assert all_.high - all_.low < (few.high - few.low) / 2
    assert all_.value == pytest.approx(100 * average_precision_score(labels, probabilities), abs=0.5)


def test_a_tag_that_is_never_predicted_has_no_precision_and_the_history_grows():
    probabilities, labels = calibrated(300, classes=3)
    labels[:, 2], thresholds, history = 0, np.array([0.5, 0.5, 1]), ()
    for count in (30, 80, 60):
        advisor = Advisor(only(labels, range(count)), probabilities, thresholds, probabilities[:count])
        found = advisor.estimate("abc", history)
        history = found["history"]
    assert [past["labeled"] for past in history] == [30, 60]
    assert found["classes"]["c"]["precision"]["value"] is None
    assert (found["stop"], found["reason"], found["scarce"]) == (False, "scarce_tags", ["c"])
    assert Advisor(only(labels, []), probabilities, thresholds).estimate("abc") is None


@pytest.mark.parametrize(
    ("now", "before", "stop", "reason"),
    [
        ((30, 99, 1), None, False, "too_early"),
        ((90, 95, 3), None, True, "good"),
        ((90, 80, 3), None, False, "no_history"),
        ((90, 80, 3), (80, 80, 3), False, "no_history"),
        ((90, 80, 3), (60, 75, 3), False, "rising"),
        ((90, 80, 8), (60, 80, 8), False, "uncertain"),
        ((90, 80, 3), (60, 80, 3), True, "plateau"),
    ],
)
def test_can_i_stop(now, before, stop, reason):
    def figures(labeled, value, reach):
        return {"labeled": labeled, "answers": 5 * labeled, "mAP": value, "low": value - reach, "high": value + reach}

    verdict = stopping.can_stop(figures(*now), [figures(*before)] if before else [], [], remaining=500)
    assert (verdict.stop, verdict.reason) == (stop, reason)


def test_clean_labels_are_hardly_doubted_although_the_model_often_disagrees():
    probabilities, labels = calibrated(300, classes=10, sharpness=3)
    assert (np.abs(labels - probabilities) > 0.5).any(axis=1).mean() > 0.6
    assert len({row for row, _ in mistakes.listed(mistakes.doubts(probabilities, labels))}) < 30


def test_flipped_labels_are_listed_and_unknown_ones_never():
    probabilities, labels = calibrated(400, classes=10, sharpness=10)
    rng = np.random.default_rng(5)
    flipped = rng.random(labels.shape) < 0.03
    given = np.where(rng.random(labels.shape) < 0.1, np.nan, np.where(flipped, 1 - labels, labels))
    given[:20] = np.nan
    listed = Advisor(given, probabilities, np.full(10, 0.5), probabilities[20:]).likely_mistakes()
    entries = tuple(np.array([entry[:2] for entry in listed]).T)
    assert not np.isnan(given[entries]).any()
    assert flipped[entries].mean() > 0.7 and flipped[entries].sum() > 0.6 * (flipped & ~np.isnan(given)).sum()


def test_finding_a_tags_clear_examples_does_not_lower_the_estimate():
    probabilities, labels = calibrated(600, classes=2)
    shown = only(labels, range(80))
    before = estimate.estimate(probabilities, shown, np.full(2, 0.5)).average_precision.value
    clearest = np.argsort(-probabilities[:, 0])[:130]
    shown[clearest, 0] = labels[clearest, 0]
    after = estimate.estimate(probabilities, shown, np.full(2, 0.5)).average_precision
    assert after.value[0] > before[0] - 1
    assert after.low[0] < 100 * average_precision_score(labels[:, 0], probabilities[:, 0]) < after.high[0]
