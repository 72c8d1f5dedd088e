"""A small file beside each picture, or in a folder of such files: LabelMe's JSON, LabelImg's XML, or tags as text."""

import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pclp_jax.data import discovery
from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import captions, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.reader import ReadingContext

Files = dict[str, Path]  # Maps a picture's name to its file.

LABELME, VOC, TEXT = "LabelMe files", "PASCAL VOC files", "text files of tags"
_KINDS = {".json": LABELME, ".xml": VOC, ".txt": TEXT, ".tags": TEXT, ".caption": TEXT}  # In order of preference.
ENDINGS = tuple(_KINDS)

# Downloaders, cameras and photo services also leave JSON and XML beside a picture.
_SIGNS = {LABELME: re.compile(rb'"(shapes|flags|imagePath)"\s*:'), VOC: re.compile(rb"<annotation[\s>]")}
_LABEL_FOLDERS = {"images", "labels", "annotations", "tags", "captions"}
_NO_CLASSES = ("__ignore__", "_background_")
_SAMPLED_FILES, _SAMPLED_BYTES = 50, 2**16


def locate(home: Path, names: Sequence[str], options: Options) -> dict[str, Files]:
    """Returns the files below `home` that are named for a picture, as a.txt and a.jpg.txt are, commonest kind first."""

    def key(name: str) -> str:
        *folders, file = name.split("/")
        return normalize_name("/".join([*(folder for folder in folders if folder.lower() not in _LABEL_FOLDERS), file]))

    paths = [path for path in discovery.walk(home, options.exclude) if path.suffix.lower() in _KINDS]
    relative = {path.relative_to(home).as_posix(): path for path in paths}
    files = {key(name): path for name, path in relative.items()} | relative
    kinds: dict[str, Files] = {}
    for ending, kind in _KINDS.items() if files else ():
        found = {}
        for name in names:
            exact = (name + ending, posixpath.splitext(name)[0] + ending)
            if path := next((files[each] for each in (*exact, *map(key, exact)) if each in files), None):
                found[name] = path
        if found and (kind == TEXT or any(map(_SIGNS[kind].search, _starts(found)))):
            kinds[kind] = found | kinds.get(kind, {})
    return dict(sorted(kinds.items(), key=lambda item: -len(item[1])))


def _starts(files: Mapping[str, Path]) -> list[bytes]:
    """Returns the first bytes of a sample of the files, without the zeros of UTF-16."""
    sample = list(files.values())[:: math.ceil(len(files) / _SAMPLED_FILES)]
    return [text.start_of(path, _SAMPLED_BYTES).replace(b"\0", b"") for path in sample]


def are_boxes(kinds: Mapping[str, Files]) -> bool:
    """Whether most of the files are YOLO's, with only numbers in them."""
    return next(iter(kinds), TEXT) == TEXT and all(map(holds_numbers, _starts(kinds[TEXT]) if kinds else ()))


def holds_numbers(start: bytes) -> bool:
    """Whether the start of a text file has nothing but numbers."""
    return not start.translate(None, b"0123456789.,-+eE \t\r\n\0\xef\xbb\xbf\xff\xfe")


def read(folder: ReadingContext, kinds: Mapping[str, Files]) -> list[Annotations]:
    """Reads the pictures' files. A picture with none is unlabelled, and one whose file names nothing has no tags.

    A rarer kind labels the pictures that the others leave. Text may be a mere note, so it must share a class.
    """
    home, options = folder.path, folder.options
    found: list[Annotations] = []
    for kind, files in kinds.items():
        labeled = {name for each in found for name in each.names}
        if not (files := {name: path for name, path in files.items() if name not in labeled}):
            continue
        if kind != TEXT:
            found.append(_of_shapes(TableSchema(str(home), kind), files, folder))
        elif not found or captions.mention(files, [name for each in found for name in each.classes], options):
            found.append(captions.read(TableSchema(str(home), kind), files, folder))
        else:
            stray = format_list([path.name for path in files.values()], 3)
            log.warning("%s: these text files name none of the classes, and are not read: %s.", home, stray)
    return found


def _of_shapes(schema: TableSchema, files: Files, folder: ReadingContext) -> Annotations:
    parse = _labelme if schema.format == LABELME else voc_objects
    examples = folder.parse_each(files, lambda name: parse(files[name], folder.options))
    # An unticked flag is absent. One that a file lacks had not been added to the project when the file was saved.
    flags = {each.tag for found in examples.values() for each in found or () if each.value == 0}
    for name, found in examples.items():
        if found and flags.intersection(said := {each.tag for each in found}):
            examples[name] = [*found, *(Finding(flag, math.nan) for flag in flags - said)]
    return findings.annotations_of(schema, list(examples), list(examples.values()), folder.options)


def _labelme(path: Path, options: Options) -> findings.Findings:
    """Reads a LabelMe file. A picture flagged `__ignore__`, or whose only shapes are so labelled, is unlabelled."""
    document = text.read_json(path, options.encoding)

    def of_shape(shape: dict[str, Any]) -> Finding:
        # X-AnyLabeling keeps a model's score on a shape, and marks a file that a person has gone through.
        return Finding(str(shape["label"]), score=None if document.get("checked") else findings.score_in(shape))

    try:
        flags = [Finding(name, 1.0 if ticked else 0.0) for name, ticked in (document.get("flags") or {}).items()]
        shapes = list(map(of_shape, document["shapes"]))
    except (AttributeError, KeyError, TypeError) as error:
        keys = format_list(list(document)) if isinstance(document, dict) else "no keys"
        raise UserError(f"{path} is not LabelMe's JSON with shapes and flags: it has {keys}") from error
    ticked = [flag for flag in flags if flag.value == 1]
    if Finding("__ignore__") in ticked or {each.tag for each in (*ticked, *shapes)} == {"__ignore__"}:
        return None
    if not (shapes or ticked) and options.empty_rows == "unlabeled":
        return None
    if shapes and not ticked and all(shape.score not in (None, 1) for shape in shapes):
        flags = []  # They are as the project set them.
    return [each for each in (*flags, *shapes) if each.tag not in _NO_CLASSES]


def voc_objects(path: Path, options: Options, difficult: float = 1.0) -> findings.Findings:
    """Returns the objects in one PASCAL VOC file. A difficult one has the value `difficult`."""
    # Only top-level objects: a person's head and hands are <part>s.
    items = [
        {part.tag: (part.text or "").strip() for part in item}
        for item in text.read_xml(path, options.encoding).findall("object")
    ]
    return [
        Finding(item["name"], difficult if item.get("difficult") == "1" else 1.0, score=findings.score_in(item))
        for item in items
        if item.get("name")
    ]
