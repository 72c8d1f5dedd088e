"""The rows and columns of a table that no person labelled: another tool's guesses, and rows marked as unlabelled."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import NothingToRead, Options, log
from pclp_jax.readers.tables import columns, marks
from pclp_jax.readers.tables.rows import Row

_REMEDY = "If a person has checked them, set data.guesses=confirmed."

# Titles and cells are matched as `columns.words` gives them.
_TAG = r"(?:tags?|labels?|keywords?|class(?:es)?|annotations?)"
_MACHINE = r"(?:ai|auto|machine|ml|model|pseudo|suggested)"
_PREDICTED = r"(?:preds?|predicted|predictions?)"
_PREDICTED_TITLE = re.compile(rf"{_PREDICTED}|(?:pred|predicted) .+|.+ (?:pred|predicted)|{_MACHINE} ?{_TAG}")
# A data set may be named for its task, as in genre_prediction.csv.
_PREDICTED_FILE = re.compile(
    rf"(?:prediction|(?:.+ )?(?:preds?|predicted|predictions|pseudo ?labels?|submission))(?: {_TAG})?(?: v?\d+)?"
)
_FLAG_TITLE = re.compile(rf"is (?:pseudo|predicted|{_MACHINE} ?{_TAG})|(?:is )?{_MACHINE} ?(?:tagged|labell?ed)")
_MASK_TITLE = re.compile(r"(?:is )?(?P<negated>un|not )?(?:labell?ed|annotated)(?: mask| flag)?|has labels?")
_AUTHOR_TITLE = re.compile(rf"{_TAG} (?:source|origin)|(?:tagged|labell?ed|annotated) by|annotator|labell?er")
_A_MODEL = re.compile(rf"{_PREDICTED}|(?:auto|machine|model|pseudo)(?: ?(?:generated|labell?ed|{_TAG}))?|automatic")
_SCORE_TITLE = re.compile(r"(?:\w+ )?(?:confidence|conf|probability|proba?)|score|likelihood|value")
_FRACTION = re.compile(r"0?[.,]\d*[1-9]\d*(?:e-\d+)?|\d(?:\.\d+)?e-\d+|\d\d?(?:[.,]\d+)? ?%", re.IGNORECASE)
_OUT_OF_100 = re.compile(r"(?!10$)\d\d(?:[.,]\d+)?")  # People rate their own confidence out of 10.
_SCORE_IN_JSON = re.compile(r"""["'](?:score|confidence|probability)["']\s*:\s*\d\d?\.\d*[1-9]""", re.IGNORECASE)
_SCORED_TAG = re.compile(r".*[^\W\d]\s*[:=(]\s*(?:0?\.\d+|\d\d?(?:\.\d+)? ?%)\)?")


def lines_without_human_labels(
    source: str, titles: Mapping[int, str], body: Sequence[Row], options: Options
) -> set[int]:
    """Returns the lines labelled by a model or by nobody, as a column such as `source` or `is_labeled` shows.

    A column that is named as a class says nothing here. With `guesses=confirmed`, no row is a model's.

    Raises:
      NothingToRead: every row is a guess.
    """
    unlabeled = _unlabeled_lines(source, titles, body, options)
    if options.guesses == "confirmed":
        return unlabeled
    return unlabeled | _guessed_lines(source, titles, [row for row in body if row.line not in unlabeled], options)


def _unlabeled_lines(source: str, titles: Mapping[int, str], body: Sequence[Row], options: Options) -> set[int]:
    lines = set[int]()
    for position in flag_columns(titles, body, options):
        title, cells = titles[position], columns.filled(body, position)
        match = _MASK_TITLE.fullmatch(columns.words(title))
        if not (match and cells and marks.USUAL.covers(cells)):
            continue
        meanings = {row.line: marks.USUAL.meaning(row.get(position)) for row in body}
        # A blank is a no in a column of ticks. Beside noes it says nothing.
        no = "absent" if "absent" in meanings.values() else None
        unlabeled = "present" if match["negated"] else no
        if found := {line for line, meaning in meanings.items() if meaning == unlabeled}:
            log.warning(
                "%s: %d rows are not labelled, as the column %s says. If it is a class, name it in data.classes or "
                "data.label_columns.",
                *(source, len(found), title),
            )
            lines |= found
    return lines


def _guessed_lines(source: str, titles: Mapping[int, str], body: Sequence[Row], options: Options) -> set[int]:
    has_tags, claimed = any(map(columns.suggests_tags, titles.values())), columns.claimed(options)
    lines, remedies = set[int](), [_REMEDY]
    for position, title in titles.items():
        holds_tags = columns.suggests_tags(title)
        if normalize_name(title) in claimed and not holds_tags:
            continue
        remaining = [row for row in body if row.line not in lines] if lines else body
        if cells := _cells_of_guesses(title, remaining, position, has_tags):
            lines |= {row.line for row in remaining if row.get(position) in cells}
            if not holds_tags:
                remedies.append(f"If {title} means something else, name it in data.ignore_columns.")
    if lines and len(lines) == len(body):
        raise NothingToRead(f"{source} holds only a model's guesses. {' '.join(remedies)}")
    if lines:
        log.warning("%s: %d rows are a model's guesses, and no labels. %s", source, len(lines), " ".join(remedies))
    return lines


def _cells_of_guesses(title: str, body: Sequence[Row], position: int, has_tags: bool) -> set[str]:
    """Returns the cells of one column that show their row to be a guess."""
    words = columns.words(title)
    if words == "source" or _AUTHOR_TITLE.fullmatch(words):
        # Under `source`, "AI" may as well say who made the picture.
        others = () if words == "source" else ("ai", "ml", "llm")
        authors = {cell: columns.words(cell) for cell in columns.filled(body, position)}
        return {cell for cell, author in authors.items() if _A_MODEL.fullmatch(author) or author in others}
    if _FLAG_TITLE.fullmatch(words):
        return {cell for cell in columns.filled(body, position) if marks.USUAL.meaning(cell) == "present"}
    if columns.suggests_tags(title):
        return set(filter(_SCORE_IN_JSON.search, columns.filled(body, position)))
    if has_tags and _SCORE_TITLE.fullmatch(words):
        cells = columns.filled(body, position)
        # A `score` or a `value` of 85 may be votes or a price.
        out_of_100 = words not in ("score", "value") and any(map(_OUT_OF_100.fullmatch, cells))
        unmarked = [cell for cell in cells if cell not in marks.USUAL]
        if out_of_100 or (unmarked and all(map(_FRACTION.fullmatch, unmarked))):
            return set(cells)
    return set()


def may_name_authors(title: str) -> bool:
    """Whether a column may say who labelled each row."""
    words = columns.words(title)
    return words == "source" or any(each.fullmatch(words) for each in (_AUTHOR_TITLE, _FLAG_TITLE, _MASK_TITLE))


def flag_columns(titles: Mapping[int, str], body: Sequence[Row], options: Options) -> list[int]:
    """Returns the columns such as `is_pseudo` and `is_labeled`, which are neither classes nor features."""
    titled = (*_titled(titles, _FLAG_TITLE, options), *_titled(titles, _MASK_TITLE, options))
    return [position for position in titled if not columns.counts_a_word(position, titles, body)]


def predicted_columns(source: str, labels: Mapping[int, str], options: Options) -> list[int]:
    """Returns the columns among `labels` that are titled as a model's output, as `pred_cat` is.

    Raises:
      NothingToRead: every column of labels is titled so.
    """
    if options.label_columns or options.guesses == "confirmed":
        return []
    predicted = _titled(labels, _PREDICTED_TITLE, options)
    if predicted and len(predicted) == len(labels):
        raise NothingToRead(
            f"{source} holds a model's guesses under {format_list([*labels.values()])}. {_REMEDY} "
            "If the labels are in other columns, name those in data.label_columns."
        )
    return predicted


def _titled(titles: Mapping[int, str], pattern: re.Pattern[str], options: Options) -> list[int]:
    claimed = columns.claimed(options)
    matching = (j for j, title in titles.items() if pattern.fullmatch(columns.words(title)))
    return [j for j in matching if normalize_name(titles[j]) not in claimed]


def refuse_predicted_file(path: Path, options: Options) -> None:
    """Refuses a table named like predictions.csv, unless a key says that it holds labels."""
    if options.label_columns or options.guesses == "confirmed":
        return
    if _PREDICTED_FILE.fullmatch(columns.words(path.stem)):
        raise NothingToRead(f"{path} holds a model's guesses, by its name. {_REMEDY}")


def refuse_scored_tags(source: str, classes: Sequence[str]) -> None:
    """Refuses tags such as "cat:0.93", of which each would be a class of its own."""
    scored = list(filter(_SCORED_TAG.fullmatch, classes))
    if 2 * len(scored) > len(classes):
        raise UserError(
            f"{source}: its tags carry scores, as a model's guesses do: {format_list(scored, 3)}. Keep the tags that a "
            "person has checked, and remove their scores."
        )
