"""Label noise: which of the given labels may well be wrong.

That a model disagrees with a label says little: with few labels it is the model that is usually wrong. So the given
labels are taken to be true ones, drawn from a logistic curve of the held-out probability and then flipped at two
rates: a tag given by mistake, and a tag left out. The rates are fitted with the curves. Where the labels are clean
they come out near 0, and little is listed.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from pclp_jax.numerics import calibration, platt

# The constants were set on training rows of three picture sets, clean and with 3% of their entries flipped.
# F1 peaks at a threshold of half its own value (Lipton et al., 2014), and the list's is about two thirds.
LISTED_FROM = 1 / 3
# Probabilities that were calibrated on the given labels are flattened by their noise, so the true curve is steeper.
_SHARPENING = 1.6
_PRIOR = platt.CurvePrior(own_log_slope=0.02, own_shift=0.3, shared_log_slope=0.02, shared_shift=1.0)
# The prior on the common rate is one flip in this many entries. Each of the two rates is drawn towards the common
# one as if by that many more.
_ENTRIES_PER_FLIP, _ENTRIES_AT_COMMON_RATE = 50, 300
# Nobody is taken to be more careful than this, or a lone slip among clean labels would never be listed.
_LOWEST_ADDED = 0.005
# Overlooking a tag is far easier. At least this many a row are taken to be, which bounds the false alarms a row alike
# whether rows have few tags or many.
_OVERLOOKED_A_ROW = 0.12
# A label is judged only among this many of its value in its class: the fit that held it out must have seen some.
FEWEST_ALIKE = 3
# Expectation-maximisation: fits of the curves, and after each the cheap updates of the rates.
_CURVE_FITS, _RATE_UPDATES = 4, 10


class _Rates(NamedTuple):
    """How often an absent tag is given, and how often a present one is not."""

    added: float
    left_out: float


def doubts(held_out: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the (n, c) probability that each given label is wrong, and 0 where it is unknown.

    Args:
      held_out: (n, c) probabilities from fits that did not see the row's labels.
      labels: (n, c) of 1, 0 and NaN.
    """
    logits = logit(held_out.astype(np.float64)).clip(-platt.SATURATED, platt.SATURATED)
    logits = (_SHARPENING * logits).astype(np.float32)
    sample_logits, sample = calibration.thinned(logits), calibration.thinned(labels)
    rates = _Rates(1 / _ENTRIES_PER_FLIP, 1 / _ENTRIES_PER_FLIP)
    for _ in range(_CURVE_FITS):
        slope, shift = np.array(platt.fit(sample_logits, _noisy_log_loss(sample, rates), _PRIOR), np.float32)
        true = expit(slope * sample_logits + shift)
        for _ in range(_RATE_UPDATES):
            rates = _updated_rates(_chance_flipped(true, sample, rates), sample)

    alike = np.where(labels == 1, (labels == 1).sum(axis=0), (labels == 0).sum(axis=0))
    judged = ~np.isnan(labels) & (alike >= FEWEST_ALIKE)
    return np.where(judged, _chance_flipped(expit(slope * logits + shift), labels, rates), 0)


def listed(doubt: np.ndarray, least: float = LISTED_FROM, most: int = 1000) -> list[tuple[int, int]]:
    """Returns the (row, column) of up to `most` entries of (n, c) `doubt` that are above `least`, the highest first."""
    rows, columns = np.nonzero(doubt > least)
    order = np.argsort(-doubt[rows, columns], kind="stable")[:most]
    return [(int(rows[i]), int(columns[i])) for i in order]


def _noisy_log_loss(labels: np.ndarray, rates: _Rates) -> platt.Loss:
    """Returns the negative log-likelihood of the given labels, as a function of the true labels' logits."""
    is_yes, is_no, kept = labels == 1, labels == 0, 1 - rates.added - rates.left_out

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        true = expit(logits)
        given = rates.added + kept * true
        total = -(is_yes * np.log(given) + is_no * np.log1p(-given)).sum(dtype=float)
        by_given = is_no / (1 - given) - is_yes / given
        return total, by_given * kept * true * (1 - true)

    return loss


def _chance_flipped(true: np.ndarray, labels: np.ndarray, rates: _Rates) -> np.ndarray:
    """Returns the probability that each label was flipped, by Bayes' rule from the probability that it is truly 1."""
    flipped = np.where(labels == 1, (1 - true) * rates.added, true * rates.left_out)
    kept = np.where(labels == 1, true * (1 - rates.left_out), (1 - true) * (1 - rates.added))
    return flipped / (flipped + kept)


def _updated_rates(flipped: np.ndarray, labels: np.ndarray) -> _Rates:
    """Each rate is its expected flips over the entries that it could have flipped, under the prior."""
    yes, no = flipped[labels == 1], flipped[labels == 0]
    added, left_out = yes.sum(dtype=float), no.sum(dtype=float)
    truly_absent, truly_present = len(no) - left_out + added, len(yes) - added + left_out
    common = (added + left_out + 1) / (len(yes) + len(no) + _ENTRIES_PER_FLIP)

    def rate(flips: float, entries: float) -> float:
        return float(flips + _ENTRIES_AT_COMMON_RATE * common) / (entries + _ENTRIES_AT_COMMON_RATE)

    overlooked = _OVERLOOKED_A_ROW / max(1, len(yes) / len(labels))
    return _Rates(max(_LOWEST_ADDED, rate(added, truly_absent)), max(overlooked, rate(left_out, truly_present)))
