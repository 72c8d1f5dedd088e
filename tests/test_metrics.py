import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn import metrics as reference

from pclp_jax import metrics
from pclp_jax.numerics import calibration, linear
from tests.support import NAN

RNG = np.random.default_rng(0)
TARGETS = (RNG.random((200, 6)) < 0.3).astype(float)
SCORES = (RNG.normal(size=(200, 6)) + TARGETS).round(1)  # With ties.


def test_map_and_f1_match_scikit_learn():
    assert metrics.mean_average_precision(TARGETS, SCORES) == pytest.approx(
        100 * reference.average_precision_score(TARGETS, SCORES)
    )
    expected = [100 * reference.f1_score(TARGETS, SCORES > 0.5, average=kind) for kind in ("micro", "macro")]
    assert metrics.f1(TARGETS, SCORES > 0.5) == pytest.approx(expected)


def test_example_based_metrics_match_scikit_learn_on_rows_with_a_label():
    found, some = metrics.example_based(TARGETS, SCORES), TARGETS.any(axis=1)
    y, s = TARGETS[some], SCORES[some]
    assert found["rows_without_label"] == (~some).sum() > 0
    assert found["average_precision"] == pytest.approx(reference.label_ranking_average_precision_score(y, s))
    assert found["ranking_loss"] == pytest.approx(reference.label_ranking_loss(y, s))
    assert found["coverage"] == pytest.approx((reference.coverage_error(y, s) - 1) / 6)
    assert found["hamming_loss"] == pytest.approx(reference.hamming_loss(TARGETS, SCORES > 0.5))
    assert (
        metrics.example_based([[1, 0], [0, 1], [0, 1], [0, 0]], [[2, 1], [2, 1], [1, 1], [1, 2]])["one_error"] == 2 / 3
    )


def test_a_class_with_no_positive_is_left_out_and_named():
    with pytest.warns(UserWarning, match="dog"):
        assert metrics.mean_average_precision([[1, 0], [0, 0]], [[0.9, 0.2], [0.1, 0.3]], ["cat", "dog"]) == 100


def test_targets_may_be_sparse_or_nullable_and_classes_an_array():
    pd = pytest.importorskip("pandas")
    scores = [[0.9, 0.2], [0.95, 0.3], [0.1, 0.4]]
    with pytest.warns(UserWarning, match="dog"):
        sparse = scipy.sparse.csr_array([[1, 0], [0, 0], [0, 0]])
        assert metrics.mean_average_precision(sparse, scores, np.array(["cat", "dog"])) == 50
    frame = pd.DataFrame({"cat": [1, pd.NA, 0], "dog": [0, 0, pd.NA]})
    for targets in (frame, frame.astype("Int64"), frame.astype("boolean")):
        with pytest.warns(UserWarning, match="dog"):
            assert metrics.mean_average_precision(targets, scores) == 100


def test_whole_sets_are_scored_on_rows_with_no_unknown_entry():
    targets, p = np.array([[1, 0], [1, 1], [NAN, 0]]), np.array([[0.8, 0.4], [0.5, 0.25], [0.1, 0.9]])
    found = metrics.summary(targets, p, np.array([0.2, 0.2]), "ab", likeliest=targets)
    assert (found["exact_set_accuracy"], found["joint_exact_set_accuracy"]) == (50, 100)
    assert found["joint_log_loss"] == pytest.approx(-np.log(0.48 * 0.125) / 2)
    assert metrics.joint_log_loss(targets, p, log_prob=[-1, -2, -9]) == 1.5
    assert metrics.exact_set_accuracy(targets[2:], [[0, 0]]) is None


def test_scores_only_rank_and_unknown_entries_are_ignored():
    assert metrics.mean_average_precision([1, 0, 1], [-1, 0, 1]) == pytest.approx(500 / 6)
    assert metrics.mean_average_precision([[1], [0], [1]], expit([[-1], [0], [1]])) == pytest.approx(500 / 6)
    assert metrics.mean_average_precision([1, NAN, 0], [0.8, 0.9, 0.1]) == 100


@pytest.mark.parametrize(("targets", "scores"), [([1, 0], [1, 2, 3]), ([1, -1], [1, 2]), ([1, 0], [NAN, 1])])
def test_bad_arguments_are_refused(targets, scores):
    with pytest.raises(ValueError, match=r"Targets|NaN"):
        metrics.mean_average_precision(targets, scores)


@pytest.mark.parametrize("held", [True, False])
def test_calibration_recovers_the_probabilities_behind_asl_scores(held):
    logits = RNG.normal(-2, 2, (6000, 3))
    labels = (RNG.random(logits.shape) < expit(logits)).astype(float)
    scores = logits / 2 + [1, 2, 3]
    curve = calibration.calibrate(scores, labels, "asl", (scores, labels) if held else None)
    assert np.abs(curve.probabilities(scores) - expit(logits)).mean() < 0.015
    best = max(metrics.f1(labels, expit(logits) > cut)[1] for cut in np.linspace(0.1, 0.9, 17))
    assert metrics.f1(labels, curve.probabilities(scores) > curve.thresholds)[1] > best - 0.5


@pytest.mark.parametrize("shape", [(30, 8), (12, 40)])
def test_ridge_gives_exact_leave_one_out_scores(shape):
    x, y = RNG.normal(size=shape).astype(np.float32), (RNG.random((shape[0], 2)) < 0.4).astype(np.float32)
    fit, base = (linear.ridge(x, y, np.full(shape[1], 0.1, np.float32), np.array([2.0])), calibration.frequency(y))
    centred = x - 0.1
    kernel = np.linalg.solve(centred[1:].T @ centred[1:] + 2 * np.eye(shape[1]), centred[1:].T @ (y[1:] - base))
    np.testing.assert_allclose(fit.held_out[0], centred[0] @ kernel + base, atol=1e-4)


def test_a_sketch_finds_the_strong_axes():
    x = (RNG.normal(size=(300, 5)) @ RNG.normal(size=(5, 200)) + 0.01 * RNG.normal(size=(300, 200))).astype(np.float32)
    energy = linear.principal_axes(x, x.mean(axis=0), most=20).energy
    np.testing.assert_allclose(energy[:5], np.linalg.svd(x - x.mean(axis=0))[1][:5] ** 2, rtol=1e-3)
