"""The labels of one file, before its names are matched to examples."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pclp_jax.data import tags
from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import assemble
from pclp_jax.readers.options import Options


@dataclasses.dataclass(frozen=True)
class Annotations:
    """The labels that one file gives to the names in it.

    Attributes:
      schema: how the file was understood.
      classes: the columns of `labels`.
      names: the example that each row is about, as the file writes it. Rows about one example must agree.
      labels: (names, classes) of 1, 0 and NaN.
      exhaustive: whether each row lists all its tags, so that a class that the file never names is absent from it.
      lines: where each row stands, if the file has lines.
      roles: "train", "val" or "test" for each row, if the file says.
      groups: each row's value of `data.group_column`, if the file has that column.
      overrides: these are a person's later answers, which replace other labels instead of contradicting them.
      sets_order: the examples are to come in this file's order, on which a published split may depend.
      from_run: these are the copies of given labels in one of our own tables. They may be older or newer than the rest.
      from_list: (names, classes) booleans for the labels that only a list of tags gave, as in `Split`.
      withdrawn: (names, classes) booleans for the answers that make a label unknown, as "unsure" does.
    """

    schema: TableSchema
    classes: tuple[str, ...]
    names: Sequence[str]
    labels: np.ndarray
    exhaustive: np.ndarray
    lines: Sequence[int] = ()
    roles: Sequence[str] = ()
    overrides: bool = False
    sets_order: bool = False
    groups: Sequence[str] = ()
    from_run: bool = False
    from_list: np.ndarray | None = None
    withdrawn: np.ndarray | None = None

    def place(self, row: int) -> str:
        """Returns where a row stands in the file, for a message."""
        return f"{self.schema.source}, line {self.lines[row]}" if self.lines else self.schema.source

    def followed_by(self, other: "Annotations") -> "Annotations":
        """Returns these rows followed by those of `other`, which come from the same file."""
        classes = all_classes([self.classes, other.classes])
        return dataclasses.replace(
            self,
            classes=classes,
            names=[*self.names, *other.names],
            labels=np.vstack([self.over(classes), other.over(classes)]),
            exhaustive=np.concatenate([self.exhaustive, other.exhaustive]),
            lines=[*self.lines, *other.lines],
            groups=[*(self.groups or [""] * len(self.names)), *(other.groups or [""] * len(other.names))],
        )

    def over(self, classes: Sequence[str]) -> np.ndarray:
        """Returns the (names, classes) labels. A class that the file lacks is absent where a row is exhaustive."""
        labels = tags.in_order(self.labels, self.classes, classes).copy()
        labels[np.ix_(self.exhaustive, unnamed(classes, self))] = 0
        return labels

    def from_list_over(self, classes: Sequence[str]) -> np.ndarray:
        """Returns `from_list` as (names, classes). A class that the file lacks is left out of each of its lists."""
        if self.from_list is None:
            return np.zeros((len(self.names), len(classes)), bool)
        from_list = tags.in_order(self.from_list, self.classes, classes) == 1
        from_list[np.ix_(self.from_list.any(axis=1), unnamed(classes, self))] = True
        return from_list

    def shown(self) -> TableSchema:
        """Returns the schema, with the first rows as they were understood."""
        return self.schema.showing(self.names, self.classes, self.labels)


def from_tags(
    schema: TableSchema,
    names: Sequence[str],
    examples: Sequence[tags.Tags],
    options: Options,
    listed: Sequence[str] = (),
    empty_is_explicit: bool = True,
    roles: Sequence[str] = (),
    may_omit: bool = False,
) -> Annotations:
    """Builds the annotations of an export that gives each picture's tags.

    Args:
      schema: the export's source and format.
      names, examples: each picture, with its tags or None if it is unlabelled.
      options: `empty_rows` says what a picture with no tag is.
      listed: the classes that the file declares.
      empty_is_explicit: the format marks unlabelled pictures, so one with no tag has none of the classes.
      roles: the split of each picture, if the format has that.
      may_omit: the format holds keywords, which name some of the tags. An annotation tool's export names them all.
    """
    assemble.check_names(schema.source, listed)
    closed = options.blank_cells != "unknown"
    found, labels = tags.to_matrix(examples, listed, schema.source, others=0.0 if closed else np.nan)
    empty: np.ndarray = np.array([example is not None and not example for example in examples], np.bool_)
    if empty_is_explicit and options.empty_rows == "auto":
        options = dataclasses.replace(options, empty_rows="negative")
    schema = dataclasses.replace(schema, empty_rows=assemble.empty_rows(schema.source, empty, False, options))
    labels[empty] = np.nan if schema.empty_rows == "unlabeled" else 0
    listed_all = np.array([example is not None for example in examples], bool) & closed
    exhaustive = np.where(empty, schema.empty_rows == "negative", listed_all)
    from_list = None
    if may_omit or options.tag_lists == "incomplete":
        is_mentioned = tags.to_matrix([dict.fromkeys(each or (), 1.0) for each in examples], found)[1] == 1
        from_list = tags.from_list(labels, ~is_mentioned | (labels == 1))
    return Annotations(schema, found, names, labels, exhaustive, roles=roles, from_list=from_list)


def all_classes(lists: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Returns the classes of all the lists, in the order and the spelling in which they first come."""
    names: dict[str, str] = {}
    for name in (name for each in lists for name in each):
        names.setdefault(normalize_name(name), name)
    return tuple(names.values())


def unnamed(names: Sequence[str], *files: Annotations) -> np.ndarray:
    """Whether each of these classes is one that all the files lack."""
    own = {normalize_name(name) for file in files for name in file.classes}
    return np.array([normalize_name(name) not in own for name in names], bool)
