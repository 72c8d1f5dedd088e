"""YOLO: a text file of boxes for each picture, beside it or in a `labels` folder that mirrors `images`.

Ultralytics' data.yaml names the classes, and gives each split as a folder, a list file, or a list of those.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.data import limits, pictures
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import assemble, names, text
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.tables import marks
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError

YAML_ENDINGS = (".yaml", ".yml")

_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
_SPLITS = ("train", "val", "test")


def locate(path: Path) -> Path | None:
    """The folder itself, if it has this layout."""
    mirrored = any((place.parent / "images").is_dir() for glob in ("labels", "*/labels") for place in path.glob(glob))
    if mirrored or not any((path / name).exists() for name in _NAME_FILES):
        return path if mirrored else None
    # A list of classes alone may be meant for data.classes.
    return path if any(file.suffix == ".txt" and file.name not in _NAME_FILES for file in pictures.walk(path)) else None


def read(root: Path, options: Options, problems: list[str], labels_at: Path | None = None) -> Dataset:
    """An empty label file means no tags, and a missing one an unlabelled picture.

    Args:
      root: the folder of the pictures.
      options: `empty_rows` may say that a missing file means no tags.
      problems: gains a line for each label file that cannot be read.
      labels_at: the folder of the label files, or the data.yaml, if the user named one.
    """
    home = labels_at if labels_at and labels_at.is_dir() else None
    config = None if home else labels_at
    if config:
        classes, start = _from_yaml(config), root / _setting(config, "path", ".")
        root = start if config.parent == root and start.is_dir() else root
    else:
        classes, config = _class_names(
            *([home, home / "labels", root, home.parent] if home else [root, root / "labels"])
        )
    found = names.find_pictures(root)
    ids = _class_ids(found, home or root, len(classes) if classes else limits.CLASSES, problems)

    classes = classes or assemble.numbered(1 + max((max(row) for row in ids.values() if row), default=-1))
    assemble.check_names(root, classes)
    limits.check_labels(root, len(ids), len(classes))
    labels = np.zeros((len(ids), len(classes)), np.float32)
    for number, row in enumerate(ids.values()):
        if row is None:
            labels[number] = 0 if options.empty_rows == "negative" else np.nan
        else:
            labels[number, row] = 1
    if (bare := sum(row is None for row in ids.values())) and options.empty_rows == "auto":
        log.warning(
            "%d pictures have no label file, and are read as unlabelled. "
            "If they show none of the classes, set data.empty_rows=negative.",
            bare,
        )
    rows = assemble.pictures(root, list(ids), labels)
    listed = _listed_roles(config, root, rows.names) if config else {}
    roles = np.array([listed.get(name) or _folder_role(name) for name in rows.names], "U5")
    return assemble.by_role(classes, rows, assemble.val_as_test(rows, roles))


def _class_names(*places: Path) -> tuple[tuple[str, ...], Path | None]:
    """The classes, and the data.yaml that goes with them."""
    for place in places:
        config = next((path for path in sorted(place.glob("*.y*ml")) if _from_yaml(path)), None)
        for path in (place / name for name in _NAME_FILES):
            if path.exists():
                return tuple(line for _, line in text.lines(path)), config
        if config:
            return _from_yaml(config), config
    return (), None


def _setting(config: Path, key: str, default: Any = None) -> Any:
    document = text.read_yaml(config)
    value = document.get(key) if isinstance(document, dict) else None
    return value if value and (default is None or isinstance(value, type(default))) else default


def _from_yaml(config: Path) -> tuple[str, ...]:
    listed = _setting(config, "names")
    if isinstance(listed, dict):
        listed = [listed.get(str(number)) for number in range(len(listed))]
    if not isinstance(listed, list):
        return ()
    if not all(isinstance(name, str) for name in listed):
        raise UserError(f"{config} does not list names numbered from 0.")
    return tuple(listed)


def _key(name: str) -> str:
    """What a picture and its label file have in common."""
    *folders, stem = name.rpartition(".")[0].split("/")
    return fold("/".join([*(folder for folder in folders if folder not in ("images", "labels")), stem]))


def _class_ids(found: Sequence[str], home: Path, count: int, problems: list[str]) -> dict[str, list[int] | None]:
    """For each picture, the classes of its boxes, or None if it has no label file."""
    texts = (path for path in pictures.walk(home) if path.suffix == ".txt" and path.name not in _NAME_FILES)
    files = {_key(path.relative_to(home).as_posix()): path for path in texts}
    ids = {}
    for name in found:
        try:
            ids[name] = _boxes(files[_key(name)], count) if _key(name) in files else None
        except UserError as error:
            problems.append(str(error))
    unused = sorted(files.keys() - set(map(_key, found)))
    if orphans := [files[key].name for key in unused if "labels" in files[key].parts]:
        log.warning("%d label files have no picture, and are passed over: %s.", len(orphans), some(orphans))
    return ids


def _boxes(path: Path, count: int) -> list[int]:
    ids = []
    for number, line in text.lines(path):
        first, *box = map(marks.spelling, line.split())
        if not (first.isdecimal() and len(first) < 9 and int(first) < count):
            raise UserError(f"{path}, line {number}: {first[:20]!r} is not a class from 0 to {count - 1}")
        if 0 < len(box) < 4:
            raise UserError(f"{path}, line {number}: expected a class and a box. For tags, write one on each line")
        ids.append(int(first))
    return ids


def _folder_role(name: str) -> str:
    folders = {assemble.SPLITS.get(part.rstrip("0123456789").lower()) for part in name.split("/")[:-1]}
    return "test" if "test" in folders else "val" if "val" in folders else "train"


def _listed_roles(config: Path, root: Path, found: Sequence[str]) -> dict[str, str]:
    """The split that data.yaml gives each picture. One that it lists for training too is only trained on."""
    index = names.Index(found, root)
    roles: dict[str, str] = {}
    by_path = {os.path.realpath(root / name): name for name in found}
    starts = (config.parent / _setting(config, "path", "."), config.parent, root)
    for role in reversed(_SPLITS):
        entries = _setting(config, role) or []
        for entry in (each for each in (entries if isinstance(entries, list) else [entries]) if isinstance(each, str)):
            # Roboflow writes ../train/images for train/images, and Ultralytics forgives it.
            places = (start / each for each in (entry, entry.removeprefix("../")) for start in starts)
            place = next((each for each in places if os.path.exists(each)), None)  # noqa: PTH110, for overlong names.
            if place is None:
                log.warning("%s: its %s, %s, does not exist.", config, role, entry)
            elif place.is_dir():
                inside = (by_path.get(os.path.realpath(place / name)) for name in pictures.find(place))
                roles |= dict.fromkeys(filter(None, inside), role)
            else:
                fits = [index.find(line, index.home_of(place)) for _, line in text.lines(place)]
                roles |= {found[rows[0]]: role for rows in fits if len(rows) == 1}
                if lost := sum(len(rows) != 1 for rows in fits):
                    log.warning("%s lists %d pictures that are not in %s.", place, lost, root)
    if roles and (unlisted := [name for name in found if name not in roles]):
        log.warning("%s lists %s in no split, so each goes by its folder's name.", config, some(unlisted, 3))
    return roles
