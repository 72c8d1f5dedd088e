"""PASCAL VOC: its class lists, or its XML files alone."""

from pathlib import Path

import numpy as np
from defusedxml import ElementTree

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.readers import assemble, cells, folder, text
from pclp_jax.data.readers.options import Options
from pclp_jax.errors import UserError

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable"),
    *("dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
# The label of a class that a picture has only as "difficult" objects.
DIFFICULT = {"absent": 0.0, "unknown": np.nan, "present": 1.0}


def locate(path: Path) -> Path | None:
    """The year's folder. Where there are two, 2012, as in the paper."""
    for name in ("", "VOC2012", "VOCdevkit/VOC2012", "VOC2007", "VOCdevkit/VOC2007"):
        if (path / name / "JPEGImages").is_dir() and assemble.first_folder(path / name, "Annotations", "ImageSets"):
            return path / name
    return None


def read(root: Path, options: Options, problems: list[str]) -> Dataset:
    lists, images = root / "ImageSets" / "Main", root / "JPEGImages"
    difficult = DIFFICULT[options.difficult]
    files = {name.rpartition(".")[0]: name for name in folder.find_pictures(images)}
    classes = tuple(sorted(path.name.removesuffix("_train.txt") for path in lists.glob("[!.]*_train.txt")))
    listed = {role: _ids(lists / f"{role}.txt") for role in ("train", "val") if (lists / f"{role}.txt").exists()}
    if classes:
        roles = ["train", "val"] if (lists / f"{classes[0]}_val.txt").exists() else ["train"]
        parts = {role: _from_lists(lists, classes, role, difficult) for role in roles}
    else:
        listed.setdefault("train", sorted(files.keys() - set(listed.get("val", ()))))
        classes, labels = _from_xml(root, [key for keys in listed.values() for key in keys], difficult, problems)
        parts = {role: {key: labels[key] for key in keys if key in labels} for role, keys in listed.items()}

    def split(rows: dict[str, np.ndarray]) -> Split:
        keys = sorted(rows)
        labels = np.array([rows[key] for key in keys]).reshape(len(keys), len(classes))
        found = assemble.pictures(images, [files.get(key, f"{key}.jpg") for key in keys], labels)
        return assemble.with_positives(found) if classes == CLASSES else found

    return Dataset(classes, split(parts["train"]), test=split(parts["val"]) if "val" in parts else None)


def _ids(path: Path) -> list[str]:
    return [line for _, line in text.lines(path)]


def _from_lists(lists: Path, classes: tuple[str, ...], role: str, difficult: float) -> dict[str, np.ndarray]:
    values = {"1": 1.0, "-1": 0.0, "0": difficult}
    rows: dict[str, np.ndarray] = {}
    for j, name in enumerate(classes):
        path = lists / f"{name}_{role}.txt"
        for number, line in text.lines(path):
            *key, flag = line.rsplit(maxsplit=1)
            if not key or flag not in values:
                raise UserError(f"{path}, line {number}: expected a name and 1, 0 or -1, not {line[:60]!r}.")
            if key[0] not in rows:
                rows[key[0]] = np.full(len(classes), np.nan)
            rows[key[0]][j] = values[flag]
    return rows


def _from_xml(
    root: Path, keys: list[str], difficult: float, problems: list[str]
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    tags = {}
    for key in keys:
        path = root / "Annotations" / f"{key}.xml"
        if not path.exists():
            tags[key] = ["?"]
            continue
        try:
            # Only top-level objects: a person's head and hands are <part>s.
            objects = ElementTree.fromstring(text.read(path).lstrip()).findall("object")
        except (ElementTree.ParseError, ValueError) as error:
            problems.append(f"{path} is not valid XML: {error}")
            continue
        found = [(item.findtext("name", "").strip(), item.findtext("difficult", "").strip()) for item in objects]
        # "name?" first, so that a plain object of the same class overrides it.
        tags[key] = [f"{name}?" for name, flag in found if name and flag == "1"]
        tags[key] += [name for name, flag in found if name and flag != "1"]
    classes, labels = cells.from_tags(root, list(tags.values()), Options(empty_rows="negative"))
    annotated = np.array([row != ["?"] for row in tags.values()], bool)
    labels[np.isnan(labels) & annotated[:, None]] = difficult
    return classes, dict(zip(tags, labels, strict=True))
