"""Looking for the label files of a folder of pictures, where `data.labels` names none."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pclp_jax.data import discovery
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, label_sources, names, text
from pclp_jax.readers.exports import hugging_face, roboflow
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import rows

_OUR_FILES = (
    *("pseudo_labels.csv", "cleaned_labels.csv", "completed_labels.csv", "all_labels.csv", "rule_breaches.csv"),
    *("likely_mistakes.csv", "missing_tags.csv", "label_next.csv", "config.json", "results.json", "metrics.jsonl"),
)
_NOT_LABELS = ("classes", "class_names", "sample_submission")
_USUAL_TABLES = (".csv", ".tsv", ".xlsx")
_KNOWN = ("labels.json", "annotations.xml", roboflow.FILE_NAMES[1], *hugging_face.PATTERNS, *roboflow.PATTERNS)
_KNOWN += ("annotations/instances_*.json", "manifests/output/output.manifest")
_SAMPLED = 200  # Entries of each list or object, in looking for the name of a picture.


def find(folder: Path, index: names.Index, options: Options) -> list[Path]:
    """The folder's tables; or else the files that some tool's export is known by; or else its JSON and XML.

    Raises:
      UserError: there are several, and nothing says that they belong together.
    """
    named_in = os.path.realpath(os.path.expanduser(options.classes_file))  # noqa: PTH111
    own = [
        path
        for path in matching(folder, "[!.~]*.*", options)
        if path.name not in _OUR_FILES and not (options.named and os.path.realpath(path) == named_in)
    ]
    tables = [path for path in own if path.suffix.lower() in (*_USUAL_TABLES, *rows.WORKBOOK_ENDINGS, ".parquet")]
    # A downloader keeps the log of the folder 00000 in 00000.parquet.
    tables = [path for path in tables if not (path.stem.isdecimal() and path.with_suffix("").is_dir())]
    # Any other kind of table, or a list of classes, counts only if there is no usual one.
    tables = [path for path in tables if path.suffix.lower() in _USUAL_TABLES] or tables
    lists = [path for path in tables if path.stem.lower() in _NOT_LABELS]
    known = (paths for pattern in _KNOWN if (paths := matching(folder, pattern, options)))
    found = [path for path in tables if path not in lists] or next(known, [])
    found = found or _documents(own, index, options.encoding) or lists
    in_splits = len({path.parent for path in found}) > 1 or all(assemble.role_in(path.name) for path in found)
    if len(found) > 1 and not in_splits:
        raise UserError(
            f"{folder} holds several tables: {format_list([path.name for path in found])}. Name one in data.labels, or "
            "several with commas between them."
        )
    return found


def matching(folder: Path, pattern: str, options: Options) -> list[Path]:
    """The files that fit a pattern, but for those in bins and those that `data.exclude` names."""
    exclusions = discovery.Exclusions(options.exclude, folder)

    def is_kept(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        in_bin = any(map(discovery.is_housekeeping, parts[:-1], [folder.name, *parts]))
        return not in_bin and not exclusions.fitting("/".join(parts)) and not path.is_dir()

    return sorted(filter(is_kept, folder.glob(pattern)))


def _documents(own: Iterable[Path], index: names.Index, encoding: str) -> list[Path]:
    """The JSON and XML files that are about the pictures, and are not one picture's own file."""
    stems = {stem for name in index.names if "/" not in name for stem in (name, name.rpartition(".")[0])}
    documents = (path for path in own if path.suffix.lower() in (*label_sources.JSON_ENDINGS, ".xml"))
    # Google's Takeout writes a.jpg.supplemental-metadata.json.
    apart = (path for path in documents if stems.isdisjoint([path.stem, path.stem.rpartition(".")[0]]))
    return [path for path in apart if _is_about_pictures(path, index, encoding)]


def _is_about_pictures(path: Path, index: names.Index, encoding: str) -> bool:
    """A file that cannot be parsed is refused, since it may be the labels."""
    if path.suffix.lower() == ".xml":
        return text.read_xml(path, encoding).tag == "annotations"
    document = text.read_json(path, encoding)
    if isinstance(document, dict) and "imagePath" in document:  # LabelMe's file of a picture that is gone.
        return False
    return label_sources.is_export(document) or any(map(index.knows, _texts(document, depth=3)))


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        for entry in itertools.islice(value, _SAMPLED):
            yield from _texts(entry, depth - 1)
            if isinstance(value, dict):
                yield from _texts(value[entry], depth - 1)
