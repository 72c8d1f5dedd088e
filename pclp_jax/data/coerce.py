"""Converting labels and numbers as a Python caller holds them to the forms of `data.dataset`."""

import logging
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np
import scipy.sparse

from pclp_jax import metrics
from pclp_jax.data import tags
from pclp_jax.errors import UserError

_LISTS = (list, tuple, np.ndarray)
_SPELLED_OUT = ("0", "1", "0.0", "1.0", "nan")  # The entries of a matrix that was read as text.
_WANTED = "Labels must be (rows, classes) of 1, 0 and NaN for unknown, or a list of tags for each row"

log = logging.getLogger("pclp_jax")


def numbers(table: Any, wanted: str) -> np.ndarray:
    """Returns a float32 array, with NaN for pandas' missing values. `wanted` begins the message of a failure."""
    try:
        array = np.asarray(table)
        return np.asarray(metrics.as_floats(array) if array.dtype == object else array, np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"{wanted} ({error}).") from error


def labels(
    y: Any, classes: Sequence[Any] | None = None, partial: bool = False, unused_is_unknown: bool = False
) -> tuple[list[Any], np.ndarray]:
    """Returns the classes, and an (n, c) float32 matrix of 1, 0 and NaN for unknown.

    Args:
      y: a matrix, dense or sparse; a data frame; or for each row a list of its tags, a dict from tags to True or
        False, or None if it has no labels.
      classes: the columns that are wanted. Named columns and tags are matched to them by name, and a class that a
        data frame lacks is unknown. By default they are those of `y`, or the numbers of its columns.
      partial: whether a tag that a row's list leaves out is unknown, instead of absent.
      unused_is_unknown: whether one of `classes` that no row mentions is unknown, as with `data.classes`.
    """
    if _are_tags(y):
        return _from_tags(list(y), classes, partial, unused_is_unknown)
    matrix = _matrix(y)
    names = list(y.columns) if hasattr(y, "columns") else list(range(matrix.shape[1]))
    keys = [tags.normalize_name(str(name)) for name in names]
    if len(set(keys)) < len(names):
        raise UserError("The labels have two columns of one name.")
    if classes is None:
        return names, matrix
    position = {tags.normalize_name(str(name)): column for column, name in enumerate(classes)}
    foreign = [name for name, key in zip(names, keys, strict=True) if key not in position]
    numbering = [str(column) for column in range(len(names))]  # What columns and classes with no names are called.
    by_place = not hasattr(y, "columns") or (bool(foreign) and numbering in (keys, list(position)))
    if by_place and len(names) == len(classes):
        return list(classes), matrix
    if by_place or foreign:
        found = f"{len(names)} columns" if by_place else f"the columns {foreign[:8]}, which are not classes"
        raise UserError(f"The labels have {found}. The {len(classes)} classes are {list(map(str, classes))[:8]}.")
    arranged = np.full((len(matrix), len(classes)), np.nan, np.float32)
    arranged[:, [position[key] for key in keys]] = matrix
    return list(classes), arranged


def from_list(y: Any, matrix: np.ndarray) -> np.ndarray | None:
    """Returns `Split.from_list` for the `matrix` that `labels` made of `y`. A dict, like a matrix, states its noes."""
    if not _are_tags(y):
        return None
    return tags.from_list(matrix, np.array([not isinstance(row, Mapping) for row in y], bool)[:, None])


def _matrix(y: Any) -> np.ndarray:
    if isinstance(y, list | tuple) and any(row is None for row in y):
        unlabeled = [np.nan] * max(len(row) for row in y if isinstance(row, _LISTS))
        y = [unlabeled if row is None else row for row in y]
    matrix = numbers(y.toarray() if scipy.sparse.issparse(y) else y, _WANTED)
    if matrix.ndim != 2 or not ((matrix == 0) | (matrix == 1) | np.isnan(matrix)).all():
        raise UserError(f"{_WANTED}. It has the shape {matrix.shape} and the values {np.unique(matrix)[:6]}.")
    return matrix


def _are_tags(y: Any) -> bool:
    """Whether any row is a set, a dict or a list of words. Text such as "1" in a list is a number, not a word."""
    if not hasattr(y, "__iter__") or hasattr(y, "columns") or scipy.sparse.issparse(y):
        return False
    if getattr(y, "dtype", np.dtype(object)).kind not in "OU":
        return False
    lists = [row for row in y if isinstance(row, _LISTS)]
    has_words = any(isinstance(cell, str) and cell.lower() not in _SPELLED_OUT for row in lists for cell in row)
    return has_words or any(isinstance(row, Mapping | Set) for row in y) or not any(map(len, lists))


def _from_tags(
    rows: list[Any], classes: Sequence[Any] | None, partial: bool, unused_is_unknown: bool
) -> tuple[list[Any], np.ndarray]:
    for number, row in enumerate(rows):
        is_list_of_others = isinstance(row, _LISTS) and not all(isinstance(tag, str) for tag in row)
        if isinstance(row, str) or is_list_of_others or (isinstance(row, int | float) and not np.isnan(row)):
            raise UserError(f'{_WANTED}, such as ["cat", "dog"]. Row {number} is {row!r}.')
    named = [] if classes is None else [str(name) for name in classes]
    entries = [_entries(row, named) for row in rows]
    is_list = np.array([hasattr(row, "__iter__") and not isinstance(row, Mapping) for row in rows], bool)
    # As in a table, the list ["none"] says that the row has no tag, unless that is a class.
    word = {"none"} - set(map(tags.normalize_name, named))
    says_none = [bool(each) and set(map(tags.normalize_name, each or ())) == word for each in entries]
    has_none = is_list & np.array(says_none, bool)
    entries = [{} if none else each for each, none in zip(entries, has_none, strict=True)]
    # So does "?" say that the classes which the list leaves out are unknown.
    is_open = np.array([each is not None and each.pop("?", None) is not None for each in entries], bool)
    found, matrix = tags.to_matrix(entries, named, "Y", others=np.nan)
    is_mentioned = tags.to_matrix([dict.fromkeys(each or (), 1.0) for each in entries], found)[1] == 1
    is_absent = (has_none if partial else is_list & ~is_open)[:, None] & ~is_mentioned
    if unused_is_unknown:
        is_absent &= is_mentioned.any(axis=0)
    matrix[is_absent] = 0
    if classes is None:
        return list(found), _matrix(matrix)
    if foreign := list(found[len(named) :]):
        if partial:
            raise UserError(f"The tags {foreign[:8]} are not among the classes, {named[:8]}.")
        log.warning("These tags are not among the classes, and are left out: %s.", ", ".join(foreign[:20]))
    return list(classes), _matrix(matrix[:, : len(named)])


def _entries(row: Any, classes: Sequence[str]) -> dict[str, float] | None:
    """Returns a row's value for each tag. "dog?" is unknown, and None, NaN or pandas' NA is an unlabelled row."""
    if isinstance(row, Mapping):
        return {str(tag): np.nan if value is None else value for tag, value in row.items()}
    if not hasattr(row, "__iter__"):
        return None
    unsure = {tag for tag in map(str, row) if tag.endswith("?") and tag.rstrip("? ") and tag not in classes}
    present = {tag: 1.0 for tag in map(str, row) if tag not in unsure}
    return {tag.rstrip("? "): np.nan for tag in sorted(unsure)} | present
