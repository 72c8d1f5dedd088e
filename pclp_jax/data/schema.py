"""The schema of a file: how it was understood. A table's is inferred once, and the table is then read by it alone."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pclp_jax.errors import UserError, format_list

# An "id" column repeats values such as a patient's. It gives the groups, as a "group" column does by name.
Role: TypeAlias = Literal[
    "file", "tags", "class", "value", "split", "group", "id", "feature", "text", "question", "answer", "unused"
]
Meaning: TypeAlias = Literal["present", "absent", "unknown"]

VALUES: Mapping[Meaning, float] = {"present": 1.0, "absent": 0.0, "unknown": np.nan}
FIRST_ROWS = 3
_RECORDED_NAMES = 1000  # The most column names that are recorded for a role. A table may have millions.


class Column(NamedTuple):
    """One column of a table. `blank` is what an empty cell of a class column means, in a row that has others."""

    position: int
    name: str
    role: Role
    blank: Meaning = "unknown"


@dataclasses.dataclass(frozen=True)
class TableSchema:
    """The format of one file, and the meaning of its parts. A part that does not apply to the format is empty.

    Attributes:
      source: the file or folder.
      format: what it was recognised as.
      columns: every column of a table, with its role.
      header_row: the line that names the columns, or "none".
      table_shape: "wide" if a row says all about its example, or "long" if an example's rows add up.
      tag_separator: the characters between the tags of a cell, "space" or "none".
      marks: the meaning of each spelling in class, value and answer cells, and of the words that are no tags.
      blank_cells: "negative", "unknown", or "auto" where the columns differ.
      empty_rows: "negative" or "unlabeled", if there are rows with no tag.
      delimiter, decimal, encoding, sheet, index_base: the values of the keys of those names in `data`.
      first_rows: the first examples as they were understood.
    """

    source: str
    format: str
    columns: tuple[Column, ...] = ()
    header_row: str = ""
    table_shape: str = ""
    tag_separator: str = ""
    marks: Mapping[str, Meaning] = dataclasses.field(default_factory=dict)
    blank_cells: str = ""
    empty_rows: str = ""
    delimiter: str = ""
    decimal: str = ""
    encoding: str = ""
    sheet: str = ""
    index_base: str = ""
    first_rows: tuple[str, ...] = ()

    def having(self, *roles: Role) -> list[Column]:
        """Returns the columns with one of these roles, from left to right."""
        return [column for column in self.columns if column.role in roles]

    def position(self, role: Role) -> int | None:
        """Returns the position of the first column with this role, if there is one."""
        return next((column.position for column in self.columns if column.role == role), None)

    def with_roles(self, titles: Sequence[str], roles: Mapping[int, Role]) -> "TableSchema":
        """Returns a copy with a column for each title. Those whose position has no role are unused."""
        columns = tuple(Column(position, title, roles.get(position, "unused")) for position, title in enumerate(titles))
        return dataclasses.replace(self, columns=columns)

    def showing(self, names: Sequence[str], classes: Sequence[str], labels: np.ndarray) -> "TableSchema":
        """Returns a copy with the first labelled rows of `labels`, (names, classes), put into words."""
        # With no classes no row is labelled, so the search would go through them all.
        rows = (row for row, each in enumerate(labels) if not np.isnan(each).all()) if classes else ()
        labeled = itertools.islice(rows, FIRST_ROWS)
        first_rows = tuple(f"{names[row]}: {in_words(classes, labels[row])}" for row in labeled)
        return dataclasses.replace(self, first_rows=first_rows)

    def as_json(self) -> dict[str, Any]:
        """Returns the schema as config.json and `check` give it, with the columns listed by role."""
        parts = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        parts["columns"] = {role: names[:_RECORDED_NAMES] for role, names in self._names_by_role().items()}
        parts["marks"], parts["first_rows"] = dict(self.marks), list(self.first_rows)
        return {name: value for name, value in parts.items() if value}

    def lines(self) -> list[str]:
        """Returns the schema as lines for a person. Each part goes by the key of `data` that changes it."""
        parts = self.as_json()
        keys = [f"{name}={value!r}" for name, value in parts.items() if isinstance(value, str)][2:]
        roles = [f"{role}: {format_list(names)}" for role, names in self._names_by_role().items()]
        marks = [f"{cell}={meaning}" for cell, meaning in self.marks.items()]
        details = {"columns": "; ".join(roles), "keys": " ".join(keys), "marks": format_list(marks, 12)}
        return [
            f"{self.source} is read as {self.format}.",
            *(f"  {title:8}{text}" for title, text in details.items() if text),
            *(f"  {'' if number else 'rows':8}{row}" for number, row in enumerate(self.first_rows)),
        ]

    def _names_by_role(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for column in self.columns:
            names.setdefault(column.role, []).append(column.name or f"column {column.position + 1}")
        return names


def describe(schemas: Iterable[TableSchema]) -> list[str]:
    """Returns the lines that `check` and the start of a run show."""
    return [line for schema in schemas for line in schema.lines()]


def in_words(classes: Sequence[str], labels: np.ndarray) -> str:
    """Puts one row of labels into words, as in "cat, dog (unknown: bird)"."""
    present = format_list([classes[j] for j in np.flatnonzero(labels == 1).tolist()]) or "no tags"
    unknown = format_list([classes[j] for j in np.flatnonzero(np.isnan(labels)).tolist()], 4)
    return f"{present} (unknown: {unknown})" if unknown else present


def two_readings(source: object, cause: str, readings: Mapping[str, str]) -> UserError:
    """Returns the error for an ambiguous file. `readings` maps the setting that selects each to what it would give."""
    choices = "".join(f"\n  --config.data.{setting}\n      {result}" for setting, result in readings.items())
    return UserError(f"{source} can be read in more than one way: {cause}. Choose with one of these:{choices}")
