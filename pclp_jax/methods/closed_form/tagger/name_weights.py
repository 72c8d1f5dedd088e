"""How far the labels let each class's name be trusted, against a readout fitted to the labels themselves."""

import numpy as np
from scipy.special import logsumexp, softmax

_WEIGHTS = np.linspace(0, 1, 11, dtype=np.float32)  # The grid of a name's possible weights in its class's score.
_PRIOR_MEAN, _PRIOR_STD = 0.7, 0.35  # The normal prior on the weight that all classes have in common.
_CLASS_STD = 0.2  # The normal prior on a class's distance from that common weight.
_SLOPES = (1.0, 2.0, 4.0)  # These turn a standardised score into a logit. Each class and weight gets the best one.
_MOST_ROWS = 2000


def _log_likelihood(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the (c,) log-likelihood that a softmax of the (m, c) scores picks each positive over the negatives.

    Like AP, it is decided by the highest negatives, and it needs no threshold.
    """
    # A common class has more negatives near each positive than any score could tell apart, so they count as fewer.
    positives = np.maximum((labels == 1).sum(axis=0), 1)
    negatives = (np.exp(scores) * (labels == 0)).sum(axis=0) / positives
    return -(np.log1p(negatives * np.exp(-scores)) * (labels == 1)).sum(axis=0)


def fit(by_name: np.ndarray, by_labels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the (c,) posterior mean of each name's weight, under a hierarchical prior that pools the classes.

    Args:
      by_name: (m, c), the names' standardised scores of the labelled rows.
      by_labels: (m, c), their held-out scores from the readout that was fitted to labels.
      labels: (m, c), their labels.
    """
    rows = slice(None, None, 1 + len(labels) // _MOST_ROWS)

    def evidence(weight: float) -> np.ndarray:
        scores = np.clip(weight * by_name[rows] + (1 - weight) * by_labels[rows], -10, 10)
        return np.max([_log_likelihood(slope * scores, labels[rows]) for slope in _SLOPES], axis=0)

    own_given_common = -((_WEIGHTS[:, None] - _WEIGHTS) ** 2) / (2 * _CLASS_STD**2)
    own_given_common -= logsumexp(own_given_common, axis=1, keepdims=True)
    joint = own_given_common[..., None] + np.array([evidence(weight) for weight in _WEIGHTS])  # (common, own, c)
    prior = -((_WEIGHTS - _PRIOR_MEAN) ** 2) / (2 * _PRIOR_STD**2)
    common = softmax(prior + logsumexp(joint, axis=1).sum(axis=1))
    return common @ (_WEIGHTS @ softmax(joint, axis=1))
