"""Corrections in a table of predictions that has no column `as_written`, as far as its probabilities show them.

A class is tagged above a threshold of 0.2 to 0.5. A tag on the wrong side of it may be a person's, but also the work of
`--joint` or of a rule, so only one that is far on the wrong side proves a change.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import NothingToRead, Options, log
from pclp_jax.readers.tables import predictions
from pclp_jax.readers.tables.corrections import ReviewedRow
from pclp_jax.readers.tables.predictions import PredictionColumns
from pclp_jax.readers.tables.rows import Row

_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD = 0.2, 0.5
_NEVER_TAGGED, _ALWAYS_TAGGED = 0.1, 0.8


def read(source: str, table: PredictionColumns, rows: Sequence[Row], options: Options) -> Iterator[ReviewedRow]:
    """Yields each row with its given labels, and with its tags if it was confirmed or beyond doubt changed."""
    if odd := [row.line for row in rows if row.get(table.source) not in ("", "given", "completed", "predicted")]:
        raise UserError(f"{source}, line {format_list(odd)}: leave `source` as it was, and type tags under `answer`.")
    names, positions = list(table.classes), list(table.classes.values())
    values = np.array([[_value(row.get(j)) for j in positions] for row in rows]).reshape(len(rows), len(names))
    written = [table.tags(row.get(table.labels)) for row in rows]
    tagged = np.array([[(tags or {}).get(name) == 1 for name in names] for tags in written], bool).reshape(values.shape)
    is_exact, is_guess = (values == 0) | (values == 1), (values > 0) & (values < 1)
    kinds = np.array([row.get(table.source) for row in rows])

    # Only a person can have added a tag that has no column, unless the columns of the classes were deleted.
    sure = np.array([bool(names and tags and tags.keys() - table.classes.keys()) for tags in written])
    sure |= _far_from_probabilities(np.where(is_guess, values, np.nan), tagged)
    doubtful = (is_exact & (tagged != (values == 1))).any(axis=1)
    is_rounded = not predictions.has_all_digits(row.get(j) for row in rows for j in positions)
    if table.source is not None and not is_rounded:  # There, no guess was written as 0 or 1.
        by_cell = (kinds == "predicted") & is_exact.any(axis=1)
        for at in np.flatnonzero(by_cell).tolist():
            written[at] = (written[at] or {}) | {names[j]: values[at, j] for j in np.flatnonzero(is_exact[at])}
        sure, doubtful = sure | by_cell, doubtful & ~by_cell
    sure &= ~doubtful
    is_answered = np.array([table.is_answered(row) for row in rows])
    is_confirmed = np.array([table.is_confirmed(row) for row in rows])
    unread = ((kinds == "completed") & is_rounded) | doubtful
    doubtful = unread | _out_of_order(np.where(is_guess & ~(sure | is_answered)[:, None], values, np.nan), tagged)
    doubtful &= ~(sure | is_answered | is_confirmed)
    lines = np.array([row.line for row in rows])
    _refuse_doubtful(source, table, lines[doubtful].tolist(), options)
    if changed := lines[sure & ~is_answered & ~is_confirmed].tolist():
        log.warning(
            "%s does not record what the model wrote. Its probabilities show a correction on line %s. A change to a "
            "class of middling probability leaves no trace: repeat it in a column `answer`.",
            *(source, format_list(changed)),
        )

    for number, row in enumerate(rows):
        was_given = is_exact[number] & (kinds[number] in ("given", "completed") and not unread[number])
        known = {names[j]: values[number, j] for j in np.flatnonzero(was_given)}
        is_said = (sure[number] or is_confirmed[number]) and not is_answered[number]
        yield ReviewedRow(row, known, written[number] if is_said else None)


def _value(cell: str) -> float:
    value = predictions.probability(cell) if predictions.is_fraction(cell) else predictions.label(cell)
    return np.nan if value is None else value


def _far_from_probabilities(guesses: np.ndarray, tagged: np.ndarray) -> np.ndarray:
    """Flags the rows whose tags no model would have chosen from their (rows, classes) probabilities."""
    removed = ~tagged & (guesses >= _ALWAYS_TAGGED) & tagged.any(axis=0)  # Some classes are never predicted.
    added = tagged & (guesses <= _NEVER_TAGGED)
    # --joint may give a row that would have no tag its likeliest class, and whatever goes with that.
    best = np.fmax.reduce(guesses, axis=1, initial=0, keepdims=True)
    may_be_forced = (tagged & (guesses == best) & (best <= _HIGHEST_THRESHOLD)).any(axis=1)
    return removed.any(axis=1) | (added.any(axis=1) & ~may_be_forced)


def _out_of_order(guesses: np.ndarray, tagged: np.ndarray) -> np.ndarray:
    """Flags the rows that keep a threshold from explaining the table."""
    lowest_tagged = np.fmin.reduce(np.where(tagged, guesses, np.nan), axis=0, initial=_HIGHEST_THRESHOLD)
    highest_other = np.fmax.reduce(np.where(tagged, np.nan, guesses), axis=0, initial=_LOWEST_THRESHOLD)
    too_low, too_high = np.minimum(highest_other, _HIGHEST_THRESHOLD), np.maximum(lowest_tagged, _LOWEST_THRESHOLD)
    return np.where(tagged, guesses < too_low, guesses > too_high).any(axis=1)


def _refuse_doubtful(source: str, table: PredictionColumns, lines: Sequence[int], options: Options) -> None:
    """Refuses rows that may or may not be a person's, unless the person has said which rows are."""
    if not lines:
        return
    places = format_list(lines)
    doubt = f"{source} does not record what the model wrote, and line {places} may hold a correction or a guess."
    if options.skip_bad or (table.source is None and (table.answers or table.confirming)):
        log.warning("%s Those rows are not used. To use one, write its tags under `answer`.", doubt)
        return
    raise NothingToRead(
        f"{doubt} Write the tags of the rows that you checked in a column `answer`; or leave those lines out with "
        "data.skip_bad=True; or if you checked every picture, set data.label_columns=labels."
    )
