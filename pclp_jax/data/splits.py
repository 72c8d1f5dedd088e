"""Dividing a data set into the rows that a run trains on, validates on and is scored on."""

import dataclasses
import logging

import numpy as np

from pclp_jax.data import copies, papers, protocols, scenes, stratify
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset, Split, hide_labels
from pclp_jax.data.schema import two_readings
from pclp_jax.data.settings import DataSettings
from pclp_jax.errors import UserError, format_list

log = logging.getLogger("pclp_jax")


def divide(dataset: Dataset, data: DataSettings, seed: int, as_released: bool = False) -> Dataset:
    """Sets test and validation rows aside and hides labels, as `data` asks.

    `as_released` divides row by row at random, for a stored run whose checkpoints were trained so.
    """
    dataset = _without_empty(dataset)
    train, val, test = dataset.train, dataset.val, dataset.test
    set_aside = hold_out_at_random if as_released else hold_out
    fraction = data.labeled_fraction if as_released else _labeled_fraction(dataset, data)
    if not as_released:
        _ask_about_ids(dataset, data)
    if data.tag_lists == "incomplete" and train.from_list is None and (train.labels == 0).any(axis=0).all():
        raise UserError(
            "data.tag_lists=incomplete, but these labels hold no lists of tags: each 0 in them is a no. Give each "
            "example's tags as a list, or leave a label blank or NaN where nobody has said no."
        )
    if test is None and data.test_fraction:
        train, test = set_aside(train, data.test_fraction, seed)
    if fraction < 1 and train.labeled.any():
        train = hide_labels(train, fraction, seed)
    if fraction == 0:
        val = None  # Its labels would calibrate a model that is said to have seen none.
    train, val = protocols.apply(train, data, seed), val and protocols.apply(val, data, seed)
    if data.unknown_as_absent:
        train, val = _unknown_as_absent(train), val and _unknown_as_absent(val)
    if val is None and data.val_fraction:
        train, val = set_aside(train, data.val_fraction, seed)
    elif val and not as_released:
        val = _without_copies(val, train)
    if data.clean_val:
        if val is None or val.truth is None:
            raise UserError("data.clean_val needs a file with both candidates and true labels, and data.val_fraction.")
        val = dataclasses.replace(val, labels=val.truth)
    return dataclasses.replace(dataset, train=train, val=_labeled_part(val), test=_labeled_part(test))


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split | None]:
    """Splits off a stratified `fraction` of the labelled rows, with copies and groups whole: (rest, held or None)."""
    labeled, groups = split.labeled, copies.groups_of_labeled(split)
    count = int(fraction * labeled.sum())
    if count == 0:
        return split, None
    rows = np.flatnonzero(labeled)
    numbers, their_groups = np.unique(groups[rows], return_inverse=True)
    if len(numbers) < 2:
        raise UserError("The labelled rows are all copies of one row, or of one group, so none can be set aside.")
    shares = np.array([len(rows) - count, count]) / len(rows)
    parts = stratify.partition(split.labels[rows], their_groups, shares, np.random.default_rng([seed, len(rows)]))
    if not parts.any():  # Every group is larger than the share, so the smallest serves.
        parts = their_groups == np.bincount(their_groups).argmin()
    held = np.isin(groups, groups[rows[parts == 1]])
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def hold_out_at_random(split: Split, fraction: float, seed: int) -> tuple[Split, Split | None]:
    """Splits off random labelled rows, with no regard to classes, copies or groups, as in PARD's protocol."""
    rows = np.flatnonzero(split.labeled)
    held = np.sort(np.random.default_rng([seed, len(rows)]).permutation(rows)[: int(fraction * len(rows))])
    return split.take(np.setdiff1d(np.arange(len(split)), held)), split.take(held)


def _without_empty(dataset: Dataset) -> Dataset:
    """Leaves out the training and validation examples that hold nothing. Test rows stay, as new input has them too."""
    kept, empty, labeled = {}, list[tuple[str, str]](), 0
    for role, split in (("train", dataset.train), ("val", dataset.val)):
        if split and (is_empty := split.inputs.is_empty).any():
            kept[role] = split.take(np.flatnonzero(~is_empty))
            empty += [(split.names[row], role) for row in np.flatnonzero(is_empty).tolist()]
            labeled += int(split.labeled[is_empty].sum())
    kind = dataset.train.inputs.kind
    if dataset.test and (count := dataset.test.inputs.is_empty.sum()):
        log.warning("Empty %s among the test rows get no tags, and are scored so. The data has %d.", kind, count)
    if not empty:
        return dataset
    train = kept.get("train", dataset.train)
    if not train:
        raise UserError(f"All {len(dataset.train)} training {kind} are empty, so there is nothing to learn from.")
    log.warning(
        "Empty %s are not learned from, and get no tags. The data has %d, %d of them labelled: %s.",
        *(kind, len(empty), labeled, format_list([name for name, _ in empty], 4)),
    )
    return dataclasses.replace(dataset, train=train, val=kept.get("val", dataset.val) or None, empty=tuple(empty))


def _labeled_fraction(dataset: Dataset, data: DataSettings) -> float:
    """Returns the share of labels to keep. A shipped config's own share is meant for its own data."""
    is_shipped = data.labeled_fraction == data.papers_fraction < 1
    if not is_shipped or data.path in scenes.KINDS or papers.is_papers_data(dataset.classes, dataset.train.names):
        return float(data.labeled_fraction)
    log.info("This is not one of the papers' data sets, so all its labels are used. data.labeled_fraction hides some.")
    return 1.0


def _ask_about_ids(dataset: Dataset, data: DataSettings) -> None:
    """Makes the user say whether a column of repeated ids ties rows together, before that decides any split."""
    ids = dataset.columns_for("id")
    if not ids or data.group_column:
        return
    will_divide = (data.test_fraction and not dataset.test) or (data.val_fraction and not dataset.val)
    groups = [part.groups for part in (dataset.train, dataset.val, dataset.test) if part and part.groups is not None]
    in_each_split = [name for each in groups for name in set(each.tolist()) - {""}]
    if will_divide or len(set(in_each_split)) < len(in_each_split):
        readings = {f"group_column={name!r}": f"rows with one {name} stay on one side of every split" for name in ids}
        readings["group_column=none"] = "they are unrelated, and may be divided"
        cause = (
            f"rows share values of {format_list(ids)}, and a score is too high if related rows lie on both sides "
            "of a split"
        )
        raise two_readings(data.labels or data.path, cause, readings)


def _without_copies(val: Split, train: Split) -> Split:
    """Drops validation rows that repeat labelled training rows, which would reward what was memorised."""
    learned = Fingerprints.of(train.take(np.flatnonzero(train.labeled)))
    val = val.take(np.flatnonzero(val.labeled))
    is_copy = learned.contain(val)
    if is_copy.any():
        names = format_list(val.take(np.flatnonzero(is_copy)).names, 4)
        message = "%d validation rows are copies of training rows or share their groups, and are not used: %s."
        log.info(message, is_copy.sum(), names)
    return val.take(np.flatnonzero(~is_copy))


def _unknown_as_absent(split: Split) -> Split:
    labels = np.where(split.labeled[:, None], np.nan_to_num(split.labels), split.labels)
    return dataclasses.replace(split, labels=labels)


def _labeled_part(split: Split | None) -> Split | None:
    return split.take(np.flatnonzero(split.labeled)) if split and split.labeled.any() else None
