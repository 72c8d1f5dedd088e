"""What the labels say of a finished fit's scores: its calibration, its label prior, and the precision it can keep."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pclp_jax.joint import Constraints, LabelPrior, folds
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.numerics import calibration, linear, precision
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.numerics.omission import Omission
from pclp_jax.numerics.precision import PrecisionCurves

# Calibration fits three numbers a class, and needs no more scores than this.
_CALIBRATION_CELLS = 2**24
_PROMISED_ODDS = 0.03  # A promised precision counts a tag that was left out at this share of its estimated odds.
_ENOUGH_ROWS = 100  # With this many held-out scores of the model's own, the prior borrows none of ridge's.
_MOST_RIDGE_ROWS = 1500  # The stand-in then takes a second or so, however many features there are.
_PURPOSE = 90  # Names the stream of random numbers that chooses those rows.


class HeldOut(NamedTuple):
    """The (m, c) scores of rows by fits that did not see them, their labels, and (m,) their groups."""

    scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A method's fit, its (n, c) `scores` on the training rows, and the omissions that it allowed for.

    `trusts_val` is False if the validation labels are candidates. Those overstate every class, and calibrate nothing.
    """

    task: Task
    fit: FitResult
    scores: np.ndarray
    omission: Omission | None
    val_omission: Omission | None
    trusts_val: bool

    def calibration(self) -> Calibration:
        """The curves from scores to probabilities, with the thresholds. A method's own calibration comes first."""
        task, fit = self.task, self.fit
        labels, held_out = self._labels(lambda found: found.truth)
        if self.omission is None and fit.calibration:
            return fit.calibration
        if held_out and fit.recalibrate and (stated := self._labels(lambda found: found.stated)[1]):
            return fit.recalibrate(held_out.scores, held_out.labels, stated.labels)
        answered = None if held_out is None else (held_out.scores, held_out.labels)
        pool = self._unseen if self.omission else self.scores[self._pool]
        curve = calibration.calibrate(pool, labels, fit.link, answered, task.weights)
        # An inferred label is never quite 0, and is no reason to predict a class that nobody has named.
        is_named = ((self.omission.stated if self.omission else labels) > 0).any(axis=0)
        return curve._replace(thresholds=np.where(is_named, curve.thresholds, 1))

    def prior(self, curve: Calibration, rules: Constraints) -> LabelPrior:
        """The model's label prior, with its links. It has only the rules if no held-out scores can be had."""
        task = self.task
        # Omitted tags are drawn, or lists would teach it that tags avoid each other.
        labels, held_out = self._labels(Omission.drawn)
        own = [] if held_out is None else [held_out._replace(scores=curve.probabilities(held_out.scores))]
        is_enough = held_out is not None and len(held_out.scores) >= min(_ENOUGH_ROWS, len(task.labeled))
        borrowed = [] if is_enough else _stand_in(task, labels)
        if not own and not borrowed:
            return LabelPrior.independent(labels.shape[1], rules)
        probabilities, targets, groups = HeldOut.joined([*own, *borrowed])
        prior = LabelPrior.fit(probabilities, targets, rules, task.config.seed, curve.thresholds, groups)
        return dataclasses.replace(prior, stand_in=bool(borrowed))

    def precision_curves(self, curve: Calibration) -> PrecisionCurves | None:
        """Each class's precision at each threshold, or None if there are labels but no held-out scores."""
        labels, held_out = self._labels(lambda found: found.drawn(_PROMISED_ODDS))
        if held_out is None:
            return PrecisionCurves.unsupported(labels.shape[1]) if np.isnan(labels).all() else None
        answers = held_out.labels.round()
        if self.task.stand_ins is not None and self.fit.held_out is not None:  # They check nothing.
            answers[: len(self.task.labeled)][self.task.stand_ins[self.task.labeled]] = np.nan
        return precision.fit(curve.logits(self._unseen), curve.logits(held_out.scores), answers)

    def _labels(self, complete: Callable[[Omission], np.ndarray]) -> tuple[np.ndarray, HeldOut | None]:
        """The (n, c) labels as the method believes them; and, if there are any, held-out scores with their labels.

        `complete` gives the labels to use in place of lists that leave tags out.
        """
        task, fit = self.task, self.fit
        labels, rows = complete(self.omission) if self.omission else task.labels, task.labeled
        if (believed := fit.cleaned if fit.targets is None else fit.targets) is not None:
            labels = np.where(np.isnan(labels), np.nan, believed)
        held = [] if fit.held_out is None else [HeldOut(fit.held_out, labels[rows], task.groups_of(rows))]
        if task.val and self.trusts_val:
            answers = complete(self.val_omission) if self.val_omission else task.val[1]
            held.append(HeldOut(self._val_scores, answers, len(labels) + np.arange(len(answers))))
        return labels, HeldOut.joined(held) if held else None

    @functools.cached_property
    def _val_scores(self) -> np.ndarray:
        return self.task.score_val(self.fit.network, self.fit.variables)

    @functools.cached_property
    def _unseen(self) -> np.ndarray:
        """The scores of `_pool`, in which a labelled row's are held out if the method has those."""
        task, fit, scores = self.task, self.fit, self.scores[self._pool]
        if fit.held_out is not None:
            is_labeled = np.isin(self._pool, task.labeled)
            scores[is_labeled] = fit.held_out[np.searchsorted(task.labeled, self._pool[is_labeled])]
        return scores

    @functools.cached_property
    def _pool(self) -> np.ndarray:
        """Rows whose scores are like those of new rows: the unlabelled ones, if there are enough."""
        task = self.task
        rows = task.unlabeled_rows if len(task.unlabeled_rows) >= len(task.labeled) else np.arange(len(task.labels))
        return rows[:: math.ceil(len(rows) * task.labels.shape[1] / _CALIBRATION_CELLS)]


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
