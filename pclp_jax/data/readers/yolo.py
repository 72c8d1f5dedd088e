"""YOLO: a text file of boxes for each picture, beside it or in a `labels` folder that mirrors `images`."""

from pathlib import Path

import numpy as np
import yaml

from pclp_jax.data import limits, pictures
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import arrays, assemble, cells, folder, text
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.errors import UserError

_NAME_FILES = ("classes.txt", "obj.names", "classes.names")


def locate(path: Path) -> Path | None:
    mirrored = any((place.parent / "images").is_dir() for glob in ("labels", "*/labels") for place in path.glob(glob))
    return path if mirrored or any((path / name).exists() for name in _NAME_FILES) else None


def _class_names(*places: Path) -> tuple[str, ...] | None:
    for place in places:
        for path in (place / name for name in _NAME_FILES):
            if path.exists():
                return tuple(line for _, line in text.lines(path))
        for path in sorted(place.glob("*.y*ml")):
            try:
                document = yaml.load(text.read(path), yaml.BaseLoader)  # All strings: a class "no" stays one.
                names = document.get("names") if isinstance(document, dict) else None
                if isinstance(names, dict):
                    names = [names[str(number)] for number in range(len(names))]
            except (yaml.YAMLError, KeyError) as error:
                raise UserError(f"{path} does not list names numbered from 0 ({error}).") from error
            if isinstance(names, list):
                return tuple(map(str, names))
    return None


def _key(name: str) -> str:
    """What a picture and its label file have in common."""
    parts = name.rpartition(".")[0].split("/")
    return text.fold("/".join([*(part for part in parts[:-1] if part not in ("images", "labels")), parts[-1]]))


def _role(name: str) -> str:
    folders = {part.rstrip("0123456789").lower() for part in name.split("/")[:-1]}
    return "test" if "test" in folders else "val" if folders & {"val", "valid", "validation"} else "train"


def _class_ids(path: Path, count: int) -> list[int]:
    ids = []
    for number, line in text.lines(path):
        first = cells.mark(line.split()[0])
        if not (first.isdecimal() and len(first) < 9 and int(first) < count):
            raise UserError(f"{path}, line {number}: {first[:20]!r} is not a class from 0 to {count - 1}")
        ids.append(int(first))
    return ids


def read(root: Path, options: Options, problems: list[str]) -> Dataset:
    found = folder.find_pictures(root)
    home = Path(options.labels) if options.labels else root
    texts = (path for path in pictures.walk(home) if path.suffix == ".txt" and path.name not in _NAME_FILES)
    files = {_key(path.relative_to(home).as_posix()): path for path in texts}
    classes = _class_names(home, home / "labels", root, *([home.parent] if options.labels else []))

    ids: dict[str, list[int] | None] = {}
    for name in found:
        try:
            path = files.get(_key(name))
            ids[name] = _class_ids(path, len(classes) if classes else limits.CLASSES) if path else None
        except UserError as error:
            problems.append(str(error))
    if orphans := [
        files[key].name for key in sorted(files.keys() - set(map(_key, found))) if "labels" in files[key].parts
    ]:
        log.warning("%d label files have no picture, and are passed over: %s.", len(orphans), some(orphans))

    classes = classes or arrays.numbered(1 + max((max(row) for row in ids.values() if row), default=-1))
    cells.check_names(root, classes)
    limits.check_labels(root, len(ids), len(classes))
    labels = np.zeros((len(ids), len(classes)))
    for i, row in enumerate(ids.values()):
        if row is None:
            labels[i] = 0 if options.empty_rows == "negative" else np.nan
        else:
            labels[i, row] = 1
    if (bare := sum(row is None for row in ids.values())) and options.empty_rows == "auto":
        log.warning(
            "%d pictures have no label file, and are read as unlabelled. "
            "If they show none of the classes, set data.empty_rows=negative.",
            bare,
        )
    roles = np.array([_role(name) for name in ids], "U5")
    if not ((roles == "test") & ~np.isnan(labels).all(axis=1)).any():
        roles = np.where(roles == "val", "test", "train")
    return assemble.by_role(classes, assemble.pictures(root, list(ids), labels), roles)
