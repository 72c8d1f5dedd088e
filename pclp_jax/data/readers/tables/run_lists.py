"""The tables that a run or `predict` writes, read back. What a model guessed or asked never becomes a label."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pclp_jax.data import tags
from pclp_jax.data.layout import VALUES, Layout, Role
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import NothingToRead, Options, log, some, two_readings
from pclp_jax.data.readers.tables import columns, label_columns, labels, marks, meanings, separators
from pclp_jax.data.readers.tables.header import Header
from pclp_jax.data.readers.tables.rows import Row
from pclp_jax.data.tags import fold
from pclp_jax.errors import UserError

_QUESTION_TITLES = ("class", "given", "probability")
_NUMBER = re.compile(r"\d+([.,]\d*)?(e[-+]?\d+)?", re.IGNORECASE)
_RENAMED = " (tag)"  # Follows the title of a class that is named like one of the table's own columns.


def read(layout: Layout, header: Header, options: Options) -> list[Annotations] | None:
    """The labels and the answers in one of our own tables, which are known by their columns. None for other tables."""
    at = {title: position for position, title in enumerate(header.titles) if position != header.file}
    if {"class", "probability"} <= at.keys() and (
        "answer" in at or _holds_probabilities(header.body, at["probability"])
    ):
        return _questions(dataclasses.replace(layout, format="a run's list of questions"), header, at, options)
    if {"source", "labels", "answer"} <= at.keys():
        return _all_examples(dataclasses.replace(layout, format="a run's table of all examples"), header, at, options)
    if "labels" in at and header.titles[header.file] in ("file", "row"):
        return _predictions(dataclasses.replace(layout, format="a table of predictions"), header, at, options)
    return None


def _holds_probabilities(rows: Sequence[Row], position: int) -> bool:
    cells = columns.filled(rows, position)
    if not all(map(_NUMBER.fullmatch, cells)):
        return False
    values = [float(cell.replace(",", ".")) for cell in cells]
    return any(0 < value < 1 for value in values) and max(values) <= 1


def _questions(layout: Layout, header: Header, at: Mapping[str, int], options: Options) -> list[Annotations]:
    """label_next.csv and likely_mistakes.csv. Only a column that a person filled is read."""
    roles: dict[int, Role] = {header.file: "file"}
    roles |= {at[title]: "question" for title in _QUESTION_TITLES if title in at}
    titles = [*header.titles, *[""] * (max(len(row.cells) for row in header.body) - len(header.titles))]
    ignored = columns.choose(layout.source, "ignore_columns", dict(enumerate(titles)), options.ignore_columns)
    typed = {
        position: title
        for position, title in enumerate(titles)
        if position not in (*roles, *ignored)
        and columns.words(title) not in columns.NOTE_TITLES
        and columns.filled(header.body, position)
    }
    asked = {fold(row.get(at["class"])) for row in header.body}
    of_classes = {position: title for position, title in typed.items() if fold(title) in asked}
    if of_classes:  # The person added a column for each class.
        rows = [row for row in header.body if any(map(row.get, typed))]
        layout = layout.with_roles(titles, roles | label_columns.find(layout.source, typed, rows, header.file, options))
        return [dataclasses.replace(labels.annotations(meanings.complete(layout, rows, options), rows), overrides=True)]
    # Columns with no title hold tags that spilled from the one before.
    named = [position for position, title in typed.items() if title] or list(typed)[:1]
    answers = [j for j in named if titles[j] == "answer" or columns.is_tag_title(titles[j])] or named
    if len(answers) > 1 and answers == named and not any(columns.is_tag_title(titles[j]) for j in named):
        readings = {f"ignore_columns='{titles[j]}'": "that column is not used" for j in named}
        raise two_readings(layout.source, "several columns may hold the answers", readings)
    spilled = [position for position in typed if not titles[position] and position > min(answers)]
    layout = layout.with_roles(titles, roles | dict.fromkeys([*answers, *spilled], "answer"))
    return [_answers(layout, header.body, at["class"], options)]


def _answers(layout: Layout, rows: Sequence[Row], question: int | None, options: Options) -> Annotations:
    """An answer is all of the example's tags, or yes or no about the class in the column `question`."""
    positions = [column.position for column in layout.having("answer")]
    asked = [*options.expected_classes, *(row.get(question) for row in rows)]
    typed = (separators.split(row.get(position), separators.USUAL) for row in rows for position in positions)
    class_names = {*map(fold, asked), *(fold(tag) for each in typed if len(each) > 1 for tag in each)}
    replies, lists = [], []
    for row in rows:
        cells = list(filter(None, map(row.get, positions)))
        is_reply = len(cells) == 1 and cells[0] in marks.USUAL and fold(cells[0]) not in class_names | marks.NO_TAGS
        if is_reply and row.get(question):
            replies.append((row, {row.get(question): VALUES[marks.USUAL.rules[marks.spelling(cells[0])]]}))
        elif is_reply and marks.USUAL.meaning(cells[0]) != "unknown":
            raise UserError(
                f"{layout.source}, line {row.line}: the answer {cells[0]!r} is about no class. Write tags, or none."
            )
        elif cells:
            lists.append(Row(row.line, [row.get(layout.position("file")), *cells]))
    title = layout.columns[positions[0]].name if positions else ""
    if replies and "given" in (column.name for column in layout.columns) and title not in ("answer", "present"):
        raise UserError(
            f"{layout.source}: yes and no under {title!r} may say whether the label is right, or whether the class is "
            "there. Title the column `answer`, and write yes where the class is there."
        )

    classes, values = tags.to_matrix([reply for _, reply in replies], source=layout.source, others=np.nan)
    names, lines = [row.get(layout.position("file")) for row, _ in replies], [row.line for row, _ in replies]
    found = Annotations(layout, classes, names, values, np.zeros(len(names), bool), lines, overrides=True)
    if lists:
        of_tags = layout.with_roles(["file", "tags"], {0: "file", 1: "tags"})
        of_tags = meanings.complete(of_tags, lists, dataclasses.replace(options, classes=tuple(filter(None, asked))))
        # A list of tags comes first, so that it does not undo a reply about the same example.
        found = labels.annotations(of_tags, lists).followed_by(found)
        layout = dataclasses.replace(layout, tag_separator=of_tags.tag_separator)
    return dataclasses.replace(found, layout=layout, overrides=True)


def _with_answers(layout: Layout, header: Header, at: Mapping[str, int], options: Options) -> Annotations:
    """The `answer` column of a table that has a row for each example."""
    split = at.get("split")
    rows = [row for row in header.body if row.get(at["answer"])]
    if held_out := [row.line for row in rows if row.get(split) not in ("", "train")]:
        log.warning("%s: answers change only training rows, so not those on line %s.", layout.source, some(held_out))
    layout = layout.with_roles(header.titles, {header.file: "file", at["answer"]: "answer"})
    classes = tuple(
        title.removesuffix(_RENAMED) for title in at if title not in ("split", "source", "labels", "answer")
    )
    options = dataclasses.replace(options, classes=classes)
    return _answers(layout, [row for row in rows if row.line not in held_out], None, options)


def _all_examples(layout: Layout, header: Header, at: Mapping[str, int], options: Options) -> list[Annotations]:
    """all_labels.csv. In its class columns, exactly 0 and 1 were given, and all other numbers predicted."""
    own = ("split", "source", "labels", "answer")
    numeric = [j for title, j in at.items() if title not in own and _holds_numbers(header.body, j)]
    roles: dict[int, Role] = {header.file: "file", **dict.fromkeys(numeric, "class")}
    if "split" in at:
        roles[at["split"]] = "split"
    rows = [row for row in header.body if row.get(at["source"]) != "predicted"]
    if odd := [row.line for row in rows if row.get(at["source"]) not in ("given", "completed")]:
        raise UserError(f"{layout.source}, line {some(odd)}: leave `source` as it was, and type tags under `answer`.")
    titles = [title.removesuffix(_RENAMED) for title in header.titles]
    exact = dataclasses.replace(layout.with_roles(titles, roles), marks={"1": "present", "0": "absent"})
    given = labels.annotations(exact, rows)
    for row, values in zip(rows, given.labels, strict=True):
        written = set(map(fold, separators.split(row.get(at["labels"]), ";"))) - {"none"}
        marked = {fold(name) for name, value in zip(given.classes, values, strict=True) if value == 1}
        edited = row.get(at["source"]) == "given" and {tag for tag in written if not tag.endswith("?")} != marked
        if edited and not row.get(at["answer"]) and not any(";" in name for name in given.classes):
            log.warning(
                "%s, line %d was edited, but not under `answer`. `labels` is not read.", layout.source, row.line
            )
    return [given, _with_answers(layout, header, at, options)]


def _holds_numbers(rows: Sequence[Row], position: int) -> bool:
    cells = columns.filled(rows, position)
    return bool(cells) and all(map(_NUMBER.fullmatch, cells))


def _predictions(layout: Layout, header: Header, at: Mapping[str, int], options: Options) -> list[Annotations] | None:
    """pseudo_labels.csv and the output of `predict`: a probability for each class, and then `labels`."""
    rows, tags_at = header.body, at["labels"]
    scored = {fold(title.removesuffix(_RENAMED)): j for title, j in at.items() if j < tags_at}
    if not all(_holds_numbers(rows, j) for j in scored.values()):
        return None
    written = [set(map(fold, separators.split(row.get(tags_at), ";,"))) for row in rows]
    names_its_columns = len(scored) > 1 or not scored.keys().isdisjoint(set().union(*written))
    if not names_its_columns or not any(_holds_probabilities(rows, j) for j in scored.values()):
        return None
    added = [j for title, j in at.items() if j > tags_at and (title == "answer" or columns.is_tag_title(title))]
    if added:
        return [_with_answers(layout, header, {**at, "answer": added[0]}, options)]

    def follows_scores(name: str, position: int) -> bool:
        scores = np.array([float(row.get(position).replace(",", ".") or "nan") for row in rows])
        tagged = np.array([name in each for each in written])
        return bool(scores[tagged].min(initial=1) >= scores[~tagged].max(initial=0))

    if all(each <= scored.keys() for each in written) and all(follows_scores(*each) for each in scored.items()):
        raise NothingToRead(
            f"{layout.source} holds a model's predictions, and training on them would only repeat its mistakes. Add a "
            "column `answer` with the tags of the rows that you checked; or if you checked every row, set "
            "data.label_columns=labels."
        )
    log.warning(
        "%s holds predictions whose `labels` were corrected, so every row is taken as checked. If some were not, "
        "put the tags of the checked rows in a column `answer`.",
        layout.source,
    )
    layout = layout.with_roles(header.titles, {header.file: "file", tags_at: "tags"})
    return [labels.annotations(meanings.complete(layout, rows, options), rows)]
