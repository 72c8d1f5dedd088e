"""Classes whose answers were picked for being likely yeses, as when a person confirms a new tag's best guesses.

Such answers show what the class looks like, and not what the rest looks like: fitted as they are, eighteen yeses and
one no put the tag on nearly everything. So some of the rows that are least like the yeses stand in for the noes. They
are the "reliable negatives" of positive-unlabelled learning (Liu et al., 2003).
"""

from typing import Any

import numpy as np

from pclp_jax.numerics.similarity import CosineSimilarity, subsample

_POOL = 2000  # The unanswered rows that are compared with the yeses.
_FEWEST_YESES, _MOST_ANSWERS = 3, 300
_NOES_A_YES = 2  # With more noes than this, the answers show the rest well enough.
_SHARED_ROWS = 0.5  # Classes that share more of their answered rows were answered together, and not picked.
# The answered rows must outrank the others in likeness to the yeses: by this AUC, and by this many standard errors.
_LEAST_AUC, _DEVIATIONS = 0.7, 3.0
# The stand-ins are drawn from this share of the unanswered rows. It was set on training rows of three picture sets.
_UNLIKE_SHARE, _STAND_INS = 0.25, 100


def stand_in_noes(features: Any, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns an (n, c) mask of unknown entries to be fitted as noes. A class that was not picked has none.

    Args:
      features: (n, d), dense or sparse.
      labels: (n, c) of 1, 0 and NaN.
      groups: (n,) numbers, which copies of a row share.
    """
    known, chosen = ~np.isnan(labels), np.zeros(labels.shape, bool)
    yeses, answers = (labels == 1).sum(axis=0), known.sum(axis=0)
    is_lopsided = (yeses >= _FEWEST_YESES) & (answers - yeses <= _NOES_A_YES * yeses)
    for column in np.flatnonzero(is_lopsided & (answers <= min(_MOST_ANSWERS, len(labels) // 2))).tolist():
        if _is_answered_alone(known, column):
            chosen[_unlike_rows(features, labels[:, column], groups), column] = True
    return chosen


def _is_answered_alone(known: np.ndarray, column: int) -> bool:
    shared = known[known[:, column]].sum(axis=0)
    overlap = shared / (known.sum(axis=0) + shared[column] - shared)
    return not (np.delete(overlap, column) > _SHARED_ROWS).any()


def _unlike_rows(features: Any, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Returns the stand-ins for one class's (n,) labels, or none if its answers look like a fair sample."""
    rng, yeses = np.random.default_rng(0), np.flatnonzero(labels == 1)
    answered, others = np.flatnonzero(~np.isnan(labels)), subsample(np.flatnonzero(np.isnan(labels)), _POOL, rng)
    similarity = CosineSimilarity.fit(features, np.concatenate([answered, others]))

    def likeness(rows: np.ndarray) -> np.ndarray:
        is_other = groups[rows, None] != groups[yeses]
        return (similarity.cosines(rows, yeses) * is_other).sum(axis=1) / np.maximum(is_other.sum(axis=1), 1)

    of_others = likeness(others)
    auc = (likeness(answered)[:, None] > of_others).mean()
    standard_error = np.sqrt((1 / len(answered) + 1 / len(others)) / 12)
    if auc < max(_LEAST_AUC, 0.5 + _DEVIATIONS * standard_error):
        return others[:0]
    return subsample(others[of_others <= np.quantile(of_others, _UNLIKE_SHARE)], _STAND_INS, rng)
