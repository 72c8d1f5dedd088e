"""The label of a class in a file of tag lists, where only another of the label files names that class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import log
from pclp_jax.readers.tables import late_tags

_ROUND_WORDS = {"round", "batch", "new", "more", "later", "extra", "added", "next", "second", "third"}
# Files that are numbered by these were made side by side.
_PEER_WORDS = {"annotator", "ann", "rater", "worker", "labeler", "labeller", "coder", "expert", "part", "shard", "fold"}


def left_out(
    classes: Sequence[str], file: Annotations, files: Sequence[Annotations], roles: Sequence[str]
) -> np.ndarray:
    """Whether each class is one that `file` never names although it could have, and so is absent from its lists.

    It could not if the class is first used in a later round, or is too common elsewhere to be missing by chance.
    Files with no class in common are about different things, and each says nothing of the other's classes.

    Args:
      classes: the classes of all the files, and perhaps more.
      file: one of `files`, which are given together.
      roles: the split that each of them is named for.
    """
    own = set(map(normalize_name, file.classes))
    place = next(number for number, other in enumerate(files) if other is file)
    others = {number: set(map(normalize_name, other.classes)) for number, other in enumerate(files) if number != place}
    if not file.exhaustive.any() or (own and others and all(map(own.isdisjoint, others.values()))):
        return np.zeros(len(classes), bool)

    def could_have_used(name: str, number: int) -> bool:
        other = files[number]
        if other.from_run:
            return False
        if roles[number] != roles[place] or _follows(files, place, number):
            return True
        return not _follows(files, number, place) and not _is_missed(name, file, other, len(classes))

    unknown = [
        name
        for name in classes
        if (users := [number for number, named in others.items() if normalize_name(name) in named])
        and normalize_name(name) not in own
        and not any(could_have_used(name, number) for number in users)
    ]
    if unknown:
        log.info(
            "%s was made without these tags, so they are unknown there: %s.", file.schema.source, format_list(unknown)
        )
    return np.array([normalize_name(name) not in own and name not in unknown for name in classes], bool)


def _follows(files: Sequence[Annotations], later: int, earlier: int) -> bool:
    """Whether, by their names, the one file is a later round than the other."""
    sources = [normalize_name(files[number].schema.source) for number in (later, earlier)]
    if sources[0] == sources[1]:
        return False
    words = [set(re.findall(r"[^\W\d_]+", " ".join(Path(source).parts[-2:]))) for source in sources]
    if _PEER_WORDS & words[0] & words[1] and not _ROUND_WORDS & words[0]:
        return False
    if re.sub(r"\d+", "", sources[0]) == re.sub(r"\d+", "", sources[1]):  # A pattern lists round10 before round2.
        numbers = [list(map(int, re.findall(r"\d+", source))) for source in sources]
        return numbers[0] > numbers[1]
    is_round = [
        bool(_ROUND_WORDS & (words[side] - words[1 - side]) or re.search(r"\d", Path(sources[side]).stem))
        for side in (0, 1)
    ]
    return is_round[0] and (later > earlier or not is_round[1])


def _is_missed(name: str, file: Annotations, other: Annotations, tried: int) -> bool:
    """Whether chance cannot explain that only `other` has the class."""
    column = other.labels[:, list(map(normalize_name, other.classes)).index(normalize_name(name))]
    positives, rows = int((column == 1).sum()), int(is_labeled(other.labels).sum())
    return late_tags.are_bunched(positives, rows, rows + int(file.exhaustive.sum()), tried)
