"""The labels of every picture at one moment: the user's table with the page's answers and merges laid over it."""

import bisect
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pclp_jax.answers import naming
from pclp_jax.answers.naming import MergeRule, Tag
from pclp_jax.answers.store import Answer, TableLabels
from pclp_jax.data.dataset import is_checked, is_labeled
from pclp_jax.errors import UserError

State = Literal[0, 1, "unsure"] | None
"""What is said of one entry. None is an entry that nobody was asked about."""

_ENTRY_FIELDS = ("labels", "from_list", "unsure", "settled", "answered")
_ROW_FIELDS = ("judged", "skipped", "recency")


class Conflict(UserError):
    """A request that rests on something which has since changed, as in another tab."""


class Labels(NamedTuple):
    """Labels of 1, 0 and NaN, and which of them only a list of tags gave, as in `Split`."""

    values: np.ndarray
    from_list: np.ndarray

    @classmethod
    def unknown(cls, rows: int, columns: int) -> "Labels":
        """Returns labels of which none is known."""
        return cls(np.full((rows, columns), np.nan, np.float32), np.zeros((rows, columns), bool))

    @classmethod
    def from_stored(cls, given: Iterable[TableLabels], names: Sequence[str], tags: Sequence[Tag]) -> "Labels":
        """Returns the stored copy of the user's table, with a row for each of `names` and a column for each tag."""
        row_of, column_of = {name: i for i, name in enumerate(names)}, {tag.id: j for j, tag in enumerate(tags)}
        table = cls.unknown(len(names), len(tags))
        for name, yes, no, in_list in given:
            if name in row_of:
                table.values[row_of[name], [column_of[tag] for tag in no]] = 0
                table.values[row_of[name], [column_of[tag] for tag in yes]] = 1
                table.from_list[row_of[name], [column_of[tag] for tag in in_list]] = True
        return table

    def column(self, column: int) -> "Labels":
        """Returns the (n,) labels of one column."""
        return Labels(self.values[:, column], self.from_list[:, column])

    def spread(self, positions: Sequence[int], width: int) -> "Labels":
        """Moves each column to its position among `width`. Two that land together are names for the same thing."""
        table = Labels.unknown(len(self.values), width)
        for column, position in enumerate(positions):
            joined = merged(self.column(column), table.column(position), "same")
            table.values[:, position], table.from_list[:, position] = joined
        return table


def merged(source: Labels, target: Labels, rule: MergeRule) -> Labels:
    """Joins two columns into one, which is yes where either is. The `rule` says where it is no.

    - "same": where either is no, since the tags mean the same. No label is lost.
    - "either": only where both are, since "not a cat" does not make "not a pet".
    - "yeses": where the target is.
    """
    if rule == "yeses" or np.isnan(source.values).all():
        values = np.where(source.values == 1, source.values, target.values)
    else:
        values = np.fmax(source.values, target.values)
        if rule == "either":
            values = np.where(values == 1, values, np.maximum(source.values, target.values))
    is_listed, is_denied = np.zeros((2, len(values)), bool)
    for each in (source, target):
        is_listed |= each.from_list & (each.values == values)
        is_denied |= ~each.from_list & (each.values == 0) & (values == 0)
    return Labels(values, is_listed & ~is_denied)


@dataclasses.dataclass(frozen=True, eq=False)
class LabelSnapshot:
    """The labels at one moment. A snapshot is immutable, so any thread may read it while a newer one is made.

    Attributes:
      tags: the c tags in use.
      former_names: what earlier names stand for now, as `naming.former_names` gives it.
      labels: the (n, c) labels of 1, 0 and NaN.
      from_list: (n, c), the labels that only a list of tags gave, as in `Split`.
      unsure: (n, c), the entries that are unknown although a person was asked.
      settled: (n, c), the entries that were looked at again as likely mistakes, and so are never listed again.
      answered: (n, c), the entries that were answered on the page.
      judged: (n,), the rows judged as a whole, on the page or in the table. An answer for one tag does not count.
      skipped: (n,), the rows that were passed over, and not labelled since.
      recency: (n,), a number that is larger for a later answer or skip, and 0 for none.
    """

    tags: tuple[Tag, ...]
    former_names: Mapping[str, str | None]
    labels: np.ndarray
    from_list: np.ndarray
    unsure: np.ndarray
    settled: np.ndarray
    answered: np.ndarray
    judged: np.ndarray
    skipped: np.ndarray
    recency: np.ndarray

    @classmethod
    def replay(
        cls, tags: Sequence[Tag], table: Labels, answers: Sequence[Answer], row_of: Mapping[int, int]
    ) -> "LabelSnapshot":
        """Applies the answers and the merges to the user's table, in the order in which they were made.

        Args:
          tags: every tag there has been.
          table: the user's labels, with a column for each of `tags`.
          answers: the answers that stand, oldest first.
          row_of: the row of each picture that is present, by its id.
        """
        shape = table.values.shape
        draft = cls(
            tags=tuple(tags),
            former_names=naming.former_names(tags),
            labels=table.values.copy(),
            from_list=table.from_list.copy(),
            unsure=np.zeros(shape, bool),
            settled=np.zeros(shape, bool),
            answered=np.zeros(shape, bool),
            judged=is_labeled(table.values),
            skipped=np.zeros(shape[0], bool),
            recency=np.zeros(shape[0], int),
        )
        done = 0
        for tag in sorted(tags, key=lambda tag: tag.removed_by or 0):
            if tag.merged_into and tag.merge_rule:
                earlier = bisect.bisect_left(answers, tag.removed_by or 0, key=lambda answer: answer.action)
                draft._apply(answers[done:earlier], row_of)
                draft._merge(draft.columns[tag.id], draft.columns[tag.merged_into], tag.merge_rule)
                done = earlier
        draft._apply(answers[done:], row_of)
        used = [column for column, tag in enumerate(tags) if tag.removed_by is None]
        kept = {name: getattr(draft, name).take(used, axis=1) for name in _ENTRY_FIELDS}
        in_use = tuple(tags[column] for column in used)
        return dataclasses.replace(draft, tags=in_use, **kept)

    def with_answers(self, answers: Sequence[Answer], row_of: Mapping[int, int]) -> "LabelSnapshot":
        """Returns a copy with these newer answers applied."""
        copies = {name: getattr(self, name).copy() for name in (*_ENTRY_FIELDS, *_ROW_FIELDS)}
        draft = dataclasses.replace(self, **copies)
        draft._apply(answers, row_of)
        return draft

    def _apply(self, answers: Sequence[Answer], row_of: Mapping[int, int]) -> None:
        """Writes answers into a snapshot that nobody reads yet. Of several for one entry, the last stays."""
        if not (answers := [answer for answer in answers if answer.picture in row_of]):
            return
        actions, kinds, pictures, tags, given = zip(*answers, strict=True)
        kind, rows = np.array(kinds), np.array([row_of[picture] for picture in pictures])
        # Up to format 2, a merge was stored as answers.
        is_skip, is_whole, is_a_persons = kind == "skip", kind == "label", kind != "merge"
        self.recency[rows[is_a_persons]] = np.array(actions)[is_a_persons]
        self.skipped[rows[is_skip | is_whole]] = is_skip[is_skip | is_whole]
        self.judged[rows[is_whole]] = True

        rows, values = rows[~is_skip], np.array(given, np.float32)[~is_skip]
        columns = np.array([self.columns[tag] for tag in tags if tag is not None], int)
        confirms_listed = (values == 1) & (self.labels[rows, columns] == 1)
        self.from_list[rows[~confirms_listed], columns[~confirms_listed]] = False
        self.labels[rows, columns], self.answered[rows, columns] = values, True
        self.unsure[rows, columns] = np.isnan(values) & is_a_persons[~is_skip]
        is_check = kind[~is_skip] == "check"
        self.settled[rows[is_check], columns[is_check]] = True

    def _merge(self, source: int, target: int, rule: MergeRule) -> None:
        self.labels[:, target], self.from_list[:, target] = self.merged(source, target, rule)
        self.unsure[:, target] = self.unsure[:, [source, target]].any(axis=1) & np.isnan(self.labels[:, target])
        self.settled[:, target] |= self.settled[:, source]
        self.answered[:, target] |= self.answered[:, source]

    def merged(self, source: int, target: int, rule: MergeRule) -> Labels:
        """Returns the column that merging these two would give."""
        labels = Labels(self.labels, self.from_list)
        return merged(labels.column(source), labels.column(target), rule)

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

    @functools.cached_property
    def is_checked(self) -> np.ndarray:
        """A (c,) mask of the tags that have both a yes and a no."""
        return is_checked(self.labels)

    def state(self, row: int, column: int) -> State:
        """Returns one entry as the page shows it."""
        if np.isnan(self.labels[row, column]):
            return "unsure" if self.unsure[row, column] else None
        return 1 if self.labels[row, column] else 0
