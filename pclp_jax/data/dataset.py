"""The one data model that every reader gives.

Labels are a float32 matrix of 1, 0 and NaN for unknown. An unlabelled row is all NaN.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.data import tags
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.schema import Role, TableSchema
from pclp_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Split:
    """The rows of one role: training, validation or test.

    Attributes:
      names: a file name or a row number for each row, as output files show it.
      inputs: what a model is given of each row.
      labels: the (n, c) label matrix. Where a file has both candidates and true labels, the candidates.
      truth: the true labels of such a file. They serve to score, and never reach training.
      groups: (n,) text, each row's value of `data.group_column`. It is empty for a row that has none.
      from_list: (n, c) booleans, the labels that only a list of tags gave: 1 where it names the class, and 0 where it
        leaves it out. Such a 0 may be an omission, while every other 0 is a person's no. None if there is no list.
    """

    names: Sequence[str]
    inputs: Inputs
    labels: np.ndarray
    truth: np.ndarray | None = None
    groups: np.ndarray | None = None
    from_list: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def labeled(self) -> np.ndarray:
        """Whether each row has at least one known entry."""
        return is_labeled(self.labels)

    @property
    def is_from_list(self) -> np.ndarray:
        """The `from_list` mask without the entries that have since been hidden; all False if there is no list."""
        if self.from_list is None:
            return np.zeros(self.labels.shape, bool)
        return self.from_list & ~np.isnan(self.labels)

    @property
    def targets(self) -> np.ndarray:
        """The labels that predictions are scored against."""
        return self.labels if self.truth is None else self.truth

    def take(self, rows: np.ndarray) -> "Split":
        """Returns the rows with these indices, in this order."""
        return Split(
            names=[self.names[row] for row in rows],
            inputs=self.inputs.take(rows),
            labels=self.labels[rows],
            truth=None if self.truth is None else self.truth[rows],
            groups=None if self.groups is None else self.groups[rows],
            from_list=None if self.from_list is None else self.from_list[rows],
        )


def unlabeled(names: Sequence[str], inputs: Inputs) -> Split:
    """Returns rows that have no labels and no classes, as those that are to be predicted have none."""
    return Split(list(names), inputs, np.zeros((len(names), 0), np.float32))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Examples and their labels, as any reader gives them.

    Attributes:
      classes: the names of the label columns.
      train: labelled and unlabelled rows together.
      val: labelled rows for selection and thresholds.
      test: rows that are only scored.
      columns: the titles of a table's features, or of its columns of texts, where its file gives them.
      descriptions: a text for each class, from `data.classes`. A text may be empty; semicolons part its synonyms.
      former_names: for rules that use them, the normalised names that classes had before they were changed on the
        labelling page. Each maps to today's name, or to None if no class means the same.
      unsure: the (row name, class) pairs that a person was asked about on that page, and could not decide.
      empty: the name and the split of each training or validation example that was left out, since it holds nothing.
      schemas: how each file was understood.
      index_base: the index of the first feature in a libsvm file.
    """

    classes: tuple[str, ...]
    train: Split
    val: Split | None = None
    test: Split | None = None
    columns: tuple[str, ...] | None = None
    descriptions: tuple[str, ...] = ()
    schemas: tuple[TableSchema, ...] = ()
    index_base: str = "auto"
    former_names: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    unsure: frozenset[tuple[str, str]] = frozenset()
    empty: tuple[tuple[str, str], ...] = ()

    @property
    def is_unsure(self) -> np.ndarray:
        """The (n, c) mask of the training rows' entries that are `unsure`, and that no later answer has settled."""
        mask = np.zeros(self.train.labels.shape, bool)
        rows = {name: row for row, name in enumerate(self.train.names)} if self.unsure else {}
        for name, tag in self.unsure:
            if name in rows and tag in self.classes:
                mask[rows[name], self.classes.index(tag)] = True
        return mask & np.isnan(self.train.labels)

    def columns_for(self, *roles: Role) -> list[str]:
        """Returns the names of the columns that have one of these roles in any of the data's tables."""
        return [column.name for schema in self.schemas for column in schema.having(*roles)]

    def map(self, change: Callable[[Split], Split]) -> "Dataset":
        """Applies `change` to each split. A `val` or `test` that it empties becomes None."""
        train = change(self.train)
        val, test = (None if split is None else change(split) for split in (self.val, self.test))
        return dataclasses.replace(self, train=train, val=val or None, test=test or None)

    def with_classes(self, classes: tuple[str, ...]) -> "Dataset":
        """Returns the data with these label columns, matched by name. A new class is unknown in every row."""

        def arranged(split: Split) -> Split:
            truth = None if split.truth is None else tags.in_order(split.truth, self.classes, classes)
            from_list = None if split.from_list is None else tags.in_order(split.from_list, self.classes, classes) == 1
            labels = tags.in_order(split.labels, self.classes, classes)
            return dataclasses.replace(split, labels=labels, truth=truth, from_list=from_list)

        described = dict(zip(map(tags.normalize_name, self.classes), self.descriptions, strict=False))
        descriptions = tuple(described.get(tags.normalize_name(name), "") for name in classes) if described else ()
        return dataclasses.replace(self.map(arranged), classes=classes, descriptions=descriptions)

    def summary(self) -> dict[str, Any]:
        """Returns the `data` object of `pclp check` and of results.json."""
        labeled = int(self.train.labeled.sum())
        positives = (self.train.labels == 1).sum(axis=0)
        empty = {"empty": len(self.empty), "empty_test": int(self.test.inputs.is_empty.sum()) if self.test else 0}
        return {
            "classes": list(self.classes),
            "labeled": labeled,
            "unlabeled": len(self.train) - labeled,
            "test": 0 if self.test is None else len(self.test),
            **(empty if any(empty.values()) else {}),
            "positives": dict(zip(self.classes, positives.tolist(), strict=True)),
        }


def impute_means(labels: np.ndarray) -> np.ndarray:
    """Fills each unknown label with the mean of its column's known ones."""
    known = ~np.isnan(labels)
    return np.where(known, labels, np.nansum(labels, axis=0) / np.maximum(known.sum(axis=0), 1)).astype(np.float32)


def is_labeled(labels: np.ndarray) -> np.ndarray:
    """Whether each row has at least one known entry."""
    return ~np.isnan(labels).all(axis=1)


def is_checked(labels: np.ndarray) -> np.ndarray:
    """Whether each class has both a yes and a no. Without those, nothing has checked a model's guesses for it."""
    return (labels == 1).any(axis=0) & (labels == 0).any(axis=0)


def hide_labels(split: Split, fraction: float, seed: int) -> Split:
    """Keeps the labels of `fraction` of the labelled rows, and drops the others for good.

    The rule is CAP's, so a seed gives the published split: the first floor(fraction * n) rows of
    NumPy's legacy permutation. For one seed, the splits are nested.
    """
    rows = np.flatnonzero(split.labeled)
    count = int(fraction * len(rows) + 1e-9)  # 0.29 * 100 is 28.999... in floating point.
    if count == 0 and fraction > 0:
        raise UserError(f"data.labeled_fraction={fraction} leaves none of the {len(rows)} labelled rows. Raise it.")
    labels = split.labels.copy()
    labels[rows[np.random.RandomState(seed).permutation(len(rows))[count:]]] = np.nan
    return dataclasses.replace(split, labels=labels)
