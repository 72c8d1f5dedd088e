"""A table of features as `Inputs`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
import scipy.sparse

from pclp_jax.data import coerce, fingerprints, limits
from pclp_jax.data.inputs import Inputs
from pclp_jax.errors import UserError

Matrix: TypeAlias = np.ndarray | scipy.sparse.csr_array
SPARSE_BELOW = 0.2  # The share of non-zero features below which a table is kept sparse.
_BLOCK_CELLS, _BLOCK_ROWS = 2**18, (16, 4096)


@dataclasses.dataclass(frozen=True)
class Table(Inputs):
    """Rows of features: an (n, d) float32 `matrix`, in which NaN is a missing value."""

    kind: ClassVar[str] = "a table"

    matrix: Matrix

    @staticmethod
    def recognizes(x: Any) -> bool:
        return True  # It is asked last, and `coerce` then says what is wrong.

    @staticmethod
    def coerce(x: Any) -> "Table":
        if isinstance(x, Table):
            return x
        x = x if scipy.sparse.issparse(x) else coerce.numbers(x, "The features must be numbers")
        if x.ndim != 2:
            raise UserError(f"The model takes rows of features, and got the shape {x.shape}.")
        return Table(feature_matrix(x, "The input"))

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def take(self, rows: np.ndarray) -> "Table":
        return Table(self.matrix[rows])

    def fingerprints(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        # The lowest bit is set so that a row of zeros has a hash too.
        return fingerprints.of_features(self.matrix) | np.uint64(1), np.zeros((len(self), 0), np.float32)

    def versions(self) -> list[bytes]:
        return [each.tobytes() for each in fingerprints.of_features(self.matrix)]

    def signature(self) -> list[np.ndarray]:
        return [self.matrix] if isinstance(self.matrix, np.ndarray) else [self.matrix.data, self.matrix.indices]


def matrix_of(inputs: Inputs) -> Matrix:
    """Returns the feature matrix of inputs that are known to be a table."""
    assert isinstance(inputs, Table)
    return inputs.matrix


def feature_matrix(values: Any, source: str, row_numbers: Sequence[int] = ()) -> Matrix:
    """Validates features and returns them as float32. Whether they are sparse depends on the values, not the format.

    `row_numbers` gives each row's place in `source`, from 0, if these are only some of its rows.
    """
    rows, width = values.shape
    if rows == 0 or width == 0:
        raise UserError(f"{source} has {rows} rows of {width} features, so there is nothing to read.")
    limits.check_features(source, rows, width, dense=False)
    sparse = scipy.sparse.issparse(values)
    with np.errstate(over="ignore"):
        values = scipy.sparse.csr_array(values, dtype=np.float32) if sparse else np.asarray(values, np.float32)
    if np.isinf(values.data if sparse else values).any():
        row, column = (abs(values) == np.inf).nonzero()
        number = (row_numbers or range(rows))[row[0]]
        raise UserError(f"{source}: feature {column[0] + 1} of row {number + 1} is infinite or too large.")
    if (values.count_nonzero() if sparse else np.count_nonzero(values)) < SPARSE_BELOW * rows * width:
        return scipy.sparse.csr_array(values)
    if sparse:
        limits.check_features(source, rows, width, dense=True)
        return values.toarray()
    limits.check(source, "numbers", rows * width, limits.CELLS)
    return np.ascontiguousarray(values)


def rows_in_block(width: int) -> int:
    """Returns how many rows of a table that is streamed to hold at once."""
    return int(np.clip(_BLOCK_CELLS // max(width, 1), *_BLOCK_ROWS))


def dense(values: Matrix) -> np.ndarray:
    """Returns the matrix as a NumPy array."""
    return values if isinstance(values, np.ndarray) else values.toarray()
