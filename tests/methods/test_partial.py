"""The methods for candidate labels: PARD's tuning, the two reconstructions, and their benchmark's rows."""

import dataclasses
import types

import numpy as np
import pytest

from benchmarks import partial_labels
from pclp_jax import config_files, metrics
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.methods.baselines.partial import mili_pml
from pclp_jax.methods.pard import training, tuning
from tests.support import NAN, assert_trees_close, fit


@pytest.fixture
def noisy(table):
    """Three in ten absent labels are candidates."""
    truth = table.train.labels
    candidates = np.maximum(truth, np.random.default_rng(1).random(truth.shape) < 0.3)
    return dataclasses.replace(table, train=dataclasses.replace(table.train, labels=candidates, truth=truth))


def test_mili_keeps_what_the_features_speak_for_and_at_least_one():
    probabilities = np.array([[0.3, 0.3, 0.9], [0.05, 0.4, 0.9], [1.2, -0.1, 0.9], [0.9, 0.9, 0.9]])
    candidates = np.array([[1, 1, 1], [1, 1, 0], [NAN, 1, 0], [0, 0, 0]])
    kept = mili_pml.most_informative(probabilities, np.array([0.1, 0.5, 0.5]), candidates)
    np.testing.assert_array_equal(kept, [[1, 0, 1], [0, 1, 0], [NAN, 1, 0], [0, 0, 0]])


def test_mili_cleans_candidates(noisy):
    cleaned, (truth, candidates) = fit(noisy, method="mili_pml")[0].fit.cleaned, (noisy.train.truth, noisy.train.labels)
    assert (cleaned <= candidates).all()
    assert metrics.f1(truth, cleaned)[0] > metrics.f1(truth, candidates)[0] + 10


def test_pml_gan_doubts_false_candidates_more_than_true_ones(noisy):
    cleaned = fit(noisy, method="pml_gan", **{"pml_gan.epochs": 60})[0].fit.cleaned
    truth, candidates = noisy.train.truth, noisy.train.labels
    assert not cleaned[candidates == 0].any()
    assert cleaned[truth == 1].mean() > cleaned[candidates > truth].mean() + 0.15


def test_validation_rows_choose_the_refit_where_a_line_fails():
    x = np.random.default_rng(0).standard_normal((800, 12)).astype(np.float32)
    x[:, 4:] = 0
    rows = Split([str(row) for row in range(800)], Table(x), np.float32(x[:, :4] * x[:, [1, 2, 3, 0]] > 0))
    dataset = Dataset(tuple("abcd"), *(rows.take(part) for part in np.split(np.arange(800), [400, 600])))
    poor = {"method": "pard", "pard.refit": 0.01, "pard.refit_penalty": 30}
    (_, before), (trained, after) = fit(dataset, **poor), fit(dataset, **poor, **{"pard.tune": "refit"})
    assert trained.fit.chosen["pard.refit"] >= 0.5
    assert after["average_precision"] > before["average_precision"] + 0.1


def test_tuning_keeps_the_best_trial_and_resumes(noisy, table, tmp_path, monkeypatch):
    dataset, train, seen = dataclasses.replace(noisy, val=table.test), training.train, {}

    def spoiled_unless_penalised(task, settings, initial, name):
        trained = seen[settings.penalty, settings.alpha] = train(task, settings, initial, name)
        head = trained.predictor["params"]["head"]["linear"]
        head["kernel"] = head["kernel"] * (1 if (settings.penalty, settings.alpha) == (2, 1) else -1)
        return trained

    monkeypatch.setattr(training, "train", spoiled_unless_penalised)
    for _ in range(2):  # The second run finds every trial's checkpoint.
        trained, _ = fit(dataset, tmp_path, method="pard", **{"pard.tune": "all", "pard.refit": 0})
        assert seen.keys() == {(1, 1), (0.5, 1), (2, 1), (2, 2)}
        assert (trained.fit.chosen["pard.penalty"], trained.fit.chosen["pard.alpha"]) == (2, 1)
        assert_trees_close(trained.fit.variables, seen[2, 1].predictor)


def test_a_gain_within_its_standard_error_changes_nothing():
    labels = np.tile([1.0, 0], (20, 1))
    validator = tuning.Validator(types.SimpleNamespace(val=(None, labels), config=config_files.load("pard")))

    def right_on(*rows):
        return np.where(np.isin(np.arange(20), rows)[:, None], labels, 1 - labels)

    given, lucky, better = right_on(*range(8)), right_on(*range(11, 20)), right_on(*range(14))
    assert validator.choose([given, lucky]) == 0
    assert validator.choose([given, lucky, better]) == 2


def test_tuning_needs_validation_rows(table):
    with pytest.raises(UserError, match=r"pard\.tune needs validation rows"):
        fit(table, method="pard", **{"pard.tune": "all"})


def test_wilcoxon_compares_only_the_folds_that_both_methods_ran():
    cells = {
        n: {"pard": [{"coverage": 0.1}, {"coverage": 0.9}], "rival": [{"coverage": 0.2 + n / 99}]} for n in range(7)
    }
    assert partial_labels.wilcoxon(cells, "rival", "coverage") == "win [0.016]"


def test_a_row_of_the_benchmark_names_its_method_protocol_and_settings():
    base, joint = config_files.load("pard"), "benchmarks.pard_joint:JointPard"
    tuned = partial_labels.config_for(base, "pard+tuned:pard.tune=refit,pard.epochs=2")
    assert (tuned.train.select, tuned.pard.tune, tuned.pard.epochs) == ("average_precision", "refit", 2)
    assert not tuned.data.clean_val
    assert partial_labels.config_for(base, joint).method == joint
    outside = partial_labels.config_for(base, f"{joint}+clean:custom.refit=0.25")
    assert (outside.method, outside.custom.refit, outside.data.clean_val) == (joint, 0.25, True)
    with pytest.raises(UserError, match=r"Choose \+tuned or \+clean"):
        partial_labels.config_for(base, "pard+tune")
