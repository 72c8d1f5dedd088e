"""The columns that say which rows belong together, as those of one patient do."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, marks
from pclp_jax.readers.tables.rows import Row

_OWNERS = (
    *("patient", "subject", "subj", "participant", "user", "customer", "client", "donor", "speaker", "household"),
    *("session", "study", "visit", "encounter", "case", "recording", "video", "group"),
)
_OWNER = re.compile(rf"(?:{'|'.join(_OWNERS)})(?: ?(id|uid|uuid|no|nr|num|number|code|name|key))?")
_ID = re.compile(r"(.+) (?:id|uid|uuid|guid)|pid|uid|mrn")
_LABEL_WORDS = {*columns.TAG_TITLES, "target", "genre", "attribute"}


def named(titles: Mapping[int, str], options: Options) -> int | None:
    """Returns the position of `data.group_column`, if this table has it. Another of the data's tables may."""
    wanted = normalize_name(options.group_column)
    if wanted in ("", "none"):
        return None
    return next((j for j, title in titles.items() if normalize_name(title or f"column {j + 1}") == wanted), None)


def is_owner_title(title: str) -> bool:
    """Whether a title, such as `patient` or patient_id, may say whose the row is."""
    return bool(_OWNER.fullmatch(columns.words(title)))


def is_id_title(title: str) -> bool:
    """Whether a title, such as patient_id, leaves no doubt that its column says whose the row is."""
    match = _OWNER.fullmatch(columns.words(title))
    return bool(match and match[1])


def holds_ids(title: str, rows: Sequence[Row], position: int) -> bool:
    """Whether a column identifies something. Under a bare title such as `patient`, marks and fractions do not."""
    words = columns.words(title)
    if match := _ID.fullmatch(words):
        return words not in columns.ANNOTATOR_TITLES and _LABEL_WORDS.isdisjoint((match[1] or "").split())
    if is_id_title(title):
        return True
    if words != "id" and not is_owner_title(title):
        return False
    cells = columns.filled(rows, position)
    are_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", marks.spelling(cell)) for cell in cells)
    return not are_fractions and not marks.USUAL.covers(cells)


def ids(titles: Mapping[int, str], rows: Sequence[Row], options: Options) -> list[int]:
    """Returns the columns among `titles` that identify something, but for those that the user or a model claims."""
    claimed = columns.claimed(options)
    found = (j for j, title in titles.items() if normalize_name(title) not in claimed and holds_ids(title, rows, j))
    return [j for j in found if not columns.counts_a_word(j, titles, rows)]


def settled(schema: TableSchema, examples: Sequence[Row], options: Options) -> TableSchema:
    """Returns the schema in which only the column by which `examples` belong together keeps the role "id".

    A column that has one value, or another in every row, groups nothing. Nor is any guessed beside `group_column`.
    """

    def repeats(position: int) -> bool:
        cells = columns.filled(examples, position)
        return 1 < len(cells) < cells.total()

    repeated = [] if options.group_column else [each for each in schema.having("id") if repeats(each.position)]
    kept = max(repeated, key=lambda each: is_owner_title(each.name), default=None)
    return with_ids(schema, [] if kept is None else [kept.name])


def with_ids(schema: TableSchema, titles: Collection[str]) -> TableSchema:
    """Returns the schema in which an "id" column with none of these titles is unused."""
    dropped = {column for column in schema.having("id") if column.name not in titles}
    changed = (column._replace(role="unused") if column in dropped else column for column in schema.columns)
    return dataclasses.replace(schema, columns=tuple(changed))


def values(schema: TableSchema, rows: Sequence[Row]) -> list[str]:
    """Returns each row's group, "" if it has none; or an empty list, if the table has no such column."""
    found = schema.having("group") or schema.having("id")
    cells = [row.get(found[0].position) for row in rows] if found else []
    # A data frame writes 7.0 in a column of whole numbers that has a gap.
    return ["" if marks.spelling(cell) in marks.UNKNOWN else re.sub(r"^(\d+)\.0$", r"\1", cell) for cell in cells]
