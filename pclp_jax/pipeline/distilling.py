"""Distils a model of pictures into a small one, and measures how far the two agree on pictures that were held out."""

import dataclasses
import functools
import logging
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from pclp_jax import metrics
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Split
from pclp_jax.encoders.base import Encoder
from pclp_jax.errors import UserError, format_list
from pclp_jax.methods import distillation
from pclp_jax.methods.distillation import StudentFeatures
from pclp_jax.model import Model
from pclp_jax.numerics.calibration import Calibration

METHOD = "distilled"
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 1000
_FEWEST_PICTURES = 20
_WEAK_F1 = 0.7  # A class whose tags agree less than this is named.

log = logging.getLogger("pclp_jax")


def distill(teacher: Model, encoder: Encoder, blocks: Iterable[Split], seed: int) -> tuple[Model, dict[str, Any]]:
    """Returns a model on the frozen `encoder` that imitates `teacher`, and a report of how well it does.

    The student has the teacher's thresholds, rules and label prior. No label of the pictures is read.
    """
    skipped: list[str] = []
    parts = [part for block in blocks if (part := _read(teacher, encoder, block, skipped))]
    if not parts:
        raise UserError("No picture of the input could be read.")
    by_teacher, features, fingerprints = zip(*parts, strict=True)
    targets = np.concatenate(by_teacher)
    is_held_out = _held_out(functools.reduce(operator.add, fingerprints).groups(), np.random.default_rng(seed))
    fit = distillation.fit(
        StudentFeatures.joined(features), targets, np.flatnonzero(~is_held_out), encoder.scaling, seed
    )

    teacher_tags = teacher.prior.tags(targets, teacher.thresholds) > 0
    is_shown = teacher_tags[~is_held_out].any(axis=0)
    if not is_shown.any():
        raise UserError("The model gives none of these pictures a tag, so there is nothing to learn. Give others.")
    if unshown := np.compress(~is_shown & (teacher.thresholds < 1), teacher.classes).tolist():
        log.warning(
            "No picture shows these classes, so the small model never gives them: %s.", format_list(unshown, 50)
        )
    ones = np.ones(len(teacher.classes))
    student = dataclasses.replace(
        teacher,  # The student keeps `seen` too: the labels that the teacher learned from have reached it.
        method=METHOD,
        encoder=encoder.for_network(fit.network),
        network=fit.network,
        variables=fit.variables,
        calibration=Calibration(ones, 0 * ones, np.where(is_shown, teacher.thresholds, 1)),
        precision_curves=None,
    )
    report = {"pictures": len(targets), "held_out": int(is_held_out.sum()), "skipped": skipped}
    agreement = _agreement(student, student.probabilities(fit.logits[is_held_out]), teacher_tags[is_held_out])
    return student, report | {"withheld": list(student.withheld), "agreement": agreement}


def _read(
    teacher: Model, encoder: Encoder, block: Split, skipped: list[str]
) -> tuple[np.ndarray, StudentFeatures, Fingerprints] | None:
    """Returns all that is needed of a block's readable pictures. Features are cached, so a second call is quick."""
    teacher.encoder.keep_features(block.inputs)
    readable = {}
    for row, result in enumerate(teacher.stream(block.inputs)):
        if isinstance(result, str):
            log.warning("%s is skipped: %s.", block.names[row], result)
            skipped.append(block.names[row])
        else:
            readable[row] = result
    if not readable:
        return None
    block = block.take(np.array(list(readable)))
    encoder.keep_features(block.inputs)  # Unlike `source`, it shows no progress bar of its own.
    return (
        np.array(list(readable.values())),
        StudentFeatures.of(encoder, encoder.source(block.inputs)),
        Fingerprints.of(block),
    )


def _held_out(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the (n,) mask of the pictures to hold out. Copies, which share a number in `groups`, stay together."""
    count = groups.max() + 1
    if count < _FEWEST_PICTURES:
        raise UserError(
            f"The input has {count} different pictures. Distilling needs {_FEWEST_PICTURES} at the very least, "
            "and does well with a few thousand."
        )
    return np.isin(groups, rng.permutation(count)[: min(round(_HELD_OUT_SHARE * count), _MOST_HELD_OUT)])


def _agreement(student: Model, probabilities: np.ndarray, teacher_tags: np.ndarray) -> dict[str, Any]:
    """Scores the student's probabilities as if the teacher's tags were the truth. Shares are in percent."""
    tags = student.prior.tags(probabilities, student.thresholds) > 0
    by_teacher, by_student, by_both = (each.sum(axis=0).tolist() for each in (teacher_tags, tags, teacher_tags & tags))
    counts = dict(zip(student.classes, zip(by_teacher, by_student, by_both, strict=True), strict=True))

    def percent(part: float, whole: float) -> float | None:
        return round(100 * part / whole, 1) if whole else None

    mean_ap = metrics.supported_map(teacher_tags.astype(float), probabilities)
    return {
        "same_tags": percent((tags == teacher_tags).all(axis=1).sum().item(), len(tags)),
        "precision": percent(sum(by_both), sum(by_student)),
        "recall": percent(sum(by_both), sum(by_teacher)),
        "mAP": mean_ap and round(mean_ap, 1),
        "weak_classes": [name for name, (old, new, both) in counts.items() if 2 * both < _WEAK_F1 * (old + new)],
        "tags": {name: dict(zip(("teacher", "student", "both"), each, strict=True)) for name, each in counts.items()},
    }
