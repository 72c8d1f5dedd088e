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

from pclp_jax.answers import migrations
from pclp_jax.answers.matching import FileFingerprint, StoredPicture
from pclp_jax.answers.naming import Tag
from pclp_jax.errors import UserError

FORMAT = 3
_APPLICATION_ID = int.from_bytes(b"PCLP")
_ROUND_FIELDS = ("answers", "labeled", "mAP", "low", "high")


class Answer(NamedTuple):
    """A row of `answers`, with the kind of its action. No `tag` is a skip, and no `value` is unsure."""

    action: int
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


class TableRow(NamedTuple):
    """A picture's group in the user's own table, and whether that table marks it for validation or testing."""

    name: str
    group: str = ""
    set_aside: bool = False


def file_uri(path: PurePath) -> str:
    """Returns an absolute path as a URI for SQLite. That takes no host, so a Windows share's server joins the path."""
    place = path.as_posix()
    return "file://" + urllib.parse.quote(os.fsencode(place if place.startswith("/") else f"/{place}"), safe="/:")


class AnswerStore:
    """A connection to the file. Its owner lets one thread in at a time, and makes each change inside `transaction`.

    With `create`, the file is made or upgraded. Without, the store is a copy in memory, and the file stays as it is.
    """

    def __init__(self, path: Path, create: bool = False) -> None:
        self.path = path
        try:
            # Even a reader opens it for writing where it may, to roll back what a killed process left half done.
            address = f"{file_uri(path.resolve())}?mode={'rwc' if create else 'rw'}"
            self._db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
            if not create:
                with contextlib.closing(self._db) as original:
                    self._db = sqlite3.connect(":memory:", isolation_level=None)
                    original.backup(self._db)
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's own cache.
            self._db.execute("PRAGMA foreign_keys = ON")
            if create and not self._value("SELECT count(*) FROM sqlite_master"):
                schema = resources.files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
                marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT};"
                self._db.executescript(f"BEGIN; {schema} {marks} COMMIT;")
            self._check()
            for old in range(max(1, self._value("PRAGMA user_version")), FORMAT):
                self._db.executescript(f"BEGIN; {migrations.SCRIPTS[old]} PRAGMA user_version = {old + 1}; COMMIT;")
            self.project_id: str = self._value("SELECT id FROM project")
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
        query = """SELECT tags.id, name, description, former_names, table_names, table_description, actions.id,
                   merged_into, merge_rule FROM tags
                   LEFT JOIN actions ON actions.id = removed_by AND NOT undone ORDER BY tags.id"""
        found = []
        for key, name, description, former, in_table, described, removed_by, *merge in self._db.execute(query):
            tag = Tag(key, name, description, tuple(former.splitlines()), tuple(in_table.splitlines()), described)
            found.append(
                tag._replace(removed_by=removed_by, merged_into=merge[0], merge_rule=merge[1]) if removed_by else tag
            )
        return found

    def put_tag(self, tag: Tag) -> None:
        """Adds a tag, or updates the one with its id."""
        row = tag._asdict() | {"former_names": "\n".join(tag.former_names), "table_names": "\n".join(tag.table_names)}
        changes = ", ".join(f"{column} = excluded.{column}" for column in row)
        query = (
            f"INSERT INTO tags ({', '.join(row)}) VALUES (:{', :'.join(row)}) ON CONFLICT (id) DO UPDATE SET {changes}"
        )
        self._db.execute(query, row)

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

    def set_absent(self, key: int) -> None:
        """Marks one picture as gone."""
        self._db.execute("UPDATE pictures SET present = 0 WHERE id = ?", (key,))

    def answers(self) -> list[Answer]:
        """Returns the answers that have not been undone, oldest first."""
        query = """SELECT action, kind, picture, tag, value FROM answers JOIN actions ON actions.id = action
                   WHERE NOT undone ORDER BY answers.rowid"""
        return list(map(Answer._make, self._db.execute(query)))

    def add_answers(self, answers: Iterable[Answer]) -> None:
        """Adds the answers of an action."""
        rows = ((answer.action, answer.picture, answer.tag, answer.value) for answer in answers)
        self._db.executemany("INSERT INTO answers VALUES (?, ?, ?, ?)", rows)

    def add_action(self, kind: str, request: str | None) -> int:
        """Adds an action, and returns its id."""
        return self._insert("INSERT INTO actions (kind, request) VALUES (?, ?)", kind, request)

    def action_for(self, request: str | None) -> int | None:
        """Returns the id of the action that a request has already brought about, if any."""
        found = self._db.execute("SELECT id FROM actions WHERE request = ?", (request,)).fetchone()
        return found[0] if found else None

    def answered_again(self, action: int) -> str | None:
        """Returns the name of a picture on which a later answer has replaced one of this action's, if there is one."""
        query = """SELECT name FROM answers JOIN actions ON actions.id = action JOIN pictures ON pictures.id = picture
                   WHERE action > :action AND NOT undone AND kind != 'merge'
                   AND (picture, tag) IN (SELECT picture, tag FROM answers WHERE action = :action)"""
        found = self._db.execute(query, {"action": action}).fetchone()
        return os.fsdecode(found[0]) if found else None

    def undo(self, action: int) -> bool:
        """Marks an action as undone, and returns whether there is such an action that can be."""
        query = "UPDATE actions SET undone = 1 WHERE id = ? AND kind NOT IN ('add', 'edit', 'undo')"
        return self._db.execute(query, (action,)).rowcount > 0

    def given(self) -> list[TableLabels]:
        """Returns the stored copy of the user's table."""
        lists = dict(self._db.execute("SELECT name, tags FROM lists"))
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

    def table_rows(self) -> list[TableRow]:
        """Returns the pictures that the user's table puts in a group or sets aside."""
        rows = self._db.execute("SELECT name, group_name, set_aside FROM table_rows")
        return [TableRow(os.fsdecode(name), group, bool(set_aside)) for name, group, set_aside in rows]

    def set_table_rows(self, rows: Iterable[TableRow]) -> None:
        """Replaces what `table_rows` returns."""
        self._db.execute("DELETE FROM table_rows")
        encoded = ((os.fsencode(name), group, set_aside) for name, group, set_aside in rows)
        self._db.executemany("INSERT OR REPLACE INTO table_rows VALUES (?, ?, ?)", encoded)

    def rounds(self) -> list[dict[str, Any]]:
        """Returns the estimate's history, oldest first."""
        rows = self._db.execute("SELECT answers, labeled, mAP, low, high FROM rounds ORDER BY answers")
        return [dict(zip(_ROUND_FIELDS, row, strict=True)) for row in rows]

    def add_round(self, figures: Mapping[str, Any]) -> None:
        """Adds a round to the history. Rounds that had more answers, since undone or removed, are dropped."""
        self._db.execute("DELETE FROM rounds WHERE answers >= ?", (figures["answers"],))
        self._db.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?)", [figures[name] for name in _ROUND_FIELDS])
