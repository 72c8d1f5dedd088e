"""The examples that answers are about, as they are now. A picture is known by its file, and a text by its words."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path

from pclp_jax.answers import matching
from pclp_jax.answers.matching import FileFingerprint, StoredPicture
from pclp_jax.data import discovery, text_ids
from pclp_jax.data.dataset import Split


class Examples(abc.ABC):
    """Some examples, a row each, among which those of a file of answers are found again.

    Attributes:
      names: what a person calls each row.
      identifiers: a name for each row that holds when others are added, removed or sorted.
    """

    names: Sequence[str]
    identifiers: Sequence[str]

    @abc.abstractmethod
    def locate(self, known: Mapping[int, StoredPicture]) -> dict[int, tuple[int, StoredPicture]]:
        """Returns the row of each `known` example that is here, and its record as it is now."""

    @abc.abstractmethod
    def record(self, row: int, before: FileFingerprint | None) -> StoredPicture:
        """Returns the record by which a row is to be found again. `before` is its last fingerprint, if it has one."""


class PictureExamples(Examples):
    """Picture files, which are named by their paths below `folder`."""

    def __init__(self, folder: Path, paths: Sequence[str]) -> None:
        self.names = self.identifiers = [discovery.name_below(folder, path) for path in paths]
        self._paths = list(map(Path, paths))

    def locate(self, known: Mapping[int, StoredPicture]) -> dict[int, tuple[int, StoredPicture]]:
        rows = {name: row for row, name in enumerate(self.names)}
        found = matching.locate(known, dict(zip(self.names, self._paths, strict=True)))
        return {key: (rows[picture.name], picture) for key, picture in found.items()}

    def record(self, row: int, before: FileFingerprint | None) -> StoredPicture:
        return StoredPicture(self.names[row], matching.renewed(before, self._paths[row]))


class TextExamples(Examples):
    """Texts. One whose words have changed is another text, whatever its name. Copies are numbered in their order."""

    def __init__(self, names: Sequence[str], texts: Sequence[str]) -> None:
        self.names, self._ids = names, list(map(text_ids.text_id, texts))
        self.identifiers = text_ids.numbered(self._ids)

    def locate(self, known: Mapping[int, StoredPicture]) -> dict[int, tuple[int, StoredPicture]]:
        earlier = {key: (name, marks.digest) for key, (name, marks) in known.items() if marks}
        rows = text_ids.rows_now(earlier, self.names, self._ids)
        return {key: (row, self.record(row, None)) for key, row in rows.items()}

    def record(self, row: int, before: FileFingerprint | None) -> StoredPicture:
        return StoredPicture(self.names[row], FileFingerprint(size=0, stamp="", digest=self._ids[row], sketch=b""))


def of(folder: Path, splits: Sequence[Split]) -> Examples | None:
    """Returns the rows of all the splits in order, or None if they are neither texts nor files."""
    if any(split.inputs.has_texts for split in splits):
        texts = [text for split in splits for text in split.inputs.all_texts()]
        return TextExamples([name for split in splits for name in split.names], texts)
    paths = [path for split in splits for path in split.inputs.paths]
    return PictureExamples(folder, paths) if len(paths) == sum(map(len, splits)) else None
