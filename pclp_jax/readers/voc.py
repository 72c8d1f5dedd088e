"""The reader of PASCAL VOC: its class lists, or its XML files alone. CVAT's export in this format is read too."""

import dataclasses
from pathlib import Path

import numpy as np

from pclp_jax.data import papers, tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble, backgrounds, names, split_folders, text
from pclp_jax.readers.exports import companions, findings
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
# The label of a class that a picture has only as "difficult" objects.
DIFFICULT = {"absent": 0.0, "unknown": np.nan, "present": 1.0}

_Rows = dict[str, np.ndarray]  # Maps a picture's name, without its ending, to its labels.


def locate(path: Path) -> Path | None:
    """Returns the year's folder. Where there are two it takes 2012, as in the paper."""
    for name in ("", "VOC2012", "VOCdevkit/VOC2012", "VOC2007", "VOCdevkit/VOC2007"):
        if (path / name / "JPEGImages").is_dir() and assemble.first_folder(path / name, "Annotations", "ImageSets"):
            return path / name
    return None


def _read(folder: ReadingContext) -> Dataset:
    """Reads VOC with the official `val` as the test set, as in the papers. A user's `test` is used if labelled."""
    root, options = locate(folder.path), folder.options
    assert root is not None
    lists, images = root / "ImageSets" / "Main", root / "JPEGImages"
    files = {name.rpartition(".")[0]: name for name in names.find_pictures(images)}
    training, val, test = _subsets(lists)
    is_official = papers.is_papers_data(CLASSES, list(files.values()))
    held_out = [test] if training == "trainval" else [val] if is_official else [val, test]
    classes = tuple(sorted(path.stem.removesuffix(f"_{training}") for path in lists.glob(f"[!.]*_{training}.txt")))
    if classes:
        held_out = [subset for subset in held_out if (lists / f"{classes[0]}_{subset}.txt").exists()]
        parts = [_from_lists(lists, classes, subset, options) for subset in (training, *held_out)]
    else:
        listed = [_ids(lists / f"{subset}.txt", options) for subset in held_out]
        listed.insert(0, _ids(lists / f"{training}.txt", options) or sorted(set(files).difference(*listed)))
        classes, labels = _from_xml(folder.at(root), [key for keys in listed for key in keys])
        parts = [{key: labels[key] for key in keys if key in labels} for keys in listed]

    def split(rows: _Rows) -> Split:
        keys = sorted(rows)
        labels = np.array([rows[key] for key in keys]).reshape(len(keys), len(classes))
        return assemble.pictures(images, [files.get(key, f"{key}.jpg") for key in keys], labels)

    dataset = split_folders.with_held_out(classes, *map(split, parts))
    if "background" in classes and not (dataset.train.labels[:, classes.index("background")] == 1).any():
        log.info("The class `background`, which CVAT adds and no picture has, is left out.")
        dataset = dataset.with_classes(tuple(name for name in classes if name != "background"))
    dataset = backgrounds.apply(dataset, root, options)
    return dataclasses.replace(dataset, schemas=(TableSchema(str(root), READER.name),))


def _subsets(lists: Path) -> tuple[str, str, str]:
    """Returns the names of the training, validation and test lists. CVAT writes the user's own, or `default`."""
    stems = sorted(path.stem for path in lists.glob("[!.]*.txt"))
    subsets = {stem.rpartition("_")[2] for stem in stems}

    def first(*wanted: str) -> str:
        return next(
            (each for name in wanted for each in sorted(subsets, reverse=True) if each.lower() == name), wanted[0]
        )

    return first("train", "training", "default", "trainval"), first("val", "valid", "validation"), first("test")


def _ids(path: Path, options: Options) -> list[str]:
    return [line for _, line in text.lines(path, options.encoding)] if path.exists() else []


def _from_lists(lists: Path, classes: tuple[str, ...], subset: str, options: Options) -> _Rows:
    values = {"1": 1.0, "-1": 0.0, "0": DIFFICULT[options.difficult]}
    rows: _Rows = {}
    for j, name in enumerate(classes):
        path = lists / f"{name}_{subset}.txt"
        for number, line in text.lines(path, options.encoding):
            *key, flag = line.rsplit(maxsplit=1)
            if not key or flag not in values:
                raise UserError(f"{path}, line {number}: expected a name and 1, 0 or -1, not {line[:60]!r}.")
            if key[0] not in rows:
                rows[key[0]] = np.full(len(classes), np.nan)
            rows[key[0]][j] = values[flag]
    return rows


def _from_xml(folder: ReadingContext, keys: list[str]) -> tuple[tuple[str, ...], _Rows]:
    root, options = folder.path, folder.options

    def objects(key: str) -> findings.Findings:
        path = root / "Annotations" / f"{key}.xml"
        return companions.voc_objects(path, options, DIFFICULT[options.difficult]) if path.exists() else None

    examples = folder.parse_each(keys, objects)
    listed = {each.tag for found in examples.values() for each in found or () if each.score is None}
    classes, labels = tags.to_matrix(findings.labels(root, list(examples.values()), options, listed), source=root)
    return classes, dict(zip(examples, labels, strict=True))


READER = Reader(
    "PASCAL VOC",
    lambda folder: folder.is_bare_folder and locate(folder.path),
    _read,
    help="VOCdevkit/VOC2012/{JPEGImages,ImageSets/Main}, from host.robots.ox.ac.uk/pascal/VOC",
)
