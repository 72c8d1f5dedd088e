"""A model of how people list tags, which is fitted to held-out scores and the lists alone.

The true labels y follow a logistic curve of each class's score. A person who writes a list names one true tag for
sure, chosen by the classes' salience, and each other one with the class's chance of a mention. Where lists are
complete, the share of listed examples rises to 1 with the score. Where they are not it levels off lower, and the more
so the more other classes an example has. That is what tells the two apart.

    P(y | x) = product of q_j^y_j (1 - q_j)^(1 - y_j), with the empty set reweighted;  q_j = sigmoid(a_j z_j + b_j)
    P(k is named first | y) = u_k / sum of u_j y_j

1 / sum of u_j y_j is the integral over t > 0 of the product of exp(-t u_j y_j). Given t the classes are independent,
so the sum over all y is an integral in one dimension.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit, log_expit, logit

from pclp_jax.numerics import platt

# The trapezoid rule on log t. Each node's weight is t itself.
_NODES = np.exp(np.arange(-5.5, 3, dtype=np.float32))
_TINY = 1e-30

# The normal priors were set on training rows of four picture sets and three tables.
_USUAL_LOG_SLOPE = np.log(3.0)
_VARIANCES = ((0.25, 0.08), (9.0, 1.0), (9.0, 0.5), (0.0, 0.1))  # Each (c,) parameter's: shared, and a class's own.
_EMPTY_VARIANCE, _WRITTEN_VARIANCE = 2.0, 9.0
_ALWAYS = 8.0  # The logit of a mention, in lists that are complete.


class Lists(NamedTuple):
    """What is known of each entry, as (n, c) masks. At most one is true for an entry, and with none it is unknown.

    Attributes:
      listed: a list names the class.
      left_out: a list does not, and nobody has said more.
      yes, no: a person has stated so. In a row with a list, such a yes is an omission that was found.
    """

    listed: np.ndarray
    left_out: np.ndarray
    yes: np.ndarray
    no: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, from_list: np.ndarray) -> "Lists":
        """Builds the masks from labels of 1, 0 and NaN, and `Split.from_list`."""
        ones, zeros = labels == 1, labels == 0
        return cls(ones & from_list, zeros & from_list, ones & ~from_list, zeros & ~from_list)

    @property
    def as_absent(self) -> np.ndarray:
        """The labels, with 0 for what a list left out."""
        return np.select([self.listed | self.yes, self.left_out | self.no], [1, 0], np.nan).astype(np.float32)

    @property
    def covered(self) -> np.ndarray:
        """The (n, c) mask of the entries that a list decided, whatever a person has stated since."""
        in_list = self.listed | self.left_out
        return (in_list | self.yes | self.no) & in_list.any(axis=1, keepdims=True) & in_list.any(axis=0)

    def take(self, index: Any) -> "Lists":
        """Returns the masks of the entries at a NumPy index."""
        return Lists(*(each[index] for each in self))


class ListingParams(NamedTuple):
    """The model's parameters. All but the last two are (c,).

    Attributes:
      log_slope, shift: the logistic curve from a standardised score to the probability of the true label.
      mention: the logit of the chance that a true tag other than the first is named.
      log_salience: how likely a true tag is to be the first.
      log_empty: the weight of having no class at all, against what independent classes give it.
      written: the logit of the chance that an example with some class has any of them named.
    """

    log_slope: np.ndarray
    shift: np.ndarray
    mention: np.ndarray
    log_salience: np.ndarray
    log_empty: np.ndarray
    written: np.ndarray


class Inference(NamedTuple):
    """The log-likelihood of some lists, its gradient, and (n, c) the probability that each label is truly 1."""

    log_likelihood: float
    gradient: ListingParams
    truth: np.ndarray


def infer(params: ListingParams, scores: np.ndarray, lists: Lists) -> Inference:
    """Evaluates the model on (n, c) standardised scores. Each derivative is a posterior count less its prior one."""
    rising = np.exp(params.log_slope).astype(np.float32) * scores
    logits = (rising + params.shift.astype(np.float32)).clip(-platt.SATURATED, platt.SATURATED)
    q, log_absent = expit(logits), log_expit(-logits)
    mention, salience = expit(params.mention), np.exp(params.log_salience)
    empty_weight, written = np.exp(params.log_empty), expit(params.written)
    present = lists.listed | lists.yes
    total = (logits * present + log_absent * (present | lists.no)).sum(dtype=float)

    log_none = log_absent.sum(axis=1, dtype=float)
    normaliser = -np.expm1(log_none) + empty_weight * np.exp(log_none)
    total -= np.log(normaliser).sum()
    expected = q / normaliser[:, None].astype(np.float32)
    truth = np.where(present | lists.no, present, expected)

    # Rows whose list names something.
    rows = lists.listed.any(axis=1)
    listed, left_out, found = lists.listed[rows], lists.left_out[rows], lists.yes[rows]
    unnamed = (q[rows] * left_out) * (expit(-params.mention) * np.exp(-_NODES[:, None, None] * salience)).astype("f")
    factors = np.where(left_out, np.exp(log_absent[rows]), 1) + unnamed
    by_node = np.log(factors).sum(axis=2) - _NODES[:, None] * (present[rows] @ salience) + np.log(_NODES)[:, None]
    peak = by_node.max(axis=0)
    nodes = np.exp(by_node - peak)
    total += (peak + np.log(nodes.sum(axis=0))).sum()
    nodes /= nodes.sum(axis=0)
    weights = np.array([nodes, nodes * _NODES[:, None]], np.float32)
    missing, missing_by_t = np.einsum("wtn,tnc->wnc", weights, unnamed / factors)
    first = listed * (salience / mention)
    total += np.log(first.sum(axis=1)).sum() + listed.sum(axis=0) @ log_expit(params.mention)
    total += found.sum(axis=0) @ log_expit(-params.mention) + rows.sum() * log_expit(params.written)
    first = (first / first.sum(axis=1, keepdims=True)).sum(axis=0)
    truth[rows] = np.where(left_out, missing, np.where(present[rows] | lists.no[rows], present[rows], q[rows]))
    by_mention = (listed.sum(axis=0) - first) * (1 - mention) - (found + missing).sum(axis=0) * mention
    by_salience = first - salience * (_NODES @ nodes @ present[rows] + missing_by_t.sum(axis=0))

    # The other rows: their list is empty, or they have none.
    unsettled, has_list = ~(present | lists.no)[~rows], lists.left_out[~rows].any(axis=1)
    log_none_left = np.where(present[~rows].any(axis=1), -np.inf, (log_absent[~rows] * unsettled).sum(1, dtype=float))
    silence = np.where(has_list, expit(-params.written), 1)
    as_empty = empty_weight * np.exp(log_none_left)
    either = as_empty - silence * np.expm1(log_none_left) + _TINY
    total += np.log(either).sum()
    truth[~rows] = np.where(unsettled, q[~rows] * (silence / either)[:, None], present[~rows])
    by_empty = (as_empty / either).sum() - (empty_weight * np.exp(log_none) / normaliser).sum()
    by_written = rows.sum() * (1 - written) - written * (1 - as_empty / either)[has_list].sum()

    by_logit = truth - expected
    by_slope, by_shift = (by_logit * rising).sum(axis=0, dtype=float), by_logit.sum(axis=0, dtype=float)
    return Inference(total, ListingParams(by_slope, by_shift, by_mention, by_salience, by_empty, by_written), truth)


def fit(scores: np.ndarray, lists: Lists, complete: bool = False) -> tuple[ListingParams, float]:
    """Returns the MAP parameters and their log-density. With `complete`, they must leave nothing out."""
    classes, present = scores.shape[1], (lists.listed | lists.yes).sum(axis=0)
    centre = np.zeros((4, classes))
    centre[0], centre[1] = _USUAL_LOG_SLOPE, logit((present + 0.5) / (np.sum(lists, axis=(0, 1)) + 1))
    # Each of the four parameters of a class is its centre, plus a part that all classes share, plus one of its own.
    variances = np.repeat(np.array(_VARIANCES), [1, classes], axis=1)
    if complete:
        centre[2], variances[2:] = _ALWAYS, 0
    variances = np.append(variances, [_EMPTY_VARIANCE, _WRITTEN_VARIANCE])
    # The unknowns are in units of about their posterior deviation, in which L-BFGS needs far fewer steps.
    information = np.append(np.tile(np.append(0.02 * present.sum(), 0.2 * present), 4), [10, 10])
    precisions = 1 / (1 + variances * information)
    units = np.sqrt(variances * precisions)

    def unpack(unknowns: np.ndarray) -> ListingParams:
        moved = unknowns * units
        parts = moved[:-2].reshape(4, -1)
        return ListingParams(*(centre + parts[:, :1] + parts[:, 1:]), *moved[-2:])

    def objective_and_gradient(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient, _ = infer(unpack(unknowns), scores, lists)
        by_own = np.array(gradient[:4])
        by_part = np.append(np.column_stack([by_own.sum(axis=1), by_own]), gradient[4:])
        pull = precisions * unknowns
        return unknowns @ pull / 2 - total, pull - by_part * units

    options = {"ftol": 1e-6, "maxiter": 150}
    start = np.zeros(len(units))
    best = scipy.optimize.minimize(objective_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(best.x), -best.fun
