"""The key `data.classes`: class names, each with an optional description and synonyms."""

import dataclasses
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.settings import ReadingSettings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, text
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import rows as tables

_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
_DOCUMENTS = (".yaml", ".yml", ".json")
_NAME_HEADERS = {"name", "names", "class", "classes", "class name", "class_name", "tag", "tags", "label", "labels"}
_DESCRIBING_HEADERS = ("descr", "synonym", "alias", "prompt", "definition")
_TITLE_ROWS = 5
_NAME_AND_DESCRIPTION = re.compile(r"(.+?)(?:\s*(?::\s|:$|\t)\s*(.*))?")


def read(setting: str, encoding: str = "auto") -> dict[str, str]:
    """Returns each class with its description, which may be empty. Synonyms are joined to it by semicolons.

    Args:
      setting: names with commas between them, or a file. A name may be followed by ": description". A text file
        has one a line; a table has the name first, and YAML or JSON is a list or a mapping.
      encoding: the encoding of a file that is not Unicode.
    """
    path = Path(setting).expanduser()
    if os.path.isfile(path):  # noqa: PTH113, since Path.is_file fails on a long list of names.
        pairs = _from_file(path, encoding)
        if not pairs:
            raise UserError(f"data.classes: {path} names no class.")
    elif "," not in setting and path.suffix.lower() in (*_TABLES, *_DOCUMENTS, ".txt", ".names"):
        raise UserError(f"data.classes: the file {path} does not exist.")
    else:
        pairs = _from_line(setting)
    limits.check("data.classes", "classes", len(pairs), limits.CLASSES)
    assemble.check_names("data.classes", [name for name, _ in pairs])
    return dict(pairs)


def _pair(entry: str) -> tuple[str, str]:
    match = _NAME_AND_DESCRIPTION.fullmatch(" ".join(entry.strip().splitlines()))
    return (match[1], match[2] or "") if match else ("", "")


def _from_line(line: str) -> list[tuple[str, str]]:
    entries = re.split(r"[,，、\n]" if ":" in line else r"[,;，、\n]", line.strip().removeprefix("[").removesuffix("]"))
    return [_pair(entry.strip().strip("'\"")) for entry in entries if entry.strip()]


def _from_file(path: Path, encoding: str) -> list[tuple[str, str]]:
    if path.suffix.lower() in _DOCUMENTS:
        return _from_document(path, text.read_yaml(path, encoding))
    if path.suffix.lower() in _TABLES:
        return _from_table(path, list(tables.read(path, Options(encoding=encoding))[1]))
    lines = [line for _, line in text.lines(path, encoding) if not line.startswith("# ")]
    if len(lines) == 1 and ":" not in lines[0]:
        return _from_line(lines[0])
    return [_pair(line.removeprefix("- ")) for line in lines]


def _from_table(path: Path, rows: list[tables.Row]) -> list[tuple[str, str]]:
    """Reads names and descriptions from a table. Without a header, the name is first and the rest describes it."""
    name, describing = 0, list(range(1, tables.table_width(rows)))
    for number, row in enumerate(rows[:_TITLE_ROWS]):
        titles = list(map(normalize_name, row.cells))
        if named := [j for j, title in enumerate(titles) if title in _NAME_HEADERS]:
            name, rows = named[0], rows[number + 1 :]
            describing = [j for j, title in enumerate(titles) if title.startswith(_DESCRIBING_HEADERS)]
            if unused := [title for j, title in enumerate(row.cells) if title and j not in (name, *describing)]:
                log.warning("%s: only name, description and synonyms are read, and not %s.", path, format_list(unused))
            break
    else:
        if len(rows) == 1:
            return [(cell, "") for cell in rows[0].cells if cell]
    if nameless := [row.line for row in rows if not row.get(name)]:
        raise UserError(f"data.classes: {path} has no name on line {format_list(nameless)}.")
    return [(row.get(name), "; ".join(filter(None, map(row.get, describing)))) for row in rows]


def _from_document(path: Path, document: Any) -> list[tuple[str, str]]:
    def described(value: Any) -> str:
        parts = list(value.values()) if isinstance(value, dict) else [value]
        flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
        if not all(isinstance(each, str) for each in flat):
            raise UserError(f"data.classes: in {path}, a description is text, or a list of texts.")
        return "; ".join(each for each in flat if each not in ("", "null"))

    def entry(item: Any) -> tuple[str, str]:
        if isinstance(item, str):
            return _pair(item)
        if isinstance(item, dict) and isinstance(item.get("name"), str):
            return item["name"], described({key: item[key] for key in ("description", "synonyms") if key in item})
        if isinstance(item, dict) and len(item) == 1:
            return next((name, described(value)) for name, value in item.items())
        raise UserError(f"data.classes: {path} must be a list of names, or map each name to its description.")

    if isinstance(document, dict):
        document = document.get("classes") or document.get("names") or document
    if isinstance(document, dict) and set(document) == set(assemble.numbered(len(document))):
        document = [document[number] for number in assemble.numbered(len(document))]
    items = [{name: value} for name, value in document.items()] if isinstance(document, dict) else document
    return list(map(entry, items if isinstance(items, list) else [items]))


def apply(dataset: Dataset, named: dict[str, str]) -> Dataset:
    """Puts the `named` classes first, with their descriptions.

    A named class that the labels lack is unknown in every row. Classes that the labels only number take the
    names in order. The labels' other classes are kept, so that no label is lost.
    """
    classes, names = dataset.classes, list(named)
    if classes and all(name.isdecimal() for name in classes) and not set(classes) & set(names):
        if max(map(int, classes)) >= len(names):
            raise UserError(
                f"The labels number their classes up to {max(map(int, classes))}, counting from 0, "
                f"and data.classes has {len(names)} names."
            )
        classes = tuple(names[int(number)] for number in classes)
        log.info("The numbered classes take their names from data.classes, counting from 0.")
    wanted = set(map(normalize_name, names))
    if others := [name for name in classes if normalize_name(name) not in wanted]:
        log.warning("The labels have classes that data.classes does not name. They are kept: %s.", format_list(others))
    dataset = dataclasses.replace(dataset, classes=classes).with_classes((*names, *others))
    return dataclasses.replace(dataset, descriptions=tuple(named.get(name, "") for name in dataset.classes))


def options_from(data: Mapping[str, Any], **others: Any) -> Options:
    """Builds the options from the config section `data`, or any part of it. `others` are further fields."""
    keys = {field.name: data[field.name] for field in dataclasses.fields(ReadingSettings) if field.name in data}
    setting = data.get("classes", "")
    named = read(setting, data.get("encoding", "auto"))
    return Options(**{**keys, "named": named, "classes_file": setting, **others})
