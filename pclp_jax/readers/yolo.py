"""The readers of YOLO: a text file of boxes for each picture, beside it or in a `labels` folder that mirrors `images`.

Ultralytics' data.yaml names the classes, and gives each split as a folder, a list file, or a list of those.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.data import discovery, limits
from pclp_jax.data.dataset import Dataset, is_labeled
from pclp_jax.data.schema import TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, names, split_folders, text
from pclp_jax.readers.exports import companions, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import Reader, ReadingContext, WithAnswers
from pclp_jax.readers.tables import marks

_SPLITS = ("train", "val", "test")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
_SAMPLED_FILES = 200


def _has_layout(path: Path) -> bool:
    """Whether a folder has YOLO's layout, and its label files are not tags or another tool's."""
    mirrors = [
        place for glob in ("labels", "*/labels") for place in path.glob(glob) if (place.parent / "images").is_dir()
    ]
    if not mirrors and not any((path / name).exists() for name in _NAME_FILES):
        return False
    files = [file for place in mirrors or [path] for file in discovery.walk(place) if file.suffix in companions.ENDINGS]
    files = [file for file in files if file.name not in _NAME_FILES]
    texts = [file for file in files if file.suffix == ".txt"]
    starts = [text.start_of(file, 200) for file in texts[:: 1 + len(texts) // _SAMPLED_FILES]]
    # A list of classes alone may be meant for data.classes.
    has_boxes = any(map(companions.holds_numbers, list(filter(bytes.strip, starts)) or starts))
    return has_boxes or (bool(mirrors) and not files)


def _is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def names_classes(path: Path) -> bool:
    """Whether a file in `data.labels` is a data.yaml, or YOLO's list of classes."""
    return _is_yaml(path) or path.name in _NAME_FILES


def read(folder: ReadingContext, named: Sequence[Path] = ()) -> Dataset:
    """Reads a YOLO folder. An empty label file means no tags, and a line that ends in a confidence is a model's.

    Args:
      folder: the folder of the pictures. Its `empty_rows` may say what a picture with no label file is.
      named: the folder of the label files, and the file of class names, if the user named either.
    """
    root, options = folder.path, folder.options
    home = next((path for path in named if path.is_dir()), None)
    places = [home, home / "labels", root, home.parent] if home else [root, root / "labels"]
    classes, config = _find_classes(places, named, options.encoding)
    settings = _settings(config, options.encoding)
    if config and config in named and config.parent == root and not options.labels:
        start = root / settings["path"]
        root = start if start.is_dir() else root
    boxes = _boxes_of_pictures(folder.at(root), home or root, len(classes) or limits.CLASSES, settings.get("kpt_shape"))

    used = {int(box.tag) for each in boxes.values() for box in each or ()}
    classes = classes or assemble.numbered(1 + max(used, default=-1))
    assemble.check_names(root, classes)
    limits.check_labels(root, len(boxes), len(classes))
    labels = np.full((len(boxes), len(classes)), np.nan, np.float32)
    for row, values in enumerate(findings.labels(root, list(boxes.values()), options, assemble.numbered(len(classes)))):
        if values is not None:
            labels[row] = 0
            labels[row, list(map(int, values))] = list(values.values())
    found = list(boxes)
    listed = _listed_roles(config, root, found, options) if config else {}
    roles = np.array([listed.get(name, role) for name, role in zip(found, split_folders.roles(found), strict=True)])
    has_no_file = np.array([each is None for each in boxes.values()], bool)
    labels[_backgrounds(root, has_no_file, is_labeled(labels), roles, options)] = 0
    rows = assemble.pictures(root, found, labels)
    return assemble.by_role(classes, rows, assemble.val_as_test(rows, roles))


def _find_classes(places: Sequence[Path], named: Sequence[Path], encoding: str) -> tuple[tuple[str, ...], Path | None]:
    """Returns the classes, and the data.yaml that gives the splits.

    Args:
      places: the folders to look in.
      named: what the user named. A file among these is used, whatever others say.

    Raises:
      UserError: the files that are found differ.
    """
    chosen = [path for path in named if not path.is_dir()]
    if chosen and _is_yaml(chosen[0]):
        return _classes_in(chosen[0], encoding), chosen[0]
    folders = list({place.resolve(): place for place in reversed(places)}.values())[::-1]
    found = [
        path
        for place in folders
        for path in (*sorted(place.glob("[!.]*.y*ml")), *(place / name for name in _NAME_FILES))
    ]
    lists = {path: classes for path in (*chosen, *found) if path.is_file() and (classes := _classes_in(path, encoding))}
    if not chosen and len({tuple(map(normalize_name, classes)) for classes in lists.values()}) > 1:
        before = "".join(f"{path}," for path in named)
        readings = {
            f"labels='{before}{path}'": f"numbers the classes {format_list(classes)}" for path, classes in lists.items()
        }
        raise two_readings(places[0], f"{' and '.join(path.name for path in lists)} name different classes", readings)
    return next(iter(lists.values()), ()), next(filter(_is_yaml, lists), None)


def _classes_in(path: Path, encoding: str) -> tuple[str, ...]:
    """Returns the classes that one file names, in the order of their numbers."""
    if not _is_yaml(path):
        return tuple(line for _, line in text.lines(path, encoding))
    listed = _settings(path, encoding).get("names")
    if isinstance(listed, dict):
        listed = [listed.get(str(number)) for number in range(len(listed))]
    if not isinstance(listed, list):
        return ()
    if not all(isinstance(name, str) for name in listed):
        raise UserError(f"{path} does not list names numbered from 0.")
    return tuple(listed)


def _settings(config: Path | None, encoding: str) -> dict[str, Any]:
    """Returns the keys of data.yaml, among which `path` is always text."""
    document = text.read_yaml(config, encoding) if config else {}
    keys = document if isinstance(document, dict) else {}
    return keys if isinstance(keys.get("path"), str) else keys | {"path": "."}


def _backgrounds(
    root: Path, has_no_file: np.ndarray, labeled: np.ndarray, roles: np.ndarray, options: Options
) -> np.ndarray:
    """Returns a mask of the pictures with no label file that show none of the classes.

    Those that are held out beside labelled ones do, as in Ultralytics' own scores. Among training pictures they are
    unlabelled, since that is where unlabelled pictures are put.
    """
    if options.empty_rows != "auto":
        return has_no_file & (options.empty_rows == "negative")
    scored = [role for role in ("val", "test") if labeled[roles == role].any()]
    backgrounds, in_training = has_no_file & np.isin(roles, scored), has_no_file[roles == "train"]
    if backgrounds.any() and 2 * in_training.sum() > len(in_training):
        readings = {
            "empty_rows=negative": "they show none of the classes",
            "empty_rows=unlabeled": "they are not labelled yet",
        }
        raise two_readings(root, f"{has_no_file.sum()} of its {len(roles)} pictures have no label file", readings)
    if in_training.any():
        log.warning(
            "%d training pictures have no label file, and are read as unlabelled. "
            "If they show none of the classes, set data.empty_rows=negative.",
            in_training.sum(),
        )
    return backgrounds


def _key(name: str) -> str:
    """Returns what the names of a picture and of its label file have in common."""
    *folders, stem = name.rpartition(".")[0].split("/")
    return normalize_name("/".join([*(folder for folder in folders if folder not in ("images", "labels")), stem]))


def _boxes_of_pictures(
    folder: ReadingContext, home: Path, count: int, kpt_shape: object
) -> dict[str, list[Finding] | None]:
    """Returns each picture's boxes, whose tags are numbers below `count`, or None if it has no label file."""
    root, options = folder.path, folder.options
    found = names.find_pictures(root, options.exclude)
    texts = (path for path in discovery.walk(home) if path.suffix == ".txt" and path.name not in _NAME_FILES)
    files = {_key(path.relative_to(home).as_posix()): path for path in texts}
    shape = kpt_shape if isinstance(kpt_shape, list) else []
    keypoints = int(shape[0]) * int(shape[1]) if re.fullmatch(r"\d{1,4} \d", " ".join(map(str, shape))) else 0
    boxes = folder.parse_each(
        found, lambda name: _boxes(files[_key(name)], count, keypoints) if _key(name) in files else None
    )
    unused = sorted(files.keys() - set(map(_key, discovery.find_pictures(root) if options.exclude else found)))
    if orphans := [files[key].name for key in unused if "labels" in files[key].parts]:
        log.warning("%d label files have no picture, and are passed over: %s.", len(orphans), format_list(orphans))
    return boxes


def _boxes(path: Path, count: int, keypoints: int) -> list[Finding]:
    """Reads one label file. `keypoints` is how many numbers follow each box in a data set of poses."""
    boxes = []
    for number, line in text.lines(path):
        first, *box = line.split()
        first = marks.spelling(first)
        if not (first.isdecimal() and len(first) < 9 and int(first) < count):
            raise UserError(f"{path}, line {number}: {first[:20]!r} is not a class from 0 to {count - 1}")
        if 0 < len(box) < 4:
            raise UserError(f"{path}, line {number}: expected a class and a box. For tags, write one on each line")
        # Boxes and outlines are pairs of numbers. One more is a confidence, unless it is the number of a track.
        has_one_more = len(box) > keypoints and (len(box) - keypoints) % 2 == 1
        score = findings.score_in({"score": box[-1]}) if has_one_more else None
        is_confidence = score is not None and 0 < score <= 1
        boxes.append(Finding(str(int(first)), score=score if is_confidence else None))
    return boxes


def _listed_roles(config: Path, root: Path, found: Sequence[str], options: Options) -> dict[str, str]:
    """Returns the split that data.yaml gives each picture. One that it lists for training too is only trained on."""
    index = names.Index(found, root, exclude=options.exclude)
    roles: dict[str, str] = {}
    by_path = {os.path.realpath(root / name): name for name in found}
    settings = _settings(config, options.encoding)
    starts = (config.parent / settings["path"], config.parent, root)
    for role in reversed(_SPLITS):
        entries = settings.get(role) or []
        for entry in (each for each in (entries if isinstance(entries, list) else [entries]) if isinstance(each, str)):
            # Roboflow writes ../train/images for train/images, and Ultralytics forgives it.
            places = (start / each for each in (entry, entry.removeprefix("../")) for start in starts)
            place = next((each for each in places if os.path.exists(each)), None)  # noqa: PTH110, for overlong names.
            if place is None:
                log.warning("%s: its %s, %s, does not exist.", config, role, entry)
            elif place.is_dir():
                inside = (by_path.get(os.path.realpath(place / name)) for name in discovery.find_pictures(place))
                roles |= dict.fromkeys(filter(None, inside), role)
            else:
                home = index.home_of(place)
                fits = [
                    index.find(line, home)
                    for _, line in text.lines(place, options.encoding)
                    if not index.leaves_out(line, home)
                ]
                roles |= {found[rows[0]]: role for rows in fits if len(rows) == 1}
                if lost := sum(len(rows) != 1 for rows in fits):
                    log.warning("%s lists %d pictures that are not in %s.", place, lost, root)
    if roles and (unlisted := [name for name in found if name not in roles]):
        log.warning("%s lists %s in no split, so each goes by its folder's name.", config, format_list(unlisted, 3))
    return roles


def _read_yaml(file: ReadingContext) -> WithAnswers:
    dataset = read(file.at(file.path.parent), [file.path])
    return WithAnswers(assemble.described(dataset, TableSchema(str(file.path), READER.name)))


READER = Reader(
    "YOLO",
    lambda folder: folder.is_bare_folder and _has_layout(folder.path),
    read,
    help="a folder with images/ and labels/",
)
YAML_READER = Reader(
    "YOLO's data.yaml",
    lambda file: _is_yaml(file.path) and file.path.is_file(),
    _read_yaml,
    help="the file of Ultralytics that names the classes and the splits",
)
