"""Folders named for their tags: cat/, dog/ and "cat, dog"/, with or without train/ and test/ above them."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import fingerprints, tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import assemble, split_folders
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import marks, separators

_UNLABELED = {"unlabeled", "unlabelled", "untagged", "unsorted", "unknown", "inbox", "todo"}
_UNLABELED |= {f"to{gap}{verb}" for gap in ("", " ", "_", "-") for verb in ("label", "tag", "sort")}
_NO_TAGS = marks.NO_TAGS | {"neither", "nothing"}
_CONTAINERS = {"images", "imgs", "img", "pictures", "photos", "data", "jpegimages"}
_CAMERA_FOLDER = re.compile(r"\d{3}|dcim")  # Matches a camera's folders, and dates.


def recognizes(names: Sequence[str], options: Options) -> bool:
    """Whether the folders of these pictures can only be meant as tags.

    Where classes are named, most folders must be among them, or all of them among the folders.
    """
    found = {normalize_name(tag) for each in _tags(names, options) for tag in each or ()}
    named = set(map(normalize_name, options.named))
    if any(map(_CAMERA_FOLDER.search, found - named)):
        return False
    if named:
        return 2 * len(found & named) > len(found) or named <= found
    return len(found) > 1


def named_among(names: Sequence[str], options: Options) -> list[str]:
    """Returns the classes of `data.classes` that a folder is named for."""
    found = {normalize_name(tag) for each in _tags(names, options) for tag in each or ()}
    return [name for name in options.named if normalize_name(name) in found]


def read(folder: Path, files: Split, options: Options) -> Dataset:
    """Reads each folder above one of the `files` as a tag. Copies in several folders are one example with all tags."""
    names = files.names
    examples = _tags(names, options)
    roles = np.array(["train" if options.split_column == "none" else role for role, _ in _folders(names)])
    copies = set()
    for group in fingerprints.identical_files([str(folder / name) for name in names]):
        # Only copies that kept their name were put there to tag the picture.
        firsts: dict[tuple[str, str], int] = {}
        for row in group:
            if (first := firsts.setdefault((Path(names[row]).name, roles[row]), row)) != row:
                both = [examples[first], examples[row]]
                examples[first] = None if both == [None, None] else [tag for each in both for tag in each or ()]
                copies.add(row)
    if copies:
        log.info("%d files are copies of others in other folders, and add their tags to those.", len(copies))
    classes, labels = tags.to_matrix(examples, source=folder, others=np.nan if options.blank_cells == "unknown" else 0)
    kept = np.setdiff1d(np.arange(len(names)), list(copies))
    rows = dataclasses.replace(files, labels=labels, from_list=tags.from_list(labels)).take(kept)
    dataset = assemble.by_role(classes, rows, assemble.val_as_test(rows, roles[kept]))
    schema = TableSchema(str(folder), "folders named for their tags").showing(rows.names, classes, rows.labels)
    return dataclasses.replace(dataset, schemas=(schema,))


def _folders(names: Sequence[str]) -> list[tuple[str, list[str]]]:
    """Returns each picture's split, and the other folders above it."""
    paths = [name.split("/")[:-1] for name in names]
    while all(len(path) > 1 and path[0] == paths[0][0] for path in paths):
        paths = [path[1:] for path in paths]
    # A folder `train` with pictures in it, and no val or test beside it, is the vehicle.
    has_splits = len({split_folders.role_of(part) for part in set().union(*paths)} - {None}) > 1
    found = []
    for path in paths:
        split = next(filter(split_folders.role_of, path), "") if has_splits else ""
        if split:
            path.remove(split)
        others = [part for part in path if normalize_name(part) not in _CONTAINERS]
        found.append((split_folders.role_of(split) or "train", others))
    return found


def _tags(names: Sequence[str], options: Options) -> list[list[str] | None]:
    """Returns each picture's tags, or None if it lies in no folder that names any."""
    paths = [path for _, path in _folders(names)]
    folders = {part for path in paths for part in path}
    alone = set(map(normalize_name, [*folders, *options.named]))
    parts = {name: _parts(name, alone, options) for name in folders}
    return [
        None
        if not path or _UNLABELED & set(map(normalize_name, path))
        else [tag for name in path for tag in parts[name] if normalize_name(tag) not in _NO_TAGS]
        for path in paths
    ]


def _parts(name: str, alone: set[str], options: Options) -> list[str]:
    """Returns the tags in a folder's name. cat_dog is two if both are folders too, and hot_dog is one."""
    if options.tag_separator != "auto":
        return separators.split(name, options.tag_separator)
    parts = separators.split(name, ",;+")
    words = [word for word in re.split(r"[\s_&-]+", name) if word != "and"]
    return words if len(parts) == 1 and alone.issuperset(map(normalize_name, words)) else parts
