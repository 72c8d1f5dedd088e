"""Joining the annotations of several label files to the examples that they name."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list
from pclp_jax.readers import assemble, vocabularies
from pclp_jax.readers.annotations import Annotations, all_classes, unnamed
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import log
from pclp_jax.readers.reader import Report


def join(
    examples: Split, index: Index, files: Sequence[Annotations], report: Report, expected: Sequence[str] = ()
) -> Dataset:
    """Labels the examples by files that are given together.

    Args:
      examples: every picture or row. One that no file names is unlabelled.
      index: the index of the examples' names.
      files: the label files, which must agree wherever two of them know an entry.
      report: takes a line for each row that names no single example, or that contradicts another.
      expected: a saved model's classes. A list of tags that never names one says that it is absent.
    """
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
        implied, in_list = vocabularies.left_out(names, file, files, by_name), file.from_list_over(names)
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
    return dataclasses.replace(dataset, schemas=tuple(file.shown() for file in files))


def lay_over(dataset: Dataset, index: Index, files: Sequence[tuple[Annotations, Report]]) -> Dataset:
    """Replaces labels of the training rows, which come first in `index`, by the entries that `files` know.

    A later file wins, and answers win over other labels. A run's copy of given labels only fills the gaps, and must
    agree with whatever no answer has settled. A class that is new is unknown in all the other rows.

    Args:
      dataset: the labels so far.
      index: the index of its rows' names.
      files: each file, with the function that takes its problems.
    """
    answered: dict[str, list[int]] = collections.defaultdict(list)  # The examples, by normalised class name.
    for file, report in sorted(files, key=lambda each: (each[0].from_run, each[0].overrides)):
        dataset = dataset.with_classes(all_classes([dataset.classes, file.classes]))
        if not file.names:
            continue
        train, given = dataset.train, file.over(dataset.classes)
        labels, is_answer = train.labels.copy(), np.zeros(train.labels.shape, bool)
        from_list, in_list = train.is_from_list, file.from_list_over(dataset.classes)
        for column, name in enumerate(dataset.classes):
            is_answer[answered[normalize_name(name)], column] = True
        groups = np.full(len(train), "", object) if train.groups is None else train.groups.astype(object)
        held_out = []
        for row, example in _matched(file, index, report):
            if example >= len(train) or (file.roles and file.roles[row] != "train"):
                held_out.append(file.names[row])
                continue
            known = ~np.isnan(given[row])
            if file.from_run:
                known &= ~is_answer[example]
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
