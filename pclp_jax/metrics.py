"""Scores for multi-label predictions, on arrays of (rows, classes): NumPy, sparse, or data frames.

A NaN target is an unknown entry, and is ignored. Scores only need to rank: their range means nothing.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_LEAST_PROBABILITY = 1e-7  # A certain and wrong entry costs a log-loss of 16, not infinity.


def average_precision(targets: ArrayLike, scores: ArrayLike) -> np.ndarray:
    """Each class's AP, (classes,), from 0 to 1, as scikit-learn defines it; NaN for a class with no positive."""
    targets, scores = _checked(targets, scores)
    return _rank(np.ascontiguousarray(targets.T), np.ascontiguousarray(scores.T)).average_precision()


def mean_average_precision(
    targets: ArrayLike, scores: ArrayLike, classes: Sequence[Any] | np.ndarray | None = None
) -> float:
    """The mean of the classes' AP, from 0 to 100. A class with no positive is left out, with a warning that names it.

    Args:
      targets: (rows, classes) of 1, 0 and NaN.
      scores: (rows, classes).
      classes: the names for that warning, such as an estimator's `classes_`. By default, the columns of `targets`.
    """
    by_class = average_precision(targets, scores)
    names = list(getattr(targets, "columns", range(len(by_class))) if classes is None else classes)
    if len(names) != len(by_class):
        raise ValueError(f"Targets have {len(by_class)} classes, and {len(names)} names were given.")
    if np.isnan(by_class).all():
        raise ValueError("No class has a positive target, so there is no average precision.")
    if missing := [str(name) for name, value in zip(names, by_class, strict=True) if np.isnan(value)]:
        warnings.warn(f"Classes with no positive are left out of the mAP: {', '.join(missing)}.", stacklevel=2)
    return 100 * float(np.nanmean(by_class))


def f1(targets: ArrayLike, predicted: ArrayLike) -> tuple[float | None, float | None]:
    """Micro and macro F1 of the tags `predicted` (1 and 0), from 0 to 100.

    Classes with no positive are left out of the macro mean.
    """
    targets, predicted = _checked(targets, predicted)
    hits = ((targets == 1) & (predicted == 1)).sum(axis=0)
    positives = (targets == 1).sum(axis=0)
    claimed = (~np.isnan(targets) & (predicted == 1)).sum(axis=0)
    micro = _ratio(200 * hits.sum(keepdims=True), (positives + claimed).sum(keepdims=True))
    by_class = _ratio(200 * hits, positives + claimed)
    return _mean(micro), _mean(by_class[positives > 0])


def exact_set_accuracy(targets: ArrayLike, predicted: ArrayLike) -> float | None:
    """The share of rows whose tags `predicted` (1 and 0) are all right, from 0 to 100.

    Only rows with no unknown target count. With none, there is no score.
    """
    targets, predicted = _checked(targets, predicted)
    return _mean(100.0 * (targets == predicted).all(axis=1)[_whole_rows(targets)])


def joint_log_loss(targets: ArrayLike, probabilities: ArrayLike, *, log_prob: ArrayLike | None = None) -> float | None:
    """The log-loss of a row's whole set of labels, in nats: the mean over the rows with no unknown target.

    Args:
      targets: (rows, classes) of 1, 0 and NaN.
      probabilities: (rows, classes), taken to be independent.
      log_prob: (rows,), what a joint model gives each row of `targets`. It takes the place of `probabilities`.
    """
    targets, probabilities = _checked(targets, probabilities)
    if log_prob is None:
        of_target = np.where(targets == 1, probabilities, 1 - probabilities)
        log_prob = np.log(np.maximum(of_target, _LEAST_PROBABILITY)).sum(axis=1)
    return _mean(-np.asarray(log_prob, np.float64)[_whole_rows(targets)])


def example_based(targets: ArrayLike, probabilities: ArrayLike) -> dict[str, Any]:
    """The five metrics of PARD's tables, from 0 to 1. Each ranks the classes within a row.

    Coverage is divided by the number of classes, and Hamming loss cuts at 0.5. Rows with no true label
    have no ranking: they are left out of the other four, and counted.
    """
    targets, probabilities = _checked(targets, probabilities)
    ranking = _rank(targets, probabilities)
    positives, known = ranking.positive.sum(axis=1), (~np.isnan(targets)).sum(axis=1)
    has_label = positives > 0
    negatives_above = ranking.rank - ranking.hits
    misordered_pairs = (ranking.positive * negatives_above).sum(axis=1)
    top_is_right = (ranking.positive & (negatives_above == 0)).any(axis=1)
    last_positive = (ranking.positive * ranking.rank).max(axis=1)
    return {
        "average_precision": _mean(ranking.average_precision()),
        "ranking_loss": _mean(_ratio(misordered_pairs, positives * (known - positives))),
        "hamming_loss": _mean(np.abs(targets - (probabilities > 0.5))),
        "one_error": _mean(~top_is_right[has_label]),
        "coverage": _mean(_ratio(last_positive - 1, known)[has_label]),
        "rows_without_label": int((~has_label).sum()),
    }


def summary(
    targets: np.ndarray,
    probabilities: np.ndarray,
    thresholds: np.ndarray,
    classes: Sequence[str],
    *,
    tags: np.ndarray | None = None,
    likeliest: np.ndarray | None = None,
    log_prob: np.ndarray | None = None,
    logits: np.ndarray | None = None,
) -> dict[str, Any]:
    """The `test` object of results.json. A score that the targets cannot support is None.

    Args:
      targets: (rows, classes) of 1, 0 and NaN.
      probabilities: (rows, classes).
      thresholds: (classes,).
      classes: the names of the classes.
      tags: (rows, classes), if they are not simply the probabilities above the thresholds.
      likeliest: (rows, classes), a joint model's likeliest sets. By default, labels are taken to be independent.
      log_prob: (rows,), the log-probability that a joint model gives each row of `targets`.
      logits: (rows, classes), ranked in place of the probabilities, which tie where they round to 0 or 1.
    """
    tags = probabilities > thresholds if tags is None else tags
    likeliest = probabilities > 0.5 if likeliest is None else likeliest
    ranked, targets = probabilities if logits is None else logits, as_floats(targets)
    by_class = 100 * average_precision(rankable(targets), ranked)
    # Where only its positives are known, a class could be predicted everywhere at no cost.
    only_positives = ~(targets == 0).any(axis=0) & (np.isnan(targets).any(axis=0) | ~(targets == 0).any())
    checked = np.where(only_positives, np.nan, targets)
    whole = targets if (targets == 0).any() else checked
    micro, macro = f1(checked, tags)
    # The same holds for the ranking within a row of which only positives are known.
    has_ranking = (targets == 0).any(axis=1) | _whole_rows(whole)
    by_row = example_based(np.where(has_ranking[:, None], targets, np.nan), ranked)
    return {
        "mAP": _mean(by_class),
        "micro_f1": micro,
        "macro_f1": macro,
        "exact_set_accuracy": exact_set_accuracy(whole, tags),
        "joint_exact_set_accuracy": exact_set_accuracy(whole, likeliest),
        "joint_log_loss": joint_log_loss(whole, probabilities, log_prob=log_prob),
        **by_row,
        "hamming_loss": _mean(np.abs(checked - (as_floats(probabilities) > 0.5))),
        "rows_without_label": int((~(targets == 1).any(axis=1)).sum()),
        "AP": {name: _mean(value) for name, value in zip(classes, by_class, strict=True)},
    }


def supported_map(targets: np.ndarray, scores: np.ndarray) -> float | None:
    """The mAP, from 0 to 100, of the classes that have both a positive and a negative; None if none has."""
    return _mean(100 * average_precision(rankable(targets), scores))


def rankable(targets: np.ndarray) -> np.ndarray:
    """The targets, with each class unknown that has no negative. Any scores would give such a class an AP of 1."""
    return np.where((targets == 0).any(axis=0), targets, np.nan)


def as_floats(values: Any) -> np.ndarray:
    """Converts an array, sparse matrix, data frame or nested lists to float64, with NaN for None and `pd.NA`."""
    array = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
    if array.dtype == object:
        # `pd.NA` is known by its type's name, since pandas need not be installed.
        array = np.frompyfunc(lambda value: np.nan if type(value).__name__ == "NAType" else value, 1, 1)(array)
    return np.asarray(array, np.float64)


class _Ranking(NamedTuple):
    """Lists sorted by falling score, each (lists, places). Ties count against a positive.

    Attributes:
      positive: whether the entry in this place is a positive.
      rank: how many known entries score at least as high.
      hits: how many positives score at least as high.
    """

    positive: np.ndarray
    rank: np.ndarray
    hits: np.ndarray

    def average_precision(self) -> np.ndarray:
        """Each list's AP: the mean over its positives of the precision at their places."""
        precisions = self.positive * self.hits / np.maximum(self.rank, 1)
        return _ratio(precisions.sum(axis=1), self.positive.sum(axis=1))


def _rank(targets: np.ndarray, scores: np.ndarray) -> _Ranking:
    """Ranks within each row."""
    order = np.argsort(-scores, axis=1)
    targets, scores = np.take_along_axis(targets, order, 1), np.take_along_axis(scores, order, 1)
    width = scores.shape[1]
    # Tied entries all get the counts of the last of them.
    ends_tie = np.ones(scores.shape, bool)
    ends_tie[:, :-1] = scores[:, 1:] != scores[:, :-1]
    ends = np.where(ends_tie, np.arange(width), width)
    next_end = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    rank = np.take_along_axis((~np.isnan(targets)).cumsum(axis=1), next_end, 1)
    hits = np.take_along_axis((targets == 1).cumsum(axis=1), next_end, 1)
    return _Ranking(targets == 1, rank, hits)


def _checked(targets: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Validates targets and scores, and returns them as float matrices. A vector is one class."""
    targets, scores = as_floats(targets), as_floats(scores)
    if targets.shape != scores.shape or targets.ndim not in (1, 2):
        raise ValueError(
            f"Targets have the shape {targets.shape} and scores {scores.shape}; both must be (rows, classes)."
        )
    known = ~np.isnan(targets)
    if not np.isin(targets[known], (0, 1)).all():
        raise ValueError("Targets must be 1, 0, or NaN for unknown.")
    if np.isnan(scores[known]).any():
        raise ValueError("Some scores are NaN.")
    return (targets, scores) if targets.ndim == 2 else (targets[:, None], scores[:, None])


def _whole_rows(targets: np.ndarray) -> np.ndarray:
    return ~np.isnan(targets).any(axis=1)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divides, and gives NaN where `bottom` is 0."""
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


def _mean(values: np.ndarray) -> float | None:
    """The mean of the values that are not NaN, or None if there are none."""
    return None if np.isnan(values).all() else float(np.nanmean(values))
