"""The key `data.labels`: finding label files, and handing each to its reader."""

import glob
import os
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import assemble, coco, text
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.exports import cvat, fiftyone, hugging_face, label_studio, roboflow
from pclp_jax.data.readers.names import Index
from pclp_jax.data.readers.options import Options, some
from pclp_jax.data.readers.tables import label_table, rows
from pclp_jax.errors import UserError

WORDS = ("xmp", "folders", "none")  # Values of `data.labels` that are no files.

_JSON_ENDINGS = (".json", ".jsonl", ".ndjson")
_SQLITE = b"SQLite format 3\0"
_OUR_FILES = (
    *("pseudo_labels.csv", "cleaned_labels.csv", "completed_labels.csv", "all_labels.csv", "rule_breaches.csv"),
    *("likely_mistakes.csv", "label_next.csv", "config.json", "results.json", "metrics.jsonl"),
)
_NOT_LABELS = ("classes", "class_names", "sample_submission")


def label_files(setting: str) -> list[Path]:
    """The files that `data.labels` names: one, or several with commas between them. A part may be a pattern."""
    if os.path.exists(os.path.expanduser(setting)):  # noqa: PTH110, PTH111, since Path fails on overlong names.
        return [Path(setting).expanduser()]
    parts = [os.path.expanduser(part.strip()) for part in setting.split(",") if part.strip() not in ("", *WORDS)]  # noqa: PTH111
    matches = ([part] if os.path.exists(part) else sorted(glob.glob(part)) or [part] for part in parts)  # noqa: PTH110, PTH207
    return [Path(path) for paths in matches for path in paths]


def found_in(folder: Path, options: Options) -> list[Path]:
    """The label files that lie in a folder of pictures, where `data.labels` names none.

    Raises:
      UserError: there are several, and nothing says that they belong together.
    """
    named_in = os.path.realpath(os.path.expanduser(options.classes_file))  # noqa: PTH111
    class_files = [path for path in folder.glob("*.*") if options.named and os.path.realpath(path) == named_in]
    own = [path for path in sorted(folder.glob("[!.~]*")) if path.name not in _OUR_FILES and path not in class_files]
    tables = [path for path in own if path.suffix.lower() in (".csv", ".tsv", *rows.WORKBOOK_ENDINGS)]
    # An xls or ods workbook, or a list of classes, counts only if there is no other table.
    tables = [path for path in tables if path.suffix.lower() in (".csv", ".tsv", ".xlsx")] or tables
    tables = [path for path in tables if path.stem.lower() not in _NOT_LABELS] or tables
    known = [path for path in own if path.name in ("labels.json", "annotations.xml", roboflow.FILE_NAMES[1])]
    found = tables or known or hugging_face.locate(folder) or roboflow.locate(folder)
    if not found and options.needs_labels and not options.named:
        stems = {path.stem for path in own if path.suffix.lower() not in (*_JSON_ENDINGS, ".xml")}
        found = [path for path in own if path.suffix.lower() in (*_JSON_ENDINGS, ".xml") and path.stem not in stems]
    in_splits = len({path.parent for path in found}) > 1 or all(assemble.role_in(path.name) for path in found)
    if len(found) > 1 and not in_splits:
        raise UserError(
            f"{folder} holds several tables: {some([path.name for path in found])}. Name one in data.labels, or "
            "several with commas between them."
        )
    return found


def read(path: Path, index: Index, options: Options) -> list[Annotations]:
    """What one label file says about the examples in `index`. Its format is known by its structure."""
    if text.start_of(path, len(_SQLITE)) == _SQLITE:
        return [_page_answers(path, index)]
    if text.ending(path) == ".xml":
        root = text.read_xml(path)
        if not cvat.recognizes(root):
            raise UserError(f"{path} is not CVAT's XML for images. For a file a picture, name their folder.")
        return [cvat.read(path, root, options)]
    if text.ending(path) in _JSON_ENDINGS:
        try:
            return _from_json(path, text.read_json(path), index, options)
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            raise UserError(f"{path} lacks a part that its format has ({error!r}). Export it again.") from error
    layout, cells = rows.read(path, options)
    tables = label_table.read(layout, list(cells), index, options)
    return list(map(roboflow.tidied, tables)) if path.name == roboflow.FILE_NAMES[0] else tables


def _from_json(path: Path, document: Any, index: Index, options: Options) -> list[Annotations]:
    if coco.recognizes(document):
        return [coco.read_annotations(path, document, options)]
    if label_studio.recognizes(document):
        return [label_studio.read(path, document, options)]
    if fiftyone.recognizes(document):
        return [fiftyone.read(path, document, options)]
    if isinstance(document, dict):
        lists = [value for value in document.values() if value and _are_records(value)]
        if len(lists) == 1 and not any(map(index.find, document)):
            document = lists[0]
        elif any(map(index.find, document)):  # From each picture's name to its tags.
            document = [{"file": name, "tags": tags} for name, tags in document.items()]
        else:
            document = [document]
    if not _are_records(document):
        raise UserError(f"{path} is not COCO, Label Studio or FiftyOne JSON, nor a record for each {index.noun}.")
    kind = "a Hugging Face image folder" if path.name in hugging_face.FILE_NAMES else "JSON records"
    return label_table.read(Layout(str(path), kind), rows.from_records(path, document), index, options)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(record, dict) for record in value)


def _page_answers(path: Path, index: Index) -> Annotations:
    from pclp_jax.labelling import reader

    classes, names, labels = reader.read_answers(path, index.folder)
    layout = Layout(str(path), "the answers of `pclp label`")
    return Annotations(layout, classes, names, labels, np.zeros(len(names), bool), overrides=True)
