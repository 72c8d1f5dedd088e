"""The copy of the user's own table in the file of answers, which lets that file stand alone."""

from collections.abc import Sequence

import numpy as np

from pclp_jax.answers import examples, naming
from pclp_jax.answers.naming import Tag
from pclp_jax.answers.snapshot import Labels
from pclp_jax.answers.store import AnswerStore, TableLabels, TableRow
from pclp_jax.data.dataset import Dataset
from pclp_jax.labelling.collection import Collection


class TableCopy:
    """Keeps the store's copy in step with `dataset`, whose training rows are the collection's.

    Its writes belong in the caller's transaction. If the data set has no labels, an earlier copy stays.
    """

    def __init__(self, store: AnswerStore, collection: Collection, dataset: Dataset) -> None:
        self._store, self._collection, self._dataset = store, collection, dataset
        self._names = collection.examples.identifiers
        self._earlier = [] if dataset.train.labeled.any() else store.given()

    def write(self) -> None:
        """Stores the table's classes, labels, groups and held-out rows."""
        dataset, collection = self._dataset, self._collection
        self._write_labels()
        groups = [] if collection.groups is None else zip(self._names, collection.groups.tolist(), strict=True)
        every = examples.of(collection.place, [split for split in (dataset.train, dataset.val, dataset.test) if split])
        assert every is not None
        set_aside = [TableRow(name, set_aside=True) for name in every.identifiers[len(collection) :]]
        self._store.set_table_rows([*(TableRow(name, group) for name, group in groups if group), *set_aside])

    def follow(self, before: Sequence[Tag]) -> None:
        """Stores the labels again if a class now stands for another tag, as when a removed one is added anew."""
        classes = self._dataset.classes
        if naming.bind(self._store.tags(), classes)[1] != naming.bind(before, classes)[1]:
            self._write_labels()

    def labels(self, tags: Sequence[Tag]) -> Labels:
        """Returns the table's labels, with a column for each of the store's `tags`."""
        train = self._dataset.train
        if self._earlier:
            return Labels.from_stored(self._earlier, self._names, tags)
        return Labels(train.labels, train.is_from_list).spread(naming.bind(tags, self._dataset.classes)[1], len(tags))

    def _write_labels(self) -> None:
        dataset = self._dataset
        tags, _ = naming.bind(self._store.tags(), dataset.classes, dataset.descriptions)
        for tag in tags:
            self._store.put_tag(tag)
        if len(rows := np.flatnonzero(dataset.train.labeled)):
            (values, from_list), ids = self.labels(tags), np.array([tag.id for tag in tags])
            kinds = values == 1, values == 0, from_list
            self._store.set_given(
                TableLabels(self._names[row], *(ids[kind[row]].tolist() for kind in kinds)) for row in rows.tolist()
            )
