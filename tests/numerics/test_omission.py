"""Labels that leave tags out: the model of lists, and runs on keywords and on yeses alone."""

import csv
import dataclasses
import itertools

import numpy as np
import pytest
import scipy.stats
from scipy.special import expit
from sklearn.metrics import f1_score

import pclp_jax
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.numerics import listing, omission
from tests.support import NAN, fit, pclp, read_csv

CLASSES = ("ant", "bee", "cow", "dog", "eel")
ROWS = 500
RNG = np.random.default_rng(0)
TRUTH = np.float32(RNG.random((ROWS + 400, len(CLASSES))) < 0.4)
X = RNG.standard_normal((len(TRUTH), 10)).astype(np.float32)
X[:, : len(CLASSES)] += 3.5 * TRUTH
CHANCE = RNG.random(TRUTH.shape) * TRUTH
ONE = np.float32((CHANCE.max(axis=1, keepdims=True) == CHANCE) & (TRUTH == 1))
LEFT_OUT = 1 - ONE[:ROWS].sum() / TRUTH[:ROWS].sum()


def words(labels):
    return [[CLASSES[j] for j in np.flatnonzero(row)] for row in labels]


def dataset(labels, as_lists=True):
    from_list = np.broadcast_to((labels == 1).any(axis=1, keepdims=True), labels.shape)[:ROWS] if as_lists else None
    names = list(map(str, range(len(X))))
    train = Split(names[:ROWS], Table(X[:ROWS]), np.float32(labels[:ROWS]), from_list=from_list)
    return Dataset(CLASSES, train, test=Split(names[ROWS:], Table(X[ROWS:]), TRUTH[ROWS:]))


def f1_of(estimator, average="macro"):
    return f1_score(TRUTH[ROWS:], estimator.predict(X[ROWS:]), average=average)


def run(capsys, folder, labels, *flags, status=0):
    if not (path := folder / "data.csv").exists():
        with path.open("w", newline="") as stream:
            rows = ([*x, ";".join(tags) or "none"] for x, tags in zip(X[:ROWS], words(labels), strict=False))
            csv.writer(stream).writerows([[*(f"x{j}" for j in range(X.shape[1])), "tags"], *rows])
    flags = "--config=fast", f"--config.data.path={path}", f"--workdir={folder / 'run'}", *flags
    return pclp(capsys, *flags, status=status)


def random_params(rng, classes):
    return listing.ListingParams(*rng.normal(0, 0.5, (4, classes)), np.array(0.3), np.array(0.8))


def enumerated(params, scores, listed):
    """The probability of one row's list, and of each label given it, by summing over all sets of labels."""
    q = expit(np.exp(params.log_slope) * scores + params.shift)
    mention, salience, written = expit(params.mention), np.exp(params.log_salience), expit(params.written)
    sets = np.array(list(itertools.product([False, True], repeat=len(q))))
    prior = np.where(sets, q, 1 - q).prod(axis=1) * np.where(sets.any(axis=1), 1, np.exp(params.log_empty))

    def of_list(true):
        if not listed.any():
            return 1 - written if true.any() else 1
        if (listed & ~true).any():
            return 0
        others = np.where(listed, mention, 1 - mention)[true].prod()
        return written * sum(salience[k] / salience[true].sum() * others / mention[k] for k in np.flatnonzero(listed))

    joint = prior / prior.sum() * [of_list(true) for true in sets]
    return joint.sum(), joint @ sets / joint.sum()


def test_the_integral_is_the_sum_over_all_sets_of_labels():
    rng = np.random.default_rng(0)
    params, scores = random_params(rng, 4), rng.standard_normal((4, 4), np.float32)
    labels = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 0, 0], [1, 1, 1, 1]])
    found = listing.infer(params, scores, listing.Lists.of(labels, np.ones(labels.shape, bool)))
    chances, truth = zip(*(enumerated(params, *row) for row in zip(scores, labels == 1, strict=True)), strict=True)
    np.testing.assert_allclose(found.truth, truth, atol=0.005)
    assert found.log_likelihood == pytest.approx(np.log(chances).sum(), abs=0.05)


@pytest.mark.parametrize("field", listing.ListingParams._fields)
def test_the_gradient_is_the_slope_of_the_likelihood(field):
    rng = np.random.default_rng(0)
    labels = rng.choice([1, 0, NAN], (60, 4), p=[0.3, 0.6, 0.1])
    lists = listing.Lists.of(labels, rng.random(labels.shape) < 0.8)
    params, scores = random_params(rng, 4), rng.standard_normal(labels.shape, np.float32)
    step = 0.01 * rng.standard_normal(np.shape(getattr(params, field)))
    below, above = (
        listing.infer(params._replace(**{field: getattr(params, field) + by}), scores, lists).log_likelihood
        for by in (-step, step)
    )
    gradient = getattr(listing.infer(params, scores, lists).gradient, field)
    assert np.sum(gradient * step) == pytest.approx((above - below) / 2, rel=0.01, abs=1e-4)


@pytest.mark.parametrize("method", ["pclp_direct", "ridge", "bce"])
def test_one_keyword_a_row_is_nearly_as_good_as_all(method):
    whole = fit(dataset(TRUTH, as_lists=False), method=method)[1]["macro_f1"]
    as_absent = fit(dataset(ONE), method=method, **{"data.tag_lists": "complete"})[1]["macro_f1"]
    trained, scores = fit(dataset(ONE), method=method)
    assert scores["macro_f1"] - as_absent > 2 / 3 * (whole - as_absent) > 2
    assert trained.omission.left_out()[1] == pytest.approx(LEFT_OUT, abs=0.06)
    np.testing.assert_allclose(trained.model.predict_proba(X[ROWS:]).mean(axis=0), TRUTH[ROWS:].mean(axis=0), atol=0.08)


@pytest.mark.parametrize("labels", [TRUTH, np.where(TRUTH.sum(axis=1, keepdims=True) == 1, TRUTH, NAN)])
def test_complete_lists_give_the_model_of_a_matrix(labels):
    as_lists, as_matrix = (fit(dataset(labels, each), method="pclp_direct")[0] for each in (True, False))
    assert as_lists.omission is None
    np.testing.assert_array_equal(as_lists.probabilities, as_matrix.probabilities)


def test_the_zeros_of_a_matrix_are_noes():
    assert fit(dataset(ONE, as_lists=False), method="ridge")[0].omission is None
    with pytest.raises(UserError, match="hold no lists of tags"):
        fit(dataset(ONE, as_lists=False), method="ridge", **{"data.tag_lists": "incomplete"})


def test_each_class_has_its_own_omission():
    labels = TRUTH * (np.random.default_rng(1).random(TRUTH.shape) < (0.2, 0.4, 0.6, 0.8, 0.9))
    scores = scipy.stats.zscore(X[:, : len(CLASSES)])
    found = omission.estimate(scores, labels, np.ones(labels.shape, bool), declared=False)
    assert found.is_clear
    shares = found.left_out()[0]  # They are drawn towards each other, so the extremes fall short.
    assert (np.diff(shares) < -0.05).all()
    assert np.abs(shares - (1 - labels.sum(axis=0) / TRUTH.sum(axis=0))).mean() < 0.07


def test_a_few_confirmed_tags_settle_a_small_omission():
    labels = TRUTH * (np.random.default_rng(1).random(TRUTH.shape) < 0.9)
    scores = scipy.stats.zscore(X[:, : len(CLASSES)] + np.random.default_rng(2).normal(0, 1, TRUTH.shape))
    from_list = np.ones(labels.shape, bool)
    assert not omission.estimate(scores, labels, from_list, declared=False).is_clear
    found = tuple(np.argwhere(labels < TRUTH)[:25].T)
    labels[found], from_list[found] = 1, False
    assert omission.estimate(scores, labels, from_list, declared=False).is_clear


def test_validation_rows_may_be_lists_too():
    assert fit(dataset(ONE), method="pclp_direct", **{"data.val_fraction": 0.4})[1]["macro_f1"] > 88


def test_the_prior_does_not_learn_that_keywords_avoid_each_other():
    def strongest(tag_lists):
        prior = fit(dataset(ONE), method="ridge", **{"data.tag_lists": tag_lists})[0].model.prior
        return max((np.abs(group.chain.adjacency).max() for group in prior.groups), default=0)

    assert strongest("auto") < strongest("complete") / 3


def test_lists_of_words_and_yeses_alone_train_from_python():
    assert f1_of(pclp_jax.MultiLabelClassifier(classes=CLASSES).fit(X[:ROWS], words(ONE[:ROWS]))) > 0.88
    yeses = np.where((TRUTH == 1) & (np.random.default_rng(1).random(TRUTH.shape) < 0.3), 1, NAN)
    assert f1_of(pclp_jax.MultiLabelClassifier().fit(X[:ROWS], yeses[:ROWS])) > 0.85


@pytest.mark.parametrize("labelled", [ROWS, 300])
def test_one_tag_may_have_only_yeses_among_complete_ones(labelled):
    labels = TRUTH[:ROWS].copy()
    labels[(labels[:, 0] == 0) | (np.random.default_rng(1).random(ROWS) < 0.6), 0] = NAN
    labels[labelled:] = NAN
    assert f1_of(pclp_jax.MultiLabelClassifier().fit(X[:ROWS], labels), average=None).min() > 0.85


def test_a_method_for_candidates_refuses_yeses_alone():
    with pytest.raises(UserError, match="only positives and unknowns"):
        fit(dataset(np.where(ONE == 1, 1, NAN), as_lists=False), method="pard")


def test_a_run_on_keywords_says_what_is_missing_and_learns_from_answers(tmp_path, capsys):
    results = run(capsys, tmp_path, ONE)
    assert results["omission"]["left_out"] == pytest.approx(LEFT_OUT, abs=0.06)
    assert "cross_validation" not in results
    assert results["estimate"]["low"] > 85 and results["estimate"]["classes"]["ant"]["precision"]["value"] > 80
    report = (tmp_path / "run/report.html").read_text()
    assert f"leave out about {results['omission']['left_out']:.0%}" in report and "probably missing" in report

    rows, everything = (read_csv(tmp_path / "run" / name) for name in ("missing_tags.csv", "all_labels.csv"))
    place = {row["row"]: i for i, row in enumerate(everything)}
    entries = [(place[row["row"]], CLASSES.index(row["class"])) for row in rows]
    hits, chances = sum(TRUTH[entry] for entry in entries), [float(row["probability"]) for row in rows]
    assert hits > 0.85 * len(rows) and hits > 0.8 * (TRUTH - ONE)[:ROWS].sum()
    assert chances == sorted(chances, reverse=True) and not any(ONE[entry] for entry in entries)
    assert all(0.5 <= float(everything[i][CLASSES[j]]) < 1 for i, j in entries)
    assert {row[name] for i, row in enumerate(everything) if not ONE[i].any() for name in CLASSES} == {"0"}
    assert len(read_csv(tmp_path / "run/likely_mistakes.csv")) < 20

    # This person finds that the first is there, and that the next forty are not.
    for row, answer in zip(rows, ["yes", *["no"] * 40], strict=False):
        row["answer"] = answer
    with (tmp_path / "run/missing_tags.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    assert run(capsys, tmp_path, ONE)["omission"]["left_out"] < results["omission"]["left_out"] - 0.03
    everything = read_csv(tmp_path / "run/all_labels.csv")
    assert [everything[i][CLASSES[j]] for i, j in entries[:41]] == ["1", *["0"] * 40]
    asked = {(row["row"], row["class"]) for row in read_csv(tmp_path / "run/missing_tags.csv")}
    assert asked.isdisjoint((row["row"], row["class"]) for row in rows[:41])


def test_one_key_declares_the_lists_complete(tmp_path, capsys):
    assert run(capsys, tmp_path, ONE)["omission"]["incomplete"]
    assert "omission" not in run(capsys, tmp_path, ONE, "--config.data.tag_lists=complete")
    assert not (tmp_path / "run/missing_tags.csv").exists()


def test_complete_lists_are_said_to_look_so(tmp_path, capsys):
    results = run(capsys, tmp_path, TRUTH)
    assert not results["omission"]["incomplete"] and results["cross_validation"]["macro_f1"] > 90


def test_a_hidden_label_is_in_no_list():
    rows = dataset(ONE).train
    hidden = dataclasses.replace(rows, labels=np.where(np.arange(ROWS)[:, None] < 5, rows.labels, NAN))
    assert not hidden.is_from_list[5:].any() and hidden.is_from_list[:5].any()
