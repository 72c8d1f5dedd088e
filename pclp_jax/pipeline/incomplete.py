"""Fits to labels that leave tags out: lists that name only some, and classes that have only yeses.

A first fit takes what is left out for absent. Its ranking survives that, so its held-out scores show how much is
missing, and where. It is the method's own if that is in closed form, and otherwise ridge regression. The method is then
fitted to the completed labels, since a tag is listed more often where it has few rivals, and a first fit learns that.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset, Split, is_labeled
from pclp_jax.data.settings import DataSettings
from pclp_jax.errors import UserError
from pclp_jax.methods import start
from pclp_jax.methods.base import FitResult, Task
from pclp_jax.numerics import omission, picked
from pclp_jax.numerics.omission import Omission

log = logging.getLogger("pclp_jax")


class Fitted(NamedTuple):
    """A method's result and its task, with the estimates of what the training and validation labels leave out."""

    task: Task
    fit: FitResult
    omission: Omission | None = None
    val_omission: Omission | None = None


class _Lists(NamedTuple):
    """The labels of the training rows, and below them the validation rows'. See `omission.estimate`."""

    labels: np.ndarray
    from_list: np.ndarray
    declared: bool


def fit(settings: Settings, task: Task, dataset: Dataset) -> Fitted:
    """Fits the method to `task` as it is, unless the labels of `dataset`, which are the task's, leave tags out."""
    method, task = settings.method, _with_stand_ins(settings, task, dataset.train)
    train = dataclasses.replace(dataset.train, labels=task.labels)
    lists = _lists_in(settings.data, [train, *([dataset.val] if task.val and dataset.val else [])])
    if lists is None:
        return Fitted(task, method.fit(task))
    count, as_absent = len(task.labels), _relabeled(task, lists.labels[: len(task.labels)])
    first = None if method.reads_candidates else method.fit(as_absent) if method.solves else start.probe(as_absent)
    keeps_positives = method.reads_positives and task.has_only_positives
    if first is None:
        if not keeps_positives:
            _refuse_if_declared(lists, task, settings)
        return Fitted(task, method.fit(task))
    found = omission.estimate(_held_out_scores(as_absent, first), *lists)
    if not found.is_clear:
        return Fitted(task, first if method.solves else method.fit(task), found.take(slice(count)))

    completed = _relabeled(task, found.truth[:count].round())
    if keeps_positives:  # The completed labels then serve only to calibrate.
        tags_per_row = float(found.truth[task.labeled].sum(axis=1).mean())
        result = method.fit(dataclasses.replace(task, tags_per_row=tags_per_row))
    else:
        log.info("The labels leave tags out, so the model is fitted to completed ones.")
        result = method.fit(completed)
    if method.solves:
        found = omission.estimate(_held_out_scores(completed, result), *lists._replace(declared=True))
    return Fitted(completed, result, found.take(slice(count)), found.take(slice(count, None)) if task.val else None)


def _with_stand_ins(settings: Settings, task: Task, train: Split) -> Task:
    """Adds noes for the classes whose answers were picked as likely yeses. See `numerics.picked`."""
    if settings.method.reads_candidates or not task.source.is_fixed:
        return task
    chosen = picked.stand_in_noes(task.source.vectors(), task.labels, task.groups_of(np.arange(len(task.labels))))
    chosen &= ~train.is_from_list.any(axis=0)
    if settings.method.needs_labels:  # With no name to say how common it is, a class of yeses alone is taken as a list.
        chosen &= (task.labels == 0).any(axis=0)
    if not chosen.any():
        return task
    return dataclasses.replace(task, labels=np.where(chosen, np.float32(0), task.labels), stand_ins=chosen)


def _lists_in(data: DataSettings, splits: Sequence[Split]) -> _Lists | None:
    """The labels as lists that may leave tags out; None if each 0 is a person's no and each yes has a no beside it."""
    tag_lists = data.tag_lists
    labels = np.vstack([split.labels for split in splits])
    from_list = np.vstack([split.is_from_list for split in splits])
    if tag_lists == "complete" or (tag_lists == "auto" and data.blank_cells == "negative"):
        from_list[:] = False
    unanswered = _unlabeled_of_positive_only_classes(labels)
    if unanswered.any():
        from_list |= unanswered | (unanswered.any(axis=0) & (labels == 1))
        return _Lists(np.where(unanswered, np.float32(0), labels), from_list, declared=True)
    if (from_list & (labels == 0))[: len(splits[0])].any() and (from_list & (labels == 1)).any():
        return _Lists(labels, from_list, declared=tag_lists == "incomplete")
    return None


def _unlabeled_of_positive_only_classes(labels: np.ndarray) -> np.ndarray:
    """Marks the unknown entries that must serve as a class's negatives, since nobody has said no to that class.

    Those of unlabelled rows count only where the yeses were picked from among such rows. If they all stand in rows
    that have a no for another class, somebody went through those rows, and never saw the rest.
    """
    yes, has_no = labels == 1, labels == 0
    only_yeses = yes.any(axis=0) & ~has_no.any(axis=0)
    was_picked = yes[~has_no.any(axis=1)].any(axis=0)
    return np.isnan(labels) & only_yeses & (is_labeled(labels)[:, None] | was_picked)


def _relabeled(task: Task, labels: np.ndarray) -> Task:
    return dataclasses.replace(task, labels=labels.astype(np.float32))


def _held_out_scores(task: Task, fit: FitResult) -> np.ndarray:
    """The held-out scores of the training and validation rows, standardised by class."""
    assert fit.held_out is not None
    scores = np.zeros(task.labels.shape, np.float32)
    scores[task.labeled] = fit.held_out
    usual = fit.held_out if fit.scores is None else fit.scores
    scores = np.vstack([scores, task.score_val(fit.network, fit.variables)])
    return (scores - usual.mean(axis=0)) / np.maximum(usual.std(axis=0), 1e-6)


def _refuse_if_declared(lists: _Lists, task: Task, settings: Settings) -> None:
    """Refuses lists that are known to leave tags out, where the method cannot allow for that."""
    if task.has_only_positives:
        cause = "The labels hold only positives and unknowns"
    elif lists.declared and settings.data.tag_lists == "incomplete":
        cause = "data.tag_lists says that the lists leave tags out"
    else:
        return
    raise UserError(
        f"{cause}, which {settings.method_name} cannot allow for with these settings. Use the config fast or tagger. "
        "Or set data.unknown_as_absent=True and data.tag_lists=complete, to train as if whatever is not named were "
        "absent."
    )
