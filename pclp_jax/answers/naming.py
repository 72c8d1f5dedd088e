"""Tags and their names. The user's table and rules go on using a name after its tag is renamed, merged or removed."""

import collections
from collections.abc import Sequence
from typing import Literal, NamedTuple

from pclp_jax.data.tags import normalize_name

MergeRule = Literal["same", "either", "yeses"]
"""How two tags become one. `snapshot.merged` says what each rule does."""


class Tag(NamedTuple):
    """A row of `tags` in schema.sql. `removed_by` and `merged_into` are None again once that action is undone."""

    id: int
    name: str
    description: str = ""
    former_names: tuple[str, ...] = ()
    table_names: tuple[str, ...] = ()
    table_description: str | None = None
    removed_by: int | None = None
    merged_into: int | None = None
    merge_rule: MergeRule | None = None

    @property
    def names(self) -> set[str]:
        """Every name that the tag has had, normalised."""
        return set(map(normalize_name, (self.name, *self.former_names)))


def next_id(tags: Sequence[Tag]) -> int:
    """Returns the id for a new tag."""
    return 1 + max((tag.id for tag in tags), default=0)


def heir(tag: Tag, tags: Sequence[Tag]) -> Tag | None:
    """Returns the tag in use that has this one's labels, through any merges, or None if they were removed."""
    while tag.merged_into is not None:
        tag = next(other for other in tags if other.id == tag.merged_into)
    return tag if tag.removed_by is None else None


def former_names(tags: Sequence[Tag]) -> dict[str, str | None]:
    """Maps each normalised name that no tag in use has now to today's name for the same thing, or else to None."""
    by_id, found = {tag.id: tag for tag in tags}, dict[str, str | None]()
    for tag in tags:
        same = tag
        while same.merged_into is not None and same.merge_rule == "same":
            same = by_id[same.merged_into]
        for name in tag.names:
            found[name] = found.get(name) or (same.name if same.removed_by is None else None)
    in_use = {normalize_name(tag.name) for tag in tags if tag.removed_by is None}
    return {name: now for name, now in found.items() if name not in in_use}


def bind(tags: Sequence[Tag], classes: Sequence[str], descriptions: Sequence[str] = ()) -> tuple[list[Tag], list[int]]:
    """Finds the tag that each class of the user's table or data.classes stands for.

    Returns:
      The tags as they are with that table, followed by new ones for the classes that had none; and for each class
      the position of its tag among those.
    """
    updated, positions, holders = list(tags), [], collections.defaultdict(list)
    for place, tag in enumerate(tags):
        for name in tag.names:
            holders[name].append(place)
    for name, description in zip(classes, descriptions or [""] * len(classes), strict=True):
        if candidates := holders[normalize_name(name)]:
            position = _position(normalize_name(name), candidates, tags, classes)
        else:
            position = len(updated)
            updated.append(Tag(next_id(updated), name))
        tag = updated[position]
        if description and description != tag.table_description:
            # Where it is not known what the file said before, a description on the page may be the newer one.
            is_newer = tag.table_description is not None or not tag.description
            newest = description if is_newer else tag.description
            updated[position] = tag._replace(description=newest, table_description=description)
        positions.append(position)
    if classes:
        in_table = collections.defaultdict(list)
        for name, position in zip(classes, positions, strict=True):
            in_table[position].append(normalize_name(name))
        updated = [tag._replace(table_names=tuple(in_table[position])) for position, tag in enumerate(updated)]
    return updated, positions


def _position(name: str, holders: Sequence[int], tags: Sequence[Tag], classes: Sequence[str]) -> int:
    """Chooses among the tags that have had a name. One keeps its column although another has since taken the name."""

    def claim(position: int) -> tuple[bool, ...]:
        tag, now = tags[position], normalize_name(tags[position].name)
        # A table that has taken up the tag's new name, as an export does, means another tag by the old one.
        known_before = {normalize_name(each) for other in tags for each in other.table_names}
        is_superseded = now != name and now in set(map(normalize_name, classes)) - known_before
        had_column = name in map(normalize_name, tag.table_names) and not is_superseded
        return heir(tag, tags) is not None, had_column, now == name, tag.removed_by is None

    return max(holders, key=claim) if len(holders) > 1 else holders[0]
