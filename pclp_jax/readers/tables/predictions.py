"""The columns and cells of a table of predictions, as a person may have left them."""

import contextlib
import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pclp_jax.data.schema import VALUES
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import provenance
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, marks, separators
from pclp_jax.readers.tables.header import Header
from pclp_jax.readers.tables.rows import Row

_RENAMED = " (tag)"  # This follows the title of a class that is named like one of the table's own columns.
_NUMBER = re.compile(r"(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?( ?%)?", re.IGNORECASE)
_SIX_DIGITS = re.compile(r"0?[.,]0*[1-9]\d{5}|[1-9][.,]\d{5}")
_CONFIRMING_TITLES = {"checked", "confirmed", "verified", "reviewed", "approved", "correct", "ok"}
_CONFIRMING_WORDS = _CONFIRMING_TITLES | {"okay", "right", "confirm"}


@functools.lru_cache(maxsize=2**16)
def probability(cell: str) -> float | None:
    """Parses a probability as spreadsheets write it, with a decimal comma or as a percentage, or returns None."""
    if not _NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", ".").rstrip(" %")) / (100 if cell.endswith("%") else 1)
    return value if value <= 1 else None


def is_fraction(cell: str) -> bool:
    """Whether a cell is a probability other than 0 and 1."""
    return probability(cell) not in (None, 0, 1)


def label(cell: str) -> float | None:
    """Returns the label in a class's cell: 1, 0, or NaN for a question mark; None for a guess or a blank."""
    if (value := probability(cell)) is not None:
        return value if value in (0, 1) else None
    meaning = marks.USUAL.meaning(cell)
    return None if meaning is None else VALUES[meaning]


def has_all_digits(cells: Iterable[str]) -> bool:
    """Whether probabilities still have the six digits with which no guess is 0 or 1."""
    return any(_SIX_DIGITS.match(cell) for cell in cells)


@dataclasses.dataclass(frozen=True)
class PredictionColumns:
    """The positions of the columns in a table of predictions.

    Attributes:
      classes: the columns of the model's classes, by name.
      added: columns of marks that a person added, by name. They speak only of their own classes.
      answers: columns for all of a row's tags, or for a yes.
      confirming: columns such as `checked`, for a yes alone.
    """

    labels: int | None
    as_written: int | None
    source: int | None
    split: int | None
    classes: Mapping[str, int]
    added: Mapping[str, int]
    answers: Sequence[int]
    confirming: Sequence[int]

    def is_confirmed(self, row: Row) -> bool:
        """Whether a person said that the row is right as it stands."""
        cells = [row.get(position) for position in self.confirming]
        cells += [cell for position in self.answers if normalize_name(cell := row.get(position)) not in self._spellings]
        return any(
            marks.USUAL.meaning(cell) == "present" or normalize_name(cell) in _CONFIRMING_WORDS for cell in cells
        )

    def is_answered(self, row: Row) -> bool:
        """Whether a person typed the row's tags as an answer."""
        cells = filter(None, map(row.get, self.answers))
        return any(normalize_name(cell) in self._spellings or not _is_verdict(cell) for cell in cells)

    def tags(self, cell: str, others: Sequence[str] = ()) -> dict[str, float] | None:
        """Parses a cell of `labels` into 1 for each tag and NaN for each "tag?", or None if it only says "?".

        `others` are further names that are known to be classes.
        """
        spellings = self._spellings | {normalize_name(name): name for name in others if name not in self.classes}
        found = {}
        for tag in self._split(cell, spellings):
            name = tag if normalize_name(tag) in spellings else tag.rstrip("? ")
            if (value := _as_number(name)) is not None and normalize_name(name) not in spellings:
                # A spreadsheet turns the class 007 into 7.
                name = next((each for each in spellings.values() if _as_number(each) == value), name)
            if normalize_name(name) in spellings or tag not in marks.TAG_WORDS:
                is_unsure = tag.endswith("?") and normalize_name(tag) not in spellings
                found[spellings.get(normalize_name(name), name)] = np.nan if is_unsure else 1.0
            elif marks.TAG_WORDS.meaning(tag) == "unknown":
                return None
        return found

    def spelled(self, name: str) -> str:
        """Returns a class's name as its column has it."""
        return self._spellings.get(normalize_name(name), name)

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {normalize_name(name): name for name in self.classes}

    @staticmethod
    def _split(cell: str, spellings: Mapping[str, str]) -> list[str]:
        if cell.startswith("["):
            with contextlib.suppress(ValueError, RecursionError):
                return [str(tag) for tag in json.loads(cell)]
        between = f"[{re.escape(separators.USUAL)}]"
        whole = sorted((name for name in spellings.values() if re.search(between, name)), key=len, reverse=True)
        choices = [rf"{re.escape(name)}\??(?=\s*(?:{between}|$))" for name in whole]
        tags: list[str] = []
        for tag in re.findall(rf"\s*({'|'.join([*choices, f'[^{between[1:]}+'])})", cell, re.IGNORECASE):
            words = tag.split()
            are_several = normalize_name(tag) not in spellings and spellings.keys() >= set(map(normalize_name, words))
            tags += words if are_several else [" ".join(words)]
        return tags


def _is_verdict(cell: str) -> bool:
    return normalize_name(cell) in _CONFIRMING_WORDS or marks.USUAL.meaning(cell) in ("present", "unknown")


def _as_number(name: str) -> float | None:
    return float(name) if re.fullmatch(r"\d+(\.\d*)?", name) else None


def find_columns(source: str, header: Header, options: Options, is_all_labels: bool) -> PredictionColumns:
    """Gives each column of a table of predictions its role. `is_all_labels` is for the layout of all_labels.csv."""
    rows = header.body
    titles = dict(enumerate(header.padded_titles))
    del titles[header.file]
    own = ("labels", provenance.TITLE, *(("source", "split") if is_all_labels else ()))
    at = {title: position for position, title in titles.items() if title in own}
    ignored = set(map(normalize_name, options.ignore_columns.split(","))) - {""}
    # We write the classes side by side, in the one table after `answer` and in the others before `labels`.
    if is_all_labels:
        written = range(header.titles.index("answer") + 1, at.get(provenance.TITLE, len(header.titles)))
    else:
        written = range(header.file + 1, at.get("labels", at.get(provenance.TITLE, 0)))
    guessed = [row for row in rows if any(is_fraction(cell) for cell in row.cells[written.start : written.stop])]

    classes, added, answers, confirming = {}, {}, [], []
    for position, title in titles.items():
        cells, name, words = columns.filled(rows, position), title.removesuffix(_RENAMED), columns.words(title)
        odd = [cell for cell in cells if probability(cell) is None and cell not in marks.USUAL]
        fractions = sum(count for cell, count in cells.items() if is_fraction(cell))
        is_whole = position in written and all(row.get(position) for row in guessed)
        if title in own or (not fractions and normalize_name(title) in ignored):
            continue
        if title and fractions > len(odd):
            if odd:
                line = next(row.line for row in rows if row.get(position) in odd)
                raise UserError(f"{source}, line {line}, {title}: {odd[0][:40]!r} is not 1, 0 or a probability.")
            classes[name] = position
        elif is_whole and cells and not odd and words not in ("", "answer", *_CONFIRMING_TITLES):
            classes[name] = position
        elif words in ("answer", "answers") or columns.is_tag_title(title):
            answers.append(position)
        elif words in _CONFIRMING_TITLES:
            confirming.append(position)
        elif not title and position >= len(header.titles) and cells:
            if position - 1 not in answers:
                line = next(row.line for row in rows if row.get(position))
                raise UserError(
                    f"{source}, line {line} has more cells than the header. Put ; between the tags of a cell, and "
                    "title a column of answers `answer`."
                )
            answers.append(position)  # Tags that were typed with commas and no quotation marks.
        elif cells and not odd and words not in columns.NOTE_TITLES | columns.BOOKKEEPING_TITLES:
            added[name] = position
    own_positions = at.get("labels"), at.get(provenance.TITLE), at.get("source"), at.get("split")
    return PredictionColumns(*own_positions, classes, added, answers, confirming)
