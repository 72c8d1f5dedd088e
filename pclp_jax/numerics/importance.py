"""Importance weights for labelled rows that were chosen rather than drawn at random.

A table does not say how its labelled rows were picked, so they are put to a test. If they cover the pool about as a
random sample of their size would, each weighs 1. Otherwise each weighs the share of the pool that is nearest to it.
"""

from typing import Any

import numpy as np

from pclp_jax.numerics.similarity import CosineSimilarity, subsample

# The rows of the pool that are shared out, and that random samples are drawn from.
_POOL = 2000
# With more labelled rows each would get too few of those for its share to mean anything. With fewer, so would the test.
_MOST_LABELED = 1000
_FEWEST_LABELED = 8
# The test: how many random samples are drawn, and how many of their standard deviations mark a choice.
_DRAWS = 30
_DEVIATIONS = 3.5
# Classes that are known on different rows each need weights of their own. Past this many patterns, all take the rows'.
_MOST_PATTERNS = 40


def entry_weights(features: Any, labels: np.ndarray) -> np.ndarray:
    """Returns the importance weights: how much of the pool each known label stands for.

    Args:
      features: (n, d), dense or sparse, for the whole pool.
      labels: (n, c) of 1, 0 and NaN.

    Returns:
      (n, c), read-only. In each class the known entries' weights have a mean of 1. Unknown entries weigh 1.
    """
    known = ~np.isnan(labels)
    labeled = np.flatnonzero(known.any(axis=1))
    if not _FEWEST_LABELED <= len(labeled) <= _MOST_LABELED or known.all():
        return np.broadcast_to(np.float32(1), labels.shape)

    rng = np.random.default_rng(0)
    pool = subsample(np.arange(len(labels)), _POOL, rng)
    similarity = CosineSimilarity.fit(features, pool)
    to_labeled, to_pool = similarity.cosines(labeled, pool), similarity.cosines(pool, pool)
    patterns, pattern_of = np.unique(known[labeled].T, axis=0, return_inverse=True)
    if len(patterns) > _MOST_PATTERNS:
        patterns, pattern_of = np.ones((1, len(labeled)), bool), np.zeros_like(pattern_of)

    weights = None
    for number, pattern in enumerate(patterns):
        rows = labeled[pattern]
        if _is_biased_sample(to_labeled[pattern], np.isin(pool, rows), to_pool, rng):
            weights = np.ones(labels.shape, np.float32) if weights is None else weights
            weights[np.ix_(rows, pattern_of == number)] = _voronoi_weights(to_labeled[pattern])[:, None]
    return np.broadcast_to(np.float32(1) if weights is None else weights, labels.shape)


def _is_biased_sample(to_rows: np.ndarray, is_own: np.ndarray, to_pool: np.ndarray, rng: np.random.Generator) -> bool:
    """Whether some rows cover the rest of the pool clearly better, or worse, than random ones do.

    Args:
      to_rows: (m, s) cosines from the rows to the pool's sample.
      is_own: (s,), which of the sample are among the rows.
      to_pool: (s, s) cosines within the sample.
    """
    count, size = to_rows.shape
    if not _FEWEST_LABELED <= count <= size - _FEWEST_LABELED:
        return False
    by_chance = []
    for _ in range(_DRAWS):
        drawn, rest = np.split(rng.permutation(size), [count])
        by_chance.append(to_pool[drawn].max(axis=0)[rest].mean())
    seen = to_rows.max(axis=0)[~is_own].mean()
    return bool(abs(seen - np.mean(by_chance)) > _DEVIATIONS * np.std(by_chance, ddof=1) + 1e-6)


def _voronoi_weights(to_rows: np.ndarray) -> np.ndarray:
    """Returns (m,) weights of mean 1, by how many of the sample are nearest to each row, plus one so that none is 0."""
    counts = np.bincount(to_rows.argmax(axis=0), minlength=len(to_rows)) + 1
    return counts / counts.mean()
