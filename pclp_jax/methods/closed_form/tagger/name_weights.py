"""How far the labels let each class's name be trusted, against a read-out fitted to the labels themselves."""

import numpy as np
from scipy.special import logsumexp, softmax

# The name's possible shares of a class's score.
_SHARES = np.linspace(0, 1, 11, dtype=np.float32)
_USUAL_SHARE, _USUAL_SPREAD = 0.7, 0.35  # The normal prior on the share that all classes have in common.
_OWN_SPREAD = 0.2  # And on a class's distance from that.
_SLOPES = (1.0, 2.0, 4.0)  # From a standardised score to a logit. Each class and share gets the best one.
_MOST_ROWS = 2000


def _log_likelihood(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(c,): that each positive is picked out from among itself and the negatives, by a softmax of the (m, c) scores.

    Like AP, it is decided by the highest negatives, and it needs no threshold.
    """
    # A common class has more negatives near each positive than any score could tell apart, so they count as fewer.
    positives = np.maximum((labels == 1).sum(axis=0), 1)
    rivals = (np.exp(scores) * (labels == 0)).sum(axis=0) / positives
    return -(np.log1p(rivals * np.exp(-scores)) * (labels == 1)).sum(axis=0)


def name_shares(by_name: np.ndarray, by_labels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The posterior mean of each class's share, (c,), under a prior that draws the classes towards a common one.

    Args:
      by_name: (m, c), the names' standardised scores of the labelled rows.
      by_labels: (m, c), the held-out ones of the other read-out.
      labels: (m, c).
    """
    some = slice(None, None, 1 + len(labels) // _MOST_ROWS)

    def evidence(share: float) -> np.ndarray:
        scores = np.clip(share * by_name[some] + (1 - share) * by_labels[some], -10, 10)
        return np.max([_log_likelihood(slope * scores, labels[some]) for slope in _SLOPES], axis=0)

    own_given_common = -((_SHARES[:, None] - _SHARES) ** 2) / (2 * _OWN_SPREAD**2)
    own_given_common -= logsumexp(own_given_common, axis=1, keepdims=True)
    joint = own_given_common[..., None] + np.array([evidence(share) for share in _SHARES])  # (common, own, c)
    prior = -((_SHARES - _USUAL_SHARE) ** 2) / (2 * _USUAL_SPREAD**2)
    common = softmax(prior + logsumexp(joint, axis=1).sum(axis=1))
    return common @ (_SHARES @ softmax(joint, axis=1))
