"""The marks, such as 1, no or ?, by which a cell says that one class is present, absent or unknown."""

import functools
import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import cast

from pclp_jax.data.schema import VALUES, Meaning
from pclp_jax.errors import UserError

CHECKS = {"✓", "✔", "✅", "☑"}
EXES = {"x", "×"}
TICKS = CHECKS | EXES | {"+", "☒"}
CROSSES = {"✗", "✘", "❌", "✕"}  # Crosses mean absent beside check marks; alone they may as well be ticks.
YES = {"1", "+1", "yes", "y", "true", "t", "present", "wahr", "vrai", "verdadero", "ja", "oui", "sí", "si"} | TICKS
NO = {"0", "-1", "no", "n", "false", "f", "absent", "falsch", "faux", "falso", "nein", "non", "-", "–", "—", "☐"}
UNKNOWN = {"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown", "not checked"}
# Words that say, in a cell of tags, that the row has none.
NO_TAGS = {"none", "(none)", "no tags", "no tag", "no label", "no labels", "no finding", "-", "–", "—"}

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RANGE = re.compile(r"(>=|<=|>|<) ?(-?\d+\.?\d*)")


@functools.lru_cache(maxsize=2**16)
def spelling(cell: str) -> str:
    """Normalises a cell to the spelling of `YES`, `NO` and `UNKNOWN`: 1.0, 1,00 and 1e+00 are 1."""
    cell = unicodedata.normalize("NFKC", cell).casefold().replace("−", "-").lstrip("'").rstrip("\ufe0e\ufe0f")
    return re.sub(r"(?<=\d)([.,]0*)?(e[-+]?0+)?$", "", cell)


class Marks:
    """Rules for the meaning of cells. Each is a spelling, or a range of numbers such as ">=0.5"; the first wins."""

    def __init__(self, rules: Mapping[str, Meaning]) -> None:
        self.rules = dict(rules)
        self._ranges = [match for rule in rules if (match := _RANGE.fullmatch(rule))]

    def rule(self, cell: str) -> str | None:
        """Returns the rule that a cell falls under, if any."""
        spelled = spelling(cell)
        if self._ranges and re.fullmatch(r"-?\d*[.,]?\d+(e-?\d+)?", spelled):
            number = float(spelled.replace(",", "."))
            for match in self._ranges:
                if _COMPARISONS[match[1]](number, float(match[2])):
                    return match[0]
        return spelled if spelled in self.rules else None

    def meaning(self, cell: str) -> Meaning | None:
        """Returns what a cell means, or None if it is no mark."""
        rule = self.rule(cell)
        return None if rule is None else self.rules[rule]

    def __contains__(self, cell: str) -> bool:
        return self.rule(cell) is not None

    def covers(self, cells: Iterable[str]) -> bool:
        """Whether every one of these cells is a mark."""
        return all(cell in self for cell in cells)

    def used_by(self, cells: Iterable[str]) -> dict[str, Meaning]:
        """Returns the rules that these cells fall under."""
        used = set(map(self.rule, cells))
        return {rule: meaning for rule, meaning in self.rules.items() if rule in used}


def _from_spellings(spellings: Mapping[Meaning, set[str]]) -> Marks:
    return Marks({cell: meaning for meaning, cells in spellings.items() for cell in sorted(cells)})


USUAL = _from_spellings({"present": YES, "absent": NO, "unknown": UNKNOWN})
BESIDE_CHECKS = _from_spellings({"present": YES, "absent": NO | CROSSES, "unknown": UNKNOWN})
TAG_WORDS = _from_spellings({"absent": NO_TAGS, "unknown": UNKNOWN})


def given(setting: str) -> dict[str, Meaning]:
    """Parses the rules of `data.marks`, which is written as "-1=unknown, >0.5=present"."""
    rules = {}
    for entry in filter(str.strip, setting.split(",")):
        cell, _, meaning = (part.strip() for part in entry.rpartition("="))
        if not cell or meaning not in VALUES:
            raise UserError(f"data.marks: {entry.strip()!r} must be a cell, then =present, =absent or =unknown.")
        rules[spelling(cell)] = cast(Meaning, meaning)
    return rules


def with_given(setting: str, usual: Marks = USUAL) -> Marks:
    """Returns the rules of `data.marks`, with the `usual` ones for other cells."""
    rules = given(setting)
    return Marks(rules | {rule: meaning for rule, meaning in usual.rules.items() if rule not in rules})
