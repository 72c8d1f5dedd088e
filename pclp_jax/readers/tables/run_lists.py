"""The tables that a run or `predict` writes, read back. What a model guessed or asked never becomes a label."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from pclp_jax.data import tags
from pclp_jax.data.schema import VALUES, Role, TableSchema, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import provenance
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import NothingToRead, Options, log
from pclp_jax.readers.tables import (
    cell_values,
    columns,
    corrections,
    label_columns,
    labels,
    marks,
    predictions,
    separators,
    split_columns,
    unrecorded,
)
from pclp_jax.readers.tables.corrections import ReviewedRow
from pclp_jax.readers.tables.header import Header
from pclp_jax.readers.tables.predictions import PredictionColumns
from pclp_jax.readers.tables.rows import Row

_QUESTIONS = "a run's list of questions"
_ALL_LABELS = "a run's table of all examples"
_PREDICTIONS = "a table of predictions"
FORMATS = (_QUESTIONS, _ALL_LABELS, _PREDICTIONS)

_QUESTION_TITLES = ("class", "given", "probability")
_OWN_TITLES = ("labels", "answer", "source", "split", *_QUESTION_TITLES)
_SAMPLED_ROWS = 50


def recognize(header: Header) -> str | None:
    """Returns which of `FORMATS` a table has, by its columns, or None. `header` comes from `with_own_titles`."""
    at = _positions(header)
    is_recorded = _is_recorded(header)
    asks = {"class", "probability"} <= at.keys() and not is_recorded
    if asks and ("answer" in at or _holds_probabilities(header.body, at["probability"])):
        return _QUESTIONS
    if {"source", "labels", "answer"} <= at.keys() and not _holds_probabilities(header.body, at["source"]):
        return _ALL_LABELS
    return _PREDICTIONS if is_recorded or _has_predictions(header, at) else None


def read(schema: TableSchema, header: Header, options: Options) -> list[Annotations]:
    """Reads the labels and the answers in a table whose `schema.format` is one of `FORMATS`."""
    options = dataclasses.replace(options, blank_cells="auto")  # An answer is all of an example's tags.
    if schema.format == _QUESTIONS:
        return _read_questions(schema, header, options)
    table = predictions.find_columns(schema.source, header, options, schema.format == _ALL_LABELS)
    compare = corrections.read if _is_recorded(header) else unrecorded.read
    return _read_predictions(schema, header, table, list(compare(schema.source, table, header.body, options)), options)


def with_own_titles(header: Header) -> Header:
    """Returns the header with the titles of a run's own columns spelled as the run wrote them."""
    titles, sample = list(header.titles), header.body[:_SAMPLED_ROWS]
    for position, title in enumerate(header.titles):
        if normalize_name(title) in _OWN_TITLES and normalize_name(title) not in titles:
            if normalize_name(title) == "probability" or not _holds_probabilities(sample, position):
                titles[position] = normalize_name(title)
        elif provenance.TITLE not in titles and any(provenance.parse(row.get(position)) for row in sample):
            titles[position] = provenance.TITLE
    if provenance.TITLE in titles and "labels" not in titles:
        # Retitled `tags`, the model's guesses would pass for a column that a person filled.
        before = titles[: titles.index(provenance.TITLE)]
        if renamed := [position for position, title in enumerate(before) if columns.is_tag_title(title)]:
            titles[renamed[-1]] = "labels"
    return header._replace(titles=titles)


def _positions(header: Header) -> dict[str, int]:
    return {title: position for position, title in enumerate(header.titles) if position != header.file}


def _is_recorded(header: Header) -> bool:
    """Whether some row has a record of what the model wrote."""
    position = _positions(header).get(provenance.TITLE)
    return any(provenance.parse(row.get(position)) for row in header.body)


def _holds_probabilities(rows: Sequence[Row], position: int) -> bool:
    """Whether most cells are numbers from 0 to 1, and not all of those are 0 or 1."""
    cells = columns.filled(rows, position)
    numbers = sum(count for cell, count in cells.items() if predictions.probability(cell) is not None)
    return 2 * numbers > cells.total() and any(map(predictions.is_fraction, cells))


def _has_predictions(header: Header, at: Mapping[str, int]) -> bool:
    """Whether `labels` stands beside a probability for each class."""
    if "labels" not in at:
        return False
    scored = [normalize_name(title) for title, position in at.items() if _holds_probabilities(header.body, position)]
    cells = columns.filled(header.body, at["labels"])
    written = {normalize_name(tag.strip("[]\"'")) for cell in cells for tag in separators.split(cell, separators.USUAL)}
    if any(title in written or title in map(normalize_name, cells) for title in scored):
        return True
    # No guess is left under `labels`: the model made none, or a person replaced the few that there were.
    is_ours = header.titles[header.file] in ("file", "row") and len(scored) > 1
    return is_ours and 2 * sum(count for cell, count in cells.items() if cell != "[]") <= len(header.body)


def _read_questions(schema: TableSchema, header: Header, options: Options) -> list[Annotations]:
    """Reads label_next.csv, likely_mistakes.csv or missing_tags.csv, but only the columns that a person filled."""
    at, titles = _positions(header), header.padded_titles
    roles: dict[int, Role] = {header.file: "file"}
    roles |= {at[title]: "question" for title in _QUESTION_TITLES if title in at}
    ignored = columns.choose(schema.source, "ignore_columns", dict(enumerate(titles)), options.ignore_columns)
    typed = {
        position: title
        for position, title in enumerate(titles)
        if position not in (*roles, *ignored)
        and columns.words(title) not in columns.NOTE_TITLES
        and columns.filled(header.body, position)
    }
    asked = {normalize_name(row.get(at["class"])) for row in header.body}
    class_columns = {position: title for position, title in typed.items() if normalize_name(title) in asked}
    if class_columns:  # The person added a column for each class.
        rows = [row for row in header.body if any(map(row.get, typed))]
        schema = schema.with_roles(titles, roles | label_columns.find(schema.source, typed, rows, header.file, options))
        marked = labels.annotations(cell_values.complete(schema, rows, options), rows)
        return [dataclasses.replace(marked, overrides=True, from_list=None)]
    # Columns with no title hold tags that spilled from the one before.
    named = [position for position, title in typed.items() if title] or list(typed)[:1]
    answers = [j for j in named if titles[j] == "answer" or columns.is_tag_title(titles[j])] or named
    if len(answers) > 1 and answers == named and not any(columns.is_tag_title(titles[j]) for j in named):
        readings = {f"ignore_columns='{titles[j]}'": "that column is not used" for j in named}
        raise two_readings(schema.source, "several columns may hold the answers", readings)
    spilled = [position for position in typed if not titles[position] and position > min(answers)]
    schema = schema.with_roles(titles, roles | dict.fromkeys([*answers, *spilled], "answer"))
    return [_read_answers(schema, header.body, at["class"], options)]


def _read_answers(schema: TableSchema, rows: Sequence[Row], question: int | None, options: Options) -> Annotations:
    """Reads answers, each all of the example's tags, or a yes or no about the class in the column `question`."""
    positions = [column.position for column in schema.having("answer")]
    asked = [*options.expected_classes, *(row.get(question) for row in rows)]
    typed = (separators.split(row.get(position), separators.USUAL) for row in rows for position in positions)
    listed = (tag for each in typed if len(each) > 1 for tag in each)
    no_replies = marks.NO_TAGS.union(map(normalize_name, (*asked, *listed)))  # Such a cell is a list of tags.
    replies, lists = [], []
    for row in rows:
        cells = list(filter(None, map(row.get, positions)))
        is_reply = len(cells) == 1 and cells[0] in marks.USUAL and normalize_name(cells[0]) not in no_replies
        if is_reply and row.get(question):
            replies.append((row, {row.get(question): VALUES[marks.USUAL.rules[marks.spelling(cells[0])]]}))
        elif is_reply and marks.USUAL.meaning(cells[0]) != "unknown":
            raise UserError(
                f"{schema.source}, line {row.line}: the answer {cells[0]!r} is about no class. Write tags, or none."
            )
        elif cells:
            lists.append(Row(row.line, [row.get(schema.position("file")), *cells]))
    title = schema.columns[positions[0]].name if positions else ""
    if replies and "given" in (column.name for column in schema.columns) and title not in ("answer", "present"):
        raise UserError(
            f"{schema.source}: yes and no under {title!r} may say whether the label is right, or whether the class is "
            "there. Title the column `answer`, and write yes where the class is there."
        )

    found = _from_entries(schema, schema.position("file"), replies)
    if lists:
        tag_schema = schema.with_roles(["file", "tags"], {0: "file", 1: "tags"})
        with_classes = dataclasses.replace(options, classes=tuple(filter(None, asked)))
        tag_schema = cell_values.complete(tag_schema, lists, with_classes)
        # A list of tags comes first, so that it does not undo a reply about the same example.
        found = labels.annotations(tag_schema, lists).followed_by(found)
        schema = dataclasses.replace(schema, tag_separator=tag_schema.tag_separator)
    return dataclasses.replace(found, schema=schema, overrides=True, from_list=None)


def _read_predictions(
    schema: TableSchema, header: Header, table: PredictionColumns, reviewed: Sequence[ReviewedRow], options: Options
) -> list[Annotations]:
    """Reads the labels that the table was written with, if any, and the answers that a person has since given in it."""
    roles: dict[int, Role] = dict.fromkeys([*table.classes.values(), *table.added.values()], "class")
    roles |= {position: "answer" for position in (table.labels, *table.answers) if position is not None}
    roles[header.file] = "file"
    if table.split is not None:
        roles[table.split] = "split"
    schema = schema.with_roles(header.titles, roles)
    typed_tags = (name for each in reviewed for name in (*each.known, *(each.answer or ())))
    classes = list(dict.fromkeys([*table.classes, *typed_tags]))
    splits = split_columns.roles(schema, header.body) if table.split is not None else ["train"] * len(reviewed)

    given, changed, is_whole, typed, not_training, ignored = [], [], [], [], [], []
    for (row, known, answer), split in zip(reviewed, splits, strict=True):
        if table.is_answered(row) and split == "train":
            answer = table.tags(";".join(filter(None, map(row.get, table.answers))))
            if answer is None or answer.keys() - table.classes.keys():  # It is read with the care due to any table.
                answer = None
                typed.append(row)
        added = {name: predictions.label(row.get(position)) for name, position in table.added.items()}
        entries = {} if answer is None else dict.fromkeys(classes, 0.0) | dict(answer)
        entries |= {name: value for name, value in added.items() if value is not None}
        if split != "train":
            not_training.append((row, {**known, **entries}))
            ignored += [row.line] if entries or table.is_answered(row) else []
            continue
        # An entry that a person has reopened, as in "dog?", is no longer given.
        if known := {name: value for name, value in known.items() if not np.isnan(entries.get(name, 0))}:
            given.append((row, known))
        if entries:
            changed.append((row, entries))
            is_whole.append(answer is not None)
    if ignored:
        log.warning(
            "%s, line %s: answers change only training rows. Correct validation and test rows in the file that gives "
            "their labels.",
            *(schema.source, format_list(ignored)),
        )
    if not (given or not_training or changed or table.answers or table.confirming):
        raise NothingToRead(
            f"{schema.source} holds a model's predictions, and training on them would only repeat its mistakes. Add a "
            "column `answer`, with yes or the tags for each row that you checked; or if you checked every picture, set "
            "data.label_columns=labels."
        )

    annotations = functools.partial(_from_entries, schema, header.file, classes=classes)
    answers = dataclasses.replace(annotations(changed), exhaustive=np.array(is_whole, bool))
    if typed:
        titles = [*header.titles, *[""] * (max(table.answers) + 1 - len(header.titles))]
        answer_schema = schema.with_roles(titles, {header.file: "file", **dict.fromkeys(table.answers, "answer")})
        with_classes = dataclasses.replace(options, classes=tuple(classes))
        answers = answers.followed_by(_read_answers(answer_schema, typed, None, with_classes))
    # A person saw the table's classes, and so said nothing of one that came later.
    answers = dataclasses.replace(answers, overrides=True, exhaustive=answers.exhaustive & (not table.classes))
    parts = []
    if not_training:
        held_out = [split for split in splits if split != "train"]
        parts.append(dataclasses.replace(annotations(not_training), roles=held_out, from_run=True))
    if given:
        parts.append(dataclasses.replace(annotations(given), overrides=True, from_run=True))
    return [*parts, answers]


def _from_entries(
    schema: TableSchema, file: int | None, rows: Sequence[tuple[Row, Mapping[str, float]]], classes: Sequence[str] = ()
) -> Annotations:
    """Returns annotations that say only what each row's entries say. The column `file` names the examples."""
    found, values = tags.to_matrix([entries for _, entries in rows], classes, schema.source, others=np.nan)
    names, lines = [row.get(file) for row, _ in rows], [row.line for row, _ in rows]
    return Annotations(schema, found, names, values, np.zeros(len(rows), bool), lines)
