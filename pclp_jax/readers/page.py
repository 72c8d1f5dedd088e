"""The file of `pclp label`. Besides its answers, it says what has become of the tags that other label files name."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.answers import examples, naming, reader
from pclp_jax.answers.snapshot import Labels
from pclp_jax.data import text_ids
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import text
from pclp_jax.readers.annotations import Annotations, all_classes
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import Reader, ReadingContext

_SQLITE = b"SQLite format 3\0"


class Page:
    """A file of answers, read for a data set. `of_model` are the classes of the model that is to take the data."""

    def __init__(self, path: Path, folder: Path, of_model: Sequence[str] = ()) -> None:
        self._path, self._folder, self._of_model = path, folder, of_model
        self._stored = reader.StoredAnswers(path)

    def follow(self, dataset: Dataset, uses_copy: bool) -> tuple[Dataset, Annotations]:
        """Returns the data set with the page's tags and descriptions, and the answers that are to be laid over it.

        With `uses_copy`, the page's copy of the user's table stands in for the data set's labels.
        """
        stored = self._stored
        stored.tags, positions = naming.bind(stored.tags, dataset.classes, dataset.descriptions)
        if uses_copy:
            dataset = dataclasses.replace(dataset, train=self._rows_of_page(dataset.train))
        splits = [split for split in (dataset.train, dataset.val, dataset.test) if split is not None]
        tables = [Labels(split.labels, split.is_from_list).spread(positions, len(stored.tags)) for split in splits]
        present = self._examples(splits)
        if uses_copy:
            tables[0] = Labels.from_stored(stored.given, present.identifiers[: len(dataset.train)], stored.tags)
        row_of = {key: row for key, (row, _) in present.locate(stored.pictures).items()}
        if gone := [each.name for key, each in stored.pictures.items() if key not in row_of]:
            log.warning(
                "%s: %d answered %s have changed or gone, so their answers are not used. They were called %s.",
                *(self._path, len(gone), dataset.train.inputs.kind, format_list(gone, 3)),
            )
        now = stored.over(Labels(*map(np.vstack, zip(*tables, strict=True))), row_of)
        classes = reader.class_names(now.tags, self._of_model)

        rows, names = np.flatnonzero(now.answered.any(axis=1)), [name for split in splits for name in split.names]
        unique = text_ids.unique_names(names, [text for split in splits for text in split.inputs.all_texts()])
        answers = Annotations(
            TableSchema(str(self._path), READER.name),
            classes,
            [unique[row] for row in rows.tolist()],
            np.where(now.answered, now.labels, np.nan)[rows],
            np.zeros(len(rows), bool),
            overrides=True,
            from_list=now.from_list[rows],
            withdrawn=(now.answered & np.isnan(now.labels))[rows],
        )
        train, *held_out = map(self._unanswered, splits, tables)
        val, test = (held_out.pop(0) if split is not None else None for split in (dataset.val, dataset.test))
        descriptions = tuple(tag.description for tag in now.tags)
        followed = dataclasses.replace(
            dataset,
            classes=classes,
            descriptions=descriptions if any(descriptions) or dataset.descriptions else (),
            former_names={**dataset.former_names, **now.former_names},
            unsure=dataset.unsure | {(names[row], classes[column]) for row, column in np.argwhere(now.unsure)},
            train=train,
            val=val,
            test=test,
        )
        # The classes that the data set had keep their order.
        heirs = filter(None, (naming.heir(stored.tags[position], stored.tags) for position in positions))
        return followed.with_classes(all_classes([[classes[now.columns[tag.id]] for tag in heirs], classes])), answers

    def translated(self, file: Annotations) -> Annotations:
        """Returns another file's labels under the names that its tags have on the page."""
        labels = Labels(file.labels, file.from_list_over(file.classes))
        tags, labels = reader.translated(self._stored.tags, file.classes, labels)
        from_list = None if file.from_list is None else labels.from_list
        classes = reader.class_names(tags, self._of_model)
        return dataclasses.replace(file, classes=classes, labels=labels.values, from_list=from_list)

    def _examples(self, splits: Sequence[Split]) -> examples.Examples:
        if (found := examples.of(self._folder, splits)) is None:
            raise UserError(
                f"{self._path} has answers about texts or a folder of pictures, and {self._folder} is neither."
            )
        return found

    def _rows_of_page(self, train: Split) -> Split:
        """Leaves out the examples that the user's table kept from the page, and gives the others their groups."""
        said = {row.name: row for row in self._stored.table_rows}
        rows = [said.get(name) for name in self._examples([train]).identifiers]
        if train.groups is None and any(row and row.group for row in rows):
            train = dataclasses.replace(train, groups=np.array([row.group if row else "" for row in rows]))
        return train.take(np.flatnonzero([not (row and row.set_aside) for row in rows]))

    def _unanswered(self, split: Split, table: Labels) -> Split:
        """Returns a split with the labels of `table` after the page's merges and removals, and before its answers."""
        merged = self._stored.over(table, {})
        from_list = merged.from_list if merged.from_list.any() else None
        return dataclasses.replace(split, labels=merged.labels, from_list=from_list)


def _read(file: ReadingContext) -> Annotations:
    """Reads the labels as the page shows them. A data set takes them through `Page`."""
    classes, names, labels, from_list = reader.read_answers(file.path, file.index.folder, file.options.classes)
    schema = TableSchema(str(file.path), READER.name)
    return Annotations(schema, classes, names, labels, np.zeros(len(names), bool), overrides=True, from_list=from_list)


def _is_sqlite(file: ReadingContext) -> bool:
    return not file.path.is_dir() and text.start_of(file.path, len(_SQLITE)) == _SQLITE


READER = Reader("the answers of `pclp label`", _is_sqlite, _read, "labels", searched=False)
