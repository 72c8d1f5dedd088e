"""The page's answers as training labels, for `data.labels=answers.sqlite`. It imports neither JAX nor Flask."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.answers import matching
from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.answers.store import AnswerStore
from pclp_jax.data import discovery
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.tags import normalize_name


def read_answers(
    path: Path, folder: Path | None = None, own_classes: Sequence[str] = ()
) -> tuple[tuple[str, ...], list[str], np.ndarray, np.ndarray]:
    """Reads the labels as the page shows them, with its copy of the user's table. The page may be open meanwhile.

    Args:
      folder: the pictures' folder. With it, pictures that were moved since the page last opened are followed, and
        those that were removed are left out.
      own_classes: the classes of the user's table, if that is being read too. The page's copy of it, which may be
        older, is then left out, and a tag that was renamed on the page keeps its name in the table.

    Returns:
      The tags; the names of the pictures that have a label; (pictures, tags) float32 of 1, 0 and NaN; and which of
      those are `Split.from_list`.
    """
    with contextlib.closing(AnswerStore(Path(path))) as store:
        tags, given, answers = store.tags(), [] if own_classes else store.given(), list(store.answers())
        found = store.pictures(only_present=folder is None)
    if folder is None:
        names = sorted({each.name for each in given} | {each.name for each in found.values()})
    else:
        names = discovery.find_pictures(folder)
        found = matching.locate(found, {name: folder / name for name in names})
    position = {name: row for row, name in enumerate(names)}
    row_of = {key: position[picture.name] for key, picture in found.items()}
    snapshot = LabelSnapshot.from_table(tags, names, given).answered(answers, row_of)
    rows = np.flatnonzero(is_labeled(snapshot.labels))
    own = set(map(normalize_name, own_classes)) - set(map(normalize_name, snapshot.names))
    classes = tuple(tag.origin if normalize_name(tag.origin) in own else tag.name for tag in snapshot.tags)
    return classes, [names[row] for row in rows], snapshot.labels[rows], snapshot.from_list[rows]


def copy(path: Path, target: Path) -> None:
    """Copies a file of answers as it is at one moment, although the page may be writing to it."""
    with contextlib.closing(sqlite3.connect(path)) as source, contextlib.closing(sqlite3.connect(target)) as copied:
        source.backup(copied)
