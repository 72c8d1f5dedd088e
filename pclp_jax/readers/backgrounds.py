"""Pictures of a detection data set that show none of its classes."""

import numpy as np

from pclp_jax.data import papers
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.readers.options import Options, log


def apply(dataset: Dataset, source: object, options: Options) -> Dataset:
    """Keeps a user's background pictures as negatives, and leaves out those of the papers' own data sets."""
    names = [*dataset.train.names, *(dataset.test.names if dataset.test else ())]
    if options.empty_rows == "auto" and not papers.is_papers_data(dataset.classes, names):
        return dataset
    return dataset.map(lambda rows: as_in_papers(rows, source, options))


def as_in_papers(rows: Split, source: object, options: Options) -> Split:
    """Leaves out labelled pictures with no positive label, unless `data.empty_rows` says what they are."""
    empty = rows.labeled & ~(rows.labels == 1).any(axis=1)
    if options.empty_rows == "unlabeled":
        rows.labels[empty] = np.nan
    if options.empty_rows != "auto" or not empty.any():
        return rows
    log.warning(
        "%s: %d of %d pictures have no positive label, and are left out as in the papers. "
        "data.empty_rows=negative keeps them.",
        *(source, empty.sum(), len(rows)),
    )
    return rows.take(np.flatnonzero(~empty))
