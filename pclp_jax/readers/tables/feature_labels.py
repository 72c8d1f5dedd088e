"""Finding the columns that hold the labels in a table of features or of texts."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import names
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, labels, literals, marks, numbers, separators
from pclp_jax.readers.tables.rows import Row

_LABEL_PREFIXES = ("label", "class", "tag", "target", "y_")
_LABEL_TITLE = re.compile(r"(labels?|class(es)?|tags?|targets?)( .*|\d.*)?")
_BETWEEN_TAGS = re.compile(rf"[{separators.USUAL}:{{}}\[\]]")  # In a list that is typed, or in JSON.
_MANY_MEASUREMENTS = 20  # So many columns, with no yes or no among them, come from an instrument or a program.


def find(
    source: str, titles: Mapping[int, str], rows: Sequence[Row], rules: marks.Marks, options: Options
) -> list[int]:
    """Returns the positions of the labels among `titles`, the columns that have no role yet.

    They are found by the key; by a model's classes; by a title such as `tags` or `label_a`; and last by their place.
    """
    if options.label_columns:
        return columns.choose(source, "label_columns", titles, options.label_columns)
    if model_classes := _titled(titles, options.classes):
        return model_classes
    marked = {j for j in titles if all(row.get(j) in rules for row in rows if row.get(j))}
    others = {j: title for j, title in titles.items() if j not in marked}
    tags = _titled(others, columns.TAG_TITLES)
    tags = tags or [j for j, title in others.items() if columns.is_tag_title(title) and _has_words(rows, j)]
    if not options.needs_labels:
        return [j for j in tags if j not in _titled(titles, options.columns or ())][:1]

    if options.reads_texts:
        return _beside_texts(source, titles, rows, tags, rules, options)

    first, last = _at_the_ends(list(titles), marked)
    if not (first or last or tags):
        first, last = _at_the_ends([j for j in titles if j in marked or not _has_words(rows, j)], marked)
    prefixed = [j for j in sorted(marked) if normalize_name(titles[j]).startswith(_LABEL_PREFIXES)]
    named = [j for j in prefixed if _is_label_title(titles[j])]
    if tags:
        _check_repeats(source, titles, rows, tags[0], sorted(marked), rules)
        _check_tags(source, titles, rows, tags, named, last)
        return tags
    if not named and len(prefixed) > 1 and prefixed not in (first, last) and (first or last):
        cause = "only some of its columns of marks are named like labels"
        raise _ambiguous(source, titles, cause, prefixed, last or first)
    if named or len(prefixed) > 1:
        return named or prefixed
    return _by_place(source, titles, rows, first, last, marked, options)


def _beside_texts(
    source: str, titles: Mapping[int, str], rows: Sequence[Row], tags: list[int], rules: marks.Marks, options: Options
) -> list[int]:
    """Returns the labels of a table of texts, which may have none. It has no features that marks could be."""
    named = _titled(titles, options.named)
    marked = [j for j in titles if j not in tags and _holds_marks(rows, j, rules)]
    if tags:
        _check_repeats(source, titles, rows, tags[0], marked, rules)
        like_labels = [j for j in marked if j in named or _is_label_title(titles[j])]
        _check_tags(source, titles, rows, tags, like_labels, marked)
        return tags
    if classes := [j for j in named if j in marked or not columns.filled(rows, j)]:
        return sorted({*classes, *marked})
    if options.labels:
        return []
    known = set(map(normalize_name, options.named))
    for j in titles if known else ():
        cells = [cell for cell in columns.filled(rows, j) if cell not in marks.TAG_WORDS]
        written = {normalize_name(tag.strip("'\" ")) for cell in cells for tag in _BETWEEN_TAGS.split(cell)}
        written = {tag for tag in written if tag and tag not in rules}
        if 2 * len(written & known) > len(written):
            readings = {f"label_columns='{_listed(titles, [j])}'": "it does", "label_columns=none": "it is not used"}
            raise two_readings(source, f"{titles[j]} names classes, and may hold the labels", readings)
    return [] if known else marked


def _holds_marks(rows: Sequence[Row], position: int, rules: marks.Marks) -> bool:
    """Whether a column says yes or no. A stray word in it is a fault, and is named later."""
    cells = list(columns.filled(rows, position).elements())
    odd = [cell for cell in cells if cell not in rules]
    is_said = any(rules.meaning(cell) in ("present", "absent") for cell in cells)
    return is_said and 10 * len(odd) <= len(cells) and not any(numbers.is_number(cell, ".") for cell in odd)


def _titled(titles: Mapping[int, str], wanted: Iterable[str]) -> list[int]:
    folded = set(map(normalize_name, wanted))
    return [j for j, title in titles.items() if normalize_name(title) in folded]


def _is_label_title(title: str) -> bool:
    return bool(_LABEL_TITLE.fullmatch(columns.words(title))) or normalize_name(title).startswith("y_")


def _has_words(rows: Sequence[Row], position: int) -> bool:
    return not all(any(numbers.is_number(row.get(position), decimal) for decimal in ".,") for row in rows)


def _check_tags(
    source: str, titles: Mapping[int, str], rows: Sequence[Row], tags: list[int], named: list[int], last: list[int]
) -> None:
    """Refuses `tags` if marks that are `named` like labels, or those that stand `last`, may be the labels instead."""
    title = titles[tags[0]]
    one_each = not any(set(cell) & set(separators.USUAL) for cell in columns.filled(rows, tags[0]))
    may_be_feature = one_each and normalize_name(title) not in columns.LIST_TITLES
    if named or (may_be_feature and len(last) > 1):
        raise _ambiguous(source, titles, f"{title} may hold the labels, or describe the rows", tags[:1], named or last)
    if len(tags) > 1 and normalize_name(title) in columns.TAG_TITLES:
        raise _ambiguous(source, titles, "several columns may hold the tags", *([j] for j in tags))


def _check_repeats(
    source: str, titles: Mapping[int, str], rows: Sequence[Row], tags: int, marked: list[int], rules: marks.Marks
) -> None:
    """Refuses a column of `tags` that says again what `marked` columns say, which would then be features."""
    try:
        repeated = _repeated(titles, [row for row in rows if row.get(tags)], tags, marked, rules)
    except ValueError:
        return  # A cell that cannot be read is named later.
    if repeated:
        pair = _listed(titles, repeated), _listed(titles, [tags])
        readings = {
            f"label_columns='{kept}' --config.data.ignore_columns='{left}'": "these are the labels"
            for kept, left in (pair, pair[::-1])
        }
        raise two_readings(source, f"{titles[tags]} repeats columns of marks, which cannot be features", readings)


def _repeated(
    titles: Mapping[int, str], rows: Sequence[Row], tags: int, marked: list[int], rules: marks.Marks
) -> list[int]:
    """Returns the `marked` columns that agree in every row with the tag of their name, or with a vector of marks."""
    cells = [row.get(tags) for row in rows]
    meanings = {j: [rules.meaning(row.get(j)) == "present" for row in rows] for j in marked}
    vectors = [labels.vector(cell) for cell in cells]
    if len(set(map(len, vectors))) == 1 and len(vectors[0]) > 1 and all(entry in rules for entry in vectors[0]):
        entries = [[rules.meaning(entry) == "present" for entry in each] for each in zip(*vectors, strict=True)]
        alike = [j for j in marked if meanings[j] in entries]
        return alike if len(alike) == len(entries) else []
    written = (literals.parse(cell) or separators.split(cell, separators.USUAL) for cell in cells)
    named = [set(map(normalize_name, each)) for each in written]
    used, classes = set().union(*named), {j: normalize_name(titles[j]) for j in marked}
    alike = [j for j, name in classes.items() if name in used and meanings[j] == [name in each for each in named]]
    return alike if 2 * len(alike) > len(used) else []


def _by_place(
    source: str,
    titles: Mapping[int, str],
    rows: Sequence[Row],
    first: list[int],
    last: list[int],
    marked: set[int],
    options: Options,
) -> list[int]:
    """Returns the marks that stand `first` or `last`, if only one end has any; or else those of `data.classes`."""
    if options.labels and not (first or last):
        return []
    # With labels in another file, marks here may be features, unless they leave rows unlabelled.
    has_gaps = any(not any(map(row.get, first or last)) for row in rows)
    if (options.labels and not has_gaps) or bool(first) == bool(last):
        if named := _titled(titles, options.named):
            return named
        raise _not_found(source, rows, options)
    run = first or last
    if len(run) == 1 or _has_clear_boundary(titles, rows, run, marked) or _titled(titles, options.named) == run:
        return run
    # A feature such as `smoker` stands next to the other features, so the choices leave out columns from that side.
    choices = [run[: len(run) - count] if first else run[count:] for count in range(min(len(run), 3))]
    error = _ambiguous(source, titles, "a column of marks may be a label, or a feature that says yes or no", *choices)
    raise UserError(f"{error}\ndata.label_columns takes any names, a pattern, or a count from either end.")


def _has_clear_boundary(titles: Mapping[int, str], rows: Sequence[Row], run: list[int], marked: set[int]) -> bool:
    """Whether the table itself shows that none of the `run` of marked columns is a feature."""
    # An unlabelled row still has its features, so it shows where the labels begin.
    known = [[j for j in run if marks.USUAL.meaning(row.get(j)) in ("present", "absent")] for row in rows]
    innermost = run[0] if run[0] > min(titles) else run[-1]
    if known.count([]) > sum(innermost in each and len(each) < len(run) for each in known):
        return True
    stems = {j: re.sub(r"\d+|^[a-z]$", "#", normalize_name(title)) for j, title in titles.items()}
    features = [j for j in titles if j not in run and not _has_words(rows, j)]
    feature_stems, run_stems = {stems[j] for j in features}, {stems[j] for j in run}
    if feature_stems.isdisjoint(run_stems) and (len(run_stems) == 1 or all("#" in stem for stem in feature_stems)):
        return True  # One side is a series, as in "age, y1, y2" or "f1, f2, cat, dog".
    return len(features) >= _MANY_MEASUREMENTS and marked.isdisjoint(features)


def _ambiguous(source: str, titles: Mapping[int, str], cause: str, *choices: Sequence[int]) -> UserError:
    readings = {f"label_columns='{_listed(titles, each)}'": "these are the labels" for each in choices}
    return two_readings(source, cause, readings)


def _listed(titles: Mapping[int, str], positions: Sequence[int]) -> str:
    """Lists columns as a key names them. A number alone would be a count, so it gets a comma."""
    listed = ",".join(titles[j] or f"column {j + 1}" for j in positions)
    return f"{listed}," if listed.isdecimal() else listed


def _at_the_ends(positions: Sequence[int], marked: set[int]) -> tuple[list[int], list[int]]:
    """Returns the unbroken runs of marked columns at the start and at the end."""
    first, last = (list(itertools.takewhile(marked.__contains__, order)) for order in (positions, positions[::-1]))
    return first, last[::-1]


def _not_found(source: str, rows: Sequence[Row], options: Options) -> UserError:
    if any(map(names.looks_like_picture, rows[0].cells)):
        advice = " It names pictures: set data.path to their folder and data.labels to the table."
    else:
        advice = " If they are all in data.labels, set it to none." if options.labels else ""
    return UserError(
        f"{source}: which columns are labels? Set data.label_columns to their names, to a pattern such as tag_*, or "
        f"to a count (6 for the first six, -6 for the last).{advice}"
    )
