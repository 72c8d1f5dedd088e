"""Reading rules as people write them: one a line, or with semicolons between them.

    ship implies water, boat         # A comment.
    day excludes night
    at most one of spring, summer, autumn, winter
    animal > dog > poodle, terrier
    vehicle
        car
        "bus, coach"

The last two forms are hierarchies: each class implies the one to its left, or the one that it is indented under.
"""

import dataclasses
import difflib
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints
from pclp_jax.readers import text
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import rows

Pair = tuple[int, int]

_FORMS = 'Write "a implies b", "a excludes b", "at most one of a, b, c" or "parent > child".'
_SPREADSHEETS = (".csv", ".tsv", ".xlsx")
_ONE_OF = "at most one of"
_ARROWS = ("->", "=>", "→")
_QUOTED = r'"[^"]*"|“[^”]*”'
_SIGNS = rf"[;,>]|{'|'.join(_ARROWS)}|(?<![\w-])(?:implies|excludes|at\s+most\s+one\s+of:?)(?![\w-])"


@dataclasses.dataclass
class _Statement:
    """Lists of names, and the verb that stands between each list and the next."""

    sides: list[list[str]] = dataclasses.field(default_factory=lambda: [[]])
    verbs: list[str] = dataclasses.field(default_factory=list)


def read_rules(
    source: str,
    classes: Sequence[str],
    skip_unknown: bool = False,
    encoding: str = "auto",
    former_names: Mapping[str, str | None] | None = None,
) -> Constraints:
    """Reads the rules in a text such as "ship implies water; day excludes night", or in the file of that name.

    Args:
      source: the text or the file's path. Empty means no rules.
      classes: the names of the label columns.
      skip_unknown: leave out what is said of a name that is no class, rather than refuse it.
      encoding: the encoding of a file that is not Unicode.
      former_names: as in `Dataset`. A rule follows a class that was renamed, and lapses with one that was removed.

    Raises:
      UserError: a rule cannot be read, or the rules leave a class no row that could have it.
    """
    former_names = former_names or {}
    where, lines = "rules", list(enumerate(source.splitlines(), 1))
    if os.path.isfile(path := os.path.expanduser(source)):  # noqa: PTH111, PTH113  (`Path` raises on a long text.)
        where, lines = path, _lines(Path(path), [*classes, *former_names], encoding)
    elif source.strip() and not re.search(rf"\n|{_SIGNS}", source, re.IGNORECASE):
        raise UserError(f"rules={source} is neither a file nor a rule. {_FORMS}")

    parser = _RuleParser(classes, skip_unknown, former_names)
    for number, line in lines:
        try:
            parser.add_line(line)
        except UserError as error:
            raise UserError(f"{where}, line {number} ({line.strip()[:80]}): {error}") from error
    if parser.outline and not (parser.implies or parser.excludes or skip_unknown or former_names):
        raise UserError(f"{where} names classes, and states no rule. {_FORMS}")
    # A rule between two classes says nothing once they are merged.
    kept = (
        [(a, b) for a, b in pairs if a != b or a not in parser.renamed] for pairs in (parser.implies, parser.excludes)
    )
    rules = Constraints(*(tuple(dict.fromkeys(pairs)) for pairs in kept))
    rules.refuse_contradictions(classes)
    return rules


def rules_for(source: str, dataset: Dataset, encoding: str) -> Constraints:
    """Reads the rules about a data set's classes, by the names that those have or had."""
    return read_rules(source, dataset.classes, encoding=encoding, former_names=dataset.former_names)


def _lines(path: Path, classes: Sequence[str], encoding: str) -> list[tuple[int, str]]:
    """Returns a file's lines with their numbers. A spreadsheet's row is its cells, indented by its empty ones."""
    if path.suffix.lower() not in _SPREADSHEETS:
        return list(enumerate(text.read(path, encoding).splitlines(), 1))
    schema, table = rows.read(path, Options(encoding=encoding))
    if schema.delimiter == "space":  # One column of whole rules.
        _, table = rows.read(path, Options(encoding=encoding, delimiter=","))
    names, lines = set(map(normalize_name, classes)), []
    for row in table:
        cells = [f'"{cell}"' if normalize_name(cell) in names else cell for cell in row.cells]
        indentation = next(place for place, cell in enumerate(cells) if cell)
        lines.append((row.line, " " * indentation + ", ".join(cells[indentation:])))
    return lines


class _RuleParser:
    """Gathers the pairs of classes that imply or exclude each other, a line at a time."""

    def __init__(self, classes: Sequence[str], skip_unknown: bool, former_names: Mapping[str, str | None]) -> None:
        self.classes, self.skip_unknown, self.former_names = list(classes), skip_unknown, former_names
        self.renamed: set[int] = set()  # The columns that were named by a former name.
        self.normalized = [normalize_name(name) for name in classes]
        # Where classes are hashtags, only a # that stands alone begins a comment.
        comment = r"(?<!\S)#(?!\S).*" if any("#" in name for name in classes) else r"(?<!\S)#.*"
        self.separators = re.compile(f"({_QUOTED}|{comment}|{_SIGNS})", re.IGNORECASE)
        self.outline: list[tuple[int, list[int]]] = []  # The indentation and the classes of the enclosing lines.
        self.implies: list[Pair] = []
        self.excludes: list[Pair] = []

    def add_line(self, line: str) -> None:
        found = list(self._statements(line))
        for statement in found:
            sides = [self._columns(names) for names in statement.sides]
            if statement.verbs == [_ONE_OF] and not statement.sides[0] and len(statement.sides[1]) > 1:
                self.excludes += itertools.combinations(sides[1], 2)
            elif not statement.verbs and len(found) == 1:
                self._add_to_outline(line.expandtabs(), sides[0])
            elif all(statement.sides) and (
                set(statement.verbs) == {">"} or statement.verbs in (["implies"], ["excludes"])
            ):
                self._add_rule(statement.verbs[0], sides)
            else:
                raise UserError(f"this is not a rule. {_FORMS}")

    def _add_rule(self, verb: str, sides: list[list[int]]) -> None:
        for left, right in itertools.pairwise(sides):
            if verb == "excludes":
                self.excludes += itertools.product(left, right)
            elif len(left) > 1:
                # "a, b implies c" may mean either of them, or the two together.
                raise UserError(f"only one class may stand before {verb!r}. Write a rule for each.")
            else:
                self.implies += itertools.product(left, right) if verb == "implies" else itertools.product(right, left)

    def _add_to_outline(self, line: str, columns: list[int]) -> None:
        indentation = len(line) - len(line.lstrip())
        self.outline = [level for level in self.outline if level[0] < indentation]
        if self.outline:
            self.implies += itertools.product(columns, self.outline[-1][1])
        elif len(columns) > 1:
            raise UserError(f"this lists classes, and does not say how they are related. {_FORMS}")
        self.outline.append((indentation, columns))

    def _statements(self, line: str) -> Iterator[_Statement]:
        statement = _Statement()
        # `split` gives plain text and separators in turn.
        for place, piece in enumerate([*self.separators.split(line), ";"]):
            if place % 2 == 0:
                statement.sides[-1] += [piece.strip()] if piece.strip() else []
            elif re.fullmatch(_QUOTED, piece):
                statement.sides[-1].append(piece[1:-1])
            elif piece == ";":
                if statement != _Statement():
                    yield statement
                statement = _Statement()
            elif piece != "," and not piece.startswith("#"):
                statement.verbs.append("implies" if piece in _ARROWS else normalize_name(piece).rstrip(":"))
                statement.sides.append([])

    def _columns(self, names: list[str]) -> list[int]:
        columns = []
        for name in names:
            normalized = normalize_name(name)
            if name in self.classes:
                columns.append(self.classes.index(name))
            elif self.normalized.count(normalized) == 1:
                columns.append(self.normalized.index(normalized))
            elif normalized in self.former_names:
                if (now := self.former_names[normalized]) in self.classes:
                    columns.append(self.classes.index(now))
                    self.renamed.add(columns[-1])
            elif not self.skip_unknown:
                close = difflib.get_close_matches(normalized, self.normalized, 1)
                hint = f"Did you mean {self.classes[self.normalized.index(close[0])]!r}? " if close else ""
                raise UserError(
                    f"there is no class {name!r}. {hint}{_FORMS} Put a name that has such signs in double quotes."
                )
        return columns
