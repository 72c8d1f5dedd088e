"""NUS-WIDE in its own layout, with its pictures in a folder for each query or all in one."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, text
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import Reader, ReadingContext

_FLAGS = {"0": 0.0, "1": 1.0}


def _read(source: ReadingContext) -> Dataset:
    """Reads the official split. Every copy lacks the pictures that have left Flickr, so those are no fault."""
    root = source.path
    concepts = (assemble.first_folder(root, "ConceptsList") or root) / "Concepts81.txt"
    classes = tuple(line for _, line in text.lines(concepts, source.options.encoding))
    truth = assemble.first_folder(root, "TrainTestLabels") or root / "Groundtruth" / "TrainTestLabels"
    folder = assemble.first_folder(root, "Flickr", "images", "Images")
    if folder is None:
        raise UserError(f"{root / 'Flickr'} is missing. NUS-WIDE's pictures come apart from its lists.")

    def split(role: str) -> Split:
        listed = [line.replace("\\", "/") for _, line in text.lines(root / "ImageList" / f"{role}Imagelist.txt")]
        names = as_stored(folder, ["/".join(name.split("/")[-2:]) for name in listed])
        columns = [_column(truth / f"Labels_{name}_{role}.txt", len(names)) for name in classes]
        present = np.flatnonzero([(folder / name).exists() for name in names])
        if lost := len(names) - len(present):
            log.warning("%d of the %d %s pictures are not in %s, and are left out.", lost, len(names), role, folder)
        return assemble.pictures(folder, names, np.array(columns).T).take(present)

    return Dataset(classes, split("Train"), test=split("Test"))


def as_stored(folder: Path, names: Sequence[str]) -> list[str]:
    """Returns the listed names, such as actor/1.jpg, without their folders if the copy in `folder` is flat."""
    flat = list(map(posixpath.basename, names))
    step = 1 + len(names) // 100
    nested_count, flat_count = (sum((folder / name).exists() for name in each[::step]) for each in (names, flat))
    return flat if flat_count > nested_count else list(names)


def _column(path: Path, count: int) -> np.ndarray:
    lines = text.lines(path)
    odd = [(number, line) for number, line in lines if line not in _FLAGS]
    for number, line in odd:
        if not line.removeprefix("-").isdecimal():
            raise UserError(f"{path}, line {number}: expected 0 or 1, not {line[:60]!r}.")
    if odd:  # The official Labels_lake_Train.txt has -1130179 on one line.
        log.warning(
            "%s: line %s is neither 0 nor 1, and is read as unknown.", path, format_list([line for line, _ in odd])
        )
    if len(lines) != count:
        raise UserError(f"{path} has {len(lines)} lines, and its list of pictures has {count}.")
    return np.array([_FLAGS.get(line, np.nan) for _, line in lines], np.float32)


READER = Reader(
    "NUS-WIDE",
    lambda folder: folder.is_bare_folder and (folder.path / "ImageList" / "TrainImagelist.txt").exists(),
    _read,
    help="ImageList/, Groundtruth/, ConceptsList/ and Flickr/, from the National University of Singapore",
)
