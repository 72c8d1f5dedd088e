"""The tables that a run leaves in its workdir. One that a person has typed into is kept before it is written anew."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.data import provenance
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.model import Model
from pclp_jax.outputs import predictions, tables
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.outputs.written import Written
from pclp_jax.report.findings import Findings

_CLEANED_FROM = 0.5  # A candidate is kept if it is more likely true than false.
_NO_TAGS = "none"  # As the readers spell it; an empty cell could mean unlabelled.


def write(folder: Path, model: Model, dataset: Dataset, findings: Findings) -> None:
    """Writes every table that applies to the run, and takes away those of an earlier round that no longer do."""
    train, probabilities, key = dataset.train, findings.probabilities, predictions.name_column(model)
    names, classes, labeled = train.names, model.classes, train.labeled
    partly = np.flatnonzero(labeled & np.isnan(train.labels).any(axis=1))
    if len(partly) and findings.held_out is not None:
        # A fit is drawn towards its own rows' labels, and towards the class frequencies where they have none.
        probabilities = probabilities.copy()
        probabilities[labeled] = findings.held_out

    with _replacing(folder / "all_labels.csv") as path:
        tables.write(path, predictions.header_of_all(classes, [key, "split"]), _all_rows(model, dataset, probabilities))
    with _replacing(folder / "pseudo_labels.csv") as path:
        unlabeled = np.flatnonzero(~labeled)
        predictions.write(path, model, predictions.tag_rows(model, train, probabilities, unlabeled, use_given=False))
    with _replacing(folder / "completed_labels.csv", wanted=len(partly) > 0) as path:
        if len(partly):
            predictions.write(path, model, predictions.tag_rows(model, train, probabilities, partly, use_given=True))
    with _replacing(folder / "cleaned_labels.csv", wanted=findings.cleaned is not None) as path:
        if findings.cleaned is not None:
            predictions.write(path, model, _cleaned_rows(model, train, findings.cleaned))
    with _replacing(folder / "label_next.csv") as path:
        asked = ([names[row], classes[j], p, None] for row, j, p in findings.label_next)
        tables.write(path, [key, "class", "probability", "answer"], asked)
    with _replacing(folder / "likely_mistakes.csv") as path:
        doubted = ([names[row], classes[j], int(train.labels[row, j]), p, None] for row, j, p in findings.mistakes)
        tables.write(path, [key, "class", "given", "probability", "answer"], doubted)
    with _replacing(folder / "rule_breaches.csv", wanted=bool(findings.breaches)) as path:
        if findings.breaches:
            tables.write(path, [key, "rule"], ([each.name, each.rule] for each in findings.breaches))


@contextlib.contextmanager
def _replacing(path: Path, wanted: bool = True) -> Iterator[Path]:
    record = Written(path.parent)
    record.keep_edited(path)
    yield path
    if wanted:
        record.note(path)
    else:
        path.unlink(missing_ok=True)


def _cleaned_rows(model: Model, train: Split, cleaned: np.ndarray) -> Iterator[Tagged]:
    prior = model.prior
    for row in np.flatnonzero(train.labeled).tolist():
        beliefs = prior.condition(cleaned[row, None])
        kept, candidates = prior.tags(beliefs, _CLEANED_FROM)[0], train.labels[row]
        written = np.where((candidates == 0) & (beliefs[0] == 0), 0, predictions.uncertain(beliefs[0]))
        yield predictions.example(model.classes, train.names[row], written, kept, candidates)


def _all_rows(model: Model, dataset: Dataset, probabilities: np.ndarray) -> Iterator[Sequence[Any]]:
    """In the class columns a given label is exactly 0 or 1, and a prediction never is."""
    train = dataset.train
    unknown = np.isnan(train.labels)
    as_given = ~unknown.any(axis=1) & ~model.prior.rules.broken(train.labels)  # The rules overrule some of the others.
    sources = np.select([as_given, unknown.all(axis=1)], ["given", "predicted"], "completed").tolist()
    tagged = predictions.tag_rows(model, train, probabilities, np.arange(len(train)), use_given=True)
    for source, each in zip(sources, tagged, strict=True):
        yield [each.name, "train", source, each.tags or _NO_TAGS, None, each.probabilities, each.as_written]
    for role, split in (("val", dataset.val), ("test", dataset.test)):
        for name, labels in zip(split.names, split.labels, strict=True) if split else ():
            tags = [model.classes[j] + ("" if labels[j] == 1 else "?") for j in np.flatnonzero(labels != 0)]
            cells = [None if np.isnan(value) else value for value in labels.tolist()]
            as_written = provenance.describe(model.classes, labels == 1, labels, labels)
            yield [name, role, "given", tags or _NO_TAGS, None, *cells, as_written]
