"""NUS-WIDE in its own layout."""

from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.readers import assemble, text
from pclp_jax.data.readers.options import Options, log
from pclp_jax.errors import UserError


def locate(path: Path) -> Path | None:
    return path if (path / "ImageList" / "TrainImagelist.txt").exists() else None


def images(root: Path) -> Path:
    found = assemble.first_folder(root, "Flickr", "images", "Images")
    if found is None:
        raise UserError(f"{root / 'Flickr'} is missing. NUS-WIDE's pictures come apart from its lists.")
    return found


def read(root: Path, options: Options, problems: list[str]) -> Dataset:
    concepts = (assemble.first_folder(root, "ConceptsList") or root) / "Concepts81.txt"
    classes = tuple(line for _, line in text.lines(concepts))
    truth = assemble.first_folder(root, "TrainTestLabels") or root / "Groundtruth" / "TrainTestLabels"
    folder = images(root)

    def split(role: str) -> Split:
        listed = text.lines(root / "ImageList" / f"{role}Imagelist.txt")
        names = [line.replace("\\", "/") for _, line in listed]
        columns = [_column(truth / f"Labels_{name}_{role}.txt", len(names)) for name in classes]
        # Every copy lacks the pictures that have left Flickr, so that is no fault of the user's.
        present = np.flatnonzero([(folder / name).exists() for name in names])
        if lost := len(names) - len(present):
            log.warning("%d of the %d %s pictures are not in %s, and are left out.", lost, len(names), role, folder)
        return assemble.pictures(folder, names, np.array(columns).T).take(present)

    return Dataset(classes, split("Train"), test=split("Test"))


def _column(path: Path, count: int) -> list[bool]:
    lines = text.lines(path)
    for number, line in lines:
        if line not in ("0", "1"):
            raise UserError(f"{path}, line {number}: expected 0 or 1, not {line[:60]!r}.")
    if len(lines) != count:
        raise UserError(f"{path} has {len(lines)} lines, and its list of pictures has {count}.")
    return [line == "1" for _, line in lines]
