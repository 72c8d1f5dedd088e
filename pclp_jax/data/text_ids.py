"""Knowing a text again by its own words, since its row's number or name may come to stand for another text."""

import collections
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from pclp_jax.data.texts import canonical

TEXT_TITLE, ID_TITLE = "text", "text_id"
"""The titles of the columns that show and identify each row's text in a run's tables."""

_EXCERPT_LENGTH = 500
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Some spreadsheets also divide a CSV file at semicolons, and would run what follows one.
_BEFORE_FORMULA = re.compile(r";(?=\"*[-=+@])")
_ID = re.compile(r"text-[0-9a-f]{16}")

Key = TypeVar("Key")


def text_id(text: str) -> str:
    """Returns the id that a text shares with its copies. Users' answers hold these, so it must not change."""
    return "text-" + hashlib.sha256(canonical(text).encode(errors="surrogatepass")).hexdigest()[:16]


def is_id(cell: str) -> bool:
    """Whether a cell has the form of a `text_id`."""
    return _ID.fullmatch(cell) is not None


def numbered(ids: Iterable[str]) -> list[str]:
    """Returns each id with its number among its copies, so that no two are the same."""
    seen, found = collections.Counter[str](), []
    for each in ids:
        seen[each] += 1
        found.append(f"{each}-{seen[each]}")
    return found


def unique_names(names: Sequence[str], texts: Sequence[str]) -> Sequence[str]:
    """Returns the names of some texts, with the `numbered` id in place of a name that is blank or that several have."""
    counts = collections.Counter(names if texts else ())
    if not texts or (len(counts) == len(names) and "" not in counts):
        return names
    pairs = zip(names, numbered(map(text_id, texts)), strict=True)
    return [name if name and counts[name] == 1 else identifier for name, identifier in pairs]


def excerpt(text: str) -> str:
    """Returns a text as one line for a spreadsheet's cell. A long one is cut, and ends in an ellipsis."""
    line = " ".join(_CONTROLS.sub(" ", text).split())
    return _BEFORE_FORMULA.sub("; ", line if len(line) <= _EXCERPT_LENGTH else f"{line[:_EXCERPT_LENGTH]}…")


def rows_now(earlier: Mapping[Key, tuple[str, str]], names: Sequence[str], ids: Sequence[str]) -> dict[Key, int]:
    """Finds the rows that hold some texts now. No row is given twice, and a text that is gone is left out.

    Args:
      earlier: the name and the id that each text had. Its name only chooses among copies.
      names, ids: those of each row now.
    """
    wanted = {identifier for _, identifier in earlier.values()}
    named, copies = collections.defaultdict(list), collections.defaultdict(list)
    for row in reversed(range(len(ids))):
        if ids[row] in wanted:
            named[names[row], ids[row]].append(row)
    found = {key: named[pair].pop() for key, pair in earlier.items() if named[pair]}
    for row in sorted((row for rows in named.values() for row in rows), reverse=True):
        copies[ids[row]].append(row)
    moved = ((key, identifier) for key, (_, identifier) in earlier.items() if key not in found)
    return found | {key: copies[identifier].pop() for key, identifier in moved if copies[identifier]}
