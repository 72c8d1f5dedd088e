"""Every change to the labels. Each is on disk before `LabelEditor.snapshot` shows it."""

import contextlib
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pclp_jax.answers import matching, naming
from pclp_jax.answers.matching import StoredPicture
from pclp_jax.answers.naming import MergeRule, Tag
from pclp_jax.answers.snapshot import Conflict, LabelSnapshot, State
from pclp_jax.answers.store import Answer, AnswerStore
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.labelling.collection import Collection
from pclp_jax.labelling.table_copy import TableCopy
from pclp_jax.outputs.tables import NO_TAGS, TAG_SEPARATOR

_MAX_NAME_LENGTH = 100

Request = str | None
"""The page's name for a change. It sends a change again under the same name when no reply came."""


class AlreadyDone(Exception):
    """Raised in place of a change whose request was carried out before, as this `action`."""

    def __init__(self, action: int) -> None:
        super().__init__(action)
        self.action = action


class LabelEdit(NamedTuple):
    """A person's answer for one entry: 1, 0, or None for unsure. `was` is what their page showed as saved."""

    row: int
    tag: int
    value: int | None
    was: State = None


class LabelEditor:
    """The one writer of a project's labels and tags. Safe to share between threads.

    Each change is one action, whose id it returns. It is made whole or not at all, and once for each `Request`.

    Args:
      dataset: whatever labels and tag names the user's own files give.
      check_tags: raises a `UserError` if the user's rules could not hold for these tags.

    Attributes:
      snapshot: the labels now.
      tags: every tag there has been. Those that were removed or merged away can be brought back.
      changed: an event that is set at every change to the labels or tags, for the trainer to clear.
      gone: how many answered pictures were not found. Their answers are kept for their return.
    """

    snapshot: LabelSnapshot
    tags: list[Tag]

    def __init__(
        self,
        store: AnswerStore,
        collection: Collection,
        dataset: Dataset,
        check_tags: Callable[[Sequence[Tag]], None],
    ) -> None:
        self.collection, self.changed = collection, threading.Event()
        self.path, self.project_id = store.path, store.project_id
        self._store, self._lock, self._check_tags = store, threading.Lock(), check_tags
        known = store.pictures()
        found = collection.examples.locate(known)
        self.gone = len(known) - len(found)
        self._pictures = {key: picture for key, (_, picture) in found.items()}
        self._row_of = {key: row for key, (row, _) in found.items()}
        self._key_of = {row: key for key, row in self._row_of.items()}
        self._table = TableCopy(store, collection, dataset)
        with store.transaction():
            store.set_present(self._pictures)
            self._table.write()
        self._reload()

    def _reload(self) -> None:
        self.tags = self._store.tags()
        table = self._table.labels(self.tags)
        self.snapshot = LabelSnapshot.replay(self.tags, table, self._store.answers(), self._row_of)
        self.changed.set()

    @contextlib.contextmanager
    def _action(self, kind: str, request: Request) -> Iterator[int]:
        """Runs a block that writes one action, and gives it the action's id. The caller holds the lock."""
        if done := self._store.action_for(request):
            raise AlreadyDone(done)
        with self._store.transaction():
            yield self._store.add_action(kind, request)

    @contextlib.contextmanager
    def _action_on_tags(self, kind: str, request: Request) -> Iterator[int]:
        """Runs a block that may change the tags, and then has the table, the rules and the snapshot follow."""
        with self._lock:
            with self._action(kind, request) as action:
                yield action
                if self._store.tags() != self.tags:
                    self._table.follow(self.tags)
                    self._check_tags(self._store.tags())
            self._reload()

    def answer(self, kind: str, edits: Sequence[LabelEdit], request: Request = None) -> int:
        """Saves answers of the kind label, review or check. It refuses to replace any that the page did not show."""
        action = self._record(kind, request, [edit[:3] for edit in edits], edits)
        self.changed.set()
        return action

    def skip(self, row: int, request: Request = None) -> int:
        """Notes that a picture was passed over."""
        return self._record("skip", request, [(row, None, None)])

    def _record(
        self, kind: str, request: Request, entries: Sequence[tuple[Any, ...]], edits: Sequence[LabelEdit] = ()
    ) -> int:
        """Writes (row, tag, value) entries, with their pictures' files as they are now."""
        with self._lock:
            with self._action(kind, request) as action:
                for row, tag, value, was in edits:
                    column = self.snapshot.column(tag)
                    now = self.snapshot.state(row, column)
                    is_left_out = now == 0 and self.snapshot.from_list[row, column]  # That is nobody's answer.
                    if now not in (was, "unsure" if value is None else value) and not is_left_out:
                        raise Conflict(f"{self.collection.names[row]} has been answered meanwhile, as in another tab.")
                seen = {row: self._put_picture(row) for row in dict.fromkeys(entry[0] for entry in entries)}
                answers = [Answer(action, kind, seen[row][0], tag, value) for row, tag, value in entries]
                self._store.add_answers(answers)
            replaced = [self._key_of[row] for row, (key, _) in seen.items() if self._key_of.get(row, key) != key]
            for key in replaced:
                del self._row_of[key]
            for row, (key, picture) in seen.items():
                self._key_of[row], self._row_of[key], self._pictures[key] = key, row, picture
            if replaced:
                self.gone += len(replaced)
                self._reload()
            else:
                self.snapshot = self.snapshot.with_answers(answers, self._row_of)
        return action

    def _put_picture(self, row: int) -> tuple[int, StoredPicture]:
        """Stores a row's picture, and returns its id. A file that shows another picture by now gets a new id."""
        key = self._key_of.get(row)
        before = None if key is None else self._pictures[key].fingerprint
        picture = self.collection.examples.record(row, before)
        if key is not None and before and not matching.looks_the_same(before, picture.fingerprint):
            self._store.set_absent(key)
            key = None
        return self._store.put_picture(key, picture), picture

    def undo(self, action: int, request: Request = None) -> int:
        """Takes back one action, unless some of its entries have been answered again since."""
        with self._action_on_tags("undo", request) as undoing:
            for tag in self.tags:
                if tag.removed_by == action:
                    _check_name(tag.name, self.snapshot.names)
            if name := self._store.answered_again(action):
                raise Conflict(f"{name} has been answered again since, perhaps in another tab.")
            if not self._store.undo(action):
                raise UserError("There is no such step to undo.")
        return undoing

    def add_tags(self, described: Sequence[tuple[str, str]], request: Request = None) -> int:
        """Adds all of these (name, description) pairs or none. They are unknown on every picture."""
        with self._action_on_tags("add", request) as action:
            names = list(self.snapshot.names)
            for key, (name, description) in enumerate(described, naming.next_id(self.tags)):
                names.append(_check_name(name, names))
                self._store.put_tag(Tag(key, names[-1], description))
        return action

    def edit_tag(
        self, tag: int, name: str, description: str, was: tuple[str, str] | None = None, request: Request = None
    ) -> int:
        """Renames or describes a tag, which keeps its answers. `was` is the name and description that were shown."""
        with self._action_on_tags("edit", request) as action:
            old = self._tag(tag)
            if was and (old.name, old.description) not in (was, (name, description)):
                now = f"{old.name}: {old.description}" if old.description else old.name
                raise Conflict(f"Another tab has changed this tag to “{now}”. Save again to replace that.")
            name = _check_name(name, [other for other in self.snapshot.names if other != old.name])
            former_names = tuple(dict.fromkeys([*old.former_names, normalize_name(old.name)]))
            self._store.put_tag(old._replace(name=name, description=description, former_names=former_names))
        return action

    def remove_tag(self, tag: int, request: Request = None) -> int:
        """Removes a tag. Its answers stay in the file, so undoing this brings them back."""
        with self._action_on_tags("remove", request) as action:
            self._store.put_tag(self._tag(tag)._replace(removed_by=action))
        return action

    def merge_tags(self, source: int, target: int, rule: MergeRule, request: Request = None) -> int:
        """Merges `source` into `target`, and removes it."""
        with self._action_on_tags("merge", request) as action:
            if source == target:
                raise UserError("A tag cannot be merged into itself.")
            into = self._tag(target).id
            self._store.put_tag(self._tag(source)._replace(removed_by=action, merged_into=into, merge_rule=rule))
        return action

    def _tag(self, tag: int) -> Tag:
        return self.snapshot.tags[self.snapshot.column(tag)]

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
