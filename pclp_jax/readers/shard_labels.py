"""The labels in the other columns of Parquet files of pictures."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pclp_jax.data.schema import Role, TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import choices, findings
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, label_table, rows

_Record = dict[str, Any]
_NAME_TITLE = "picture in the file"


def class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """Returns the names of each ClassLabel in Hugging Face's `features`. One in a struct goes by objects.category."""
    found: dict[str, list[str]] = {}
    for column, feature in features.items():
        while isinstance(feature, list) or (isinstance(feature, dict) and "feature" in feature):
            feature = next(iter(feature), None) if isinstance(feature, list) else feature["feature"]
        if not isinstance(feature, dict):
            continue
        if isinstance(feature.get("names"), list):
            found[column] = list(map(str, feature["names"]))
        elif "_type" not in feature:
            found |= {f"{column}.{field}": each for field, each in class_names(feature).items()}
    return found


def read(
    schema: TableSchema,
    names: Sequence[str],
    records: Sequence[_Record],
    features: Mapping[str, Any],
    index: Index,
    options: Options,
) -> list[Annotations]:
    """Reads the ClassLabel columns, in which -1 and null are unlabelled. Without any, the columns are a table.

    Args:
      names, records: each row's name, and its columns but for the pictures.
      features: Hugging Face's description of the columns.
      options: `label_columns` picks among the columns.
    """
    asked = class_names(features)
    plain = dict.fromkeys(title for record in records for title in record if title not in asked)
    titles = [*asked, *plain]
    chosen = functools.partial(choices.pick, schema.source, titles, options)
    ignored, groups = chosen("ignore_columns"), chosen("group_column")
    used = chosen("label_columns") or [title for title in asked if title not in (*ignored, *groups)]
    has_split = chosen("split_column") if options.split_column else {"split", "subset"} & plain.keys()
    if not used or not asked.keys() >= set(used) or has_split:
        return _as_table(schema, names, records, asked, index, options)
    within = {title.partition(".")[0] for title in used}
    if not options.label_columns:
        unused = [each for each in plain if each not in (*within, *ignored, *groups)]
        choices.warn_unused(schema.source, "columns", unused)
    questions = choices.Questions(schema.source, {title: asked[title] for title in used}, options)

    def of_row(record: _Record) -> findings.Findings:
        made = {title: _named(schema, title, _cell(record, title), asked[title]) for title in used}
        found = [each for title, tags in made.items() for each in questions.answered(title, tags or ())]
        left_open = [title for title, tags in made.items() if tags is None]
        return None if left_open == used else found + questions.left_open(left_open)

    roles: dict[int, Role] = {
        at: "tags" if title in used else "group" for at, title in enumerate(titles) if title in (*used, *groups)
    }
    schema = schema.with_roles(titles, roles)
    listed = [name for title in used for name in questions.classes(title)]
    found = findings.annotations_of(schema, names, list(map(of_row, records)), options, listed)
    cells = [record.get(groups[0]) for record in records] if groups else []
    return [dataclasses.replace(found, groups=["" if cell is None else str(cell) for cell in cells])]


def _cell(value: Any, title: str) -> Any:
    """Returns the value of a column, or of a field in a struct or in a list of structs."""
    if isinstance(value, list):
        return [_cell(each, title) for each in value]
    if not isinstance(value, dict):
        return None
    column, _, field = title.partition(".")
    return value[title] if title in value else _cell(value.get(column), field)


def _named(schema: TableSchema, title: str, cell: Any, classes: Sequence[str]) -> list[str] | None:
    """Returns the names of a cell's classes, or None if it is unlabelled."""
    numbers = cell if isinstance(cell, list) else [cell]
    known = [number for number in numbers if number not in (None, -1)]
    if wrong := [number for number in known if number not in range(len(classes))]:
        raise UserError(f"{schema.source}: {wrong[0]!r} in {title} is not a class from 0 to {len(classes) - 1}.")
    return [classes[int(number)] for number in known] if known or not numbers else None


def _as_table(
    schema: TableSchema,
    names: Sequence[str],
    records: Sequence[_Record],
    asked: Mapping[str, Sequence[str]],
    index: Index,
    options: Options,
) -> list[Annotations]:
    table = []
    for name, record in zip(names, records, strict=True):
        cells = record | {title: _named(schema, title, _cell(record, title), each) for title, each in asked.items()}
        labels = [cell for title, cell in cells.items() if columns.is_tag_title(title)]
        if any(cell not in (None, -1) for cell in labels or cells.values()):
            table.append({_NAME_TITLE: name, **cells})
    if not table:
        return []
    options = dataclasses.replace(options, file_column=_NAME_TITLE)
    return label_table.read(schema, rows.from_records(Path(schema.source), table), index, options)
