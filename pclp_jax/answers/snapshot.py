"""The labels of every picture at one moment: the user's table with the page's answers laid over it."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pclp_jax.answers.store import Answer, TableLabels, Tag
from pclp_jax.data.dataset import is_labeled
from pclp_jax.errors import UserError


class Conflict(UserError):
    """A request that rests on something which has since changed, as in another tab."""


@dataclasses.dataclass(frozen=True, eq=False)
class LabelSnapshot:
    """The labels at one moment. A snapshot is immutable, so any thread may read it while a newer one is made.

    Attributes:
      tags: the c tags in use.
      labels: the (n, c) labels of 1, 0 and NaN.
      unsure: (n, c), the entries that are unknown although a person was asked.
      checked: (n, c), the entries that were looked at again as likely mistakes, and so are never listed again.
      labeled: (n,), the rows judged as a whole, on the page or in the table. An answer for one tag does not count.
      skipped: (n,), the rows that were passed over, and not labelled since.
      recency: (n,), a number that is larger for a later answer or skip, and 0 for none.
      from_list: (n, c), the labels that only a list of tags gave, as in `Split`.
    """

    tags: tuple[Tag, ...]
    labels: np.ndarray
    unsure: np.ndarray
    checked: np.ndarray
    labeled: np.ndarray
    skipped: np.ndarray
    recency: np.ndarray
    from_list: np.ndarray

    @classmethod
    def from_table(cls, tags: Iterable[Tag], names: Sequence[str], given: Iterable[TableLabels]) -> "LabelSnapshot":
        """Returns the labels before any answer. Removed tags, and pictures not among `names`, are left out."""
        used = tuple(tag for tag in tags if tag.removed_by is None)
        row_of, column_of = {name: i for i, name in enumerate(names)}, {tag.id: j for j, tag in enumerate(used)}
        labels = np.full((len(names), len(used)), np.nan, np.float32)
        from_list = np.zeros(labels.shape, bool)
        for name, yes, no, in_list in given:
            if name in row_of:
                labels[row_of[name], [column_of[tag] for tag in yes if tag in column_of]] = 1
                labels[row_of[name], [column_of[tag] for tag in no if tag in column_of]] = 0
                from_list[row_of[name], [column_of[tag] for tag in in_list if tag in column_of]] = True
        no_entry, no_row = np.zeros(labels.shape, bool), np.zeros(len(names), bool)
        return cls(used, labels, no_entry, no_entry, is_labeled(labels), no_row, np.zeros(len(names), int), from_list)

    def answered(self, answers: Iterable[Answer], row_of: Mapping[int, int]) -> "LabelSnapshot":
        """Returns a copy with these answers applied, oldest first. `row_of` maps each present picture id to its row."""
        new = LabelSnapshot(self.tags, *(getattr(self, field.name).copy() for field in dataclasses.fields(self)[1:]))
        for place, (kind, picture, tag, value) in enumerate(answers, start=1 + self.recency.max(initial=0)):
            row, column = row_of.get(picture), self.columns.get(tag or 0)
            if row is None:
                continue
            if tag is None:
                new.skipped[row], new.recency[row] = True, place
            elif column is not None:
                new.from_list[row, column] &= value == new.labels[row, column] == 1  # It only confirms a listed tag.
                new.labels[row, column] = np.nan if value is None else value
                new.unsure[row, column] = value is None and kind != "merge"
                new.checked[row, column] |= kind == "check"
                if kind != "merge":
                    new.recency[row] = place
                if kind == "label":
                    new.labeled[row], new.skipped[row] = True, False
        return new

    @functools.cached_property
    def columns(self) -> dict[int, int]:
        """The column of each tag id."""
        return {tag.id: column for column, tag in enumerate(self.tags)}

    def column(self, tag: int) -> int:
        """Returns the column of the tag with that id."""
        if tag not in self.columns:
            raise Conflict("That tag has been removed or merged, perhaps in another tab.")
        return self.columns[tag]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the tags in use."""
        return tuple(tag.name for tag in self.tags)

    @functools.cached_property
    def unasked(self) -> np.ndarray:
        """An (n, c) mask of the entries that nobody has been asked about."""
        return np.isnan(self.labels) & ~self.unsure

    @functools.cached_property
    def counts(self) -> tuple[np.ndarray, np.ndarray]:
        """Each tag's number of yeses, and of noes."""
        return (self.labels == 1).sum(axis=0), (self.labels == 0).sum(axis=0)

    def value(self, row: int, column: int) -> int | None:
        """Returns one label: 1, 0, or None for unknown."""
        return None if np.isnan(self.labels[row, column]) else int(self.labels[row, column])

    def values(self, row: int) -> dict[int, int | None]:
        """Returns a picture's labels by tag id."""
        return {tag: self.value(row, column) for tag, column in self.columns.items()}
