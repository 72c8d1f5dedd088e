"""The tables that a run leaves in its workdir. One that a person has typed into is kept before it is written anew."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.active.advisor import Entry
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.model import Model
from pclp_jax.outputs import predictions, tables
from pclp_jax.outputs.edits import EditTracker
from pclp_jax.outputs.predictions import Tagged
from pclp_jax.outputs.report.summary import RunSummary
from pclp_jax.readers import provenance

NAMES = (
    *("all_labels.csv", "pseudo_labels.csv", "completed_labels.csv", "cleaned_labels.csv"),
    *("label_next.csv", "likely_mistakes.csv", "missing_tags.csv", "rule_breaches.csv"),
)

_CLEANED_FROM = 0.5  # A candidate is kept if it is more likely true than false.


def stage(folder: Path, staged: Path, model: Model, dataset: Dataset, summary: RunSummary) -> None:
    """Writes into `staged` every table that applies to the run, and copies of the edited tables of `folder`."""
    probabilities = predictions.for_training_rows(
        summary.probabilities, dataset.train.labeled, summary.held_out, summary.omission
    )
    if summary.omission:  # What a list leaves out is then predicted, like any unknown entry.
        dataset = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, labels=summary.omission.stated))
    train, key = dataset.train, model.encoder.takes.name_column
    names, classes, labeled = train.names, model.classes, train.labeled
    partly = np.flatnonzero(labeled & np.isnan(train.labels).any(axis=1))
    unlabeled, empty_texts = np.flatnonzero(~labeled), [""] * len(dataset.empty)

    def write(name: str, header: Sequence[str], cells: tables.Rows, texts: Iterable[str]) -> None:
        tables.write(staged / name, *tables.with_texts(header, cells, texts if train.inputs.has_texts else None))

    def texts_of(rows: Iterable[int]) -> list[str]:
        return [train.inputs.text(row) or "" for row in rows]

    def write_predictions(name: str, examples: Iterable[Tagged], texts: list[str]) -> None:
        write(name, predictions.header(model), predictions.cells(examples), texts)

    def write_questions(name: str, entries: Sequence[Entry], with_given: bool = False) -> None:
        header = [key, "class", *(["given"] if with_given else []), "probability", "answer"]
        cells = (
            [names[row], classes[j], *([int(train.labels[row, j])] if with_given else []), probability, None]
            for row, j, probability in entries
        )
        write(name, header, cells, texts_of(entry.row for entry in entries))

    header = predictions.header_of_all(classes, [key, "split"])
    held_out = (text for split in (dataset.val, dataset.test) if split for text in split.inputs.all_texts())
    texts = [*train.inputs.all_texts(), *empty_texts, *held_out]
    write("all_labels.csv", header, _all_rows(model, dataset, probabilities), texts)
    guessed = predictions.tag_rows(model, names, probabilities, unlabeled)
    empty = (predictions.of_empty(classes, name) for name, _ in dataset.empty)
    write_predictions("pseudo_labels.csv", itertools.chain(guessed, empty), texts_of(unlabeled) + empty_texts)
    if len(partly):
        completed = predictions.tag_rows(model, names, probabilities, partly, train.labels)
        write_predictions("completed_labels.csv", completed, texts_of(partly))
    if summary.cleaned is not None:
        cleaned = _cleaned_rows(model, train, summary.cleaned)
        write_predictions("cleaned_labels.csv", cleaned, texts_of(np.flatnonzero(labeled)))
    write_questions("label_next.csv", summary.label_next)
    write_questions("likely_mistakes.csv", summary.mistakes, with_given=True)
    if summary.missing is not None:
        write_questions("missing_tags.csv", summary.missing)
    if summary.breaches:
        tables.write(staged / "rule_breaches.csv", [key, "rule"], summary.breaches)
    for path in (staged / name for name in NAMES):
        if path.exists():
            EditTracker(staged).note(path)
    EditTracker(folder).copy_edited(NAMES, staged)


def _cleaned_rows(model: Model, train: Split, cleaned: np.ndarray) -> Iterator[Tagged]:
    prior = model.prior
    for row in np.flatnonzero(train.labeled).tolist():
        beliefs = prior.condition(cleaned[row, None])
        kept, candidates = prior.tags(beliefs, _CLEANED_FROM)[0], train.labels[row]
        written = np.where((candidates == 0) & (beliefs[0] == 0), 0, predictions.uncertain(beliefs[0]))
        yield predictions.example(model.classes, train.names[row], written, kept, candidates)


def _all_rows(model: Model, dataset: Dataset, probabilities: np.ndarray) -> Iterator[Sequence[Any]]:
    """Yields the rows of all_labels.csv. A given label is exactly 0 or 1 there, and a prediction never is."""
    train, unsure = dataset.train, dataset.is_unsure
    unknown = np.isnan(train.labels)
    is_answered = ~(unknown & ~unsure).any(axis=1)
    as_given = is_answered & ~model.prior.rules.broken(train.labels)  # The rules overrule some of the others.
    sources = np.select([unknown.all(axis=1), as_given], ["predicted", "given"], "completed").tolist()
    tagged = predictions.tag_rows(model, train.names, probabilities, np.arange(len(train)), train.labels, unsure)
    for source, each in zip(sources, tagged, strict=True):
        cells = each.cells() if np.isnan(each.probabilities).any() else [each.probabilities]
        yield [each.name, "train", source, each.listed(model.classes), None, *cells, each.as_written]
    for name, role in dataset.empty:
        each = predictions.of_empty(model.classes, name)
        yield [name, role, "predicted", tables.NO_TAGS, None, each.probabilities, each.as_written]
    for role, split in (("val", dataset.val), ("test", dataset.test)):
        for name, labels in zip(split.names, split.labels, strict=True) if split else ():
            tags = [model.classes[j] + ("" if labels[j] == 1 else "?") for j in np.flatnonzero(labels != 0)]
            cells = [None if np.isnan(value) else value for value in labels.tolist()]
            as_written = provenance.describe(model.classes, labels == 1, labels, labels)
            yield [name, role, "given", tags or tables.NO_TAGS, None, *cells, as_written]
