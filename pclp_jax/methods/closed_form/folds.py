"""Cross-validation inside one fit: the folds, and how they choose between alternatives or blend them.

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

_CLEAR_GAIN = 0.05  # In mean AP. With few classes the standard error can be so wide that it excuses anything.
_RESAMPLES = 32
_VOTING_CELLS = 2**16  # A vote reads about this many labels.


class Folds:
    """The labelled rows dealt into folds, and the sample of rows whose scores are kept.

    Attributes:
      labels: (n, c), of all training rows.
      rows: the indices of the labelled rows.
      groups: a number for each of `rows`. Those that share one are in one fold.
      count: the number of folds. There is one more fit, and with no label it is the only one.
      fold: the fold of each of `rows`.
      sample: rising indices of s rows. It is all of them, unless they are many.
      given: (s, c), the sample's labels.
      seen: (fits, s), whether a fit may use a sampled row's labels.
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
        self.fold = _deal(positives, self.count, rng)[self.groups]

        size = min(most_rows, max(_FEWEST_SAMPLED, _SAMPLE_CELLS // labels.shape[1]))
        unlabeled = np.flatnonzero(~labeled)
        from_labeled = rng.permutation(self.rows)[: max(size // 2, size - len(unlabeled))]
        self.sample = np.union1d(from_labeled, rng.permutation(unlabeled)[: size - len(from_labeled)])
        self.given = labels[self.sample]

        self._places = np.flatnonzero(labeled[self.sample])
        self._their_fold = self.fold[np.isin(self.rows, self.sample)]
        self.seen = np.zeros((self.fits, len(self.sample)), bool)
        self.seen[:, self._places] = self._their_fold != np.arange(self.fits)[:, None]

    @property
    def fits(self) -> int:
        """One for each fold, and the last."""
        return self.count + 1

    @property
    def held_labels(self) -> np.ndarray:
        """(m, c), the labels of the sample's labelled rows."""
        return self.given[self._places]

    def held_out(self, scores: np.ndarray) -> np.ndarray:
        """From `scores`, (fits, s, c), each of those rows' by the fit that did not see its labels: (m, c)."""
        return scores[self._their_fold, self._places]

    def choose(self, held_out: Sequence[np.ndarray], errors: float) -> int:
        """0, unless another alternative's mean AP is higher by that many standard errors over classes, or clearly."""
        labels = self.held_labels
        precisions = np.array([metrics.average_precision(labels, scores) for scores in held_out])
        gains = (precisions - precisions[0])[:, (labels == 1).sum(axis=0) >= 2]
        if not gains.size:
            return 0
        standard_error = gains.std(axis=1) / np.sqrt(gains.shape[1])
        return int(np.argmax(gains.mean(axis=1) - np.minimum(errors * standard_error, _CLEAR_GAIN)))

    def vote(self, held_out: Sequence[np.ndarray], margin: float) -> np.ndarray:
        """Each alternative's share of wins in mean AP, over Bayesian bootstraps of the rows (Rubin, 1981).

        To blend by these shares is bagged selection: a close contest gives a mixture instead of a coin's toss.

        Args:
          held_out: each alternative's (m, c) scores. The first is the default.
          margin: the default's head start, in mean AP.
        """
        labels = self.held_labels
        judged = np.flatnonzero(((labels == 1).sum(axis=0) >= 2) & (labels == 0).any(axis=0))
        if not len(judged):
            return np.eye(len(held_out))[0]
        judged = judged[:: 1 + labels[:, judged].size // _VOTING_CELLS]
        weights = np.random.default_rng(0).standard_exponential((len(labels), _RESAMPLES), np.float32)
        merit = np.array([_weighted_map(labels[:, judged], scores[:, judged], weights) for scores in held_out])
        merit[0] += margin
        return np.bincount(merit.argmax(axis=0), minlength=len(held_out)) / _RESAMPLES


def _deal(positives: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A fold for each row. Rows are dealt in the order of their rarest label, so every fold has some of each class."""
    commonness = (positives.sum(axis=0) + rng.random(positives.shape[1])).astype(np.float32)
    rarest = np.where(positives, commonness, np.inf).min(axis=1)
    order = np.lexsort((rng.random(len(rarest)), rarest))
    return np.argsort(order) % max(count, 1)


def _weighted_map(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean AP of (m, c) scores under each column of (m, resamples) row weights."""
    order = np.argsort(-scores, axis=0)
    ranked = np.take_along_axis(labels, order, axis=0)[..., None]
    counted = weights[order] * ~np.isnan(ranked)
    hits = counted * (ranked == 1)
    precision = hits.cumsum(axis=0) / np.maximum(counted.cumsum(axis=0), 1e-12)
    return ((hits * precision).sum(axis=0) / hits.sum(axis=0)).mean(axis=0)
