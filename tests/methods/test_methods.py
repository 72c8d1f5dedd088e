"""What must hold for every method."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import pclp_jax
from benchmarks import prior
from pclp_jax import methods, metrics
from pclp_jax.data.dataset import Dataset, Split, hide_labels
from pclp_jax.data.table import Table, feature_matrix
from pclp_jax.methods import METHODS
from pclp_jax.nets.heads import Head, Linear
from pclp_jax.training import dispatch, loop
from tests.support import NAN, assert_trees_close, fit

SHARE = {"data.labeled_fraction": 0.3}
TABLE_METHODS = [name for name in METHODS if name != "tagger"]  # It takes only pictures; see test_tagger.py.
CLOSED_FORMS = ("pclp_direct", "ridge", "fpml", "particle_vls", "pml_ni", "mili_pml")
GRADIENT_METHODS = [name for name in TABLE_METHODS if name not in CLOSED_FORMS]


def relabeled(dataset, labels, split="train"):
    return dataclasses.replace(dataset, **{split: dataclasses.replace(getattr(dataset, split), labels=labels)})


@pytest.mark.parametrize("method", TABLE_METHODS)
def test_it_predicts_saves_and_never_sees_hidden_or_test_labels(method, table, tmp_path):
    trained, scores = fit(table, method=method, **SHARE)
    assert scores["mAP"] > (75 if method == "particle_vls" else 90)  # Chance is 30; its votes are coarse.
    assert scores["micro_f1"] > 70

    trained.model.save(tmp_path / "model")
    probabilities = pclp_jax.load(tmp_path / "model").predict_proba(table.test.inputs.matrix)
    assert metrics.mean_average_precision(table.test.labels, probabilities) == pytest.approx(scores["mAP"], abs=1e-3)

    labels, hidden = table.train.labels.copy(), ~hide_labels(table.train, 0.3, 1).labeled
    labels[hidden] = np.random.default_rng(0).permutation(labels[hidden])
    again, _ = fit(relabeled(relabeled(table, labels), 1 - table.test.labels, "test"), method=method, **SHARE)
    assert_trees_close(
        (again.model.variables, again.model.calibration), (trained.model.variables, trained.model.calibration)
    )


@pytest.mark.parametrize("method", TABLE_METHODS)
def test_classes_without_positives_or_negatives_and_unknown_entries(method, table):
    labels = hide_labels(table.train, 0.3, 1).labels
    labels[:, 2], labels[:, 3] = 0 * labels[:, 2], 0 * labels[:, 3] + 1
    labels[::7, 1] = NAN
    model = fit(relabeled(table, labels), method=method)[0].model
    probabilities = model.predict_proba(table.test.inputs.matrix)
    assert np.isfinite(probabilities).all()
    assert not model.predict(table.test.inputs.matrix)[:, 2].any()
    assert metrics.average_precision(table.test.labels, probabilities)[0] > (0.4 if method == "particle_vls" else 0.8)


@pytest.mark.parametrize("method", GRADIENT_METHODS)
def test_it_resumes_with_its_own_state(method, table, tmp_path, monkeypatch):
    unbroken, _ = fit(table, method=method, **SHARE)
    log = loop._StageRun._log

    def die_in_the_last_epoch(progress, ended):
        stage = progress.stage
        wanted = stage.name != "warmup" or method in ("asl", "bce")
        if wanted and progress.step == stage.batches.steps(stage.epochs - 1):
            log(progress, ended)
            progress._save()
            raise KeyboardInterrupt
        return log(progress, ended)

    with monkeypatch.context() as patched:
        patched.setattr(loop._StageRun, "_log", die_in_the_last_epoch)
        with pytest.raises(KeyboardInterrupt):
            fit(table, tmp_path, method=method, **SHARE)
    resumed, _ = fit(table, tmp_path, method=method, **SHARE)
    assert_trees_close(resumed.model.variables, unbroken.model.variables)
    assert resumed.loop.metrics_log.points == unbroken.loop.metrics_log.points


@pytest.mark.parametrize("share", [0.013, 1.0])
@pytest.mark.parametrize("method", ["pclp_direct", "cap"])
def test_any_labelled_share_works(method, share, table):
    assert fit(table, method=method, **{"data.labeled_fraction": share})[1]["mAP"] > (40 if share < 1 else 95)


def test_pard_cleans_candidates(table):
    truth = table.train.labels
    candidates = np.maximum(truth, np.random.default_rng(1).random(truth.shape) < 0.3)
    noisy = dataclasses.replace(table.train, labels=candidates, truth=truth)
    trained, _ = fit(dataclasses.replace(table, train=noisy), method="pard")
    assert (trained.fit.cleaned[noisy.labels == 0] == 0).all()
    assert metrics.f1(noisy.truth, trained.fit.cleaned > 0.5)[0] > metrics.f1(noisy.truth, noisy.labels)[0] + 5


def test_pards_refit_learns_what_a_line_cannot():
    x = np.random.default_rng(0).standard_normal((600, 3)).astype(np.float32)
    rows = Split([str(row) for row in range(600)], Table(x), np.float32(x * np.roll(x, 1, axis=1) > 0))
    dataset = Dataset(tuple("abc"), rows.take(np.arange(400)), test=rows.take(np.arange(400, 600)))
    assert fit(dataset, method="pard", **{"pard.refit": 0})[1]["mAP"] < 70
    assert fit(dataset, method="pard")[1]["mAP"] > 90


def test_the_frugal_order_of_work_changes_no_result(table, monkeypatch):
    usual, _ = fit(table, method="asl", **SHARE)
    monkeypatch.setattr(dispatch, "_LARGE_BATCH", 0)
    assert_trees_close(fit(table, method="asl", **SHARE)[0].model.variables, usual.model.variables, atol=1e-6)


def test_the_direct_prior_pays_where_labels_are_correlated():
    none, scm = (prior.measure("pclp_direct", kind, 0.9, 1.5, 11)["mAP"] for kind in ("none", "scm"))
    assert scm > none + 2


@pytest.mark.parametrize("method", ["pclp_direct", "asl"])
def test_wide_sparse_rows_are_never_dense_all_at_once(method, table, monkeypatch):
    def widened(split):
        empty = scipy.sparse.csr_array((len(split), 30_000))
        return dataclasses.replace(
            split, inputs=Table(feature_matrix(scipy.sparse.hstack([split.inputs.matrix > 1.5, empty]), ""))
        )

    toarray = scipy.sparse.csr_array.toarray

    def guarded(matrix, *args, **kwargs):
        assert matrix.shape[0] < 400 or matrix.shape[1] < 30_000
        return toarray(matrix, *args, **kwargs)

    monkeypatch.setattr(scipy.sparse.csr_array, "toarray", guarded)
    wide = dataclasses.replace(table, train=widened(table.train), test=widened(table.test))
    assert fit(wide, method=method, **SHARE)[1]["mAP"] > 80


def test_the_librarys_heads_are_collected_and_no_other():
    class Mine(Linear):
        stored_as = "mine"

    found = list(methods._library_heads(Head))
    assert Mine not in found
    assert len(found) == len(methods.HEADS), "two heads have the same stored_as"
    stored = {"linear", "encoder", "authors_encoder", "paper_encoder", "random_linear", "readouts", "tags"}
    assert methods.HEADS.keys() >= stored | {"relation", "regions", "embeddings", "votes", "blend"}


@pytest.mark.parametrize("method", ["role", "ll_r", "ll_ct", "ll_cp"])
def test_a_single_positive_reaches_its_methods_as_it_is(method, table, monkeypatch):
    stages, run = [], loop.Loop.run
    monkeypatch.setattr(loop.Loop, "run", lambda self, stage: stages.append(stage) or run(self, stage))
    trained, scores = fit(table, method=method, **{"data.single_positive": True})
    (stage,) = stages  # No warm-up.
    assert not (stage.batches.labels == 0).any() and np.nansum(stage.batches.labels, axis=1).max() == 1
    assert scores["mAP"] > 85 and scores["micro_f1"] > 70
    assert trained.model.predict(table.test.inputs.matrix).mean() == pytest.approx(0.3, abs=0.1)
