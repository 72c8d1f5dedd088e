"""Looking for the label files of a folder of pictures, where `data.labels` names none."""

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pclp_jax.data import discovery
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, label_sources
from pclp_jax.readers.exports import plain
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import ReadingContext
from pclp_jax.readers.tables import rows

_OUR_FILES = (
    *("pseudo_labels.csv", "cleaned_labels.csv", "completed_labels.csv", "all_labels.csv", "rule_breaches.csv"),
    *("likely_mistakes.csv", "missing_tags.csv", "label_next.csv", "config.json", "results.json", "metrics.jsonl"),
)
_NOT_LABELS = ("classes", "class_names", "sample_submission")
_USUAL_TABLES = (".csv", ".tsv", ".xlsx")
# Files with these names are taken unopened, in this order. Any other export is found by asking its reader.
_KNOWN = (
    *("labels.json", "annotations.xml", plain.ROBOFLOW_FILES[1]),
    *(depth + name for depth in ("", "*/", "data/*/") for name in plain.HUGGING_FACE_FILES),
    *(f"*/{name}" for name in plain.ROBOFLOW_FILES),
    *("annotations/instances_*.json", "manifests/output/output.manifest"),
)
_SAMPLED = 200  # The number of entries of each list or object that are searched for the name of a picture.


def find(source: ReadingContext) -> list[Path]:
    """Returns the folder's tables; or else the files with an export's usual name; or else its other exports.

    Raises:
      UserError: there are several, and nothing says that they belong together.
    """
    folder, options = source.path, source.options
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
    found = found or _documents(own, source) or lists
    in_splits = len({path.parent for path in found}) > 1 or all(assemble.role_in(path.name) for path in found)
    if len(found) > 1 and not in_splits:
        raise UserError(
            f"{folder} holds several tables: {format_list([path.name for path in found])}. Name one in data.labels, or "
            "several with commas between them."
        )
    return found


def matching(folder: Path, pattern: str, options: Options) -> list[Path]:
    """Returns the files that fit a pattern, but for those in bins and those that `data.exclude` names."""
    exclusions = discovery.Exclusions(options.exclude, folder)

    def is_kept(path: Path) -> bool:
        parts = path.relative_to(folder).parts
        in_bin = any(map(discovery.is_housekeeping, parts[:-1], [folder.name, *parts]))
        return not in_bin and not exclusions.fitting("/".join(parts)) and not path.is_dir()

    return sorted(filter(is_kept, folder.glob(pattern)))


def _documents(own: Iterable[Path], source: ReadingContext) -> list[Path]:
    """Returns the exports, and the other JSON and XML files that are about the pictures, but no picture's own file."""
    patterns = [pattern for reader in source.registry for pattern in reader.patterns]
    paths = dict.fromkeys([*own, *(path for each in patterns for path in matching(source.path, each, source.options))])
    stems = {stem for name in source.index.names if "/" not in name for stem in (name, name.rpartition(".")[0])}
    # Google's Takeout writes a.jpg.supplemental-metadata.json.
    apart = (path for path in paths if stems.isdisjoint([path.stem, path.stem.rpartition(".")[0]]))
    return [path for path in apart if _is_about_pictures(source.at(path))]


def _is_about_pictures(file: ReadingContext) -> bool:
    """Whether a file holds labels. JSON or XML that cannot be parsed is refused, since it may be the labels."""
    if file.ending != file.path.suffix.lower():  # A compressed file is read only if it is named.
        return False
    if label_sources.is_export(file):
        return True
    if file.ending == ".xml":
        return file.xml.tag == "annotations"
    if isinstance(file.document, dict) and "imagePath" in file.document:  # LabelMe's file of a picture that is gone.
        return False
    return any(map(file.index.knows, _texts(file.document, depth=3)))


def _texts(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, dict | list):
        for entry in itertools.islice(value, _SAMPLED):
            yield from _texts(entry, depth - 1)
            if isinstance(value, dict):
                yield from _texts(value[entry], depth - 1)
