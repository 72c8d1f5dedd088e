"""The column `as_written`, by which a row of our tables says where its entries came from: a person, a rule or a model.

It travels with the row, so a person's changes are found in a table that was copied, sorted, filtered or rounded. Its
cell is `[given: cat]` if a person gave every entry, and otherwise like `[shown: cat;pet;sofa | yes: cat | no: dog |
ruled in: pet]`. An entry that is under none of yes, no, ruled in and ruled out is a guess.
"""

import re
import urllib.parse
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

TITLE = "as_written"
NOT_CHECKED = "not checked"
"""What the page's export says of a class that has no labelled yes, or no labelled no."""
TINY = 9e-7
"""A guess below this may become 0 even where six decimals are kept."""

_CELL = re.compile(r"\[((?:given|shown):[^\]]*)\]")
_RESERVED = re.compile(r"[%;|\]]")
_ROUNDS_AWAY = 0.05  # A probability this near to 0 or 1 reaches it when it is rounded to one decimal.


class Provenance(NamedTuple):
    """What one row of our tables said when it was written.

    Attributes:
      shown: the tags under `labels`. "dog?" is an entry with no label and no guess.
      known: what a person gave, and then what the rules deduce from that.
      all_given: a person gave every entry, so the classes that `known` lacks are absent.
      unlikely: the guesses that their own probabilities would seem to contradict, once rounded.
      tiny: how many guesses were below `TINY`. If fewer are left, a 0 in the row may come from rounding.
      remainder: whatever was typed after the closing bracket.
    """

    shown: list[str]
    known: dict[str, float]
    all_given: bool = False
    unlikely: Sequence[str] = ()
    tiny: int = 0
    remainder: str = ""


def describe(
    classes: Sequence[str],
    tagged: np.ndarray,
    probabilities: np.ndarray,
    given: np.ndarray | None = None,
    deduced: np.ndarray | None = None,
) -> str:
    """Returns the `as_written` cell for one row. Each array is (classes,).

    Args:
      tagged: whether each class is among the row's tags.
      probabilities: the probabilities as they are written, with NaN for a blank.
      given: a person's 1, 0 and NaN.
      deduced: the person's labels with the rules applied.
    """

    def named(flags: np.ndarray) -> list[str]:
        return [classes[j] for j in np.flatnonzero(flags).tolist()]

    if given is not None and np.array_equal(given, probabilities):
        return _written({"given": named(given == 1)})
    parts: dict[str, list[str]] = {}
    if given is not None:
        parts |= {"yes": named(given == 1), "no": named(given == 0)}
        if deduced is not None:
            parts["ruled in"] = named((deduced == 1) & (given != 1))
            parts["ruled out"] = named((deduced == 0) & (given != 0))
    parts["unlikely"] = named(np.where(tagged, probabilities <= _ROUNDS_AWAY, probabilities >= 1 - _ROUNDS_AWAY))
    if tiny := np.count_nonzero((probabilities > 0) & (probabilities < TINY)):
        parts["tiny"] = [str(tiny)]
    shown = named(tagged) + [f"{name}?" for name in named(np.isnan(probabilities))]
    return _written({"shown": shown} | {title: names for title, names in parts.items() if names})


def with_unchecked(cell: str, names: Sequence[str]) -> str:
    """Adds to a cell the guessed tags of classes that are `NOT_CHECKED`."""
    return f"{cell[:-1]} | {_written({NOT_CHECKED: list(names)})[1:]}" if names else cell


def _written(parts: dict[str, list[str]]) -> str:
    def escaped(name: str) -> str:
        return _RESERVED.sub(lambda match: urllib.parse.quote(match[0]), name)

    return "[" + " | ".join(f"{title}: {';'.join(map(escaped, names))}".strip() for title, names in parts.items()) + "]"


def parse(cell: str) -> Provenance | None:
    """Recovers what `describe` was given, or returns None if the cell is not of its making."""
    match = _CELL.match(cell)
    if match is None:
        return None
    parts = {}
    for part in match[1].split("|"):
        title, _, names = part.partition(":")
        parts[title.strip()] = [urllib.parse.unquote(name.strip()) for name in names.split(";") if name.strip()]
    values = {"ruled out": 0.0, "ruled in": 1.0, "no": 0.0, "yes": 1.0, "given": 1.0}  # A person's word comes last.
    known = {name: value for title, value in values.items() for name in parts.get(title, ())}
    shown = parts["given"] if "given" in parts else parts["shown"]
    tiny = sum(int(count) for count in parts.get("tiny", ()) if re.fullmatch(r"[0-9]{1,9}", count))
    return Provenance(shown, known, "given" in parts, parts.get("unlikely", ()), tiny, cell[match.end() :])
