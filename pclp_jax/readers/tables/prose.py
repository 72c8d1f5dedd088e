"""Telling the columns of a table that hold prose, and choosing those that are the texts."""

import re
from collections.abc import Mapping, Sequence

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import columns, group_columns, marks, separators
from pclp_jax.readers.tables.rows import Row

ADVICE = "To learn from texts, use --config=text, or a text backbone such as --config.backbone.name=minilm."

# Under these titles stand texts, however short they are.
_SURE_TITLES = {"text", "texts", "body", "message", "content", "review", "sentence", "abstract", "tweet", "utterance"}
_TITLE_WORDS = _SURE_TITLES | {
    *("messages", "reviews", "sentences", "tweets", "comment", "comments", "description", "feedback", "ticket"),
    *("tickets", "question", "query", "answer", "response", "title", "subject", "headline", "article", "summary"),
}
_TITLE_LENGTH = 3  # The most words in a title that is known by its last.
_SENTENCE = 3  # The mean number of words from which a column is prose.
_LONG_PHRASE = 6  # A phrase of so many words is no category, however often it recurs.
_MOST_DIGITS = 0.25  # The share of digits from which cells are dates, codes or addresses.

# Scripts that put no spaces between words: Chinese and Japanese; and Thai, Lao, Tibetan, Burmese and Khmer.
_IDEOGRAPHS, _LETTERS = "\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f", "\u0e00-\u109f\u1780-\u17ff"
_UNSPACED_WORD = re.compile(f"[{_IDEOGRAPHS}]{{1,2}}|[{_LETTERS}]{{1,4}}")
_ADDRESS = re.compile(r"@\S+\.|://")
_LITERAL = re.compile(r"""\[\s*(["'].*)?\]|\{\s*["'].*\}""", re.DOTALL)
_LOOKED_AT = 400  # The characters of a cell that tell what it is.


def word_count(cell: str) -> int:
    """Counts roughly the words at the start of a cell. Numbers and addresses are none."""
    spaced, unspaced = _UNSPACED_WORD.subn(" ", cell[:_LOOKED_AT])
    return unspaced + sum(any(map(str.isalpha, word)) and not _ADDRESS.search(word) for word in spaced.split())


def is_text_title(cell: str, options: Options) -> bool:
    """Whether a cell is a usual title of texts, or one that `data.text_column` or a saved model gives."""
    words = columns.words(cell).split()
    is_usual = 0 < len(words) <= _TITLE_LENGTH and words[-1] in _TITLE_WORDS and not cell.endswith((".", "!", "?"))
    return is_usual or is_named(cell, options)


def is_named(title: str, options: Options) -> bool:
    """Whether `data.text_column` or a saved model names this title."""
    named = (options.text_column, *options.text_column.split(","), *(options.columns or ()))
    return bool(title) and normalize_name(title) in map(normalize_name, named)


def holds_prose(rows: Sequence[Row], position: int) -> bool:
    """Whether a column's cells are sentences, and not names, dates, addresses, categories or lists of tags."""
    cells = [cell for cell in columns.filled(rows, position).elements() if cell not in marks.TAG_WORDS]
    written = "".join(cell[:_LOOKED_AT] for cell in cells)
    if not cells or sum(map(str.isdigit, written)) > _MOST_DIGITS * len(written):
        return False
    if sum(word_count(cell) for cell in cells if not _LITERAL.fullmatch(cell)) < _SENTENCE * len(cells):
        return False
    phrases = [phrase for cell in cells for phrase in separators.split(cell[:_LOOKED_AT], separators.USUAL)]
    are_long = sum(map(word_count, phrases)) >= _LONG_PHRASE * len(phrases)
    return are_long or 2 * len(set(phrases)) > len(phrases)


def named_columns(source: str, titles: Mapping[int, str], options: Options) -> list[int]:
    """Returns the columns of `data.text_column`; or else a saved model's own, if the table has them all."""
    if options.text_column:
        chosen = columns.choose(source, "text_column", titles, options.text_column)
        if not chosen:
            raise UserError(f"data.text_column={options.text_column} names no column of {source}.")
        return chosen
    found = {normalize_name(title): position for position, title in titles.items()}
    wanted = list(map(normalize_name, options.columns or ()))
    return [found[name] for name in wanted] if found.keys() >= set(wanted) else []


def find(source: str, titles: Mapping[int, str], rows: Sequence[Row], options: Options) -> int:
    """Returns the one column of prose among `titles`, the columns that have no role yet.

    Raises:
      UserError: there are several, or there is none.
    """
    labels = columns.choose(source, "label_columns", titles, options.label_columns)
    free = {j: title for j, title in titles.items() if j not in labels and not _is_other_title(title)}
    worded = [j for j in free if any(word_count(row.get(j)) and row.get(j) not in marks.USUAL for row in rows)]
    found = [j for j in worded if columns.words(free[j]) in _SURE_TITLES or holds_prose(rows, j)]
    found = found or [j for j in free if is_text_title(free[j], options) and (j in worded or not worded)]
    found = found or [j for j in worded if len(worded) == 1]
    names = [free[j] or f"column {j + 1}" for j in found]
    if len(found) > 1:
        readings = {f"text_column={name!r}": f"gives {_first(rows, j)!r}" for j, name in zip(found, names, strict=True)}
        readings[f"text_column={','.join(names)!r}"] = "joins them"
        raise two_readings(source, "several of its columns hold prose", readings)
    if not found:
        others = f" among {format_list([*titles.values()])}" if titles else ""
        raise UserError(
            f"{source} has no column of prose{others}. Name the texts' column in data.text_column. For a table of "
            "numbers, use --config=fast."
        )
    if options.columns:
        wanted = format_list(options.columns)
        log.warning("%s does not have all of the model's columns (%s), so %s is read.", source, wanted, names[0])
    return found[0]


def in_order(titles: Mapping[int, str], options: Options) -> list[int]:
    """Puts the texts' columns in the order of `data.text_column`, or of a saved model's, in which they are joined."""
    named = list(map(normalize_name, options.text_column.split(",") if options.text_column else options.columns or ()))
    places = {name: place for place, name in enumerate(named)}
    return sorted(titles, key=lambda j: places.get(normalize_name(titles[j]), len(named)))


def _is_other_title(title: str) -> bool:
    return columns.is_tag_title(title) or group_columns.is_id_title(title)


def _first(rows: Sequence[Row], position: int) -> str:
    return next(iter(columns.filled(rows, position)))[:60]
