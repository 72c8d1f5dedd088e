"""The SCM over any number of classes: one chain for each group of linked classes, and no edge between groups."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.special import expit, logit

from pclp_jax import _parallel, scm
from pclp_jax.scm import given_x

LARGEST = 32  # The most classes in a group. A row's work grows with their square, and only linearly with the groups.
_PAIRS_A_CLASS = 20  # Links are tried, strongest first, up to this many for each class.
_LEAST_VARIANCE = 0.05  # Keeps one row that has two rare classes from making the strongest link of all.
_LEAST_PROBABILITY = 1e-6  # Keeps logits finite.
_BLOCK = 128  # The rows that are searched at once, whose sets fit in the processor's cache.


class Group(NamedTuple):
    """A chain, and the columns of the label matrix that it is over, in its order."""

    columns: np.ndarray
    chain: scm.Chain


def logits_of(probabilities: np.ndarray) -> np.ndarray:
    """Returns finite float32 logits."""
    return logit(np.clip(np.asarray(probabilities, float), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)).astype("f4")


def link(num_classes: int, pairs: Iterable[tuple[int, int]]) -> list[np.ndarray]:
    """Returns the sets of two or more columns that `pairs` join, in turn, as long as a set stays within `LARGEST`."""
    sets = DisjointSet(range(num_classes))
    for first, second in pairs:
        if sets.subset_size(first) + sets.subset_size(second) <= LARGEST:
            sets.merge(first, second)
    return [np.array(sorted(members)) for members in sets.subsets() if len(members) > 1]


def arrange(logits: np.ndarray, labels: np.ndarray, ruled: Iterable[tuple[int, int]]) -> list[np.ndarray]:
    """Returns the columns of each group, commonest class first, for held-out `logits` and `labels` (n, c).

    A few classes are one group. More are linked by the pairs that rules name, then by correlated residuals.
    """
    num_classes = labels.shape[1]
    pairs = ((0, j) for j in range(num_classes)) if num_classes <= LARGEST else [*ruled, *_correlated(logits, labels)]
    positives = np.nansum(labels, axis=0)
    return [columns[np.argsort(-positives[columns], kind="stable")] for columns in link(num_classes, pairs)]


def _correlated(logits: np.ndarray, labels: np.ndarray) -> list[tuple[int, int]]:
    """Returns the pairs whose residuals go together by more than chance, the strongest first."""
    probabilities, known = expit(logits), ~np.isnan(labels)
    residuals = np.where(known, labels - probabilities, 0)
    variances = known * probabilities * (1 - probabilities)
    z_scores = np.triu(np.abs(residuals.T @ residuals) / np.sqrt(variances.T @ variances + _LEAST_VARIANCE), 1)
    num_classes = labels.shape[1]
    by_chance = np.sqrt(2 * np.log(num_classes))  # About the largest of a class's z-scores, were it linked to none.
    first, second = np.nonzero(z_scores > by_chance)
    strongest = np.argsort(-z_scores[first, second], kind="stable")[: _PAIRS_A_CLASS * num_classes]
    return list(zip(first[strongest].tolist(), second[strongest].tolist(), strict=True))


def fit(arranged: list[np.ndarray], logits: np.ndarray, labels: np.ndarray, shrinkage: float) -> tuple[Group, ...]:
    """Fits a chain to each list of columns. The other arguments are those of `scm.fit_given_x`."""
    return tuple(Group(each, scm.fit_given_x(logits[:, each], labels[:, each], shrinkage)) for each in arranged)


def log_prob(groups: Iterable[Group], logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns the (n,) log-probability of each row of `labels`. A class in no group is independent."""
    given_parents = logits.copy()
    for columns, chain in groups:
        given_parents[:, columns] = given_x.logits_given_parents(chain, logits[:, columns], labels[:, columns])
    return given_x.log_likelihood(given_parents, labels)


def blocks(wanted: np.ndarray, columns: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Yields indices into an (n, c) array, for these columns of a few of the `wanted` (n,) rows at a time."""
    rows = np.flatnonzero(wanted)
    return (np.ix_(rows[block], columns) for block in _parallel.blocks(len(rows), _BLOCK))
