"""Joining the annotations of several label files to the examples that they name."""

import collections
import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import Dataset, Split, is_labeled
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list
from pclp_jax.readers import assemble
from pclp_jax.readers.annotations import Annotations, all_classes, unnamed
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import ReadingContext, Report, WithAnswers
from pclp_jax.readers.tables import late_tags

_ROUND_WORDS = {"round", "batch", "new", "more", "later", "extra", "added", "next", "second", "third"}
# Files that are numbered by these were made side by side.
_PEER_WORDS = {"annotator", "ann", "rater", "worker", "labeler", "labeller", "coder", "expert", "part", "shard", "fold"}


def join(examples: Split, source: ReadingContext, files: Sequence[Annotations]) -> WithAnswers:
    """Labels the examples by files that are given together, and sets aside those that hold a person's answers.

    Args:
      examples: every picture or row. One that no file names is unlabelled.
      source: the context that has their index. A row that names no single example, or that contradicts another, is
        reported. A list of tags that never names one of a saved model's classes says that it is absent.
      files: the label files, which must agree wherever two of them know an entry.
    """
    index, report, expected = source.index, source.report, source.options.classes
    answers, files = [file for file in files if file.overrides], [file for file in files if not file.overrides]
    names = all_classes([file.classes for file in files])
    if any(file.exhaustive.any() for file in files) and not unnamed(expected, *files).all():
        names = all_classes([names, expected])
    limits.check_labels("The data", len(examples), len(names))
    labels = np.full((len(examples), len(names)), np.nan, np.float32)
    roles, implied_absent = np.full(len(examples), "train"), np.zeros(labels.shape, bool)
    first_named: dict[int, tuple[Annotations, int]] = {}
    groups = np.full(len(examples), "", object) if examples.groups is None else examples.groups.astype(object)
    from_list, is_stated = np.zeros((2, *labels.shape), bool)
    contradicted = set()
    by_name = _roles_by_name(files)
    for file, file_role in zip(files, by_name, strict=True):
        given = tags.in_order(file.labels, file.classes, names)
        implied, in_list = _left_out(names, file, files, by_name), file.from_list_over(names)
        for row, example in _matched(file, index, report):
            role = file.roles[row] if file.roles else file_role
            disagrees = roles[example] != role or (np.abs(labels[example] - given[row]) == 1).any()
            if example in first_named and disagrees:
                report(f"{_places(*first_named[example], file, row)} disagree about {index.names[example]}")
                contradicted.add(example)
            first_named.setdefault(example, (file, row))
            labels[example], roles[example] = np.fmax(labels[example], given[row]), role
            implied_absent[example] |= implied & file.exhaustive[row]
            from_list[example] |= in_list[row]
            is_stated[example] |= ~in_list[row] & (given[row] == 0)
            if file.groups and file.groups[row]:
                groups[example] = file.groups[row]
    labels[implied_absent & np.isnan(labels)] = 0

    examples = _relabeled(examples, labels, from_list & ~is_stated, groups)
    if "val" in by_name or any(file.roles and not file.schema.columns for file in files):
        roles = assemble.val_as_test(examples, roles)
    listed_first = [*first_named] if len(files) == 1 and files[0].sets_order else []
    order = np.array(
        [at for at in dict.fromkeys([*listed_first, *range(len(examples))]) if at not in contradicted], int
    )
    dataset = assemble.by_role(names, examples.take(order), roles[order])
    return WithAnswers(dataclasses.replace(dataset, schemas=tuple(file.shown() for file in files)), answers)


def lay_over(dataset: Dataset, index: Index, files: Sequence[tuple[Annotations, Report]]) -> Dataset:
    """Replaces labels of the training rows, which come first in `index`, by the entries that `files` know.

    A later file wins, and answers win over other labels. A run's copy of given labels only fills the gaps, and must
    agree with whatever no answer has settled. A class that is new is unknown in all the other rows. Each file
    comes with the function that takes its problems.
    """
    answered: dict[str, list[int]] = collections.defaultdict(list)  # The examples, by normalised class name.
    for file, report in sorted(files, key=lambda each: (each[0].from_run, each[0].overrides)):
        dataset = dataset.with_classes(all_classes([dataset.classes, file.classes]))
        if not file.names:
            continue
        train, given = dataset.train, file.over(dataset.classes)
        labels, is_answer = train.labels.copy(), np.zeros(train.labels.shape, bool)
        from_list, in_list = train.is_from_list, file.from_list_over(dataset.classes)
        is_said = ~np.isnan(given)
        if file.withdrawn is not None:
            is_said |= tags.in_order(file.withdrawn, file.classes, dataset.classes) == 1
        for column, name in enumerate(dataset.classes):
            is_answer[answered[normalize_name(name)], column] = True
        groups = np.full(len(train), "", object) if train.groups is None else train.groups.astype(object)
        held_out = []
        for row, example in _matched(file, index, report):
            if example >= len(train) or (file.roles and file.roles[row] != "train"):
                held_out.append(file.names[row])
                continue
            known = is_said[row]
            if file.from_run:
                known = known & ~is_answer[example]
                if (np.abs(labels[example] - given[row])[known] == 1).any():
                    report(f"{file.place(row)} was written with other labels for {index.names[example]}")
                    continue
            elif file.overrides:
                is_answer[example] |= known
            # A tag that is confirmed was still named by its list. A run's copy of a label says nothing new of it.
            is_repeat = (labels[example] == given[row]) & (file.from_run | (given[row] == 1))
            np.copyto(from_list[example], in_list[row], where=known & ~is_repeat)
            labels[example, known] = given[row, known]
            if file.groups and file.groups[row]:
                groups[example] = file.groups[row]
        answered |= {
            normalize_name(name): np.flatnonzero(is_answer[:, j]).tolist() for j, name in enumerate(dataset.classes)
        }
        if held_out and not file.from_run:
            log.warning("%s changes only training rows, so not %s.", file.schema.source, format_list(held_out, 3))
        train = _relabeled(train, labels, from_list, groups)
        dataset = dataclasses.replace(dataset, train=train, schemas=(*dataset.schemas, file.shown()))
    return dataset


def _relabeled(rows: Split, labels: np.ndarray, from_list: np.ndarray, groups: np.ndarray) -> Split:
    from_list = from_list & ~np.isnan(labels)
    return dataclasses.replace(
        rows,
        labels=labels,
        from_list=from_list if from_list.any() else None,
        groups=groups.astype(str) if any(groups) else None,
    )


def _roles_by_name(files: Sequence[Annotations]) -> list[str]:
    """Returns each file's split. Files that come together may be named for it, or lie in folders that are."""
    paths = [Path(file.schema.source) for file in files]
    lie_apart = len({path.parent for path in paths}) > 1
    by_folder = [assemble.role_in(path.parent.name) if lie_apart else None for path in paths]
    roles = [assemble.role_in(path.name) or role or "train" for path, role in zip(paths, by_folder, strict=True)]
    return roles if "train" in roles else ["train"] * len(files)


def _matched(file: Annotations, index: Index, report: Report) -> Iterator[tuple[int, int]]:
    """Yields the number of each row that names exactly one example, with that of the example."""
    source = Path(file.schema.source)
    home, elsewhere = index.home_of(source), []
    names_folders = not any(index.knows(name, home) for name in file.names)
    for row, name in enumerate(file.names):
        if index.leaves_out(name, home):
            continue
        if names_folders and (inside := index.in_folder(name)):
            yield from ((row, example) for example in inside)
            continue
        found = index.find(name, home)
        if fault := index.fault(name, found, source):
            report(f"{file.place(row)}: {fault}")
            continue
        # Folders that fit are evidence enough, whatever stands before them. /data/ is Label Studio's own.
        is_doubtful = ".." in name or not ("/" in index.names[found[0]] or name.startswith("/data/"))
        if is_doubtful and index.leads_elsewhere(name, found[0]):
            elsewhere.append(f"{name} for {index.names[found[0]]}")
        yield row, found[0]
    if elsewhere:
        log.warning(
            "%s: %d names lead to other folders, and are taken for pictures in %s: %s.",
            *(source, len(elsewhere), index.folder, format_list(elsewhere, 3)),
        )


def _places(first: Annotations, first_row: int, second: Annotations, second_row: int) -> str:
    if first is not second:
        return f"{first.place(first_row)} and {second.place(second_row)}"
    if not first.lines:
        return f"{first.schema.source}: two entries"
    return f"{first.schema.source}, lines {first.lines[first_row]} and {first.lines[second_row]}"


def _left_out(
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
