"""Model selection inside one closed-form fit: the folds' choices among readouts, the prior, and the result."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pclp_jax.methods.base import FitResult, Task
from pclp_jax.methods.baselines import supervised
from pclp_jax.methods.closed_form import affine_prior
from pclp_jax.methods.closed_form.folds import Folds
from pclp_jax.methods.closed_form.readouts import Readout, blend
from pclp_jax.nets.heads import Head
from pclp_jax.numerics import calibration, linear

MOST_PICTURES = 10_000  # The limit on the folds' sample, whose patches are in memory: 50 kB each from DINOv2-small.
_STRENGTHS = (0.25, 1.0, 4.0, 16.0)  # The prior's candidate strengths, against the evidence of the scores.

T = TypeVar("T")
Candidates = Mapping[str, Sequence[float]]  # Named blends, each a weight for every term. The first is the default.


class ModelSelection:
    """One fit under way: its task, its `folds`, and in `chosen` what they have decided."""

    def __init__(self, task: Task, fold_count: int, most_rows: int) -> None:
        self.task = task
        self.folds = Folds(task.labels, fold_count, most_rows, task.rng(1), task.groups)
        self.chosen: dict[str, Any] = {}

    def cached(self, name: str, compute: Callable[[], T]) -> T:
        """Does label-free work on the folds' sample. A session keeps the result while the sample stays the same."""
        cache = self.task.once("work on the sample", dict)
        if not np.array_equal(cache.get("sample", ()), self.folds.sample):
            cache.clear()
            cache["sample"] = self.folds.sample
        if name not in cache:
            cache[name] = compute()
        return cache[name]

    @functools.cached_property
    def frequencies(self) -> np.ndarray:
        """The (fits, c) class frequencies among the labels that each fit may see."""
        seen = (self.folds.rows[self.folds.fold != fit] for fit in range(self.folds.fits))
        return np.stack([calibration.frequency(self.task.labels[rows], self.task.weights[rows]) for rows in seen])

    def select(self, name: str, terms: Sequence[Readout], candidates: Candidates) -> Readout:
        """Returns the blend of `terms` that `Folds.select` picks, and records the choice under `name`."""
        self.chosen[name] = list(candidates)[self.folds.select(self._held_out(terms, candidates), errors=1)]
        return blend(terms, candidates[self.chosen[name]])

    def vote(self, name: str, terms: Sequence[Readout], candidates: Candidates, margin: float) -> Readout:
        """Averages the candidate blends of `terms` by their shares of `Folds.vote`, and records those under `name`."""
        wins = self.folds.vote(self._held_out(terms, candidates), margin)
        self.chosen[name] = {each: round(share, 2) for each, share in zip(candidates, wins.tolist(), strict=True)}
        weights = np.array(list(candidates.values()), float)
        return blend(terms, wins @ (weights / weights.sum(axis=1, keepdims=True)))

    def _held_out(self, terms: Sequence[Readout], candidates: Candidates) -> list[np.ndarray]:
        held_out = np.stack([self.folds.held_out(term.scores) for term in terms], axis=-1)
        return [held_out @ np.array(weights, np.float32) for weights in candidates.values()]

    @functools.cached_property
    def _correlations(self) -> np.ndarray | None:
        """The (fits, c, c) correlations of the labels that each fit may see, or None if there is no SCM prior."""
        folds = self.folds
        if self.task.config.prior != "scm" or folds.labels.shape[1] > affine_prior.MOST_CLASSES or folds.count < 2:
            return None
        return np.stack([affine_prior.correlation(folds.sample_labels[rows]) for rows in folds.train_mask])

    def apply_prior(self, readout: Readout, errors: float) -> Readout:
        """Moves the scores to their posterior mode under the SCM prior, if that gains `errors` standard errors."""
        if self._correlations is None:
            return readout
        precisions = np.linalg.inv(self._correlations)
        modes = {strength: affine_prior.posterior_mode(precisions, strength) for strength in _STRENGTHS}
        scores_only = Readout(readout.scores, {"bias": readout.output["bias"]})
        moved = (self.folds.held_out(scores_only.mixed(mode).standardized().scores) for mode in modes.values())
        best = self.folds.select([self.folds.held_out(readout.scores), *moved], errors)
        strength = self.chosen["prior_strength"] = (0.0, *_STRENGTHS)[best]
        return readout.mixed(modes[strength]).standardized() if strength else readout

    def result(self, best: Readout, head: Head, ridge: linear.RidgeFit | None = None) -> FitResult:
        """Returns the fit in which `head` serves the readout `best`, with `ridge` as its baseline."""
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
