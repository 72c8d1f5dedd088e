"""From the cells of a table to a label matrix: a column a class, or one column of tags."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.readers.text import Row, fold
from pclp_jax.errors import UserError

TICKS = {"x", "×", "✓", "✔", "✔️", "✅", "☑", "+"}
YES = {"1", "+1", "yes", "y", "true", "t", "wahr", "vrai", "verdadero", "ja", "oui", "sí", "si"} | TICKS
NO = {"0", "-1", "no", "n", "false", "f", "falsch", "faux", "falso", "nein", "non", "-", "–", "—", "☐"}
UNKNOWN = {"?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
NO_TAGS = {"none", "-", "–", "—", "[]"}

TAG_HEADERS = {"tags", "tag", "labels", "label", "classes", "class", "keywords", "categories", "category"}
SPLIT_HEADERS = {"split", "subset"}
_SPLITS = {"": "train", "training": "train", "valid": "val", "validation": "val", "dev": "val"}
_SPLITS |= {"testing": "test", "train": "train", "val": "val", "test": "test"}
_SEPARATORS = re.compile(r"[,;|\n]")


def mark(cell: str) -> str:
    """A cell in the spelling of `YES`, `NO` and `UNKNOWN`: 1.0, 1,00 and 1e+00 are 1."""
    cell = unicodedata.normalize("NFKC", cell).casefold().replace("−", "-").lstrip("'")
    return re.sub(r"(?<=\d)([.,]0*)?(e[-+]?0+)?$", "", cell)


def is_mark(cell: str) -> bool:
    return (spelled := mark(cell)) in YES or spelled in NO or spelled in UNKNOWN


def is_tag_header(name: str) -> bool:
    return fold(name).rstrip(" _0123456789") in TAG_HEADERS


def choose(path: Path, columns: dict[int, str], wanted: str) -> list[int]:
    """The columns that `data.label_columns` picks: names, patterns, or a count from either end."""
    if re.fullmatch(r"-?[1-9]\d{0,8}", wanted):
        count = int(wanted)
        return list(columns)[:count] if count > 0 else list(columns)[count:]
    chosen = set()
    for pattern in map(fold, wanted.split(",")):
        found = {j for j, name in columns.items() if fold(name) == pattern or fnmatchcase(fold(name), pattern)}
        if not found:
            raise UserError(f"data.label_columns: {path} has no {pattern!r} among {some([*columns.values()])}.")
        chosen |= found
    return sorted(chosen)


def roles(path: Path, rows: Sequence[Row], column: int | None) -> np.ndarray:
    """For each row, "train", "val" or "test"."""
    found = []
    for row in rows:
        cell = "" if column is None else row.get(column)
        if fold(cell) not in _SPLITS:
            raise UserError(f"{path}, line {row.line}: the split {cell!r} is not train, val or test.")
        found.append(_SPLITS[fold(cell)])
    return np.array(found)


def check_names(path: Path, classes: Sequence[str]) -> None:
    counts = collections.Counter(map(fold, classes))
    if twice := [name for name, count in counts.items() if count > 1]:
        raise UserError(f"{path} names a class more than once: {some(twice)}. Rename or merge them.")


def from_columns(
    path: Path, rows: Sequence[Row], columns: dict[int, str], options: Options
) -> tuple[tuple[str, ...], np.ndarray]:
    """`columns` maps a position to its class."""
    classes = tuple(columns.values())
    check_names(path, classes)
    limits.check_labels(path, len(rows), len(classes))
    cells = [row.get(column) for row in rows for column in columns]
    codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    table = np.array([codes[cell] for cell in cells], np.int32).reshape(len(rows), len(classes))

    def where(spellings: set[str]) -> np.ndarray:
        return np.array([mark(cell) in spellings for cell in codes])[table]

    yes, no, blank = where(YES), where(NO), where({""})
    if len(odd := np.argwhere(~(yes | no | blank | where(UNKNOWN)))):
        places = [f"line {rows[i].line}, {classes[j]}: {cells[i * len(classes) + j]!r}" for i, j in odd]
        raise UserError(f"{path} has cells that are not 1/0, yes/no, true/false, x or ?: {some(places, 20)}.")
    if (where({"-1"}).any(axis=0) & where({"0"}).any(axis=0)).any():
        raise UserError(f"{path} has both 0 and -1 in a column. Write 0 for absent and ? for unknown.")

    empty = np.asarray(blank.all(axis=1))
    if options.blank_cells == "auto":
        absent = ~no.any(axis=0) & (where(TICKS).any(axis=0) | (not no.any()))
        if count := (blank & ~absent)[~empty].sum():
            log.warning(
                "%s: %d blank cells stand beside explicit negatives, and are read as unknown. "
                "If they mean absent, set data.blank_cells=negative.",
                *(path, count),
            )
    else:
        absent = np.full(len(classes), options.blank_cells == "negative")
    labels = np.where(yes, 1, np.where(no | (blank & absent), 0, np.nan)).astype(np.float32)
    labels[empty] = empty_value(path, empty, bool(no.any()) or options.blank_cells == "unknown", options)
    return classes, labels


def empty_value(path: Path, empty: np.ndarray, explicit: bool, options: Options) -> float:
    """What rows with nothing in them hold. `explicit`: the file has another way to say "no tags"."""
    if options.empty_rows != "auto":
        return 0.0 if options.empty_rows == "negative" else np.nan
    if explicit or not empty.any():
        return np.nan
    unlabeled = empty.mean() > 0.5
    log.warning(
        "%s: %d of %d rows have no tag, and are read as %s. If that is wrong, set data.empty_rows=%s.",
        *(path, empty.sum(), len(empty)),
        *(("not yet labelled", "negative") if unlabeled else ("having none of the classes", "unlabeled")),
    )
    return np.nan if unlabeled else 0.0


def split_tags(path: Path, cells: Sequence[str]) -> list[list[str]]:
    cells = [cell[1:-1] if re.fullmatch(r"\[.+\]", cell) else cell for cell in cells]
    if not any(map(_SEPARATORS.search, cells)) and _spaces_separate(cells):
        log.warning("%s: spaces are read as separating tags. If they do not, put commas between tags.", path)
        return [cell.split() for cell in cells]
    parts = ([" ".join(tag.split()).strip("'\"") for tag in _SEPARATORS.split(cell)] for cell in cells)
    return [[tag for tag in tags if tag] for tags in parts]


def _spaces_separate(cells: Sequence[str]) -> bool:
    """Whether most words come in more than one company, as "cat" does and "traffic" does not."""
    phrases = {tuple(fold(cell).split()) for cell in cells}
    company = collections.Counter(word for phrase in phrases for word in set(phrase))
    shared = [company[word] > 1 for phrase in phrases if len(phrase) > 1 for word in phrase]
    return sum(shared) > 0.6 * len(shared)


def from_tags(path: Path, tags: Sequence[Sequence[str]], options: Options) -> tuple[tuple[str, ...], np.ndarray]:
    """Classes come in alphabetical order, each in its commonest spelling. "dog?" is an unknown entry."""
    spellings = collections.Counter(tag.removesuffix("?").strip() for row in tags for tag in row)
    names = {fold(name): name for name, _ in reversed(spellings.most_common())}
    keys = sorted(names.keys() - NO_TAGS - {""})
    limits.check_labels(path, len(tags), len(keys))
    # A class of the model that no row names is absent from them all.
    names |= {fold(name): name for name in options.classes if fold(name) not in names}
    keys += [fold(name) for name in options.classes if fold(name) not in keys]
    position = {key: j for j, key in enumerate(keys)}
    labels = np.zeros((len(tags), len(keys)), np.float32)
    for i, row in enumerate(tags):
        for tag in row:
            if tag == "?":
                labels[i, labels[i] == 0] = np.nan
            elif (key := fold(tag.removesuffix("?"))) in position:
                labels[i, position[key]] = np.nan if tag.endswith("?") else 1
    empty = np.array([not row for row in tags], bool)
    labels[empty] = empty_value(path, empty, bool(names.keys() & NO_TAGS), options)
    return tuple(names[key] for key in keys), labels
