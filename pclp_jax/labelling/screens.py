"""What each screen shows: the labels as they are now, beside the beliefs of the latest fit, which may be older."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.labelling.collection import PictureCollection
from pclp_jax.labelling.trainer import FitSnapshot

# Pictures on one page of Review, of Browse and of Mistakes. The first two fill rows of 2, 3, 4 or 6.
REVIEW_PAGE, BROWSE_PAGE, MISTAKES_PAGE = 24, 48, 60

Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ScreenPresenter:
    """One request's steady view of the project."""

    collection: PictureCollection
    snapshot: LabelSnapshot
    fit: FitSnapshot

    def picture(self, row: int, ticked: Mapping[int, int | None] | None = None) -> Json:
        """A picture with an entry for each tag id. The guesses are given its labels, or else what is `ticked`."""
        given = {tag.id: self.snapshot.value(row, column) for column, tag in enumerate(self.snapshot.tags)}
        beliefs = self._beliefs(np.array([row]), [given if ticked is None else ticked])[0]
        return {**self._name(row), "entries": {tag: self._entry(row, tag, beliefs) for tag in given}}

    def next(self, prefer: int | None, revisit: bool) -> Json:
        """The picture to label, and the key of the one after it, for the browser to fetch ahead and then `prefer`.

        Suggestions come first, then other unlabelled pictures, then labelled ones that lack a newer tag. Skipped
        ones come only with `revisit`, and then in the order in which they were last passed over.
        """
        snapshot = self.snapshot
        is_open = snapshot.unasked.any(axis=1) & self.collection.readable
        fresh = is_open & ~snapshot.skipped
        order, skipped = self._in_order(), np.flatnonzero(is_open & snapshot.skipped)
        turns: list[Any] = [
            [prefer] if prefer is not None and fresh[prefer] else [],
            order[(fresh & ~snapshot.labeled)[order]],
            order[(fresh & snapshot.labeled)[order]],
            skipped[np.argsort(snapshot.recency[skipped], kind="stable")] if revisit else [],
        ]
        rows = list(dict.fromkeys(int(row) for turn in turns for row in turn[:2]))
        return {
            "picture": self.picture(rows[0]) if rows else None,
            "upcoming": self.collection.keys[rows[1]] if len(rows) > 1 else None,
            "skipped": len(skipped),
        }

    def review(self, tag: int, order: str, rows: Sequence[int] | None = None) -> Json:
        """A page of pictures that are unanswered for one tag: the `likely` ones or the `unsure`; or just `rows`."""
        if rows is None:
            wanted = self.snapshot.unasked[:, self.snapshot.column(tag)] & self.collection.readable
            candidates = self._in_order()
            candidates = candidates[wanted[candidates]]
            probabilities = self._probabilities(tag)[candidates]
            keys = -probabilities if order == "likely" else np.abs(probabilities - 0.5)
            rows = candidates[np.argsort(keys, kind="stable")[:REVIEW_PAGE]].tolist()
        beliefs = self._given_labels(rows)
        return {
            "pictures": [
                {**self._name(row), "entry": self._entry(row, tag, believed)}
                for row, believed in zip(rows, beliefs, strict=True)
            ]
        }

    def mistakes(self) -> list[Json]:
        """Those of the fit's that still stand as it saw them, and that nobody has checked."""
        found = []
        for row, fitted_column, probability in self.fit.mistakes:
            tag, value = self.fit.snapshot.tags[fitted_column].id, self.fit.snapshot.value(row, fitted_column)
            column = self.snapshot.columns.get(tag)
            if (
                column is not None
                and self.snapshot.value(row, column) == value
                and not self.snapshot.checked[row, column]
            ):
                found.append({**self._name(row), "tag": tag, "value": value, "probability": probability})
        return found

    def matching(self, tag: int | None, source: str) -> np.ndarray:
        """The rows for Browse: given ones with the latest first, then predicted ones with the surest first."""
        snapshot = self.snapshot
        if tag is None:
            given = ~snapshot.unasked.all(axis=1)
            predicted, sureness = ~given, np.zeros(len(self.collection))
        else:
            labels, sureness = snapshot.labels[:, snapshot.column(tag)], self._probabilities(tag)
            given, predicted = labels == 1, np.isnan(labels) & (sureness > self._threshold(tag))
        first = np.flatnonzero(given & (source != "predicted"))
        second = np.flatnonzero(predicted & (source != "given"))
        return np.concatenate(
            [
                first[np.argsort(-snapshot.recency[first], kind="stable")],
                second[np.argsort(-sureness[second], kind="stable")],
            ]
        )

    def gallery(self, rows: np.ndarray, offset: int) -> Json:
        """A page of `rows`, each with its tags. A predicted tag has a probability, and a given one has none."""
        rows = rows[self.collection.readable[rows]]
        page = rows[offset : offset + BROWSE_PAGE].tolist()
        pictures = []
        for row, beliefs in zip(page, self._given_labels(page), strict=True):
            entries = {tag.id: self._entry(row, tag.id, beliefs) for tag in self.snapshot.tags}
            tags = [
                {"tag": tag, "probability": entry["probability"]}
                for tag, entry in entries.items()
                if entry["value"] == 1 or entry["guess"]
            ]
            pictures.append({**self._name(row), "tags": tags})
        return {"total": len(rows), "pictures": pictures}

    def progress(self) -> Json:
        """The estimate, with its classes as a list of the tags that still exist."""
        estimate = self.fit.estimate
        if estimate is None:
            return {"estimate": None, "tags": []}
        tags = [
            {"id": tag.id, "name": tag.name, "scarce": tag.name in estimate["scarce"], **estimate["classes"][tag.name]}
            for tag in self.fit.snapshot.tags
            if tag.id in self.snapshot.columns
        ]
        return {"estimate": {key: value for key, value in estimate.items() if key != "classes"}, "tags": tags}

    def _in_order(self) -> np.ndarray:
        """Every row: the suggestions, and then the others at random."""
        shuffled = self.collection.shuffled
        return np.concatenate([self.fit.queue, shuffled[~np.isin(shuffled, self.fit.queue)]])

    def _name(self, row: int) -> Json:
        return {"key": self.collection.keys[row], "name": self.collection.names[row]}

    def _entry(self, row: int, tag: int, beliefs: Mapping[int, tuple[float, bool]]) -> Json:
        column = self.snapshot.column(tag)
        probability, guess = beliefs.get(tag, (None, False))
        value, unsure = self.snapshot.value(row, column), bool(self.snapshot.unsure[row, column])
        if value is not None:
            probability, guess = None, False
        return {"value": value, "unsure": unsure, "probability": probability, "guess": guess}

    def _given_labels(self, rows: Sequence[int]) -> list[dict[int, tuple[float, bool]]]:
        known = [{tag.id: self.snapshot.value(row, j) for j, tag in enumerate(self.snapshot.tags)} for row in rows]
        return self._beliefs(np.array(rows, int), known)

    def _beliefs(
        self, rows: np.ndarray, known: Sequence[Mapping[int, int | None]]
    ) -> list[dict[int, tuple[float, bool]]]:
        """For each row and by tag id, the probability given what is `known` of the row, and whether it is a guess."""
        beliefs: list[dict[int, tuple[float, bool]]] = [{} for _ in rows]
        tags, probabilities = self.fit.snapshot.tags, self.fit.probabilities[rows]
        scored = np.flatnonzero(~np.isnan(probabilities).any(axis=1)).tolist()
        if self.fit.trained is None or not scored:
            return beliefs
        model = self.fit.trained.model
        matrix = np.array([[known[i].get(tag.id) for tag in tags] for i in scored], np.float32)
        conditioned = model.prior.condition(probabilities[scored], matrix)
        guesses = model.prior.tags(conditioned, model.thresholds, matrix)
        for i, row_probabilities, row_guesses in zip(scored, conditioned.tolist(), guesses.tolist(), strict=True):
            for tag, probability, guess in zip(tags, row_probabilities, row_guesses, strict=True):
                # Of a tag that it has not learned, the model has nothing to say unless a rule does.
                if guess or self._threshold(tag.id) < 1:
                    beliefs[i][tag.id] = probability, bool(guess)
        return beliefs

    def _threshold(self, tag: int) -> float:
        """1 for a tag that the model has not learned."""
        column = self.fit.snapshot.columns.get(tag)
        return 1.0 if column is None or self.fit.trained is None else float(self.fit.trained.model.thresholds[column])

    def _probabilities(self, tag: int) -> np.ndarray:
        """(n,), NaN where the model has none, which sorts last."""
        if self._threshold(tag) >= 1:
            return np.full(len(self.collection), np.nan)
        return self.fit.probabilities[:, self.fit.snapshot.columns[tag]]
