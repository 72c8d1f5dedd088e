"""The VGG Image Annotator: a project or an export of versions 1 to 3, as JSON or CSV."""

import collections
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import choices, findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import Reader, ReadingContext
from pclp_jax.readers.tables import columns

_Pictures = dict[str, list[dict[str, Any]]]  # Maps a name to the attributes of the file, and then of each region.
_FREE_TEXT = columns.NOTE_TITLES | {"caption", "text", "url", "image url", "ocr"}
_MOST_WORDS = 4  # The name of a class has at most this many.
_TEXT, _CHECKBOX = 1, 2  # The attribute types of version 3.


def _recognizes(file: ReadingContext) -> bool:
    document = file.document
    if not isinstance(document, dict) or not document:
        return False
    first = next(iter(document.values()))
    is_export = isinstance(first, dict) and {"filename", "regions"} <= first.keys()
    return is_export or "_via_img_metadata" in document or {"attribute", "file", "metadata", "view"} <= document.keys()


def _read(file: ReadingContext) -> Annotations:
    """Reads JSON, with the attributes of files and regions as questions. `data.label_columns` picks among them.

    VIA lists every picture, so one with no attribute may or may not have been looked at.
    """
    document = file.document
    if "view" in document:
        typed = [each["aname"] for each in document["attribute"].values() if each["type"] == _TEXT]
        return _annotations(file, _of_version_3(document), typed)
    pictures: _Pictures = {}
    for entry in document.get("_via_img_metadata", document).values():
        regions = entry["regions"].values() if isinstance(entry["regions"], dict) else entry["regions"]
        attributes = [entry.get("file_attributes") or {}, *(each.get("region_attributes") or {} for each in regions)]
        pictures.setdefault(str(entry["filename"]), []).extend(attributes)
    declared = document.get("_via_attributes", {}).values()
    typed = [name for each in declared for name, about in each.items() if about.get("type") == "text"]
    return _annotations(file, pictures, typed)


def _recognizes_table(file: ReadingContext) -> bool:
    _, rows = file.table
    return bool(rows) and {"file_attributes", "region_attributes"}.issubset(rows[0].cells)


def _read_table(file: ReadingContext) -> Annotations:
    """Reads VIA's CSV, which has a row for each region."""
    path, (_, rows) = file.path, file.table
    positions = [rows[0].cells.index(title) for title in ("file_attributes", "region_attributes")]
    pictures: _Pictures = {}
    for row in rows[1:]:
        try:
            attributes = [{**json.loads(row.get(position) or "{}")} for position in positions]
        except (RecursionError, TypeError, ValueError) as error:
            raise UserError(f"{path}, line {row.line}: VIA's attributes are not a JSON object ({error}).") from error
        pictures.setdefault(row.get(0), []).extend(attributes)
    return _annotations(file, pictures, typed=())


def _of_version_3(document: dict[str, Any]) -> _Pictures:
    def value(attribute: dict[str, Any], stored: str) -> Any:
        named = attribute.get("options") or {}
        if attribute["type"] == _CHECKBOX:
            return {named[key]: True for key in stored.split(",") if key}
        return named.get(stored, stored)

    pictures: _Pictures = {str(file["fname"]): [] for file in document["file"].values()}
    for entry in document["metadata"].values():
        stored = [(document["attribute"][key], str(each)) for key, each in entry["av"].items()]
        for file in document["view"][str(entry["vid"])]["fid_list"]:
            name = str(document["file"][str(file)]["fname"])
            pictures[name].append({attribute["aname"]: value(attribute, each) for attribute, each in stored})
    return pictures


def _chosen(value: Any) -> list[str]:
    """Returns the ticked boxes of a checkbox, or the one value of any other attribute."""
    made = [name for name, ticked in value.items() if ticked] if isinstance(value, dict) else [value]
    return [text for each in made if each is not None and (text := str(each).strip())]


def _annotations(file: ReadingContext, pictures: _Pictures, typed: Collection[str]) -> Annotations:
    """Builds the annotations. `typed` are the attributes that the project declares to be text."""
    path, options = file.path, file.options
    asked: dict[str, list[str]] = collections.defaultdict(list)
    for name, value in (pair for each in pictures.values() for attributes in each for pair in attributes.items()):
        asked[name] += _chosen(value)
    used = _used(path, {name: made for name, made in asked.items() if made}, typed, options)
    questions = choices.Questions(path, {name: asked[name] for name in used}, options)

    def of_picture(parts: Iterable[dict[str, Any]]) -> findings.Findings:
        found: list[Finding] = []
        for attributes in parts:
            made = (each for name in used for each in questions.answered(name, _chosen(attributes.get(name))))
            found += [each._replace(score=findings.score_in(attributes)) for each in made]
        if not found:
            return None if used == questions.yes_no and options.empty_rows != "negative" else []
        answered = {each.tag for each in found}
        unanswered = [name for name in questions.yes_no if name not in answered and options.blank_cells != "negative"]
        return found + questions.left_open(unanswered)

    names, examples = list(pictures), list(map(of_picture, pictures.values()))
    return findings.annotations_of(file.schema, names, examples, options, questions.yes_no, empty_is_explicit=False)


def _used(path: Path, asked: Mapping[str, Sequence[str]], typed: Collection[str], options: Options) -> list[str]:
    """Returns the attributes that hold classes. Typed text counts only where there is nothing to choose from."""
    if options.label_columns:
        return choices.pick(path, asked, options)
    used = [
        name
        for name, made in asked.items()
        if columns.words(name) not in (*_FREE_TEXT, "score", "confidence")
        and all(len(each.split()) <= _MOST_WORDS and "://" not in each for each in made)
    ]
    used = [name for name in used if name not in typed or columns.is_tag_title(name)] or used
    choices.warn_unused(path, "attributes", [name for name in asked if name not in used])
    return used


READER = Reader("a VIA export", _recognizes, _read, "labels")
TABLE_READER = Reader(READER.name, _recognizes_table, _read_table, "labels", searched=False)
