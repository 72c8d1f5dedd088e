"""Finding the columns that hold the labels in a label table: a column a class, tags, or a tag with its value."""

import collections
import contextlib
import functools
from collections.abc import Mapping, Sequence

from pclp_jax.data.schema import Role, two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import names
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns, group_columns, literals, marks, predictions, separators
from pclp_jax.readers.tables.rows import Row

_SCORE_TITLES = {"confidence", "conf", "score", "probability", "prob"}
# Beside a row's one tag, a no under such a title may mean that the tag is wrong.
_VERDICT_TITLES = {"answer", "correct", "is correct", "right", "accept", "accepted", "verdict", "truth"}


class _Profile:
    """A summary of what one column holds."""

    def __init__(self, position: int, title: str, rows: Sequence[Row], rules: marks.Marks) -> None:
        self.position, self.title, self.words = position, title, columns.words(title)
        self.cells = columns.filled(rows, position)
        marked = sum(count for cell, count in self.cells.items() if cell in rules)
        is_sex = {normalize_name(cell) for cell in self.cells} == {"f", "m"}  # Its F is not "false".
        self.holds_ids = group_columns.holds_ids(title, rows, position)
        self.only_marks = marked == self.cells.total()
        self.mostly_marks = 2 * marked >= self.cells.total() and not is_sex
        self.has_noes = any(rules.meaning(cell) == "absent" for cell in self.cells)

    @functools.cached_property
    def tags(self) -> dict[str, Sequence[str]]:
        """The tags that each cell would have."""
        return {cell: _rough_tags(cell) for cell in self.cells}

    @property
    def has_lists(self) -> bool:
        """Whether some cell holds several tags, of which one also stands alone or is in a literal."""
        alone = {normalize_name(tags[0]) for tags in self.tags.values() if len(tags) == 1}
        several = (tags for tags in self.tags.values() if len(tags) > 1)
        quoted = any(cell.startswith(("['", '["', "('", "{'", '{"choices"', '[{"')) for cell in self.cells)
        return quoted or any(normalize_name(tag) in alone for tags in several for tag in tags)

    @property
    def suggests_tags(self) -> bool:
        return columns.suggests_tags(self.title) or self.has_lists


def _rough_tags(cell: str) -> Sequence[str]:
    with contextlib.suppress(ValueError):
        if (literal := literals.parse(cell)) is not None:
            return literal
    return separators.split(cell, separators.USUAL)


def find(
    source: object, titles: Mapping[int, str], rows: Sequence[Row], file: int, options: Options
) -> dict[int, Role]:
    """Returns the roles of the columns that hold labels. `file` is the position of the one that names the examples.

    Raises:
      UserError: no column holds labels, or different ones might.
    """
    rules = marks.with_given(options.marks)
    value = columns.choose_one(source, "value_column", titles, options.value_column)
    titles = {position: title for position, title in titles.items() if position != value}
    chosen = columns.choose(source, "label_columns", titles, options.label_columns)
    profiles = [_Profile(position, titles[position], rows, rules) for position in chosen or titles]
    expected = set(map(normalize_name, options.expected_classes))
    if not chosen:
        profiles = [each for each in profiles if normalize_name(each.title) in expected or not _is_bookkeeping(each)]

    tagged = _tag_columns(source, profiles, bool(chosen))
    marked = [each for each in profiles if each not in tagged and each.mostly_marks and each.title]
    if len(tagged) == 1 and value is None and options.value_column != "none":
        others = [_Profile(j, title, rows, rules) for j, title in titles.items() if j != tagged[0].position]
        value = _value_column(source, tagged[0], others, [row.get(file) for row in rows])
    if value is not None:
        if not tagged:
            raise UserError(f"{source}: which column names the class of each value? Name it in data.label_columns.")
        return {**{each.position: "tags" for each in tagged}, value: "value"}
    if tagged and not _classes_win(source, tagged, marked, rows, rules, bool(chosen)):
        return {each.position: "tags" for each in tagged}
    if not marked:
        candidates = format_list([title for title in titles.values() if title]) or "no other column"
        raise UserError(f"{source}: which columns hold labels? Name them in data.label_columns. It has {candidates}.")
    columns.refuse_status_columns(source, [each.title for each in marked], options)
    return {each.position: "class" for each in marked}


def _is_bookkeeping(profile: _Profile) -> bool:
    if group_columns.is_id_title(profile.title) or (profile.holds_ids and profile.mostly_marks):
        return True
    if profile.words in columns.NOTE_TITLES:
        return not (profile.cells and profile.only_marks)
    if profile.words in columns.NUMBER_TITLES:
        return not (profile.only_marks and profile.cells.total() > len(profile.cells))
    if profile.cells and all(map(names.looks_like_picture, profile.cells)):
        return True
    return profile.words in columns.BOOKKEEPING_TITLES and not (profile.title and not profile.words)


def _tag_columns(source: object, profiles: Sequence[_Profile], chosen: bool) -> list[_Profile]:
    """Finds the columns of tags: by their titles, else by what they hold, else as the only one that is filled."""
    titled = [each for each in profiles if columns.is_tag_title(each.title)]
    # A lone `label` with 0, 1 and 2 numbers its classes. Among label_1 and label_2, a 2 is a slip.
    texts = [each for each in profiles if not (each.only_marks if titled == [each] else each.mostly_marks)]
    if found := [each for each in texts if each in titled or chosen]:
        # Of tag1, tag2 and tag3, which hold class numbers, one may happen to hold only 0 and 1.
        numbered = [each for each in titled if each.words[-1].isdigit()]
        return numbered if set(found) <= set(numbered) else found
    own_names = [each for each in texts if set(map(normalize_name, each.cells)) == {normalize_name(each.title)}]
    if len(own_names) > 1:
        return own_names  # Under `cat` stands cat, or nothing.
    suggestive = [each for each in texts if each.suggests_tags]
    filled = [each for each in profiles if each.cells]
    others_only_describe = bool(texts) and filled == texts and not suggestive
    if titled and (others_only_describe or (titled == profiles and not filled)):
        return titled  # A table that is still to be filled.
    if len(suggestive) > 1:
        readings = {f"label_columns='{each.title}'": f"gives {_examples(each)}" for each in suggestive}
        readings[f"label_columns='{_listed(suggestive)}'"] = "gives the tags of them all"
        raise two_readings(source, "several columns may hold the tags", readings)
    texts = [each for each in texts if not group_columns.is_owner_title(each.title)]
    beside_value = len(texts) == 1 and len(filled) == 2 and any(each.words in columns.VALUE_TITLES for each in filled)
    if len(filled) == 1 and not texts and filled[0].suggests_tags and not filled[0].only_marks:
        return filled
    return suggestive or (texts if len(filled) == 1 or beside_value else [])


def _value_column(source: object, tag: _Profile, others: Sequence[_Profile], files: Sequence[str]) -> int | None:
    """Finds the column that says whether each row's one tag is present, if the table has one."""
    if tag.words in columns.LIST_TITLES and any(len(tags) > 1 for tags in tag.tags.values()):
        return None
    rows_repeat = len(set(files)) < len(files)
    # A slip in one cell must not hide such a column: without it, each of its noes would be read as a yes.
    marked = [each for each in others if each.cells and each.mostly_marks and not _is_bookkeeping(each)]
    flags = [each for each in marked if each.only_marks] or [each for each in marked if each.has_noes]
    for each in others:
        is_titled = each.words in columns.VALUE_TITLES | _SCORE_TITLES or (each in flags and each.words == "label")
        if not (each.cells and is_titled):
            continue
        holds_values = each.only_marks or (each.has_noes and each.words not in _SCORE_TITLES)
        if holds_values and (rows_repeat or flags == [each]):
            return each.position
        scores = (score for score in map(predictions.probability, each.cells) if score is not None)
        if each.words in _SCORE_TITLES and (each.has_noes or any(score < 0.5 for score in scores)):
            readings = {
                f"value_column='{each.title}' --config.data.marks='>=0.5=present, <0.5=absent'": "a cut decides",
                f"ignore_columns='{each.title}'": "every row's tag is present",
            }
            raise two_readings(source, f"some of its tags have a low {each.title}", readings)
    if len(flags) == 1 and len(flags[0].cells) > 1 and (rows_repeat or flags[0].words in _VERDICT_TITLES):
        readings = {
            f"value_column='{flags[0].title}'": "it says whether the row's tag is present",
            f"ignore_columns='{flags[0].title}'": "every row's tag is present",
        }
        raise two_readings(source, f"it has a row for each tag, and marks in {flags[0].title}", readings)
    return None


def _classes_win(
    source: object,
    tagged: Sequence[_Profile],
    marked: Sequence[_Profile],
    rows: Sequence[Row],
    rules: marks.Marks,
    chosen: bool,
) -> bool:
    """Whether to read the columns of marks in a table that also has one of tags."""
    flags = [each for each in marked if each.cells and each.only_marks and each.words not in columns.STATUS_TITLES]
    titled = all(columns.is_tag_title(each.title) for each in tagged)
    vocabulary = {normalize_name(tag).rstrip("?") for each in tagged for tags in each.tags.values() for tag in tags}
    same_classes = any(normalize_name(each.title) in vocabulary for each in flags)
    if not flags or (len(flags) == 1 and titled and not chosen):
        return False
    if same_classes:
        line = _first_disagreement(tagged, flags, rows, rules)
        if line is None:
            return True
        cause = f"on line {line}, {_listed(tagged)} and the columns of marks disagree"
    elif not chosen and not any(each.has_lists or each.words in columns.LIST_TITLES for each in tagged):
        return True  # One word beside the classes, such as a `category`, describes the picture in another way.
    else:
        cause = "it has both a column of tags and columns of marks"
    readings = {
        f"label_columns='{_listed(tagged)}'": f"gives tags such as {_examples(tagged[0])}",
        f"label_columns='{_listed(flags)}'": "gives a class for each of these columns",
    }
    raise two_readings(source, cause, readings)


def _first_disagreement(
    tagged: Sequence[_Profile], flags: Sequence[_Profile], rows: Sequence[Row], rules: marks.Marks
) -> int | None:
    """Returns the first line on which a class is among the tags and not marked as present, or the reverse."""
    for row in rows:
        written = {normalize_name(tag) for each in tagged for tag in each.tags.get(row.get(each.position), ())}
        for flag in flags if written else ():
            if (normalize_name(flag.title) in written) != (rules.meaning(row.get(flag.position)) == "present"):
                return row.line
    return None


def _listed(profiles: Sequence[_Profile]) -> str:
    return ",".join(each.title for each in profiles)


def _examples(profile: _Profile) -> str:
    counts = collections.Counter(tag for tags in profile.tags.values() for tag in tags)
    return format_list([tag[:30] for tag, _ in counts.most_common()], 4)
