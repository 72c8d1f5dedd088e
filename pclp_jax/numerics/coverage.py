"""Which rows to label next: those that stand for many rows that no label stands for yet.

This is uncertainty herding (Bae, Oliveira and Sutherland, ICLR 2025). With k a Gaussian kernel on unit vectors, and
covered(n) the largest k(n, x) over the labelled rows x, it greedily adds the row x with the largest

    sum over n of U(n) max(k(n, x) - covered(n), 0),

where U(n) is the model's uncertainty about row n, or 1 where there is no model.
"""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import entr

from pclp_jax import _parallel
from pclp_jax.errors import UserError
from pclp_jax.numerics.similarity import CosineSimilarity, subsample

# A larger pool is judged by a random sample of this size, whose kernel takes 36 MB.
_SAMPLE = 3000
# One sample gives at most this many rows. Past a small share of it, a row would mostly stand for itself.
_PER_SAMPLE = 500
# More labelled rows than this add little to what a sample's rows are covered by.
_MOST_LABELED = 20_000
# Every row keeps this share of the mean uncertainty, since a model with few labels can be sure and wrong.
_LEAST_UNCERTAINTY = 0.1


def suggest(features: Any, count: int, labeled: ArrayLike = (), probabilities: ArrayLike | None = None) -> np.ndarray:
    """Returns the indices of the rows to label next, the most useful first.

    It needs no labels and no model. Time and memory barely grow with the pool, and the same input gives the same rows.

    Args:
      features: (n, d) array, sparse matrix or data frame, such as `pclp_jax.embed` gives. NaN is a missing value.
      count: how many rows are wanted. Fewer come back only if fewer are unlabelled.
      labeled: the indices of the rows that have labels, or a boolean mask of n entries. None of them is suggested.
      probabilities: (n, c), a model's probabilities, if there is one. Rows that it is unsure of then count for more.

    Returns:
      Distinct indices into `features`.
    """
    features = _checked_features(features)
    taken = _checked_mask(labeled, features.shape[0])
    if probabilities is not None:
        probabilities = _checked_probabilities(probabilities, len(taken))
    if not isinstance(count, int | np.integer) or count < 0:
        raise UserError(f"count must be a whole number, 0 or more, not {count!r}.")
    wanted = min(int(count), int((~taken).sum()))

    chosen: list[int] = []
    rng = np.random.default_rng(0)
    similarity = CosineSimilarity.fit(features, subsample(np.arange(len(taken)), _SAMPLE, rng))
    while len(chosen) < wanted:
        sample = subsample(np.flatnonzero(~taken), _SAMPLE, rng)
        covered = _covered(similarity, sample, subsample(np.flatnonzero(taken), _MOST_LABELED, rng))
        uncertainty = np.ones(len(sample)) if probabilities is None else _uncertainty(probabilities[sample])
        kernel = _kernel(similarity.cosines(sample, sample))
        rows = sample[_herd(kernel, covered, uncertainty, min(wanted - len(chosen), _PER_SAMPLE))]
        taken[rows] = True
        chosen.extend(rows)
    return np.array(chosen, np.intp)


def _kernel(cosines: np.ndarray) -> np.ndarray:
    """Turns cosines, in place, into the RBF kernel exp(-squared distance) between the unit vectors."""
    cosines *= 2
    cosines -= 2
    return np.exp(cosines, out=cosines)


def _covered(similarity: CosineSimilarity, sample: np.ndarray, labeled: np.ndarray) -> np.ndarray:
    """Returns the kernel between each row of the sample and its nearest labelled row."""
    covered = np.zeros(len(sample), np.float32)
    for block in _parallel.blocks(len(labeled), _SAMPLE):
        covered = np.maximum(covered, _kernel(similarity.cosines(sample, labeled[block]).max(axis=1)))
    return covered


def _uncertainty(probabilities: np.ndarray) -> np.ndarray:
    """Returns each row's entropy, summed over the classes, relative to the mean."""
    probabilities = np.nan_to_num(probabilities.astype(np.float64), nan=0.5)
    entropy = (entr(probabilities) + entr(1 - probabilities)).sum(axis=1)
    return entropy / (entropy.mean() or 1.0) + _LEAST_UNCERTAINTY


def _herd(kernel: np.ndarray, covered: np.ndarray, uncertainty: np.ndarray, count: int) -> list[int]:
    """Chooses `count` rows greedily, given the symmetric (s, s) kernel of a sample."""
    covered, uncertainty = covered.copy(), uncertainty.astype(np.float32)

    def gains_from(rows: np.ndarray) -> np.ndarray:
        return uncertainty[rows] @ np.maximum(kernel[rows] - covered[rows, None], 0)

    gains, chosen = gains_from(np.arange(len(kernel))).astype(np.float64), []
    for _ in range(count):
        best = int(gains.argmax())
        chosen.append(best)
        # Only the rows that the new one covers better change anybody's gain.
        closer = np.flatnonzero(kernel[best] > covered)
        gains -= gains_from(closer)
        covered[closer] = kernel[best, closer]
        gains += gains_from(closer)
        gains[best] = -np.inf
    return chosen


def _checked_features(features: Any) -> Any:
    if scipy.sparse.issparse(features):
        features = scipy.sparse.csr_array(features)
    elif (features := np.asarray(features)).dtype.kind not in "biuf":
        try:
            features = features.astype(np.float32)
        except (TypeError, ValueError) as error:
            raise UserError("features must be numbers. For pictures, pass what pclp_jax.embed gives.") from error
    if features.ndim != 2 or 0 in features.shape:
        raise UserError(f"features must be (rows, columns), with some of each, and has the shape {features.shape}.")
    return features


def _checked_mask(labeled: Any, rows: int) -> np.ndarray:
    """Returns a new boolean mask of the labelled rows."""
    given = np.array(list(labeled) if isinstance(labeled, set | frozenset) else labeled)
    if given.dtype == bool and given.shape == (rows,):
        return given
    mask = np.zeros(rows, bool)
    if given.size:
        if given.ndim != 1 or given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= rows:
            raise UserError(f"labeled must be row indices from 0 to {rows - 1}, or a boolean mask of {rows} entries.")
        mask[given] = True
    return mask


def _checked_probabilities(probabilities: ArrayLike, rows: int) -> np.ndarray:
    values = np.asarray(probabilities)
    if values.ndim not in (1, 2) or len(values) != rows:
        raise UserError(f"probabilities must have one row for each of the {rows} rows, not the shape {values.shape}.")
    if values.dtype.kind not in "biuf" or (values < 0).any() or (values > 1).any():
        raise UserError("probabilities must lie from 0 to 1. Pass what predict_proba gives, not scores or logits.")
    return values.reshape(rows, -1)
