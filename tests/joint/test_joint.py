"""The SCM given x against enumeration, and the label prior that a model carries."""

import itertools
import json
import math

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
from scipy.special import expit, logit

from benchmarks import prior as benchmark
from pclp_jax import MultiLabelClassifier, metrics, scm
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints, LabelPrior
from pclp_jax.joint.groups import Group

NAN = np.nan
RNG = np.random.default_rng(0)
CHAIN = scm.Chain(RNG.normal(0, 2, (5, 5)), RNG.uniform(0.7, 1.3, 5), RNG.normal(0, 0.3, 5))
LOGITS = RNG.normal(-0.5, 1.5, 5)
PATTERNS = np.array(list(itertools.product([0, 1, NAN], repeat=5)))  # All that can be known of five labels.


def enumerated(chain, logits):
    """Every set and its probability, from the formula, one scalar at a time."""
    sets = np.array(list(itertools.product([0.0, 1.0], repeat=len(logits))))

    def factor(labels, j):
        from_parents = sum(chain.adjacency[i, j] * (labels[i] - expit(logits[i])) for i in range(j))
        present = expit(chain.slope[j] * logits[j] + chain.shift[j] + from_parents)
        return present if labels[j] else 1 - present

    return sets, np.array([math.prod(factor(labels, j) for j in range(len(logits))) for labels in sets])


SETS, TABLE = enumerated(CHAIN, LOGITS)


def posterior(known, sets=SETS, table=TABLE):
    weights = table * (np.isnan(known) | (sets == known)).all(axis=1)
    return weights / weights.sum()


def repeated(row, count):
    return np.tile(row, (count, 1))


def paired(count, classes, correlation, seed):
    """Calibrated probabilities, and labels whose noise is shared within each pair of far-apart columns."""
    rng = np.random.default_rng(seed)
    probabilities = expit(rng.normal(-1.5, 1, (count, classes)))
    noise = rng.random((count, classes))
    half = classes // 2
    noise[:, half:] = np.where(rng.random((count, half)) < correlation, noise[:, :half], noise[:, half:])
    return probabilities, (noise < probabilities).astype(float)


def test_the_probabilities_of_all_sets_sum_to_one():
    found = np.exp(scm.log_prob_given_x(CHAIN, repeated(LOGITS, 32), SETS))
    np.testing.assert_allclose(found, TABLE, rtol=1e-9)
    assert found.sum() == pytest.approx(1)


def test_conditioning_and_the_likeliest_set_equal_enumeration_whatever_is_known():
    logits = repeated(LOGITS, len(PATTERNS))
    weights = np.array([posterior(known) for known in PATTERNS])
    np.testing.assert_allclose(scm.condition(CHAIN, logits, PATTERNS), weights @ SETS, atol=1e-9)
    np.testing.assert_array_equal(scm.likeliest(CHAIN, logits, PATTERNS), SETS[weights.argmax(axis=1)])


def test_a_label_given_the_others_does_not_vouch_for_itself():
    found = scm.given_others(CHAIN, repeated(LOGITS, len(PATTERNS)), PATTERNS)
    for j in range(5):
        expected = [posterior(np.where(np.arange(5) == j, NAN, known)) @ SETS[:, j] for known in PATTERNS]
        np.testing.assert_allclose(found[:, j], expected, atol=1e-9)


@pytest.mark.parametrize("width", [1, 32])
def test_with_no_edges_all_is_the_independent_model(width):
    chain, logits, p = scm.independent(5), repeated(LOGITS, len(PATTERNS)), expit(LOGITS)
    expected = np.where(np.isnan(PATTERNS), p, PATTERNS)
    np.testing.assert_allclose(scm.condition(chain, logits, PATTERNS, width), expected, atol=1e-9)
    np.testing.assert_array_equal(scm.likeliest(chain, logits, PATTERNS, width), expected > 0.5)
    np.testing.assert_allclose(scm.log_prob_given_x(chain, LOGITS, SETS), np.log(np.where(SETS, p, 1 - p)).sum(axis=1))


def test_draws_have_the_enumerated_frequencies():
    draws = np.asarray(jax.jit(scm.sample_given_x)(CHAIN, jax.random.key(0), repeated(LOGITS, 40_000)))
    counts = np.bincount((draws @ 2 ** np.arange(5)[::-1]).astype(int), minlength=32)
    np.testing.assert_allclose(counts / len(draws), TABLE, atol=0.008)


def test_the_functions_run_under_jit_and_grad():
    logits = repeated(LOGITS, len(PATTERNS))
    found = jax.jit(scm.condition)(CHAIN, logits, PATTERNS)
    expected = np.array([posterior(known) @ SETS for known in PATTERNS])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    gradient = jax.jit(jax.grad(lambda z: scm.log_prob_given_x(scm.independent(3), z, np.array([1, 0, NAN]))))
    np.testing.assert_allclose(gradient(np.zeros(3)), [0.5, -0.5, 0], atol=1e-6)


def test_conditioning_is_unbiased_where_the_sets_are_too_many_to_keep():
    """Each label lowers the rest, so a search of the likeliest sets, which are nearly empty, overrates them all."""
    chain, logits = scm.Chain(np.full((11, 11), -1.0), np.ones(11), np.zeros(11)), np.linspace(-0.5, -1.5, 11)
    known = np.array([NAN] * 10 + [1])
    sets, table = enumerated(chain, logits)
    found = scm.condition(chain, logits[None], known[None])[0]
    np.testing.assert_allclose(found, posterior(known, sets, table) @ sets, atol=0.025)


def test_the_fit_recovers_a_planted_edge_through_unknown_entries():
    rng = np.random.default_rng(1)
    logits = rng.normal(-0.5, 1, (6000, 3))
    labels = (rng.logistic(size=logits.shape) < logits).astype(float)
    labels[:, 2] = rng.logistic(size=6000) < logits[:, 2] + 2.5 * (labels[:, 0] - expit(logits[:, 0]))
    labels[:, 1:][rng.random((6000, 2)) < 0.3] = NAN
    chain = scm.fit_given_x(logits, labels)
    np.testing.assert_allclose(chain.adjacency, [[0, 0, 2.5], [0, 0, 0], [0, 0, 0]], atol=0.2)
    np.testing.assert_allclose([chain.slope, chain.shift], [[1] * 3, [0] * 3], atol=0.12)


def test_the_folds_choose_no_edges_for_independent_labels():
    probabilities, labels = paired(300, 10, 0, seed=0)
    prior = LabelPrior.fit(probabilities, labels)
    known = np.where(np.arange(10) < 5, labels, NAN)
    assert prior.shrinkage is None
    np.testing.assert_array_equal(prior.condition(probabilities, known)[:, 5:], probabilities[:, 5:])
    assert "none helped on 300" in prior.describe("abcdefghij")["sentences"][0]


@pytest.mark.parametrize("classes", [10, 1000])
def test_known_labels_sharpen_the_others_and_keep_them_calibrated(classes):
    prior, half = LabelPrior.fit(*paired(400, classes, 0.9, seed=1)), classes // 2
    probabilities, labels = paired(20_000 // classes + 100, classes, 0.9, seed=2)
    known = np.where(np.arange(classes) < half, labels, NAN)
    found = prior.condition(probabilities, known)
    np.testing.assert_array_equal(found[:, :half], labels[:, :half])
    hidden, before, after = labels[:, half:], probabilities[:, half:], found[:, half:]
    assert metrics.mean_average_precision(hidden, after) > metrics.mean_average_precision(hidden, before) + 25
    excess_by_band = np.bincount(np.digitize(after, [0.1, 0.3, 0.6]).ravel(), (after - hidden).ravel())
    assert np.abs(excess_by_band).sum() / hidden.size < 0.025  # The expected calibration error.
    np.testing.assert_allclose(prior.condition(probabilities[7:8], known[7:8]), found[7:8], atol=1e-5)
    np.testing.assert_array_equal(prior.condition(probabilities, labels * NAN), probabilities)


def test_a_stored_prior_gives_the_same_and_says_what_it_learned():
    probabilities, labels = paired(300, 4, 0.9, seed=3)
    prior = LabelPrior.fit(probabilities, labels, Constraints(excludes=((0, 1),)))
    again = LabelPrior.from_arrays(safetensors.numpy.load(safetensors.numpy.save(prior.arrays())))
    known = np.where(np.arange(4) == 0, labels, NAN)
    np.testing.assert_array_equal(again.condition(probabilities, known), prior.condition(probabilities, known))
    about = json.loads(json.dumps(again.describe("abcd")))
    assert about == prior.describe("abcd")
    assert {frozenset((link["first"], link["second"])) for link in about["links"][:2]} == {
        frozenset("ac"),
        frozenset("bd"),
    }
    assert about["held_out"]["joint_log_loss"]["with"] < about["held_out"]["joint_log_loss"]["without"] - 0.2
    assert about["rules"] == ["a excludes b"]


def test_the_likeliest_set_is_the_best_that_the_rules_allow():
    chain = scm.Chain(np.array([[0, -3, 0], [0, 0, 3], [0, 0, 0.0]]), np.ones(3), np.zeros(3))
    columns, p = np.array([2, 0, 1]), np.array([0.6, 0.5, 0.6])
    sets, table = enumerated(chain, logit(p[columns]))
    sets = sets[:, np.argsort(columns)]
    allowed = sets[:, 2] <= sets[:, 0]
    assert not allowed[table.argmax()]
    prior = LabelPrior((Group(columns, chain),), Constraints(implies=((2, 0),)))
    np.testing.assert_array_equal(prior.likeliest(p[None])[0], sets[(table * allowed).argmax()])


def test_no_row_is_left_empty_if_no_labelled_row_was():
    probabilities, labels = np.full((60, 4), 0.25), np.eye(4)[np.arange(60) % 4]
    asked = np.array([[0.2, 0.2, 0.4, 0.2]] * 2)
    found = LabelPrior.fit(probabilities, labels).likeliest(asked, [[NAN] * 4, [0] * 4])
    assert found.tolist() == [[0, 0, 1, 0], [0, 0, 0, 0]]
    assert not LabelPrior.independent(4).likeliest(asked).any()


@pytest.mark.parametrize("labels", [np.empty((0, 3)), np.full((40, 3), NAN), np.ones((40, 3)), np.eye(40)[:, :1]])
def test_labels_that_teach_nothing_still_give_a_usable_prior(labels):
    prior, asked = LabelPrior.fit(np.full(labels.shape, 0.3), labels), np.eye(2, labels.shape[1])
    assert np.isfinite(prior.condition(asked, np.where(asked, NAN, 1))).all()
    assert prior.likeliest(asked[:0]).shape == (0, labels.shape[1])


@pytest.mark.parametrize("known", [[[1, -1]], [[0.5, 0]], [1, 0], [[1, 0, 0]], [[1, 0], [0, 1]]])
def test_bad_known_labels_are_refused(known):
    with pytest.raises(UserError, match="Known labels"):
        LabelPrior().condition(np.full((1, 2), 0.5), known)


def test_the_priors_gain_is_measured_on_held_out_rows():
    probabilities, labels = paired(60, 10, 0.9, seed=4)
    prior = LabelPrior.fit(probabilities, labels)
    in_sample = -prior.log_prob(probabilities, labels).mean()
    assert in_sample < prior.gains["joint_log_loss"][1] < metrics.joint_log_loss(labels, probabilities)


def test_a_method_with_no_held_out_scores_borrows_those_of_ridge():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 4))
    labels = np.repeat(x[:, :2] + 2 * rng.normal(size=(400, 2)) > 1, 2, axis=1).astype(float)  # Two pairs of twins.
    classifier = MultiLabelClassifier("pml_ni").fit(x[:200], labels[:200])
    found = classifier.predict_proba(x[200:], known=np.where([1, 0, 1, 0], labels[200:], NAN))
    assert metrics.mean_average_precision(labels[200:, 1::2], found[:, 1::2]) > 90
    assert "ridge" in classifier.model_.prior.describe("abcd")["sentences"][-1]


def test_the_benchmark_shows_the_gain_on_twin_labels_and_none_in_plain_map(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 4))
    twins = np.tile(x[:, :3] + 2 * rng.normal(size=(300, 3)) > 0, 2)
    scipy.io.savemat(tmp_path / "twins.mat", {"data": x, "target": twins.astype(float)})
    arguments = ["--data", tmp_path / "twins.mat", "--labeled", 100, "--seeds", 1, "--output", tmp_path]
    benchmark.main(benchmark.parser().parse_args(map(str, arguments)))
    runs = json.loads((tmp_path / "results.json").read_text())["runs"]
    without, with_prior = runs["twins.mat factorized 1"], runs["twins.mat scm 1"]
    assert with_prior["mAP"] == without["mAP"] == without["given_half"]
    assert with_prior["given_half"] > without["given_half"] + 5
    assert with_prior["log_loss"] < without["log_loss"] - 1
