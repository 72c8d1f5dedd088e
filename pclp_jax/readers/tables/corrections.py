"""The rows of a table of predictions that a person changed or confirmed, found by its column `as_written`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import provenance
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.provenance import Provenance
from pclp_jax.readers.tables import columns, predictions
from pclp_jax.readers.tables.predictions import PredictionColumns
from pclp_jax.readers.tables.rows import Row

# With this many cells of `labels` emptied and none left, the column may have been wiped to start afresh.
_FEWEST_CLEARED = 3


class ReviewedRow(NamedTuple):
    """One row of a table of predictions, with what people said of it.

    Attributes:
      row: the row as it stands now.
      known: the labels that it was written with.
      answer: its tags, if a person changed or confirmed it: 1 for each, and NaN for one that is left open.
    """

    row: Row
    known: Mapping[str, float]
    answer: Mapping[str, float] | None = None


def read(source: str, table: PredictionColumns, rows: Sequence[Row], options: Options) -> Iterator[ReviewedRow]:
    """Yields what people said of each row, by comparing it with its record of what the model wrote."""
    cells = {name: columns.filled(rows, position) for name, position in table.classes.items()}
    exact = {name for name in cells if predictions.has_all_digits(cells[name])}
    has_fractions = any(predictions.is_fraction(cell) for each in cells.values() for cell in each)
    records = [provenance.parse(row.get(table.as_written)) for row in rows]
    records = [record and _with_column_spellings(table, record) for record in records]
    mentioned = {name for record in records if record for name in (*record.shown, *record.known)}
    if noted := [row.line for row, record in zip(rows, records, strict=True) if record and record.remainder]:
        log.warning(
            "%s, line %s: text that was added to `%s` is not read.", source, format_list(noted), provenance.TITLE
        )
    blank_is_answer = _blank_is_answer(source, table, rows, records, options)

    for row, record in zip(rows, records, strict=True):
        entries = {name: predictions.label(row.get(position)) for name, position in table.classes.items()}
        typed = {name: value for name, value in entries.items() if value is not None and not np.isnan(value)}
        left_open = {name: value for name, value in entries.items() if value is not None and np.isnan(value)}
        if record is None:
            yield _new_row(source, table, row, typed)
            continue
        known = dict.fromkeys(typed, 0.0) | record.known if record.all_given else record.known
        erased = {name for name, position in table.classes.items() if not row.get(position)} | left_open.keys()
        known = {name: value for name, value in known.items() if name not in erased}
        if table.is_answered(row):
            yield ReviewedRow(row, known)
            continue
        shown = _shown_tags(table, record)
        numbers = (predictions.probability(row.get(position)) for position in table.classes.values())
        zeros_are_exact = not record.tiny or sum(0 < (each or 0) < provenance.TINY for each in numbers) >= record.tiny
        changed = {}
        for name, value in typed.items():
            goes_against = value != shown.get(name, 0)
            if name in exact and (value != 0 or zeros_are_exact):
                is_a_persons = goes_against or name not in known
            else:  # Rounding may have made it, unless it goes against the guess.
                is_a_persons = goes_against and name not in record.unlikely
            if is_a_persons:
                changed[name] = value
        if not has_fractions and any(name not in known and not np.isnan(shown.get(name, 0)) for name in changed):
            raise UserError(
                f"{source}, line {row.line}: its probabilities were all rounded or set to 0 and 1, so it cannot be "
                "told which a person chose. Write the tags of the rows that you checked in a column `answer`."
            )
        if changed.keys() - mentioned and (lost := record.known.keys() - table.classes.keys()):
            raise UserError(f"{source}, line {row.line}: the column {min(lost)} was renamed. Give it its title back.")
        tags = _tags_now(table, row, record, shown, blank_is_answer)
        if tags is None or not (changed or not _same_tags(tags, shown) or table.is_confirmed(row)):
            yield ReviewedRow(row, known)
            continue
        if torn := [name for name, value in changed.items() if value == shown.get(name, 0) == 1 - tags.get(name, 0)]:
            raise UserError(f"{source}, line {row.line}: `labels` and the column {torn[0]} disagree. Mend one.")
        yield ReviewedRow(row, known, {**tags, **changed, **left_open})


def _with_column_spellings(table: PredictionColumns, record: Provenance) -> Provenance:
    known = {table.spelled(name): value for name, value in record.known.items()}
    shown, unlikely = (list(map(table.spelled, names)) for names in (record.shown, record.unlikely))
    return record._replace(shown=shown, known=known, unlikely=unlikely)


def _shown_tags(table: PredictionColumns, record: Provenance) -> dict[str, float]:
    def is_open(tag: str) -> bool:
        return tag.endswith("?") and tag not in table.classes and tag not in record.known

    return {tag[:-1] if is_open(tag) else tag: np.nan if is_open(tag) else 1.0 for tag in record.shown}


def _tags_now(
    table: PredictionColumns, row: Row, record: Provenance, shown: dict[str, float], blank_is_answer: bool
) -> dict[str, float] | None:
    """Returns the row's `labels`, or None if a person wrote that they cannot tell."""
    cell = row.get(table.labels)
    if table.labels is None or cell == (";".join(record.shown) or "none"):
        return shown
    if not cell:
        is_wiped = table.classes and not any(map(row.get, table.classes.values()))
        if is_wiped or not blank_is_answer or 1 not in shown.values():
            return shown
    return table.tags(cell, [*shown, *record.known])


def _same_tags(first: Mapping[str, float], second: Mapping[str, float]) -> bool:
    return first.keys() == second.keys() and all(np.isnan(first[name]) == np.isnan(second[name]) for name in first)


def _blank_is_answer(
    source: str, table: PredictionColumns, rows: Sequence[Row], records: Sequence[Provenance | None], options: Options
) -> bool:
    """Whether taking the last tag out of `labels` says that the row has none, as it does unless all are gone."""
    pairs = zip(rows, records, strict=True)
    tagged = [(row.get(table.labels), record.shown) for row, record in pairs if record and record.shown]
    emptied = sum(not cell for cell, _ in tagged)
    some_remain = any(normalize_name(cell) == normalize_name(";".join(shown)) for cell, shown in tagged)
    if table.labels is None or emptied < _FEWEST_CLEARED or some_remain:
        return True
    if options.empty_rows == "auto":
        readings = {"empty_rows=unlabeled": "they are not checked yet", "empty_rows=negative": "they have no tags"}
        raise two_readings(source, f"`labels` was emptied in {emptied} rows, and left alone in none", readings)
    return options.empty_rows == "negative"


def _new_row(source: str, table: PredictionColumns, row: Row, typed: dict[str, float]) -> ReviewedRow:
    """Reads a row with no record, which is a person's own unless it has probabilities."""
    tags = table.tags(row.get(table.labels)) if row.get(table.labels) else None
    if table.is_answered(row):
        return ReviewedRow(row, {})
    if row.get(table.as_written) or any(map(predictions.is_fraction, map(row.get, table.classes.values()))):
        if not table.is_confirmed(row):
            raise UserError(
                f"{source}, line {row.line}: `{provenance.TITLE}` is not as it was written, so a correction cannot be "
                "told from a guess. Put ; between the tags of a cell. Restore the row, delete it, or write its tags "
                "in a column `answer`."
            )
        return ReviewedRow(row, {}, tags or {})
    return ReviewedRow(row, typed) if tags is None else ReviewedRow(row, {}, tags | typed)
