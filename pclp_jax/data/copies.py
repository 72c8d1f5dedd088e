"""Rows that must stay on one side of a split, and what a model remembers of the rows that it learned from.

Two rows belong together if they have equal features, show the same picture, or share a group.
"""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from pclp_jax.data import fingerprints
from pclp_jax.data.dataset import Dataset, Split


@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprints:
    """Hashes and sketches by which some rows, their copies and their groups are recognised.

    Attributes:
      hashes: (n, 2) uint64 hashes of the features or the original picture's name, and of the group. 0 means none.
      sketches: (n, k) sketches of pictures, from `fingerprints.of_pictures`; (n, 0) for a table.
      group_column: the column that gave the groups, if one did.
    """

    hashes: np.ndarray
    sketches: np.ndarray
    group_column: str = ""

    @classmethod
    def of(cls, rows: Split, group_column: str = "") -> "Fingerprints":
        """Computes the fingerprints of `rows`. Each picture is read for them once in the life of the process."""
        own, sketches = rows.inputs.fingerprints(rows.names)
        groups = np.zeros_like(own) if rows.groups is None else fingerprints.of_texts(rows.groups.tolist())
        return cls(np.stack([own, groups], axis=1), sketches, group_column)

    def __len__(self) -> int:
        return len(self.hashes)

    def __add__(self, other: "Fingerprints") -> "Fingerprints":
        hashes, sketches = np.vstack([self.hashes, other.hashes]), np.vstack([self.sketches, other.sketches])
        return Fingerprints(hashes, sketches, self.group_column or other.group_column)

    def find(self, rows: "Fingerprints") -> np.ndarray:
        """Returns, for each of `rows`, the index of one of these rows that it belongs with, or -1."""
        found = np.full(len(rows), -1)
        for theirs, ours in self._pairs(rows):
            found[theirs] = ours
        return found

    def contain(self, rows: Split) -> np.ndarray:
        """Returns an (n,) mask of the `rows` that belong with one of these rows."""
        return self.find(Fingerprints.of(rows)) >= 0

    def groups(self) -> np.ndarray:
        """Returns (n,) group numbers from 0, in order of first appearance. Rows that belong together share one."""
        numbers = np.arange(len(self))
        for first, second in self._pairs(self):
            ends = numbers[first], numbers[second]
            links = scipy.sparse.coo_array((np.ones(len(first), bool), ends), shape=(len(self), len(self)))
            numbers = connected_components(links, directed=False)[1][numbers]
        return numbers

    def _pairs(self, rows: "Fingerprints") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields indices into `rows` and into these of rows that belong together; groups, the weakest tie, first."""
        if not len(self) or not len(rows):
            return
        for ours, theirs in zip(self.hashes.T[::-1], rows.hashes.T[::-1], strict=True):
            order = np.argsort(ours)
            nearest = order[np.searchsorted(ours, theirs, sorter=order).clip(max=len(ours) - 1)]
            equal = np.flatnonzero((ours[nearest] == theirs) & (theirs != fingerprints.NO_HASH))
            yield equal, nearest[equal]
        if self.sketches.shape[1] and rows.sketches.shape[1]:
            yield from fingerprints.near_pairs(rows.sketches, self.sketches)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a model's weights file stores."""
        column = np.frombuffer(self.group_column.encode(), np.uint8)
        return {"hashes": self.hashes, "sketches": self.sketches, "group_column": column}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Fingerprints":
        """Rebuilds the fingerprints from what `arrays` gave."""
        return cls(arrays["hashes"], arrays["sketches"], arrays["group_column"].tobytes().decode())


def learned_from(dataset: Dataset) -> Fingerprints:
    """Returns the fingerprints of the rows whose labels a fit sees: labelled training rows, and validation rows."""
    column = next(iter(dataset.columns_for("group") or dataset.columns_for("id")), "")
    learned = Fingerprints.of(dataset.train.take(np.flatnonzero(dataset.train.labeled)), column)
    return learned + Fingerprints.of(dataset.val) if dataset.val else learned


def groups_of_labeled(rows: Split) -> np.ndarray:
    """Returns a group number for each row. Unlabelled rows have no label to leak, so only their group ties them."""
    labeled = np.flatnonzero(rows.labeled)
    known = Fingerprints.of(rows.take(labeled))
    hashes = np.zeros((len(rows), 2), np.uint64)
    hashes[labeled, 0] = 1 + known.groups()
    if rows.groups is not None:
        hashes[:, 1] = fingerprints.of_texts(rows.groups.tolist())
    return Fingerprints(hashes, np.zeros((len(rows), 0), np.float32)).groups()
