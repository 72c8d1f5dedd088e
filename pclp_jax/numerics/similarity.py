"""The cosine similarity of rows about the pool's mean, by which rows are compared when choosing among them."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse


class CosineSimilarity(NamedTuple):
    """Compares any rows of `features`, and reads only the rows that it is asked about.

    Attributes:
      features: (n, d), dense or sparse. NaN is a missing value, and stands at the mean.
      mean: (d,), the pool's mean. It is zero for sparse rows, which centring would fill.
      offset: one more coordinate that every row shares, as large as a typical column. Among hundreds of columns it
        changes nothing; among two or three it keeps apart the rows that lie on one ray from the mean.
    """

    features: Any
    mean: np.ndarray
    offset: float

    @classmethod
    def fit(cls, features: Any, sample: np.ndarray) -> "CosineSimilarity":
        """Takes the mean and the offset from the rows `sample`."""
        width = features.shape[1]
        mean = np.zeros(width)
        if not scipy.sparse.issparse(features):
            values = np.asarray(features[sample], np.float64)
            finite = np.isfinite(values)
            mean = np.where(finite, values, 0).sum(axis=0) / np.maximum(finite.sum(axis=0), 1)
        _, squared_lengths = cls(features, mean, 0.0)._centred(sample)
        return cls(features, mean, float(np.sqrt(squared_lengths.mean() / width)) or 1.0)

    def cosines(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Returns the float32 matrix of cosines between two lists of rows."""
        (left, left_squares), (right, right_squares) = self._centred(first), self._centred(second)
        products = left @ right.T
        products = products.toarray() if scipy.sparse.issparse(products) else products
        products += np.float32(self.offset**2)
        products /= np.sqrt(left_squares + self.offset**2)[:, None]
        products /= np.sqrt(right_squares + self.offset**2)
        return products

    def _centred(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        """Returns the rows less the mean, and their squared lengths."""
        if scipy.sparse.issparse(self.features):
            values = scipy.sparse.csr_array(self.features[rows], dtype=np.float32)
            values.data = np.nan_to_num(values.data, posinf=0, neginf=0)
        else:
            values = np.nan_to_num((self.features[rows] - self.mean).astype(np.float32), posinf=0, neginf=0)
        return values, (values * values).sum(axis=1)


def subsample(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns a random `count` of `rows` in their order, or all of them if they are no more."""
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False))
