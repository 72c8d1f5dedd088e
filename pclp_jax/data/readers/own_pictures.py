"""A folder of the user's pictures, with its labels wherever they are kept."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.readers import annotations, assemble, label_sources, names, yolo
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.exports import companions, keywords, tag_folders
from pclp_jax.data.readers.options import Options, log, some, two_readings
from pclp_jax.errors import UserError


def read(folder: Path, options: Options, problems: list[str]) -> tuple[Dataset, list[Annotations]]:
    """The pictures with the labels that must agree, and the answers that are to be laid over those."""
    found = names.find_pictures(folder)
    index = names.Index(found, folder, options.name_suffix)
    words = {part.strip() for part in options.labels.split(",")} & {*label_sources.WORDS}
    paths = label_sources.label_files(options.labels) if options.labels else label_sources.found_in(folder, options)
    if "folders" in words:
        return tag_folders.read(folder, found, options), _as_answers(paths, index, options)

    files = [keywords.read(folder, found, options, problems, asked=True)] if "xmp" in words else []
    for path in paths:
        if path.is_dir() or path.suffix.lower() in yolo.YAML_ENDINGS:
            beside = companions.locate(path, found) if path.is_dir() else {}
            if companions.are_boxes(beside):
                others = [each for each in paths if each != path]
                return yolo.read(folder, options, problems, path), _as_answers(others, index, options)
            files.append(companions.read(path, beside, options, problems))
        else:
            files += label_sources.read(path, index, options)
    if not options.labels and not paths:
        found_within = _within(folder, found, options, problems)
        if isinstance(found_within, Dataset):
            return found_within, []
        files = found_within
    examples = assemble.pictures(folder, found, np.zeros((len(found), 0)))
    dataset = annotations.join(
        examples, index, [file for file in files if not file.overrides], problems, options.classes
    )
    return dataset, [file for file in files if file.overrides]


def _as_answers(paths: Sequence[Path], index: names.Index, options: Options) -> list[Annotations]:
    return [file for path in paths for file in label_sources.read(path, index, options)]


def _within(folder: Path, found: list[str], options: Options, problems: list[str]) -> Dataset | list[Annotations]:
    """The labels of a folder that has no label file: in a file beside each picture, in XMP, or in folders' names.

    Where the classes are named the pictures may be meant as unlabelled, so only folders of those names count.
    """
    in_folders = tag_folders.recognizes(found, options)
    if options.named or not options.needs_labels:
        return tag_folders.read(folder, found, options) if in_folders and options.named else []
    if beside := companions.locate(folder, found):
        if companions.are_boxes(beside):
            return yolo.read(folder, options, problems)
        return [companions.read(folder, beside, options, problems)]
    in_xmp = keywords.read(folder, found, options, problems, asked=False)
    if in_xmp.classes and in_folders:
        readings = {"labels=xmp": f"gives {some(in_xmp.classes)}", "labels=folders": "gives the folders' names"}
        raise two_readings(folder, "its pictures have keywords, and lie in folders that may be tags", readings)
    if in_folders:
        log.warning("%s has no label file, so the names of its folders are read as tags.", folder)
        return tag_folders.read(folder, found, options)
    if not in_xmp.classes:
        raise UserError(
            f"{folder} holds no labels. Name a label file in data.labels, or set it to `folders` if the folders are "
            "named for their tags. With no labels at all, name the classes in data.classes and use --config=tagger."
        )
    return [in_xmp]
