"""The last steps that the readers share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset, PictureFiles, Split


def pictures(folder: Path, names: Sequence[str], labels: np.ndarray) -> Split:
    return Split(list(names), PictureFiles([str(folder / name) for name in names]), labels.astype(np.float32))


def by_role(classes: Sequence[str], rows: Split, roles: np.ndarray, columns: tuple[str, ...] | None = None) -> Dataset:
    """Divides rows into "train", "val" and "test"."""
    if (roles == "train").all():
        return Dataset(tuple(classes), rows, columns=columns)
    train, val, test = (rows.take(np.flatnonzero(roles == role)) for role in ("train", "val", "test"))
    return Dataset(tuple(classes), train, val or None, test or None, columns)


def with_positives(rows: Split) -> Split:
    """The papers' protocol leaves out labelled pictures with no positive label."""
    return rows.take(np.flatnonzero((rows.labels == 1).any(axis=1) | ~rows.labeled))


def first_folder(root: Path, *names: str) -> Path | None:
    return next((root / name for name in names if (root / name).is_dir()), None)
