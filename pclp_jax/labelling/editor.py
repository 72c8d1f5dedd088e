"""Every change to the labels. Each is on disk before `LabelEditor.snapshot` shows it."""

import threading
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.answers import matching
from pclp_jax.answers.matching import StoredPicture
from pclp_jax.answers.snapshot import Conflict, LabelSnapshot
from pclp_jax.answers.store import Answer, AnswerStore, TableLabels, Tag
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.labelling.collection import PictureCollection
from pclp_jax.outputs.tables import NO_TAGS, TAG_SEPARATOR

_MAX_NAME_LENGTH = 100


class LabelEdit(NamedTuple):
    """A person's answer for one entry: 1, 0, or None for unsure. `was` is the label that their page showed."""

    row: int
    tag: int
    value: int | None
    was: int | None = None


class LabelEditor:
    """The one writer of a project's labels and tags. Safe to share between threads.

    Attributes:
      snapshot: the labels now.
      removed: the tags that were removed or merged away, and can be brought back.
      changed: an event that is set at every change to the labels or tags, for the trainer to clear.
      gone: how many answered pictures were not found. Their answers are kept for their return.
    """

    snapshot: LabelSnapshot
    removed: list[Tag]

    def __init__(self, store: AnswerStore, collection: PictureCollection, dataset: Dataset) -> None:
        """Opens the answers over `dataset`, which has whatever labels and tag names the user's own files give."""
        self.collection, self.changed, self.path = collection, threading.Event(), store.path
        self._store, self._lock = store, threading.Lock()
        known = store.pictures()
        self._pictures = matching.locate(known, dict(zip(collection.names, collection.paths, strict=True)))
        self.gone = len(known) - len(self._pictures)
        position = {name: row for row, name in enumerate(collection.names)}
        self._row_of = {key: position[picture.name] for key, picture in self._pictures.items()}
        self._key_of = {row: key for key, row in self._row_of.items()}
        with store.transaction():
            store.set_present(self._pictures)
            self._import_table(dataset)
        self._given = store.given()
        self._reload()

    def _import_table(self, dataset: Dataset) -> None:
        """Stores the user's table. A class is the tag that began under its name, even if since renamed or removed."""
        tags, ids = self._store.tags(), []
        known = {normalize_name(tag.name): tag for tag in tags}
        known |= {normalize_name(tag.origin): tag for tag in reversed(tags)}
        for name, description in zip(dataset.classes, dataset.descriptions or [""] * len(dataset.classes), strict=True):
            tag = known.get(normalize_name(name))
            if tag and description and not tag.description:
                self._store.edit_tag(tag.id, tag.name, description)
            ids.append(tag.id if tag else self._store.add_tag(name, description))
        labels, by_column = dataset.train.labels, np.array(ids, int)
        if len(rows := np.flatnonzero(dataset.train.labeled)):
            kinds = labels == 1, labels == 0, dataset.train.is_from_list
            self._store.set_given(
                TableLabels(self.collection.names[i], *(by_column[kind[i]].tolist() for kind in kinds)) for i in rows
            )

    def _reload(self) -> None:
        tags = self._store.tags()
        self.removed = [tag for tag in tags if tag.removed_by is not None]
        table = LabelSnapshot.from_table(tags, self.collection.names, self._given)
        self.snapshot = table.answered(self._store.answers(), self._row_of)
        self.changed.set()

    def answer(self, kind: str, edits: Sequence[LabelEdit]) -> int:
        """Saves answers of the kind label, review or check as one action, and returns its id."""
        with self._lock:
            for row, tag, value, was in edits:
                if self.snapshot.value(row, self.snapshot.column(tag)) not in (was, value):
                    raise Conflict(f"{self.collection.names[row]} was answered in another tab. Look at it again.")
            action = self._record(kind, [edit[:3] for edit in edits])
        self.changed.set()
        return action

    def skip(self, row: int) -> int:
        """Notes that a picture was passed over, and returns the action's id."""
        with self._lock:
            return self._record("skip", [(row, None, None)])

    def _record(self, kind: str, entries: Sequence[tuple[Any, ...]], removes: int | None = None) -> int:
        """Writes (row, tag, value) entries, with the pictures that they are the first to mention."""
        seen: dict[int, tuple[int, StoredPicture]] = {}
        with self._store.transaction():
            for row in dict.fromkeys(entry[0] for entry in entries):
                key = self._key_of.get(row)
                # A merge may touch every picture, and reading them all would take too long.
                if key is None or (kind != "merge" and self._pictures[key].fingerprint is None):
                    fingerprint = None if kind == "merge" else matching.fingerprint(self.collection.paths[row])
                    picture = StoredPicture(self.collection.names[row], fingerprint)
                    seen[row] = self._store.put_picture(key, picture), picture
            keys = {row: key for row, (key, _) in seen.items()}
            answers = [Answer(kind, keys.get(row) or self._key_of[row], tag, value) for row, tag, value in entries]
            action = self._store.add_action(kind, answers)
            if removes is not None:
                self._store.remove_tag(removes, action)
        for row, (key, picture) in seen.items():
            self._key_of[row], self._row_of[key], self._pictures[key] = key, row, picture
        self.snapshot = self.snapshot.answered(answers, self._row_of)
        return action

    def undo(self, action: int) -> None:
        """Takes back one action. Later answers to the same entries stand."""
        with self._lock:
            for tag in self.removed:
                if tag.removed_by == action:
                    _check_name(tag.name, self.snapshot.names)
            with self._store.transaction():
                if not self._store.undo(action):
                    raise UserError("There is no such step to undo.")
            self._reload()

    def add_tags(self, described: Sequence[tuple[str, str]]) -> None:
        """Adds all of these (name, description) pairs or none. They are unknown on every picture."""
        with self._lock:
            names = list(self.snapshot.names)
            with self._store.transaction():
                for name, description in described:
                    names.append(_check_name(name, names))
                    self._store.add_tag(names[-1], description)
            self._reload()

    def edit_tag(self, tag: int, name: str, description: str) -> None:
        """Renames or describes a tag. Its answers stay with it under the new name."""
        with self._lock:
            others = list(self.snapshot.names)
            del others[self.snapshot.column(tag)]
            with self._store.transaction():
                self._store.edit_tag(tag, _check_name(name, others), description)
            self._reload()

    def remove_tag(self, tag: int) -> int:
        """Removes a tag. Its answers stay in the file, so undoing this brings them back."""
        with self._lock:
            self.snapshot.column(tag)
            action = self._record("remove", [], removes=tag)
            self._reload()
        return action

    def merge_tags(self, source: int, target: int, synonyms: bool) -> int:
        """Merges `source` into `target` as `_merged` says, and removes it."""
        with self._lock:
            if source == target:
                raise UserError("A tag cannot be merged into itself.")
            source_labels, before = (self.snapshot.labels[:, self.snapshot.column(tag)] for tag in (source, target))
            after = _merged(source_labels, before, synonyms)
            rows = np.flatnonzero(~np.isclose(after, before, equal_nan=True)).tolist()
            entries = [(row, target, None if np.isnan(after[row]) else int(after[row])) for row in rows]
            action = self._record("merge", entries, removes=source)
            self._reload()
        return action

    def rounds(self) -> list[dict[str, Any]]:
        """Returns the estimate's history, oldest first."""
        with self._lock:
            return self._store.rounds()

    def add_round(self, figures: Mapping[str, Any]) -> None:
        """Stores an item of the history that `Advisor.estimate` gives."""
        with self._lock, self._store.transaction():
            self._store.add_round(figures)

    def close(self) -> None:
        """Closes the store, after any write that is under way."""
        with self._lock:
            self._store.close()


def _check_name(name: str, others: Iterable[str]) -> str:
    """Returns the name with its spaces normalised, or refuses it if it cannot be a tag beside `others`."""
    name = " ".join(name.split())
    if not name:
        raise UserError("A tag needs a name.")
    if len(name) > _MAX_NAME_LENGTH:
        raise UserError(f"A tag's name has at most {_MAX_NAME_LENGTH} characters. Put the rest in its description.")
    if TAG_SEPARATOR in name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise UserError(f"A tag's name cannot hold a control character, nor “{TAG_SEPARATOR}”, which separates tags.")
    if normalize_name(name) == NO_TAGS:
        raise UserError(f"“{name}” has a meaning of its own in the table of tags. Choose another name.")
    if normalize_name(name) in map(normalize_name, others):
        raise UserError(f"There is a tag called “{name}” already. Choose another name, or merge the two.")
    return name


def _merged(first: np.ndarray, second: np.ndarray, synonyms: bool) -> np.ndarray:
    """Merges two columns of 1, 0 and NaN into one, which is yes where either is.

    It is no only where both are: "not a cat" does not make "not a pet". Between `synonyms`, one no is enough.
    """
    either = np.fmax(first, second)
    return either if synonyms else np.where(either == 1, 1, np.maximum(first, second))
