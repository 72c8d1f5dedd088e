"""The JSON of each screen: the labels as they are now, beside the predictions of the latest fit, which may be older."""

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
_Labels = Mapping[int, int | None]  # A picture's labels, by tag id.
_Predictions = dict[int, tuple[float, bool]]  # A probability, and whether the tag is guessed, by tag id.


@dataclasses.dataclass(frozen=True)
class ScreenPresenter:
    """Builds the screens from one snapshot and one fit, so that a request has a consistent view of the project."""

    collection: PictureCollection
    snapshot: LabelSnapshot
    fit: FitSnapshot

    def picture(self, row: int, ticked: _Labels | None = None) -> Json:
        """Returns a picture with an entry for each tag id. Guesses are conditioned on its labels, or on `ticked`."""
        (predictions,) = self._predictions([row], ticked)
        return {**self._name(row), "entries": self._entries(row, predictions)}

    def next(self, prefer: int | None, revisit: bool) -> Json:
        """Returns the picture to label, and the key of the next, for the browser to prefetch and then `prefer`.

        Suggestions come first, then other unlabelled pictures, then labelled ones that lack a newer tag. Skipped
        ones come only with `revisit`, and then in the order in which they were last passed over.
        """
        snapshot = self.snapshot
        is_open = snapshot.unasked.any(axis=1) & self.collection.readable
        fresh = is_open & ~snapshot.skipped
        order, skipped = self._in_order(), np.flatnonzero(is_open & snapshot.skipped)
        queues: list[Any] = [
            [prefer] if prefer is not None and fresh[prefer] else [],
            order[(fresh & ~snapshot.labeled)[order]],
            order[(fresh & snapshot.labeled)[order]],
            skipped[np.argsort(snapshot.recency[skipped], kind="stable")] if revisit else [],
        ]
        rows = list(dict.fromkeys(int(row) for queue in queues for row in queue[:2]))
        return {
            "picture": self.picture(rows[0]) if rows else None,
            "upcoming": self.collection.keys[rows[1]] if len(rows) > 1 else None,
            "skipped": len(skipped),
        }

    def review(self, tag: int, order: str, rows: Sequence[int] | None = None) -> Json:
        """Returns a page of pictures unanswered for one tag: the `likely` ones or the `unsure`; or just `rows`."""
        if rows is None:
            wanted = self.snapshot.unasked[:, self.snapshot.column(tag)] & self.collection.readable
            candidates = self._in_order()
            candidates = candidates[wanted[candidates]]
            probabilities = self._probabilities(tag)[candidates]
            keys = -probabilities if order == "likely" else np.abs(probabilities - 0.5)
            rows = candidates[np.argsort(keys, kind="stable")[:REVIEW_PAGE]].tolist()
        page = zip(rows, self._predictions(rows), strict=True)
        return {"pictures": [{**self._name(row), "entry": self._entry(row, tag, each)} for row, each in page]}

    def mistakes(self) -> list[Json]:
        """Returns the fit's likely mistakes whose labels have not changed since, and that nobody has checked."""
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
        """Returns the rows for Browse: given ones with the latest first, then predicted ones with the surest first."""
        snapshot = self.snapshot
        if tag is None:
            given = ~snapshot.unasked.all(axis=1)
            predicted, confidence = ~given, np.zeros(len(self.collection))
        else:
            labels, confidence = snapshot.labels[:, snapshot.column(tag)], self._probabilities(tag)
            given, predicted = labels == 1, np.isnan(labels) & (confidence > self._threshold(tag))
        first = np.flatnonzero(given & (source != "predicted"))
        second = np.flatnonzero(predicted & (source != "given"))
        latest, surest = (np.argsort(-keys, kind="stable") for keys in (snapshot.recency[first], confidence[second]))
        return np.concatenate([first[latest], second[surest]])

    def gallery(self, rows: np.ndarray, offset: int) -> Json:
        """Returns a page of `rows`, each with its tags. A predicted tag has a probability, and a given one has none."""
        rows = rows[self.collection.readable[rows]]
        page = rows[offset : offset + BROWSE_PAGE].tolist()
        pictures = []
        for row, predictions in zip(page, self._predictions(page), strict=True):
            tags = [
                {"tag": tag, "probability": entry["probability"]}
                for tag, entry in self._entries(row, predictions).items()
                if entry["value"] == 1 or entry["guess"]
            ]
            pictures.append({**self._name(row), "tags": tags})
        return {"total": len(rows), "pictures": pictures}

    def progress(self) -> Json:
        """Returns the estimate, with its classes as a list of the tags that still exist."""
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
        """Returns every row: the suggestions, and then the others at random."""
        shuffled = self.collection.shuffled
        return np.concatenate([self.fit.queue, shuffled[~np.isin(shuffled, self.fit.queue)]])

    def _name(self, row: int) -> Json:
        return {"key": self.collection.keys[row], "name": self.collection.names[row]}

    def _entries(self, row: int, predictions: _Predictions) -> dict[int, Json]:
        return {tag: self._entry(row, tag, predictions) for tag in self.snapshot.columns}

    def _entry(self, row: int, tag: int, predictions: _Predictions) -> Json:
        column = self.snapshot.column(tag)
        probability, guess = predictions.get(tag, (None, False))
        value, unsure = self.snapshot.value(row, column), bool(self.snapshot.unsure[row, column])
        if value is not None:
            probability, guess = None, False
        return {"value": value, "unsure": unsure, "probability": probability, "guess": guess}

    def _predictions(self, rows: Sequence[int], ticked: _Labels | None = None) -> list[_Predictions]:
        """Returns each row's predictions, conditioned on its labels, or else on `ticked`."""
        known = [self.snapshot.values(row) if ticked is None else ticked for row in rows]
        predictions: list[_Predictions] = [{} for _ in rows]
        tags, probabilities = self.fit.snapshot.tags, self.fit.probabilities[np.array(rows, int)]
        scored = np.flatnonzero(~np.isnan(probabilities).any(axis=1)).tolist()
        if self.fit.trained is None or not scored:
            return predictions
        model = self.fit.trained.model
        matrix = np.array([[known[i].get(tag.id) for tag in tags] for i in scored], np.float32)
        conditioned = model.prior.condition(probabilities[scored], matrix)
        guesses = model.prior.tags(conditioned, model.thresholds, matrix)
        for i, row_probabilities, row_guesses in zip(scored, conditioned.tolist(), guesses.tolist(), strict=True):
            for tag, probability, guess in zip(tags, row_probabilities, row_guesses, strict=True):
                # Of a tag that it has not learned, the model has nothing to say unless a rule does.
                if guess or self._threshold(tag.id) < 1:
                    predictions[i][tag.id] = probability, bool(guess)
        return predictions

    def _threshold(self, tag: int) -> float:
        """Returns a tag's threshold, which is 1 if the model has not learned it."""
        column = self.fit.snapshot.columns.get(tag)
        return 1.0 if column is None or self.fit.trained is None else float(self.fit.trained.model.thresholds[column])

    def _probabilities(self, tag: int) -> np.ndarray:
        """Returns a tag's (n,) probabilities. They are NaN where the model has none, which sorts last."""
        if self._threshold(tag) >= 1:
            return np.full(len(self.collection), np.nan)
        return self.fit.probabilities[:, self.fit.snapshot.columns[tag]]
