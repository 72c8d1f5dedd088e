"""A folder of the user's pictures, with its labels wherever they are kept."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.schema import two_readings
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_search, label_sources, names, split_folders, yolo
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import captions, companions, keywords, tag_folders
from pclp_jax.readers.options import Options, log


def read(folder: Path, options: Options, problems: list[str]) -> tuple[Dataset, list[Annotations]]:
    """The pictures with the labels that must agree, and the answers that are to be laid over those."""
    found = names.find_pictures(folder, options.exclude)
    index = names.Index(found, folder, options.name_suffix, options.exclude)
    words = {part.strip() for part in options.labels.split(",")} & {*label_sources.WORDS}
    paths = label_sources.label_files(options.labels) if options.labels else label_search.find(folder, index, options)
    if "folders" in words:
        return tag_folders.read(folder, found, options), _as_answers(paths, index, options)

    beside = {path: companions.locate(path, found, options) for path in paths if path.is_dir()}
    if of_yolo := [
        path for path in paths if yolo.names_classes(path) or (path in beside and companions.are_boxes(beside[path]))
    ]:
        others = [path for path in paths if path not in of_yolo]
        return yolo.read(folder, options, problems, of_yolo), _as_answers(others, index, options)

    files = [keywords.read(folder, found, options, problems, asked=True)] if "xmp" in words else []
    for path in paths:
        files += (
            companions.read(path, beside[path], options, problems)
            if path in beside
            else label_sources.read(path, index, options)
        )
    if not options.labels and not paths:
        found_within = _within(folder, found, options, problems)
        if isinstance(found_within, Dataset):
            return found_within, []
        files = found_within
    examples = assemble.pictures(folder, found, np.zeros((len(found), 0)))
    dataset = joining.join(examples, index, [file for file in files if not file.overrides], problems, options.classes)
    return split_folders.apply(dataset, options), [file for file in files if file.overrides]


def _as_answers(paths: Sequence[Path], index: names.Index, options: Options) -> list[Annotations]:
    return [file for path in paths for file in label_sources.read(path, index, options)]


def _within(folder: Path, found: list[str], options: Options, problems: list[str]) -> Dataset | list[Annotations]:
    """The labels of a folder that has no label file: beside each picture, in keywords, or in folders' names."""
    beside = companions.locate(folder, found, options)
    if beside and companions.are_boxes(beside):
        return yolo.read(folder, options, problems)
    has_prose = companions.TEXT in beside and captions.are_sentences(beside[companions.TEXT], options)
    if has_prose:
        del beside[companions.TEXT]
    if beside:
        _check_rivals(folder, found, beside, options)
        return companions.read(folder, beside, options, problems)
    if not options.needs_labels and not options.named:
        return []  # To the labelling page, a library's albums and keywords are not yet tags.

    has_answers = any(path.endswith(".sqlite") for path in options.answers)
    faults: list[str] = []
    in_keywords = keywords.read(
        folder, found, dataclasses.replace(options, needs_labels=not has_answers), faults, asked=False
    )
    has_keywords = bool(np.nansum(in_keywords.labels))
    in_folders = tag_folders.recognizes(found, options)
    if in_folders and has_answers and not options.named:
        log.warning("The page's answers are the labels. To read the folders' names too, set data.labels=folders.")
        in_folders = False
    if has_keywords and in_folders:
        readings = {
            "labels=xmp": f"gives {format_list(in_keywords.classes)}",
            "labels=folders": "gives the folders' names",
        }
        raise two_readings(folder, "its pictures have keywords, and lie in folders that may be tags", readings)
    if has_keywords:
        problems += faults
        return [in_keywords]
    if in_folders:
        if not options.named:
            log.warning("%s has no label file, so the names of its folders are read as tags.", folder)
        return tag_folders.read(folder, found, options)
    if named := tag_folders.named_among(found, options):
        readings = {"labels=folders": "each folder's name is a tag", "labels=none": "the pictures are unlabelled"}
        raise two_readings(folder, f"only some of its folders are named for classes ({format_list(named)})", readings)
    if options.named or has_answers:
        return []
    remark = " Its text files hold sentences; if they are tags, set data.tag_separator." if has_prose else ""
    raise UserError(
        f"{folder} holds no labels.{remark} Name a label file in data.labels, or set it to `folders` if the folders "
        "are named for their tags. With no labels at all, name the classes in data.classes and use --config=tagger."
    )


def _check_rivals(folder: Path, found: list[str], beside: dict[str, companions.Files], options: Options) -> None:
    """Refuses where keywords or folders label the pictures that have no file, since the files may be mere notes."""
    covered = {name for files in beside.values() for name in files}
    others = [name for name in found if name not in covered]
    if not others:
        return
    kind, files = next(iter(beside.items()))
    readings = {}
    in_keywords = keywords.read(folder, others, dataclasses.replace(options, needs_labels=False), [], asked=False)
    if np.nansum(in_keywords.labels):
        readings["labels=xmp"] = f"reads the keywords: {format_list(in_keywords.classes)}"
        readings[f"labels='xmp,{folder}'"] = "reads both the keywords and those files"
    if kind == companions.TEXT and len(covered) < len(others) and tag_folders.recognizes(found, options):
        readings["labels=folders"] = "reads the folders' names"
    if readings:
        readings[f"labels='{folder}'"] = "reads only those files"
        shown = format_list([path.name for path in files.values()], 3)
        raise two_readings(folder, f"{len(covered)} of its {len(found)} pictures have {kind} ({shown})", readings)
