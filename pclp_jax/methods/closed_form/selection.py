"""The steps that `pclp_direct` and `tagger` share: soft labels, the prior, the folds' decisions, and the result."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit

from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.baselines import supervised
from pclp_jax.methods.closed_form import affine_prior, readouts
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.readouts import Readout
from pclp_jax.methods.closed_form.spaces import PcaSpace
from pclp_jax.nets.heads import Head
from pclp_jax.numerics import calibration, linear

MOST_PICTURES = 10_000  # In the folds' sample, whose patches are in memory: 50 kB each from DINOv2-small.
_STRENGTHS = (0.25, 1.0, 4.0, 16.0)  # Of the prior, against the evidence of the scores.


@dataclasses.dataclass
class ModelSelection:
    """One fit under way. `chosen` records what the folds decided."""

    task: Task
    folds: Folds
    chosen: dict[str, Any] = dataclasses.field(default_factory=dict)

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """Label-free work on the folds' sample. A session keeps it for as long as the sample stays the same."""
        kept = self.task.once("work on the sample", dict)
        if not np.array_equal(kept.get("sample", ()), self.folds.sample):
            kept.clear()
            kept["sample"] = self.folds.sample
        if name not in kept:
            kept[name] = compute()
        return kept[name]

    def ridge(self, x: Any) -> tuple[Readout, linear.RidgeFit]:
        """Plain ridge regression on the labelled ones of the training rows `x`, and its last fit."""
        kernels, last = readouts.ridges(x[self.folds.rows], linear.column_means(x), self.folds)
        return readouts.of_kernels(x[self.folds.sample], kernels), last

    def ridge_in(self, space: PcaSpace, x: Any) -> Readout:
        """The same in the coordinates of `space`, which the unlabelled rows have shaped."""
        weights, _ = readouts.ridges(space.basis.project(x[self.folds.rows]), np.zeros_like(space.z[0]), self.folds)
        return space.readout(weights)

    def pick(self, name: str, parts: Sequence[Readout], options: Mapping[str, Sequence[float]]) -> Readout:
        """The blend of `parts` that the folds choose. An option has a weight for each. The first is the default."""
        self.chosen[name] = list(options)[self.folds.choose(self._held_out(parts, options), errors=1)]
        return readouts.blend(parts, options[self.chosen[name]])

    def vote(
        self, name: str, parts: Sequence[Readout], options: Mapping[str, Sequence[float]], margin: float
    ) -> Readout:
        """As `pick`, but the options are themselves blended, by their shares of `Folds.vote`."""
        shares = self.folds.vote(self._held_out(parts, options), margin)
        self.chosen[name] = {option: round(share, 2) for option, share in zip(options, shares.tolist(), strict=True)}
        weights = np.array(list(options.values()), float)
        return readouts.blend(parts, shares @ (weights / weights.sum(axis=1, keepdims=True)))

    def _held_out(self, parts: Sequence[Readout], options: Mapping[str, Sequence[float]]) -> list[np.ndarray]:
        held = np.stack([self.folds.held_out(part.scores) for part in parts], axis=-1)
        return [held @ np.array(weights, np.float32) for weights in options.values()]

    @functools.cached_property
    def _correlations(self) -> np.ndarray | None:
        classes = self.task.labels.shape[1]
        if self.task.config.prior != "scm" or classes > affine_prior.MOST_CLASSES or self.folds.count < 2:
            return None
        return affine_prior.correlations(self.folds)

    @functools.cached_property
    def _modes(self) -> dict[float, np.ndarray]:
        assert self._correlations is not None
        precisions = np.linalg.inv(self._correlations)
        return {strength: affine_prior.posterior_mode(precisions, strength) for strength in _STRENGTHS}

    def with_prior(self, name: str, readout: Readout, errors: float) -> Readout:
        """Moves the scores to their posterior mode under the SCM prior, if that gains `errors` standard errors."""
        if self._correlations is None:
            return readout
        scores_only = Readout(readout.scores, {"bias": readout.outer["bias"]})
        held_out = [self.folds.held_out(readout.scores)]
        held_out += [
            self.folds.held_out(scores_only.mixed(mode).standardized().scores) for mode in self._modes.values()
        ]
        strength = self.chosen[name] = (0.0, *_STRENGTHS)[self.folds.choose(held_out, errors)]
        return readout.mixed(self._modes[strength]).standardized() if strength else readout

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """(fits, c): each class's share of positives among the labels that each fit may see."""
        seen = (self.folds.rows[self.folds.fold != fit] for fit in range(self.folds.fits))
        return np.stack([calibration.frequency(self.task.labels[rows], self.task.weights[rows]) for rows in seen])

    def soft_labels(self, logits: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """(fits, s, c): the labels that a fit may see, and elsewhere the probabilities of `logits`.

        Either prior, `scm` or `factorized`, holds each class to its frequency, of (fits, c).
        """
        soft = np.empty_like(logits)
        for fit, (scores, frequency) in enumerate(zip(logits, frequencies, strict=True)):
            unheld = self.task.config.prior == "none"
            shift = logit(frequency) if unheld else calibration.match_frequency(scores, frequency)
            soft[fit] = expit(scores + shift.astype(np.float32))
            known = self.folds.seen[fit, :, None] & ~np.isnan(self.folds.given)
            np.copyto(soft[fit], self.folds.given, where=known)
        return soft

    def result(self, best: Readout, head: Head, ridge: linear.RidgeFit | None = None) -> FitResult:
        """`best` as served by `head`, with `ridge` for its baseline."""
        task, folds = self.task, self.folds
        network, statistics = task.network.clone(head=head), task.scaled[0]

        def variables(fit: int) -> dict[str, Any]:
            return {"params": {"head": best.params(fit)}, "scaling": statistics}

        held_out = np.empty((len(folds.rows), head.classes), np.float32)
        sampled = np.isin(folds.rows, folds.sample)
        held_out[sampled] = folds.held_out(best.scores)
        for fold in np.unique(folds.fold[~sampled]):
            rest = ~sampled & (folds.fold == fold)
            held_out[rest] = task.score(network, variables(fold), folds.rows[rest])

        return FitResult(
            network,
            variables(-1),
            "raw",
            held_out if len(held_out) else None,
            details={} if self._correlations is None else affine_prior.details(self._correlations[-1], task.rng(3)),
            chosen=self.chosen,
            scores=best.scores[-1].copy() if len(folds.sample) == len(task.labels) else None,
            baseline=None if ridge is None else supervised.ridge_result(task, ridge),
        )
