"""The columns that say whether a row is for training, validation or testing."""

import re
from collections.abc import Mapping, Sequence

from pclp_jax.data.schema import Column, TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, marks
from pclp_jax.readers.tables.rows import Row

_ROLES = assemble.SPLITS | dict.fromkeys(("holdout", "hold out", "held out", "heldout", "eval", "evaluation"), "test")
_CELLS = _ROLES | {"": "train", "unlabeled": "train", "unlabelled": "train"}
_FLAG = re.compile(rf"(is |is|in |for |use for |is in )?({'|'.join(_ROLES)})( set| split| flag| row| sample| data)?")
_SURE_TITLES = {"split", "subset"}
# A column titled with such a word gives the split if it names splits, even where the first rows all say train.
_LIKELY_WORDS = {"split", "subset", "set", "partition", "phase", "stage", "usage", "dataset", "fold", "mode", "role"}


def find(source: object, titles: Mapping[int, str], rows: Sequence[Row], options: Options) -> list[int]:
    """Returns the columns that say train, val or test in words, or by marks as is_valid does."""
    if options.split_column:
        return columns.choose(source, "split_column", titles, options.split_column)
    claimed = columns.claimed(options)
    free = {position: title for position, title in titles.items() if normalize_name(title) not in claimed}
    for position, name in [(j, normalize_name(title)) for j, title in free.items()]:
        if (_FLAG.fullmatch(name) or name in _SURE_TITLES) and columns.counts_a_word(position, titles, rows):
            del free[position]
    in_words = next((j for j, title in free.items() if _names_splits(source, j, title, rows)), None)
    flags = [j for j in free if j != in_words and _flags_a_split(source, j, free, rows, in_words is not None)]
    return flags if in_words is None else [in_words, *flags]


def _names_splits(source: object, position: int, title: str, rows: Sequence[Row]) -> bool:
    if columns.words(title) in _SURE_TITLES:
        cells = columns.filled(rows, position)
        if cells and marks.USUAL.covers(cells):
            readings = {"split_column=none": "it is a class", f"ignore_columns={title}": "it is not used"}
            raise two_readings(source, f"the column {title} holds marks, not train, val or test", readings)
        return True
    first = next(filter(None, (row.get(position) for row in rows)), "")
    if not first or normalize_name(first) not in _CELLS or columns.is_tag_title(title):
        return False
    found = {_CELLS.get(normalize_name(cell)) for cell in columns.filled(rows, position)}
    return None not in found and (len(found) > 1 or not _LIKELY_WORDS.isdisjoint(columns.words(title).split()))


def _flags_a_split(source: object, position: int, titles: Mapping[int, str], rows: Sequence[Row], given: bool) -> bool:
    """Whether a column of marks gives a split. `given` is whether another column names the splits in words."""
    title = titles[position]
    match = _FLAG.fullmatch(columns.words(title))
    if not match or not marks.USUAL.covers(columns.filled(rows, position)):
        return False
    others = [columns.words(each) for j, each in titles.items() if j != position]
    beside_flags = any(_FLAG.fullmatch(each) and _flagged_role(each) != _flagged_role(title) for each in others)
    if match[1] or match[3]:
        # Among is_car and is_bus, is_train may well be a vehicle.
        like_its_neighbours = any(each.startswith("is ") and not _FLAG.fullmatch(each) for each in others)
        if match[2] != "train" or match[3] or beside_flags or not like_its_neighbours:
            return True
    elif given or (match[2] == "train" and not beside_flags):
        return False
    flags = [each for each in titles.values() if _FLAG.fullmatch(columns.words(each))]
    readings = {
        f"split_column='{','.join(flags)}'": "it says which rows are held out",
        "split_column=none": "it is a class or a feature, like its neighbours",
    }
    raise two_readings(source, f"the column {title} may give the split", readings)


def _flagged_role(title: str) -> str | None:
    """Returns the split of the rows that are marked in a column with this title: "val" for is_valid."""
    match = _FLAG.fullmatch(columns.words(title))
    return _ROLES[match[2]] if match else assemble.role_in(columns.words(title))


def roles(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """Returns the split of each row: "train", "val" or "test"."""
    flagged = {column: _flagged_role(column.name) for column in schema.having("split")}
    return [_role(schema.source, row, flagged) for row in rows]


def _role(source: str, row: Row, flagged: Mapping[Column, str | None]) -> str:
    said, denied = set(), set()
    for column, role in flagged.items():
        cell = row.get(column.position)
        if role and cell in marks.USUAL:
            if marks.USUAL.meaning(cell) == "present":
                said.add(role)
            elif marks.USUAL.meaning(cell) == "absent":
                denied.add(role)
        elif normalize_name(cell) not in _CELLS:
            raise UserError(
                f"{source}, line {row.line}: the split {cell!r} is not train, val or test, nor a mark under a title "
                "such as is_valid or is_test. If that column is something else, set data.split_column=none."
            )
        elif cell:
            said.add(_CELLS[normalize_name(cell)])
    if said == {"train", "val"}:
        return "val"  # Validation rows are often drawn from the training set.
    if len(said) > 1:
        raise UserError(
            f"{source}, line {row.line} is marked as {' and '.join(sorted(said))}. Correct it, or name the column "
            "that counts in data.split_column."
        )
    if said:
        return said.pop()
    return next((role for role in ("train", "test", "val") if role not in denied), "test")
