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
from pclp_jax.readers.tables import columns, guess_columns
from pclp_jax.readers.tables.guess_columns import GuessColumns
from pclp_jax.readers.tables.rows import Row

_CLEARED = 3  # With this many cells of `labels` emptied and none left, the column may have been wiped to start afresh.


class Said(NamedTuple):
    """What people said of one row.

    Attributes:
      row: as it stands now.
      known: the labels that it was written with.
      answer: its tags, if a person changed or confirmed it: 1 for each, and NaN for one that is left open.
    """

    row: Row
    known: Mapping[str, float]
    answer: Mapping[str, float] | None = None


def read(source: str, table: GuessColumns, rows: Sequence[Row], options: Options) -> Iterator[Said]:
    """Compares each row with what it says that it was."""
    cells = {name: columns.filled(rows, position) for name, position in table.classes.items()}
    exact = {name for name in cells if guess_columns.has_all_digits(cells[name])}
    has_fractions = any(guess_columns.is_fraction(cell) for each in cells.values() for cell in each)
    records = [provenance.parse(row.get(table.as_written)) for row in rows]
    records = [was and _respelled(table, was) for was in records]
    mentioned = {name for was in records if was for name in (*was.shown, *was.known)}
    if noted := [row.line for row, was in zip(rows, records, strict=True) if was and was.remainder]:
        log.warning(
            "%s, line %s: text that was added to `%s` is not read.", source, format_list(noted), provenance.TITLE
        )
    blank_is_answer = _blank_is_answer(source, table, rows, records, options)

    for row, was in zip(rows, records, strict=True):
        entries = {name: guess_columns.entry(row.get(position)) for name, position in table.classes.items()}
        typed = {name: value for name, value in entries.items() if value is not None and not np.isnan(value)}
        left_open = {name: value for name, value in entries.items() if value is not None and np.isnan(value)}
        if was is None:
            yield _new_row(source, table, row, typed)
            continue
        known = dict.fromkeys(typed, 0.0) | was.known if was.all_given else was.known
        erased = {name for name, position in table.classes.items() if not row.get(position)} | left_open.keys()
        known = {name: value for name, value in known.items() if name not in erased}
        if table.is_answered(row):
            yield Said(row, known)
            continue
        shown = _shown(table, was)
        numbers = (guess_columns.number(row.get(position)) for position in table.classes.values())
        zeros_are_exact = not was.tiny or sum(0 < (each or 0) < provenance.TINY for each in numbers) >= was.tiny
        changed = {}
        for name, value in typed.items():
            goes_against = value != shown.get(name, 0)
            if name in exact and (value != 0 or zeros_are_exact):
                is_a_persons = goes_against or name not in known
            else:  # Rounding may have made it, unless it goes against the guess.
                is_a_persons = goes_against and name not in was.unlikely
            if is_a_persons:
                changed[name] = value
        if not has_fractions and any(name not in known and not np.isnan(shown.get(name, 0)) for name in changed):
            raise UserError(
                f"{source}, line {row.line}: its probabilities were all rounded or set to 0 and 1, so it cannot be "
                "told which a person chose. Write the tags of the rows that you checked in a column `answer`."
            )
        if changed.keys() - mentioned and (lost := was.known.keys() - table.classes.keys()):
            raise UserError(f"{source}, line {row.line}: the column {min(lost)} was renamed. Give it its title back.")
        tags = _tags_now(table, row, was, shown, blank_is_answer)
        if tags is None or not (changed or not _same(tags, shown) or table.is_confirmed(row)):
            yield Said(row, known)
            continue
        if torn := [name for name, value in changed.items() if value == shown.get(name, 0) == 1 - tags.get(name, 0)]:
            raise UserError(f"{source}, line {row.line}: `labels` and the column {torn[0]} disagree. Mend one.")
        yield Said(row, known, {**tags, **changed, **left_open})


def _respelled(table: GuessColumns, was: Provenance) -> Provenance:
    known = {table.spelled(name): value for name, value in was.known.items()}
    shown, unlikely = (list(map(table.spelled, names)) for names in (was.shown, was.unlikely))
    return was._replace(shown=shown, known=known, unlikely=unlikely)


def _shown(table: GuessColumns, was: Provenance) -> dict[str, float]:
    def is_open(tag: str) -> bool:
        return tag.endswith("?") and tag not in table.classes and tag not in was.known

    return {tag[:-1] if is_open(tag) else tag: np.nan if is_open(tag) else 1.0 for tag in was.shown}


def _tags_now(
    table: GuessColumns, row: Row, was: Provenance, shown: dict[str, float], blank_is_answer: bool
) -> dict[str, float] | None:
    """The row's `labels`, or None if a person wrote that they cannot tell."""
    cell = row.get(table.labels)
    if table.labels is None or cell == (";".join(was.shown) or "none"):
        return shown
    if not cell:
        is_wiped = table.classes and not any(map(row.get, table.classes.values()))
        if is_wiped or not blank_is_answer or 1 not in shown.values():
            return shown
    return table.tags(cell, [*shown, *was.known])


def _same(first: Mapping[str, float], second: Mapping[str, float]) -> bool:
    return first.keys() == second.keys() and all(np.isnan(first[name]) == np.isnan(second[name]) for name in first)


def _blank_is_answer(
    source: str, table: GuessColumns, rows: Sequence[Row], records: Sequence[Provenance | None], options: Options
) -> bool:
    """Whether taking the last tag out of `labels` says that the row has none, as it does unless all are gone."""
    tagged = [(row.get(table.labels), was.shown) for row, was in zip(rows, records, strict=True) if was and was.shown]
    emptied = sum(not cell for cell, _ in tagged)
    if (
        table.labels is None
        or emptied < _CLEARED
        or any(normalize_name(cell) == normalize_name(";".join(shown)) for cell, shown in tagged)
    ):
        return True
    if options.empty_rows == "auto":
        readings = {"empty_rows=unlabeled": "they are not checked yet", "empty_rows=negative": "they have no tags"}
        raise two_readings(source, f"`labels` was emptied in {emptied} rows, and left alone in none", readings)
    return options.empty_rows == "negative"


def _new_row(source: str, table: GuessColumns, row: Row, typed: dict[str, float]) -> Said:
    """A row with no record is a person's own, unless it has probabilities."""
    tags = table.tags(row.get(table.labels)) if row.get(table.labels) else None
    if table.is_answered(row):
        return Said(row, {})
    if row.get(table.as_written) or any(map(guess_columns.is_fraction, map(row.get, table.classes.values()))):
        if not table.is_confirmed(row):
            raise UserError(
                f"{source}, line {row.line}: `{provenance.TITLE}` is not as it was written, so a correction cannot be "
                "told from a guess. Put ; between the tags of a cell. Restore the row, delete it, or write its tags "
                "in a column `answer`."
            )
        return Said(row, {}, tags or {})
    return Said(row, typed) if tags is None else Said(row, {}, tags | typed)
