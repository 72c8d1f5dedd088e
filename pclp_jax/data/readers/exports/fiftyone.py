"""FiftyOne's labels.json: `classes`, and `labels` by the stem of each picture's name."""

import re
from pathlib import Path
from typing import Any

from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import annotations
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options
from pclp_jax.errors import UserError


def recognizes(document: Any) -> bool:
    """Whether parsed JSON has this structure."""
    return isinstance(document, dict) and isinstance(document.get("labels"), dict)


def read(path: Path, document: dict[str, Any], options: Options) -> Annotations:
    """An entry is a class's index, its name, an object with a `label`, or a list of those.

    FiftyOne writes null both for a picture with no tags and for an unlabelled one, so `data.empty_rows` decides.
    """
    classes = [str(name) for name in document.get("classes") or ()]

    def tag(entry: Any) -> str:
        entry = entry["label"] if isinstance(entry, dict) else entry
        if classes and entry not in classes and re.fullmatch(r"\d{1,9}(\.0)?", str(entry)):
            entry = int(float(entry))
        if isinstance(entry, str):
            return entry
        if not isinstance(entry, int) or (classes and not 0 <= entry < len(classes)):
            raise UserError(f"{path}: {entry!r} is not a name, nor the index of one of its {len(classes)} classes.")
        return classes[entry] if classes else str(entry)

    entries = (
        [] if each is None else each if isinstance(each, list) else [each] for each in document["labels"].values()
    )
    examples = [list(map(tag, each)) for each in entries]
    layout = Layout(str(path), "a FiftyOne export")
    return annotations.from_tags(layout, list(document["labels"]), examples, options, classes)
