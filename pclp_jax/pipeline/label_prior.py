"""The prior of a finished fit, from whatever held-out scores its method has or can get cheaply."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pclp_jax.joint import folds
from pclp_jax.joint.constraints import Constraints
from pclp_jax.joint.prior import LabelPrior
from pclp_jax.methods import start
from pclp_jax.methods.base import Task
from pclp_jax.numerics import calibration, linear

_ENOUGH_ROWS = 100  # With this many held-out scores of the model's own, ridge's are not borrowed.
_MOST_RIDGE_ROWS = 1500  # The stand-in then takes a second or so, however many features there are.
_PURPOSE = 90  # Names the stream of random numbers that chooses those rows.


class HeldOut(NamedTuple):
    """The (m, c) scores of rows by fits that did not see them, their labels, and (m,) their groups."""

    scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        """The rows of all the parts."""
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


def fit_prior(
    task: Task,
    labels: np.ndarray,
    held_out: HeldOut | None,
    curve: calibration.Calibration,
    rules: Constraints,
) -> LabelPrior:
    """Fits a model's label prior. It has only the rules if `prior` is not `scm`, or no held-out scores can be had.

    Args:
      task: what the method was given.
      labels: (training rows, c), as calibration took them: cleaned, if the given ones are candidates.
      held_out: the model's raw scores and the labels of rows that it was not fitted to, if there are any.
      curve: the model's calibration.
      rules: the user's constraints.
    """
    if task.config.prior != "scm":
        return LabelPrior.independent(labels.shape[1], rules)
    own = [] if held_out is None else [held_out._replace(scores=curve.probabilities(held_out.scores))]
    is_enough = held_out is not None and len(held_out.scores) >= min(_ENOUGH_ROWS, len(task.labeled))
    borrowed = [] if is_enough else _stand_in(task, labels)
    if not own and not borrowed:
        return LabelPrior.independent(labels.shape[1], rules)
    probabilities, targets, groups = HeldOut.joined([*own, *borrowed])
    prior = LabelPrior.fit(probabilities, targets, rules, task.config.seed, curve.thresholds, groups)
    return dataclasses.replace(prior, stand_in=bool(borrowed))


def _stand_in(task: Task, labels: np.ndarray) -> list[HeldOut]:
    """Ridge's leave-one-out probabilities. What it fails to foresee is much what any model of the same rows does."""
    rows = task.labeled
    if len(rows) < folds.FEWEST_ROWS:
        return []
    if task.source.is_fixed:
        rows, x = np.sort(task.rng(_PURPOSE).permutation(rows)[:_MOST_RIDGE_ROWS]), task.scaled[1]
        scores = linear.ridge(x[rows], labels[rows], linear.column_means(x), groups=task.groups_of(rows)).held_out
    elif ridge := start.closed_form(task):  # A backbone that trains started from it, so it costs nothing now.
        if len(ridge["held_out"]) != len(rows):  # The method kept some labelled rows out of its start.
            ridge = start.closed_form(task, "stand_in") or ridge
        scores = ridge["held_out"]
    else:
        return []
    slope, shift = calibration.platt_scaling(scores, labels[rows], scores.mean(axis=0), calibration.frequency(labels))
    return [HeldOut(expit(slope * scores + shift), labels[rows], task.groups_of(rows))]
