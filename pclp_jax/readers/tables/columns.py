"""What a column's title and cells say about its role, and the keys that name columns."""

import collections
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import marks
from pclp_jax.readers.tables.rows import Row

# Titles are compared as `words` gives them.
FILE_TITLES = {
    *("file", "filename", "file name", "fname", "path", "filepath", "file path", "name", "id", "source file"),
    *("image", "image name", "image id", "image path", "image index", "img", "picture", "photo"),
}
LIST_TITLES = {"tags", "labels", "classes", "keywords", "categories"}
TAG_TITLES = LIST_TITLES | {"tag", "label", "class", "category"}
# A title that ends in one of these, as "Finding Labels" and "attribute_ids" do, suggests tags.
_TAG_ENDINGS = (
    *TAG_TITLES,
    *("label name", "class name", "category name", "label names", "class names", "choice", "choices", "target"),
    *("targets", "attribute", "attributes", "ids", "genre", "genres", "subject"),
)
VALUE_TITLES = {"value", "confidence", "score", "present", "is present", "presence"}
ANNOTATOR_TITLES = {"annotator", "annotator id", "annotation id", "worker", "worker id", "rater", "labeler", "labeller"}
# A column of notes is a class only if it holds marks.
NOTE_TITLES = {"note", "notes", "comment", "comments", "remarks", "description", "reviewer", "date", "source", "status"}
TAG_COUNT_TITLES = {"num tags", "num labels", "n tags", "n labels", "tag count", "label count"}
# Labelling tools and data frames add these columns. They are no classes, whatever numbers they hold.
BOOKKEEPING_TITLES = {
    *ANNOTATOR_TITLES,
    *TAG_COUNT_TITLES,
    *("", "unnamed 0", "lead time", "created at", "updated at", "agreement", "total"),
    *("xmin", "ymin", "xmax", "ymax", "x min", "y min", "x max", "y max"),
}
# Such columns count or measure, unless they hold only marks, and some of those more than once.
NUMBER_TITLES = {"id", "index", "row", "no", "nr", "sum", "count", "width", "height"}
# Even if they hold 1 and 0, such columns are as likely to track the work as to be classes.
STATUS_TITLES = {
    *("checked", "reviewed", "verified", "done"),
    *("fold", "kfold", "split", "subset", "weight", "sample weight", "confidence", "approved", "exclude", "skip"),
}

_SMALLEST_VOCABULARY = 100


def words(title: str) -> str:
    """Returns a title in lower case, with single spaces between words: "ImageID" and "image_id" are "image id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title).casefold()))


def is_tag_title(title: str) -> bool:
    """Whether a title is a usual one for tags, such as "tags" or "tag 2"."""
    return words(title).rstrip(" 0123456789") in TAG_TITLES


def suggests_tags(title: str) -> bool:
    """Whether a title ends in a word that suggests tags, as "Finding Labels" and "genre" do."""
    spaced = f" {words(title)}"
    return any(spaced.endswith(f" {ending}") for ending in _TAG_ENDINGS)


def counts_a_word(position: int, titles: Mapping[int, str], rows: Sequence[Row]) -> bool:
    """Whether a column is one of many that each count a word. There `test` and `patient` are only words."""
    if not titles[position].isalpha() or sum(map(str.isalpha, titles.values())) < _SMALLEST_VOCABULARY:
        return False
    return 4 * sum(marks.spelling(row.get(position)) == "0" for row in rows) >= len(rows)


def filled(rows: Sequence[Row], column: int) -> collections.Counter[str]:
    """Counts how often each cell of a column occurs, but for the blank one."""
    return collections.Counter(filter(None, (row.get(column) for row in rows)))


def choose(source: object, key: str, titles: Mapping[int, str], wanted: str) -> list[int]:
    """Returns the positions among `titles` that `data.<key>` picks: by names, patterns, or a count from either end."""
    if wanted == "" or (wanted == "none" and "none" not in titles.values()):
        return []
    if key == "label_columns" and re.fullmatch(r"-?[1-9]\d{0,8}", wanted):
        count = int(wanted)
        return list(titles)[:count] if count > 0 else list(titles)[count:]
    names = {position: normalize_name(title or f"column {position + 1}") for position, title in titles.items()}
    whole, chosen = normalize_name(wanted), set()  # A title may have commas, so it is tried whole first.
    for pattern in [whole] if whole in names.values() else filter(None, map(normalize_name, wanted.split(","))):
        exact = {position for position, name in names.items() if name == pattern}
        found = exact or {position for position, name in names.items() if fnmatchcase(name, pattern)}
        if not found:
            raise UserError(f"data.{key}: {source} has no {pattern!r} among {format_list([*titles.values()])}.")
        chosen |= found
    return sorted(chosen)


def choose_one(source: object, key: str, titles: Mapping[int, str], wanted: str) -> int | None:
    """Returns the position that a key for at most one column picks, or None."""
    chosen = choose(source, key, titles, wanted)
    if len(chosen) > 1:
        raise UserError(f"data.{key}={wanted} fits several columns of {source}. Name one.")
    return chosen[0] if chosen else None


def claimed(options: Options) -> set[str]:
    """Returns the normalised titles that the user or a saved model names as labels or features."""
    titles = (*options.label_columns.split(","), *options.expected_classes, *(options.columns or ()))
    return set(map(normalize_name, titles)) - {""}


def refuse_status_columns(source: object, classes: Sequence[str], options: Options) -> None:
    """Asks about a column such as `reviewed` or `fold` among those that were taken for `classes` by their marks."""
    if options.label_columns or options.split_column == "none":
        return
    named = claimed(options)
    for title in classes:
        if words(title) in STATUS_TITLES and normalize_name(title) not in named:
            readings = {
                f"ignore_columns='{title}'": "it is not used",
                f"label_columns='{','.join(classes)}'": "it is a class",
            }
            raise two_readings(source, f"the column {title} may be a class, or a note on the work", readings)
