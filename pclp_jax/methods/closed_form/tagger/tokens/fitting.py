"""The tagger's fit to texts: regression on tokens and on their ids, one round of self-training, and calibration."""

import dataclasses
import functools
import itertools

import numpy as np
from scipy.special import expit

from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.closed_form.readouts import Readout, blend
from pclp_jax.methods.closed_form.selection import ModelSelection
from pclp_jax.methods.closed_form.self_training import SelfTraining
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.methods.closed_form.tagger.calibration import held_out_rows
from pclp_jax.methods.closed_form.tagger.tokens import lexical, names, regression
from pclp_jax.methods.closed_form.tagger.tokens.head import TokenHead
from pclp_jax.numerics import calibration, linear, platt
from pclp_jax.numerics.calibration import Calibration

_MOST_TEXTS = 10_000  # The limit on the folds' sample. The regression learns from all labelled texts.
_REFIT_WEIGHT = 0.35  # The weight of the refit on vectors, where the regression has 1. A second round loses.
_LEXICAL_WEIGHT = 0.25  # That of the readout on token ids, where those two together have 1.
_PRIOR_ERRORS = 1.0  # The standard errors that the label prior must gain.
# The scores are logits already, so held-out ones move their curves only a little.
_CURVE_PRIOR = platt.CurvePrior(own_log_slope=0.01, own_shift=0.25, shared_log_slope=0.1, shared_shift=1.0)
_LOWEST_THRESHOLD = 0.15


def fit(method: SelfTraining, task: Task) -> FitResult:
    """Fits to a task whose source has tokens."""
    source, backbone = task.source.tokens, task.encoder and task.encoder.text_backbone
    assert source is not None and backbone
    selection = ModelSelection(task, method.folds, _MOST_TEXTS)
    folds, x = selection.folds, task.scaled[1]
    by_name = selection.cached(
        f"names {task.classes} {task.descriptions}",
        lambda: names.match(backbone, source, folds.sample, task.classes, task.descriptions),
    )
    generator, name_weight = regression.fit(source, x, folds, by_name, task.rng(4))

    best = generator.standardized()
    if method.rounds:
        space, frequencies = selection.cached("texts", lambda: PcaSpace.of(x[folds.sample])), expit(generator.scores)
        terms = dataclasses.replace(method, rounds=1).self_train(
            selection, best, frequencies.mean(axis=1), space, {}, ()
        )
        best = blend(terms, (1, _REFIT_WEIGHT))
    if len(folds.rows):
        best = blend([best, lexical.readout(source, backbone.config.vocabulary, folds)], (1, _LEXICAL_WEIGHT))
    best = _on_scale_of(generator, selection.apply_prior(best, _PRIOR_ERRORS))
    result = selection.result(best, TokenHead(task.network.classes), _ridge(task))

    recalibrate = functools.partial(_calibrate, best.scores[-1].copy(), by_name.has_words)
    held_out, labels, _ = held_out_rows(task, result)
    curve, unchecked = recalibrate(held_out, labels, labels), ~(task.labels == 1).any(axis=0)
    name_weight = np.where(unchecked, 1, np.where(by_name.has_words, name_weight.clip(0, 1), 0))
    selection.chosen["name_weight"] = dict(zip(task.classes, name_weight.astype(float).round(2).tolist(), strict=True))
    selection.chosen["unchecked"] = list(itertools.compress(task.classes, unchecked))
    selection.chosen["withheld"] = list(itertools.compress(task.classes, curve.thresholds >= 1))
    return dataclasses.replace(result, calibration=curve, recalibrate=recalibrate)


def _on_scale_of(logits: Readout, standardized: Readout) -> Readout:
    """Gives a `standardized` readout the mean and the spread of `logits`, for each fit and class."""
    spread, mean = standardized.scaled(logits.scores.std(axis=1)), logits.scores.mean(axis=1)
    return Readout(spread.scores + mean[:, None], spread.output | {"bias": spread.output["bias"] + mean}, spread.hidden)


def _ridge(task: Task) -> linear.RidgeFit | None:
    """Fits ridge regression to the labelled texts' vectors, for the report to compare with."""
    rows, x = task.labeled, task.scaled[1]
    if len(rows) < 2:
        return None
    return linear.ridge_on_known(x[rows], task.labels[rows], linear.column_means(x), task.groups_of(rows))


def _calibrate(
    scores: np.ndarray, has_words: np.ndarray, held_out: np.ndarray, labels: np.ndarray, stated: np.ndarray
) -> Calibration:
    """Fits each class's curve, and one threshold for all: that of the best expected micro F1.

    A class that has neither words nor a positive example is withheld.

    Args:
      scores: (s, c), the logits of training rows.
      has_words: (c,), whether a class has a name to go by.
      held_out, labels, stated: as for `tagger.calibration.calibrate`.
    """
    slope, shift, threshold = np.ones(len(has_words)), np.zeros(len(has_words)), names.THRESHOLD
    if len(labels):
        answers = calibration.thinned(labels)
        loss = platt.log_loss(np.nan_to_num(answers), ~np.isnan(answers))
        slope, shift = platt.fit(calibration.thinned(held_out), loss, _CURVE_PRIOR)
        of_all_classes = expit(slope * calibration.thinned(scores) + shift).reshape(-1, 1)
        threshold = max(_LOWEST_THRESHOLD, calibration.best_f1(of_all_classes)[0] / 2)
    return Calibration(slope, shift, np.where(has_words | (stated == 1).any(axis=0), threshold, 1))
