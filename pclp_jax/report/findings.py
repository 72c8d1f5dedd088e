"""What a finished run has to show, and the rows that deserve a person's look."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.data.dataset import Split, at_means

FEW_POSITIVES = 10


@dataclasses.dataclass(frozen=True)
class Findings:
    """Attributes:
    probabilities: the model's, for every training row.
    held_out: for the labelled rows, the probabilities of fits that did not see them.
    cleaned, details: as in `Fit`.
    """

    classes: Sequence[str]
    train: Split
    probabilities: np.ndarray
    thresholds: np.ndarray
    held_out: np.ndarray | None
    cleaned: np.ndarray | None
    details: Mapping[str, np.ndarray]
    curves: Sequence[Mapping[str, Any]]
    results: Mapping[str, Any]


class Entry(NamedTuple):
    row: int
    column: int
    probability: float


def likely_mistakes(findings: Findings, most: int = 1000) -> list[Entry]:
    """Given labels that are more likely wrong than right, the likeliest first."""
    rows = np.flatnonzero(findings.train.labeled)
    if findings.cleaned is not None:
        probabilities = findings.cleaned[rows]
    else:
        probabilities = findings.probabilities[rows] if findings.held_out is None else findings.held_out
    doubt = np.nan_to_num(np.abs(findings.train.labels[rows] - probabilities))
    places = np.argwhere(doubt > 0.5)
    places = places[np.argsort(-doubt[tuple(places.T)], kind="stable")[:most]]
    return [Entry(int(rows[i]), int(j), float(probabilities[i, j])) for i, j in places]


def label_next(findings: Findings, most: int = 200) -> list[Entry]:
    """Unlabelled rows that the model is least sure of. Classes take turns, those with the fewest labels first."""
    rows = np.flatnonzero(~findings.train.labeled)
    positives = (findings.train.labels == 1).sum(axis=0)
    nearest = np.argsort(np.abs(findings.probabilities[rows] - 0.5), axis=0, kind="stable")[:most]
    chosen: dict[int, Entry] = {}
    for turn in nearest:
        for j in np.argsort(positives, kind="stable"):
            if positives[j] and len(chosen) < most:
                row = int(rows[turn[j]])
                chosen.setdefault(row, Entry(row, int(j), float(findings.probabilities[row, j])))
    return list(chosen.values())


def surest(findings: Findings, column: int, most: int) -> list[Entry]:
    rows = np.flatnonzero(~findings.train.labeled & (findings.probabilities[:, column] > findings.thresholds[column]))
    rows = rows[np.argsort(-findings.probabilities[rows, column], kind="stable")[:most]]
    return [Entry(int(row), column, float(findings.probabilities[row, column])) for row in rows]


def correlation(flags: np.ndarray) -> np.ndarray:
    """Between columns of 0 and 1; 0 for a constant column. An unknown entry stands at its column's mean."""
    centred = at_means(flags).astype(float)
    centred -= centred.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-12
    return np.asarray(centred.T @ centred)


def co_occurrence(findings: Findings, columns: np.ndarray) -> dict[str, np.ndarray]:
    """Figure 2 of the PCLP paper. The prior's samples are cut so that each class keeps its labelled frequency."""
    labeled = findings.train.labeled
    given = findings.train.labels[labeled][:, columns]
    predicted = findings.probabilities[:, columns] > findings.thresholds[columns]
    flags = {"Labelled": given, "Predicted": predicted[~labeled] if (~labeled).sum() > 20 else predicted}
    if "prior_samples" in findings.details:
        samples = findings.details["prior_samples"][:, columns]
        flags["Prior"] = np.argsort(np.argsort(-samples, axis=0), axis=0) < (given == 1).mean(axis=0) * len(samples)
    return {title: correlation(values.astype(float)) for title, values in flags.items()}
