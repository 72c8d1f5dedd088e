"""Whether lists of tags leave some out, how many of each class, and which. `listing` has the model."""

import dataclasses

import numpy as np
from scipy.special import expit, logit

from pclp_jax import _parallel
from pclp_jax.numerics import listing
from pclp_jax.numerics.listing import Lists

DOUBTS = (1 / 3, 1.0, 3.0)
"""The odds that a tag is missing may be off by these factors, since the omission is only weakly determined."""

# Classes that avoid each other also look like an omission, of up to a quarter of the tags in the development sets. So
# lists count as complete unless more is left out, or the evidence is strong. That is a log-density, over the best fit
# that leaves nothing out.
_LARGE, _SOME_EVIDENCE = 0.25, 2.0
_NOTABLE, _STRONG_EVIDENCE, _STRONG_EVIDENCE_A_ROW = 0.1, 20.0, 0.06
_FITTED_CELLS, _FEWEST_ROWS = 2**18, 2000  # A few numbers a class are fitted to about this much.


@dataclasses.dataclass(frozen=True)
class Omission:
    """Labels that leave tags out, and what they probably are in truth. The arrays are (n, c).

    Attributes:
      lists: the labels as they were given.
      truth: the labels, with each entry that a list left out at its probability. Other unknown ones are NaN.
      is_clear: whether the evidence is clear, so that complete lists would hardly look like this.
    """

    lists: Lists
    truth: np.ndarray
    is_clear: bool = True

    @property
    def stated(self) -> np.ndarray:
        """The labels that somebody gave, with NaN for all others."""
        return np.where(self.lists.left_out, np.float32(np.nan), self.truth)

    def left_out(self) -> tuple[np.ndarray, float]:
        """Returns the share of the true tags that no list named: by class, NaN for one in no list; and over all."""
        covered = self.lists.covered
        true, listed = np.nansum(self.truth * covered, axis=0, dtype=float), self.lists.listed.sum(axis=0)
        by_class = np.where(covered.any(axis=0), 1 - listed / np.maximum(true, 1e-9), np.nan)
        return by_class, float(1 - listed.sum() / true.sum())

    def drawn(self, factor: float = 1.0) -> np.ndarray:
        """Draws labels of 1, 0 and NaN from `truth`, with its odds times `factor`. The random numbers are fixed."""
        uniform = np.random.default_rng(0).random(self.truth.shape, np.float32)
        probabilities = expit(logit(self.truth) + np.float32(np.log(factor)))
        return np.where(np.isnan(self.truth), self.truth, uniform < probabilities)

    def with_posterior(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns (n, c) `probabilities`, but `truth` where a list left a class out, since that weighs the list too."""
        return np.where(self.lists.left_out, self.truth, probabilities)

    def without_noes(self, entries: np.ndarray) -> "Omission":
        """Returns the omission with the noes in an (n, c) mask unknown again."""
        lists = self.lists._replace(no=self.lists.no & ~entries)
        return Omission(lists, np.where(entries, np.float32(np.nan), self.truth), self.is_clear)

    def take(self, rows: np.ndarray | slice) -> "Omission":
        """Returns the omission of some rows."""
        return Omission(self.lists.take(rows), self.truth[rows], self.is_clear)


def estimate(scores: np.ndarray, labels: np.ndarray, from_list: np.ndarray, declared: bool) -> Omission:
    """Estimates what the lists leave out.

    Args:
      scores: (n, c), standardised by class, from fits that did not see the row's labels. Unlabelled rows' are not read.
      labels: (n, c) of 1, 0 and NaN.
      from_list: `Split.from_list`, with at least one list.
      declared: whether the lists are known to be incomplete.
    """
    lists, columns = Lists.of(labels, from_list), np.flatnonzero(from_list.any(axis=0))
    rows = np.flatnonzero(~np.isnan(labels[:, columns]).all(axis=1))
    size = max(_FEWEST_ROWS, _FITTED_CELLS // len(columns))

    def part(some: np.ndarray) -> tuple[np.ndarray, Lists]:
        return scores[np.ix_(some, columns)].astype(np.float32), lists.take(np.ix_(some, columns))

    sample = part(np.random.default_rng(0).permutation(rows)[:size])
    params, density = listing.fit(*sample)
    truth = labels.astype(np.float32)
    for block in _parallel.blocks(len(rows), size):
        entries = np.ix_(rows[block], columns)
        inferred = listing.infer(params, *part(rows[block])).truth.clip(0, 1)
        truth[entries] = np.where(lists.left_out[entries], inferred, labels[entries])
    found = Omission(lists, truth)
    if declared:
        return found
    if (overall := found.left_out()[1]) < _NOTABLE:
        return Omission(lists, truth, is_clear=False)
    strong = max(_STRONG_EVIDENCE, _STRONG_EVIDENCE_A_ROW * len(sample[0]))
    evidence = density - listing.fit(*sample, complete=True)[1]
    return Omission(lists, truth, is_clear=bool(evidence >= (_SOME_EVIDENCE if overall >= _LARGE else strong)))
