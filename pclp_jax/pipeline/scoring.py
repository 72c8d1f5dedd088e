"""Scores that can be trusted: each comes from rows that the fit, and every choice in it, did not see."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax import metrics
from pclp_jax.config.settings import Settings
from pclp_jax.data import stratify
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.sources import Source
from pclp_jax.errors import format_list
from pclp_jax.model import Model
from pclp_jax.pipeline.fitting import Trained, train
from pclp_jax.pipeline.inputs import Sources

_ROWS_A_FOLD = 3  # With fewer labelled rows than this in each fold, an estimate says nothing.
_NAMED = 200  # The most rows that results.json names as left out.

log = logging.getLogger("pclp_jax")


class Predictions(NamedTuple):
    """A model's outputs for some rows, as `metrics.summary` takes them. Each is (n, c), but `log_prob` is (n,)."""

    probabilities: np.ndarray
    logits: np.ndarray
    tags: np.ndarray
    likeliest: np.ndarray
    log_prob: np.ndarray

    @classmethod
    def of(cls, model: Model, scores: np.ndarray, targets: np.ndarray) -> "Predictions":
        """Works the predictions out from the network's raw `scores`. `log_prob` is that of `targets`."""
        prior, probabilities = model.prior, model.probabilities(scores)
        tags, likeliest = prior.tags(probabilities, model.thresholds), model.likeliest(probabilities)
        return cls(probabilities, model.ranking(scores), tags, likeliest, prior.log_prob(probabilities, targets))

    def summary(self, model: Model, targets: np.ndarray) -> dict[str, Any]:
        """The scores, with a warning for the classes that the targets cannot score."""
        others = self._asdict()
        scores = metrics.summary(targets, others.pop("probabilities"), model.thresholds, model.classes, **others)
        if unscored := [name for name, value in scores["AP"].items() if value is None]:
            log.warning(
                "These classes lack a positive or a negative, so they have no score: %s.", format_list(unscored, 20)
            )
        return scores


def summarize(model: Model, targets: np.ndarray, scores: np.ndarray, left_out: Sequence[str]) -> dict[str, Any]:
    """The scores against `targets`, from the network's `scores`, with the names of the rows that were `left_out`."""
    counts = {"rows": len(targets), "left_out": len(left_out), "left_out_rows": list(left_out[:_NAMED])}
    return Predictions.of(model, scores, targets).summary(model, targets) | counts


class TestScores(NamedTuple):
    """The test rows that are new to a model: their (n, c) targets, its raw scores, and the names of the other rows."""

    targets: np.ndarray
    scores: np.ndarray
    left_out: Sequence[str]


def score_test(trained: Trained, source: Source, test: Split) -> dict[str, Any] | None:
    """The `test` object of results.json. It is None if the model has learned from every row of `test`."""
    found = score_new_rows(trained, source, test)
    return summarize(trained.model, *found) if found else None


def score_new_rows(trained: Trained, source: Source, test: Split) -> TestScores | None:
    """Runs the network on the rows of `test` that it has not learned from, if there are any."""
    seen = trained.model.has_seen(test)
    rows, left_out = np.flatnonzero(~seen), test.take(np.flatnonzero(seen)).names
    if left_out:
        log.warning(
            "%d of the %d test rows are not scored, since the model learned from copies of them or from their "
            "groups: %s.",
            *(len(left_out), len(test), format_list(left_out, 4)),
        )
    if not len(rows):
        return None
    scores = trained.loop.score(trained.fit.network, trained.fit.variables, source, rows)
    return TestScores(test.targets[rows], source.without_unread(scores, rows), left_out)


def score_stages(trained: Trained, source: Source, test: Split, final: float) -> dict[str, float | None]:
    """The `stages` object of results.json: the mAP of the guide, of the start and after each stage.

    All are on the test rows that the model's own score, `final`, is from. A guide that can no longer be had is None.
    """
    rows = np.flatnonzero(~trained.model.has_seen(test))
    targets, found = test.targets[rows], dict[str, float | None]()
    if trained.guides.name:
        probabilities = trained.guides.predict(test.take(rows), trained.guidance)
        found["guide"] = None if probabilities is None else metrics.supported_map(targets, probabilities)
    for name, (network, variables) in trained.fit.stages.items():
        if variables is trained.fit.variables:
            found[name] = final
        else:
            scores = trained.loop.score(network, variables, source, rows)
            found[name] = metrics.supported_map(targets, source.without_unread(scores, rows))
    return found


class CrossValidation(NamedTuple):
    """Each labelled row's predictions by a whole fit without it, and the scores of that fit's baseline, if any."""

    predictions: Predictions
    baseline: np.ndarray | None


def cross_validate(settings: Settings, dataset: Dataset, sources: Sources, trained: Trained) -> CrossValidation | None:
    """Fits anew for each of `train.folds` folds, so that no choice or calibration has seen the rows that it scores.

    Returns:
      None if the labelled rows are too few or leave tags out, or if a guide has learned from some of them.
    """
    everything, count = dataset.train, settings.train.folds
    rows = np.flatnonzero(everything.labeled)
    if count < 2 or not len(rows) or trained.omission:
        return None
    labeled = everything.take(rows)
    fingerprints = Fingerprints.of(labeled)
    groups = fingerprints.groups()
    if len(rows) < _ROWS_A_FOLD * count or groups.max() + 1 < count:
        return None
    guidance = trained.guidance
    if guidance and guidance.seen and (guidance.seen.find(fingerprints) >= 0).any():
        return None
    folds = stratify.folds(labeled.labels, groups, count, np.random.default_rng(settings.seed))
    log.info("Cross-validating in %d folds. train.folds=0 skips this.", count)

    as_complete = settings.replace(data={"tag_lists": "complete"})  # As the whole fit found them.
    by_fold, baselines, label_free = [], [], dict[str, Any]()
    for fold in np.unique(folds):
        held, labels = rows[folds == fold], everything.labels.copy()
        labels[held] = np.nan
        rest = dataclasses.replace(dataset, train=dataclasses.replace(everything, labels=labels), test=None)
        refit = train(as_complete, rest, sources, label_free=label_free, guidance=guidance)
        by_fold.append(Predictions.of(refit.model, refit.scores[held], everything.targets[held]))
        if baseline := refit.fit.baseline:
            baselines.append(refit.loop.score(baseline.network, baseline.variables, sources.train, held))
    in_order = np.argsort(np.argsort(folds, kind="stable"))
    predictions = Predictions(*(np.concatenate(parts)[in_order] for parts in zip(*by_fold, strict=True)))
    return CrossValidation(predictions, np.concatenate(baselines)[in_order] if len(baselines) == len(by_fold) else None)
