"""A cross-validator for scikit-learn that suits scarce labels."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.model_selection import BaseCrossValidator

from pclp_jax import encoders
from pclp_jax.data import coerce, stratify
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Split
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.table import Table
from pclp_jax.data.texts import Texts, are_no_paths
from pclp_jax.errors import UserError


class LabeledKFold(BaseCrossValidator):
    """K folds that share out each class's positives, the labelled rows and the unlabelled ones evenly.

    Copies of a row or a picture stay in one fold, and so do rows that share a value of `groups`.

    Args:
      n_splits: the number of folds.
      seed: the seed of the shuffle.
    """

    __module__ = "pclp_jax.estimator"  # A pickle then names the documented path.
    __metadata_request__split: ClassVar[dict[str, bool]] = {"groups": True}

    def __init__(self, n_splits: int = 5, seed: int = 0) -> None:
        self.n_splits = n_splits
        self.seed = seed

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_indices(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        if y is None:
            raise UserError("LabeledKFold needs the labels. Pass y, or use cv=list(LabeledKFold().split(X, Y)).")
        labels = coerce.labels(y)[1]
        rows = Split([""] * len(labels), _comparable(X), labels, groups=group_names(groups, len(labels)))
        if not 2 <= self.n_splits <= rows.labeled.sum():
            raise UserError(f"n_splits must be from 2 to the {rows.labeled.sum()} labelled rows, not {self.n_splits}.")
        numbers = Fingerprints.of(rows).groups()
        if (distinct := len(np.unique(numbers[rows.labeled]))) < self.n_splits:
            raise UserError(
                f"With copies and groups kept together, the labelled rows make {distinct} sets, which is too few for "
                f"n_splits={self.n_splits}."
            )
        folds = stratify.folds(labels, numbers, self.n_splits, np.random.default_rng(self.seed))
        for fold in range(self.n_splits):
            yield np.flatnonzero(folds == fold)


def group_names(groups: Any, count: int) -> np.ndarray | None:
    """Converts one value for each of `count` rows to `Split.groups`. None and NaN put a row in no group."""
    if groups is None:
        return None
    values = np.asarray(groups, object).ravel().tolist()
    if len(values) != count:
        raise UserError(f"There are {count} rows, and groups has {len(values)} values.")
    return np.array(["" if str(value) in ("None", "nan", "<NA>") else str(value) for value in values])


def _comparable(X: Any) -> Inputs:
    """Returns X as inputs in which copies can be found. It may hold text in a pipeline, or be a mere placeholder."""
    # The folds do not know the estimator's backbone, so strings are texts unless they name files.
    if are_no_paths(X):
        return Texts.coerce(X)
    if (kind := encoders.input_kind(X)) is not Table:
        return kind.coerce(X)
    if scipy.sparse.issparse(X):
        return Table(scipy.sparse.csr_array(X, dtype=np.float32))
    cells = np.asarray(X).reshape(np.shape(X)[0], -1)
    if cells.dtype.kind not in "biuf":
        cells = np.stack([np.unique(column.astype(str), return_inverse=True)[1] for column in cells.T], axis=1)
    is_placeholder = (cells == cells[0]).all()
    return Table((np.arange(len(cells))[:, None] if is_placeholder else cells).astype(np.float32))
