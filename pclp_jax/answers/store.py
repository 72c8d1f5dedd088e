"""The SQLite file of answers. schema.sql describes its tables. A write has reached the disk when it returns."""

import contextlib
import json
import os
import sqlite3
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from pclp_jax.answers.matching import FileFingerprint, StoredPicture
from pclp_jax.errors import UserError

FORMAT = 2
_APPLICATION_ID = int.from_bytes(b"PCLP")
_FROM_FORMAT_1 = "CREATE TABLE lists (name BLOB PRIMARY KEY, tags TEXT NOT NULL); PRAGMA user_version = 2;"
_ROUND_FIELDS = ("answers", "labeled", "mAP", "low", "high")


class Tag(NamedTuple):
    """A row of `tags`. `origin` is its first name, and `removed_by` the action that removed it, unless undone."""

    id: int
    name: str
    description: str
    origin: str
    removed_by: int | None


class Answer(NamedTuple):
    """A row of `answers`, with the kind of its action. No `tag` is a skip, and no `value` is unsure."""

    kind: str
    picture: int
    tag: int | None
    value: int | None


class TableLabels(NamedTuple):
    """A picture's labels in the user's own table, as tag ids. `from_list` is as in `Split`."""

    name: str
    yes: Sequence[int]
    no: Sequence[int]
    from_list: Sequence[int] = ()


def file_uri(path: PurePath) -> str:
    """Returns an absolute path as a URI for SQLite. That takes no host, so a Windows share's server joins the path."""
    place = path.as_posix()
    return "file://" + urllib.parse.quote(os.fsencode(place if place.startswith("/") else f"/{place}"), safe="/:")


class AnswerStore:
    """A connection to the file. Its owner lets one thread in at a time, and makes each change inside `transaction`."""

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        try:
            # Even a reader opens it for writing where it may, to roll back what a killed process left half done.
            address = f"{file_uri(path.resolve())}?mode={'rwc' if create else 'rw'}"
            self._db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's own cache.
            self._db.execute("PRAGMA foreign_keys = ON")
            if create and not self._value("SELECT count(*) FROM sqlite_master"):
                schema = resources.files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
                marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                self._db.executescript(f"BEGIN; {schema} {marks} COMMIT;")
            self._check()
            if create and self._value("PRAGMA user_version") == 1:
                self._db.executescript(f"BEGIN; {_FROM_FORMAT_1} COMMIT;")
        except sqlite3.Error as error:
            raise UserError(f"{path} cannot be opened as a file of answers ({error}). It is left as it is.") from error

    def _check(self) -> None:
        if self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise UserError(f"{self.path} was not written by `pclp label`. It is left as it is.")
        if (version := self._value("PRAGMA user_version")) > FORMAT:
            raise UserError(
                f"{self.path} has format {version}, and this version of pclp-jax reads up to {FORMAT}. "
                "Upgrade pclp-jax to open it."
            )
        if (verdict := self._value("PRAGMA quick_check")) != "ok":
            raise sqlite3.DatabaseError(verdict)

    def _value(self, query: str) -> Any:
        return self._db.execute(query).fetchone()[0]

    def _insert(self, query: str, *values: Any) -> int:
        return int(self._db.execute(query, values).lastrowid or 0)

    def close(self) -> None:
        """Closes the connection. Every change is on disk already."""
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Keeps all of the block's changes, or none."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def tags(self) -> list[Tag]:
        """Returns every tag there has been, oldest first."""
        query = """SELECT tags.id, name, description, origin, actions.id FROM tags
                   LEFT JOIN actions ON actions.id = removed_by AND NOT undone ORDER BY tags.id"""
        return [Tag(*row) for row in self._db.execute(query)]

    def add_tag(self, name: str, description: str) -> int:
        """Adds a tag, and returns its id."""
        return self._insert("INSERT INTO tags (name, description, origin) VALUES (?, ?, ?)", name, description, name)

    def edit_tag(self, tag: int, name: str, description: str) -> None:
        """Sets a tag's name and description. Its `origin` stays."""
        self._db.execute("UPDATE tags SET name = ?, description = ? WHERE id = ?", (name, description, tag))

    def remove_tag(self, tag: int, action: int) -> None:
        """Marks a tag as removed, for as long as that action is not undone."""
        self._db.execute("UPDATE tags SET removed_by = ? WHERE id = ?", (action, tag))

    def pictures(self, only_present: bool = False) -> dict[int, StoredPicture]:
        """Returns the pictures by id. Those last present come first, so that they keep a name that two have had."""
        query = """SELECT id, name, size, stamp, digest, sketch FROM pictures
                   WHERE present >= ? ORDER BY present DESC, id"""
        return {
            key: StoredPicture(os.fsdecode(name), None if marks[0] is None else FileFingerprint(*marks))
            for key, name, *marks in self._db.execute(query, (only_present,))
        }

    def put_picture(self, key: int | None, picture: StoredPicture) -> int:
        """Adds a picture, or updates the one with that id. Returns its id."""
        query = """INSERT INTO pictures (id, name, size, stamp, digest, sketch) VALUES (?, ?, ?, ?, ?, ?)
                   ON CONFLICT (id) DO UPDATE SET name = excluded.name, present = 1, size = excluded.size,
                   stamp = excluded.stamp, digest = excluded.digest, sketch = excluded.sketch"""
        added = self._insert(query, key, os.fsencode(picture.name), *(picture.fingerprint or [None] * 4))
        return added if key is None else key

    def set_present(self, found: Mapping[int, StoredPicture]) -> None:
        """Updates the pictures that were `found`, and marks the others as gone. Their answers are kept."""
        self._db.execute("UPDATE pictures SET present = 0")
        for key, picture in found.items():
            self.put_picture(key, picture)

    def answers(self) -> Iterator[Answer]:
        """Yields the answers that have not been undone, oldest first."""
        query = """SELECT kind, picture, tag, value FROM answers JOIN actions ON actions.id = action
                   WHERE NOT undone ORDER BY answers.rowid"""
        return map(Answer._make, self._db.execute(query))

    def add_action(self, kind: str, answers: Iterable[Answer]) -> int:
        """Adds an action with its answers, and returns its id."""
        action = self._insert("INSERT INTO actions (kind) VALUES (?)", kind)
        rows = ((action, answer.picture, answer.tag, answer.value) for answer in answers)
        self._db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)
        return action

    def undo(self, action: int) -> bool:
        """Marks an action as undone, and returns whether there is such an action."""
        return self._db.execute("UPDATE actions SET undone = 1 WHERE id = ?", (action,)).rowcount > 0

    def given(self) -> list[TableLabels]:
        """Returns the stored copy of the user's table."""
        has_lists = self._value("PRAGMA user_version") > 1  # A file that is only read stays in its format.
        lists = dict(self._db.execute("SELECT name, tags FROM lists")) if has_lists else {}
        return [
            TableLabels(os.fsdecode(name), *map(json.loads, (yes, no, lists.get(name, "[]"))))
            for name, yes, no in self._db.execute("SELECT name, yes, no FROM given")
        ]

    def set_given(self, given: Iterable[TableLabels]) -> None:
        """Replaces the copy of the user's table."""
        self._db.execute("DELETE FROM given")
        self._db.execute("DELETE FROM lists")
        for name, yes, no, from_list in given:
            key = os.fsencode(name)
            self._insert("INSERT OR REPLACE INTO given VALUES (?, ?, ?)", key, json.dumps(yes), json.dumps(no))
            if from_list:
                self._insert("INSERT OR REPLACE INTO lists VALUES (?, ?)", key, json.dumps(from_list))

    def rounds(self) -> list[dict[str, Any]]:
        """Returns the estimate's history, oldest first."""
        rows = self._db.execute("SELECT answers, labeled, mAP, low, high FROM rounds ORDER BY answers")
        return [dict(zip(_ROUND_FIELDS, row, strict=True)) for row in rows]

    def add_round(self, figures: Mapping[str, Any]) -> None:
        """Adds a round to the history. Rounds that had more answers, since undone or removed, are dropped."""
        self._db.execute("DELETE FROM rounds WHERE answers >= ?", (figures["answers"],))
        self._db.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?)", [figures[name] for name in _ROUND_FIELDS])
