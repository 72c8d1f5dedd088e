"""What a cell says about one class: present, absent or unknown."""

import functools
import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping

from pclp_jax.data.schema import Meaning
from pclp_jax.errors import UserError

CHECKS = {"✓", "✔", "✅", "☑"}
EXES = {"x", "×"}
TICKS = CHECKS | EXES | {"+", "☒"}
CROSSES = {"✗", "✘", "❌", "✕"}  # Absent beside check marks; alone they may as well be ticks.
YES = {"1", "+1", "yes", "y", "true", "t", "present", "wahr", "vrai", "verdadero", "ja", "oui", "sí", "si"} | TICKS
NO = {"0", "-1", "no", "n", "false", "f", "absent", "falsch", "faux", "falso", "nein", "non", "-", "–", "—", "☐"}
UNKNOWN = {"?", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown"}
# In a cell of tags, these are no tags.
NO_TAGS = {"none", "(none)", "no tags", "no tag", "no label", "no labels", "no finding", "-", "–", "—"}

_MEANINGS: dict[str, Meaning] = {"present": "present", "absent": "absent", "unknown": "unknown"}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RANGE = re.compile(r"(>=|<=|>|<) ?(-?\d+\.?\d*)")


@functools.lru_cache(maxsize=2**16)
def spelling(cell: str) -> str:
    """A cell as `YES`, `NO` and `UNKNOWN` spell it: 1.0, 1,00 and 1e+00 are 1."""
    cell = unicodedata.normalize("NFKC", cell).casefold().replace("−", "-").lstrip("'").rstrip("\ufe0e\ufe0f")
    return re.sub(r"(?<=\d)([.,]0*)?(e[-+]?0+)?$", "", cell)


class Marks:
    """Rules for the meaning of cells. Each is a spelling, or a range of numbers such as ">=0.5"; the first wins."""

    def __init__(self, rules: Mapping[str, Meaning]) -> None:
        self.rules = dict(rules)
        self._ranges = [match for rule in rules if (match := _RANGE.fullmatch(rule))]

    def rule(self, cell: str) -> str | None:
        """The rule that a cell falls under."""
        spelled = spelling(cell)
        if self._ranges and re.fullmatch(r"-?\d*[.,]?\d+(e-?\d+)?", spelled):
            number = float(spelled.replace(",", "."))
            for match in self._ranges:
                if _COMPARISONS[match[1]](number, float(match[2])):
                    return match[0]
        return spelled if spelled in self.rules else None

    def meaning(self, cell: str) -> Meaning | None:
        """None for a cell that is no mark."""
        rule = self.rule(cell)
        return None if rule is None else self.rules[rule]

    def __contains__(self, cell: str) -> bool:
        return self.rule(cell) is not None

    def used_by(self, cells: Iterable[str]) -> dict[str, Meaning]:
        """The rules that these cells fall under."""
        used = set(map(self.rule, cells))
        return {rule: meaning for rule, meaning in self.rules.items() if rule in used}


def _rules(**spellings: set[str]) -> dict[str, Meaning]:
    return {cell: _MEANINGS[meaning] for meaning, cells in spellings.items() for cell in sorted(cells)}


USUAL = Marks(_rules(present=YES, absent=NO, unknown=UNKNOWN))
BESIDE_CHECKS = Marks(_rules(present=YES, absent=NO | CROSSES, unknown=UNKNOWN))
TAG_WORDS = Marks(_rules(absent=NO_TAGS, unknown=UNKNOWN))


def given(setting: str) -> dict[str, Meaning]:
    """The rules of `data.marks`, which is written as "-1=unknown, >0.5=present"."""
    rules = {}
    for entry in filter(str.strip, setting.split(",")):
        cell, _, meaning = (part.strip() for part in entry.rpartition("="))
        if not cell or meaning not in _MEANINGS:
            raise UserError(f"data.marks: {entry.strip()!r} must be a cell, then =present, =absent or =unknown.")
        rules[spelling(cell)] = _MEANINGS[meaning]
    return rules


def with_given(setting: str, usual: Marks = USUAL) -> Marks:
    """The rules of `data.marks`, and the `usual` ones for other cells."""
    rules = given(setting)
    return Marks(rules | {rule: meaning for rule, meaning in usual.rules.items() if rule not in rules})
