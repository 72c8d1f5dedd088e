"""The page's answers as training labels, for `data.labels=answers.sqlite`. It imports neither JAX nor Flask."""

import contextlib
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pclp_jax.answers import matching, naming
from pclp_jax.answers.naming import Tag
from pclp_jax.answers.snapshot import Labels, LabelSnapshot
from pclp_jax.answers.store import AnswerStore
from pclp_jax.data import discovery
from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.tags import normalize_name


class StoredAnswers:
    """All that a file of answers holds at one moment. The page may be open meanwhile.

    Attributes:
      tags: every tag there has been.
      given, table_rows: the page's copy of the user's table.
      pictures: the answered pictures by id; with `only_present`, those that were there when the page last opened.
    """

    def __init__(self, path: Path, only_present: bool = False) -> None:
        with contextlib.closing(AnswerStore(path)) as store:
            self.tags, self.given, self.table_rows = store.tags(), store.given(), store.table_rows()
            self.pictures, self._answers = store.pictures(only_present), store.answers()

    def over(self, table: Labels, row_of: Mapping[int, int]) -> LabelSnapshot:
        """Lays the answers over a `table`. `row_of` has the row of each of `pictures` that is in it."""
        return LabelSnapshot.replay(self.tags, table, self._answers, row_of)


def translated(tags: Sequence[Tag], classes: Sequence[str], labels: Labels) -> tuple[list[Tag], Labels]:
    """Follows the page's renames, merges and removals in another file's labels. Returns its tags, and their labels."""
    tags, positions = naming.bind(tags, classes)
    snapshot = LabelSnapshot.replay(tags, labels.spread(positions, len(tags)), [], {})
    heirs = list(dict.fromkeys(filter(None, (naming.heir(tags[position], tags) for position in positions))))
    columns = [snapshot.columns[tag.id] for tag in heirs]
    return heirs, Labels(snapshot.labels[:, columns], snapshot.from_list[:, columns])


def class_names(tags: Sequence[Tag], of_model: Sequence[str] = ()) -> tuple[str, ...]:
    """Returns the tags' names. A tag that was renamed since a model was trained has the name in `of_model`."""
    in_use = {normalize_name(tag.name) for tag in tags}
    free = {normalize_name(name): name for name in of_model if normalize_name(name) not in in_use}
    known = set(map(normalize_name, of_model))

    def name_of(tag: Tag) -> str:
        earlier = tag.names & free.keys()
        return free.pop(min(earlier)) if earlier and normalize_name(tag.name) not in known else tag.name

    return tuple(map(name_of, tags))


def read_answers(
    path: Path, folder: Path | None = None, of_model: Sequence[str] = ()
) -> tuple[tuple[str, ...], list[str], np.ndarray, np.ndarray]:
    """Reads the labels as the page shows them, with its copy of the user's table.

    Args:
      folder: the pictures' folder. With it, pictures that were moved since the page last opened are followed, and
        those that were removed are left out.
      of_model: the classes of the model that is to take the labels, if there is one.

    Returns:
      The tags; the names of the pictures that have a label; (pictures, tags) float32 of 1, 0 and NaN; and which of
      those are `Split.from_list`.
    """
    stored = StoredAnswers(Path(path), only_present=folder is None)
    if folder is None:
        names = sorted({each.name for each in stored.given} | {each.name for each in stored.pictures.values()})
        found = stored.pictures
    else:
        names = discovery.find_pictures(folder)
        found = matching.locate(stored.pictures, {name: folder / name for name in names})
    position = {name: row for row, name in enumerate(names)}
    row_of = {key: position[picture.name] for key, picture in found.items()}
    snapshot = stored.over(Labels.from_stored(stored.given, names, stored.tags), row_of)
    rows = np.flatnonzero(is_labeled(snapshot.labels))
    classes = class_names(snapshot.tags, of_model)
    return classes, [names[row] for row in rows], snapshot.labels[rows], snapshot.from_list[rows]


def copy(path: Path, target: Path) -> None:
    """Copies a file of answers as it is at one moment, although the page may be writing to it."""
    with contextlib.closing(sqlite3.connect(path)) as source, contextlib.closing(sqlite3.connect(target)) as copied:
        source.backup(copied)
