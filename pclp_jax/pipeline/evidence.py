"""What the labels say of a finished fit's scores: its calibration, its label prior, and the precision it can keep."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from pclp_jax.joint import Constraints, LabelPrior
from pclp_jax.numerics import calibration, precision
from pclp_jax.numerics.calibration import Calibration
from pclp_jax.numerics.omission import Omission
from pclp_jax.numerics.precision import PrecisionCurves
from pclp_jax.pipeline.incomplete import Fitted
from pclp_jax.pipeline.label_prior import HeldOut, fit_prior

# Calibration fits three numbers a class, and needs no more scores than this.
_CALIBRATION_CELLS = 2**24
_PROMISED_ODDS = 0.03  # A promised precision counts a tag that was left out at this share of its estimated odds.

# Gives the (n, c) labels to use in place of lists that leave tags out.
Completion = Callable[[Omission], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """A method's fit, and its (n, c) `scores` on the training rows.

    `trusts_val` is False if the validation labels are candidates. Those overstate every class, and calibrate nothing.
    """

    fitted: Fitted
    scores: np.ndarray
    trusts_val: bool

    def calibration(self) -> Calibration:
        """The curves from scores to probabilities, with the thresholds. A method's own calibration comes first."""
        task, fit = self.fitted.task, self.fitted.fit
        labels, held_out = self._labels(lambda found: found.truth)
        if self.fitted.omission is None and fit.calibration:
            return fit.calibration
        if held_out and fit.recalibrate and (stated := self._labels(lambda found: found.stated)[1]):
            return fit.recalibrate(held_out.scores, held_out.labels, stated.labels)
        answered = None if held_out is None else (held_out.scores, held_out.labels)
        pool = self._unseen if self.fitted.omission else self.scores[self._pool]
        curve = calibration.calibrate(pool, labels, fit.link, answered, task.weights)
        # An inferred label is never quite 0, and is no reason to predict a class that nobody has named.
        is_named = ((self.fitted.omission.stated if self.fitted.omission else labels) > 0).any(axis=0)
        return curve._replace(thresholds=np.where(is_named, curve.thresholds, 1))

    def prior(self, curve: Calibration, rules: Constraints) -> LabelPrior:
        """The model's label prior. Omitted tags are drawn, or lists would teach it that tags avoid each other."""
        return fit_prior(self.fitted.task, *self._labels(Omission.drawn), curve, rules)

    def precision_curves(self, curve: Calibration) -> PrecisionCurves | None:
        """Each class's precision at each threshold, or None if there are labels but no held-out scores."""
        labels, held_out = self._labels(lambda found: found.drawn(_PROMISED_ODDS))
        if held_out is None:
            return PrecisionCurves.unsupported(labels.shape[1]) if np.isnan(labels).all() else None
        return precision.fit(curve.logits(self._unseen), curve.logits(held_out.scores), held_out.labels.round())

    def _labels(self, complete: Completion) -> tuple[np.ndarray, HeldOut | None]:
        """The (n, c) labels as the method believes them; and, if there are any, held-out scores with their labels."""
        task, fit, found, val_found, _ = self.fitted
        labels, rows = complete(found) if found else task.labels, task.labeled
        if (believed := fit.cleaned if fit.targets is None else fit.targets) is not None:
            labels = np.where(np.isnan(labels), np.nan, believed)
        held = [] if fit.held_out is None else [HeldOut(fit.held_out, labels[rows], task.groups_of(rows))]
        if task.val and self.trusts_val:
            answers = complete(val_found) if val_found else task.val[1]
            held.append(HeldOut(self._val_scores, answers, len(labels) + np.arange(len(answers))))
        return labels, HeldOut.joined(held) if held else None

    @functools.cached_property
    def _val_scores(self) -> np.ndarray:
        return self.fitted.task.score_val(self.fitted.fit.network, self.fitted.fit.variables)

    @functools.cached_property
    def _unseen(self) -> np.ndarray:
        """The scores of `_pool`, in which a labelled row's are held out if the method has those."""
        task, fit, scores = self.fitted.task, self.fitted.fit, self.scores[self._pool]
        if fit.held_out is not None:
            is_labeled = np.isin(self._pool, task.labeled)
            scores[is_labeled] = fit.held_out[np.searchsorted(task.labeled, self._pool[is_labeled])]
        return scores

    @functools.cached_property
    def _pool(self) -> np.ndarray:
        """Rows whose scores are like those of new rows: the unlabelled ones, if there are enough."""
        task = self.fitted.task
        rows = task.unlabeled_rows if len(task.unlabeled_rows) >= len(task.labeled) else np.arange(len(task.labels))
        return rows[:: math.ceil(len(rows) * task.labels.shape[1] / _CALIBRATION_CELLS)]
