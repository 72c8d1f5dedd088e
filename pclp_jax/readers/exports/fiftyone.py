"""The reader of FiftyOne's labels.json: `classes`, and `labels` by the stem of each picture's name."""

import re
from typing import Any

from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.reader import Reader, ReadingContext


def _recognizes(file: ReadingContext) -> bool:
    return isinstance(file.document, dict) and isinstance(file.document.get("labels"), dict)


def _read(file: ReadingContext) -> Annotations:
    """Reads the export, in which an entry is a class's index, its name, an object with a `label`, or a list of those.

    Among detections, and where each picture has one class, null is unlabelled. Among lists of classes FiftyOne also
    writes it for an empty list, so `data.empty_rows` decides. An object with a confidence is a model's.
    """
    path, document, options = file.path, file.document, file.options
    classes = [str(name) for name in document.get("classes") or ()]

    def finding(entry: Any) -> Finding:
        score = findings.score_in(entry) if isinstance(entry, dict) else None
        entry = entry["label"] if isinstance(entry, dict) else entry
        if classes and entry not in classes and re.fullmatch(r"\d{1,9}(\.0)?", str(entry)):
            entry = int(float(entry))
        if isinstance(entry, str):
            return Finding(entry, score=score)
        if not isinstance(entry, int) or (classes and not 0 <= entry < len(classes)):
            raise UserError(f"{path}: {entry!r} is not a name, nor the index of one of its {len(classes)} classes.")
        return Finding(classes[entry] if classes else str(entry), score=score)

    entries = list(document["labels"].values())
    lists = [each for each in entries if isinstance(each, list)]
    has_boxes = any(isinstance(entry, dict) and "bounding_box" in entry for each in lists for entry in each)
    null_is_unlabeled = has_boxes or not lists or [] in lists
    null: findings.Findings = None if null_is_unlabeled else []
    examples = [
        null if each is None else list(map(finding, each if isinstance(each, list) else [each])) for each in entries
    ]
    return findings.annotations_of(file.schema, list(document["labels"]), examples, options, classes, null_is_unlabeled)


READER = Reader("a FiftyOne export", _recognizes, _read, "labels")
