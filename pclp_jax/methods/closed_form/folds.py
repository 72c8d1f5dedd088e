"""Cross-validation inside one fit: the folds, and how they choose among candidate models or blend them.

Everything is fitted once for each fold, without that fold's labels, and lastly with all labels. Arrays stack these
fits along their first axis.
"""

from collections.abc import Sequence

import numpy as np

from pclp_jax import metrics
from pclp_jax.data.dataset import is_labeled

# Every fit's scores are kept for a sample of the rows only, so memory stops growing with the data.
_SAMPLE_CELLS = 2**21
_FEWEST_SAMPLED = 2000

_CLEAR_GAIN = 0.05  # This gain in mean AP always counts: with few classes a standard error can excuse anything.
_RESAMPLES = 32
_VOTING_CELLS = 2**16  # A vote reads about this many labels.


class Folds:
    """Stratified folds of the labelled rows, and the sample of rows whose scores are kept.

    Attributes:
      labels: (n, c), the labels of all training rows.
      rows: the indices of the labelled rows.
      groups: a number for each of `rows`. Those that share one are in one fold.
      count: the number of folds.
      fits: the number of fits: one for each fold, and the last with all labels. With no label that is the only one.
      fold: the fold of each of `rows`.
      sample: the rising indices of s training rows: all of them, unless they are many.
      sample_labels: (s, c), the sample's labels.
      held_out_labels: (m, c), the labels of the sample's labelled rows.
      train_mask: (fits, s), whether a fit may use a sampled row's labels.
    """

    def __init__(
        self, labels: np.ndarray, count: int, most_rows: int, rng: np.random.Generator, groups: np.ndarray | None = None
    ) -> None:
        labeled = is_labeled(labels)
        self.labels, self.rows = labels, np.flatnonzero(labeled)
        distinct, self.groups = np.unique(self.rows if groups is None else groups[self.rows], return_inverse=True)
        positives = np.zeros((len(distinct), labels.shape[1]), bool)
        rows, columns = np.nonzero(labels[self.rows] == 1)
        positives[self.groups[rows], columns] = True
        self.count = min(count, len(distinct))
        self.fits = self.count + 1
        self.fold = _stratify(positives, self.count, rng)[self.groups]

        size = min(most_rows, max(_FEWEST_SAMPLED, _SAMPLE_CELLS // labels.shape[1]))
        unlabeled = np.flatnonzero(~labeled)
        from_labeled = rng.permutation(self.rows)[: max(size // 2, size - len(unlabeled))]
        self.sample = np.union1d(from_labeled, rng.permutation(unlabeled)[: size - len(from_labeled)])
        self.sample_labels = labels[self.sample]

        self._labeled = np.flatnonzero(labeled[self.sample])
        self._labeled_fold = self.fold[np.isin(self.rows, self.sample)]
        self.held_out_labels = self.sample_labels[self._labeled]
        self.train_mask = np.zeros((self.fits, len(self.sample)), bool)
        self.train_mask[:, self._labeled] = self._labeled_fold != np.arange(self.fits)[:, None]

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """Picks from (fits, s, c) `scores` the (m, c) out-of-fold ones of the sample's labelled rows."""
        return scores[self._labeled_fold, self._labeled]

    def select(self, held_out: Sequence[np.ndarray], errors: float) -> int:
        """Returns 0, unless another candidate gains clearly in mean AP, or by `errors` standard errors over classes."""
        labels = self.held_out_labels
        precisions = np.array([metrics.average_precision(labels, scores) for scores in held_out])
        gains = (precisions - precisions[0])[:, (labels == 1).sum(axis=0) >= 2]
        if not gains.size:
            return 0
        standard_error = gains.std(axis=1) / np.sqrt(gains.shape[1])
        return int(np.argmax(gains.mean(axis=1) - np.minimum(errors * standard_error, _CLEAR_GAIN)))

    def vote(self, held_out: Sequence[np.ndarray], margin: float) -> np.ndarray:
        """Returns each candidate's share of wins in mean AP, over Bayesian bootstraps of the rows (Rubin, 1981).

        To blend by these shares is bagged selection: a close contest gives a mixture instead of a coin's toss.

        Args:
          held_out: each candidate's (m, c) scores. The first is the default.
          margin: the default's head start, in mean AP.
        """
        labels = self.held_out_labels
        classes = np.flatnonzero(((labels == 1).sum(axis=0) >= 2) & (labels == 0).any(axis=0))
        if not len(classes):
            return np.eye(len(held_out))[0]
        classes = classes[:: 1 + labels[:, classes].size // _VOTING_CELLS]
        weights = np.random.default_rng(0).standard_exponential((len(labels), _RESAMPLES), np.float32)
        mean_ap = np.array([_weighted_map(labels[:, classes], scores[:, classes], weights) for scores in held_out])
        mean_ap[0] += margin
        return np.bincount(mean_ap.argmax(axis=0), minlength=len(held_out)) / _RESAMPLES


def _stratify(positives: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a fold for each row. Rows are dealt by their rarest label, so every fold has some of each class."""
    commonness = (positives.sum(axis=0) + rng.random(positives.shape[1])).astype(np.float32)
    rarest = np.where(positives, commonness, np.inf).min(axis=1)
    order = np.lexsort((rng.random(len(rarest)), rarest))
    return np.argsort(order) % max(count, 1)


def _weighted_map(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns the mean AP of (m, c) scores under each column of (m, resamples) sample weights."""
    order = np.argsort(-scores, axis=0)
    ranked = np.take_along_axis(labels, order, axis=0)[..., None]
    counted = weights[order] * ~np.isnan(ranked)
    hits = counted * (ranked == 1)
    precision = hits.cumsum(axis=0) / np.maximum(counted.cumsum(axis=0), 1e-12)
    return ((hits * precision).sum(axis=0) / hits.sum(axis=0)).mean(axis=0)
