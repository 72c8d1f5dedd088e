"""A folder of the user's pictures, with its labels wherever they are kept."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import discovery
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.schema import TableSchema, two_readings
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, joining, label_search, label_sources, names, split_folders, yolo
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import captions, companions, keywords, tag_folders
from pclp_jax.readers.options import UnknownFormat, log
from pclp_jax.readers.reader import Reader, ReadingContext, Report, WithAnswers


def _read(source: ReadingContext) -> WithAnswers:
    folder, options = source.path, source.options
    if not options.labels and not (scan := discovery.scan(folder)).pictures and not scan.unread:
        raise UnknownFormat(f"{folder} holds no labels and no pictures.")
    found = names.find_pictures(folder, options.exclude)
    source = source.at(folder, index=names.Index(found, folder, options.name_suffix, options.exclude))
    words = label_sources.words_in(options.labels)
    paths = label_sources.label_files(options.labels) if options.labels else label_search.find(source)
    examples = assemble.pictures(folder, found, np.zeros((len(found), 0)))
    if "folders" in words:
        return WithAnswers(tag_folders.read(folder, examples, options), label_sources.read_all(paths, source))

    # A folder holds a file for each picture, and a data.yaml is YOLO's, unless a reader claims it.
    unclaimed = [
        path
        for path in paths
        if (path.is_dir() or yolo.names_classes(path)) and not label_sources.is_export(source.at(path))
    ]
    beside = {path: companions.locate(path, found, options) for path in unclaimed if path.is_dir()}
    if of_yolo := [path for path in unclaimed if yolo.names_classes(path) or companions.are_boxes(beside[path])]:
        others = [path for path in paths if path not in of_yolo]
        return WithAnswers(_read_yolo(source, of_yolo), label_sources.read_all(others, source))

    files = [keywords.read(source, found, asked=True)] if "xmp" in words else []
    for path in paths:
        files += (
            companions.read(source.at(path), beside[path]) if path in beside else label_sources.read(source.at(path))
        )
    if not options.labels and not paths:
        found_within = _within(source, found)
        if isinstance(found_within, Dataset):
            return WithAnswers(found_within)
        files = found_within
    dataset, answers = joining.join(examples, source, files)
    return WithAnswers(split_folders.apply(dataset, options), answers)


def _read_yolo(source: ReadingContext, named: Sequence[Path] = ()) -> Dataset:
    dataset, schema = yolo.read(source, named), TableSchema(str(source.options.labels or source.path), yolo.READER.name)
    return assemble.described(dataset, schema) if dataset.classes else dataset


def _within(source: ReadingContext, found: list[str]) -> Dataset | list[Annotations]:
    """Reads the labels of a folder with no label file: beside each picture, in keywords, or in folders' names."""
    folder, options = source.path, source.options
    beside = companions.locate(folder, found, options)
    if beside and companions.are_boxes(beside):
        return _read_yolo(source)
    has_prose = companions.TEXT in beside and captions.are_sentences(beside[companions.TEXT], options)
    if has_prose:
        del beside[companions.TEXT]
    if beside:
        _check_rivals(source, found, beside)
        return companions.read(source, beside)
    if not options.needs_labels and not options.named:
        return []  # To the labelling page, a library's albums and keywords are not yet tags.

    has_answers = any(path.endswith(".sqlite") for path in options.answers)
    faults: list[str] = []
    in_keywords = _peek_at_keywords(source, found, faults.append, needs_labels=not has_answers)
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
        for fault in faults:
            source.report(fault)
        return [in_keywords]
    if in_folders:
        if not options.named:
            log.warning("%s has no label file, so the names of its folders are read as tags.", folder)
        return tag_folders.read(folder, assemble.pictures(folder, found, np.zeros((len(found), 0))), options)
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


def _peek_at_keywords(source: ReadingContext, found: list[str], report: Report, needs_labels: bool) -> Annotations:
    """Reads keywords that may turn out not to be the labels, so their faults go to a `report` of their own."""
    options = dataclasses.replace(source.options, needs_labels=needs_labels)
    return keywords.read(source.at(source.path, options=options, report=report), found, asked=False)


def _check_rivals(source: ReadingContext, found: list[str], beside: dict[str, companions.Files]) -> None:
    """Refuses where keywords or folders label the pictures that have no file, since the files may be mere notes."""
    folder, options = source.path, source.options
    covered = {name for files in beside.values() for name in files}
    others = [name for name in found if name not in covered]
    if not others:
        return
    kind, files = next(iter(beside.items()))
    readings = {}
    in_keywords = _peek_at_keywords(source, others, lambda _: None, needs_labels=False)
    if np.nansum(in_keywords.labels):
        readings["labels=xmp"] = f"reads the keywords: {format_list(in_keywords.classes)}"
        readings[f"labels='xmp,{folder}'"] = "reads both the keywords and those files"
    if kind == companions.TEXT and len(covered) < len(others) and tag_folders.recognizes(found, options):
        readings["labels=folders"] = "reads the folders' names"
    if readings:
        readings[f"labels='{folder}'"] = "reads only those files"
        shown = format_list([path.name for path in files.values()], 3)
        raise two_readings(folder, f"{len(covered)} of its {len(found)} pictures have {kind} ({shown})", readings)


READER = Reader(
    "your pictures",
    lambda source: source.path.is_dir(),
    _read,
    help="a folder, with data.labels set to a table or a labelling tool's export",
)
