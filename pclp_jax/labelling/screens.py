"""The JSON of each screen: the labels as they are now, beside the predictions of the latest fit, which may be older."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax.active import stopping
from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.labelling.collection import Collection
from pclp_jax.labelling.guesses import Guesser
from pclp_jax.labelling.trainer import FitSnapshot

# Pictures on one page of Review, of Browse and of Mistakes. The first two fill rows of 2, 3, 4 or 6.
REVIEW_PAGE, BROWSE_PAGE, MISTAKES_PAGE = 24, 48, 60
_WHOLE_FIGURES = ("mAP", "value", "low", "high")

Json = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ScreenPresenter:
    """Builds the screens from one snapshot and one fit, so that a request has a consistent view of the project."""

    collection: Collection
    snapshot: LabelSnapshot
    fit: FitSnapshot

    @property
    def _guesser(self) -> Guesser:
        return Guesser(self.snapshot, self.fit)

    def tags(self) -> list[Json]:
        """Returns each tag with its counts. `needs_noes` marks one whose answers do not show what it is not."""
        snapshot, trained = self.snapshot, self.fit.trained
        picked = {self.fit.snapshot.tags[j].id for j in np.flatnonzero(trained.is_picked)} if trained else set()
        yeses, noes = (each.tolist() for each in snapshot.counts)
        return [
            {
                "id": tag.id,
                "name": tag.name,
                "description": tag.description,
                "yes": yeses[j],
                "no": noes[j],
                "checked": bool(snapshot.is_checked[j]),
                "needs_noes": tag.id in picked
                or (yeses[j] > 0 and noes[j] == 0)
                or noes[j] < stopping.FEW_EXAMPLES <= yeses[j],
            }
            for j, tag in enumerate(snapshot.tags)
        ]

    def picture(self, row: int, ticked: Mapping[int, int | None] | None = None) -> Json:
        """Returns a picture with an entry for each tag id. Guesses are conditioned on its labels, or on `ticked`."""
        known = None if ticked is None else np.array([[ticked.get(tag) for tag in self.snapshot.columns]], np.float32)
        guesses = self._guesser.of([row], known)
        entries = {tag: self._guesser.entry(row, j, guesses, 0) for tag, j in self.snapshot.columns.items()}
        whole = {"text": self.collection.inputs.text(row)} if ticked is None else {}
        return {**self.collection.shown(row), **whole, "entries": entries}

    def next(self, prefer: int | None, revisit: bool) -> Json:
        """Returns the picture to label, and the key of the next, for the browser to prefetch and then `prefer`.

        Suggestions come first, then other unlabelled pictures, then labelled ones that lack a newer tag. Skipped
        ones come only with `revisit`, and then in the order in which they were last passed over.
        """
        snapshot, readable = self.snapshot, self.collection.readable
        is_unanswered = snapshot.unasked.any(axis=1)
        is_open = is_unanswered & readable
        fresh = is_open & ~snapshot.skipped
        order, skipped = self._in_order(), np.flatnonzero(is_open & snapshot.skipped)
        queues: list[Any] = [
            [prefer] if prefer is not None and fresh[prefer] else [],
            order[(fresh & ~snapshot.judged)[order]],
            order[(fresh & snapshot.judged)[order]],
            skipped[np.argsort(snapshot.recency[skipped], kind="stable")] if revisit else [],
        ]
        rows = list(dict.fromkeys(int(row) for queue in queues for row in queue[:2]))
        return {
            "picture": self.picture(rows[0]) if rows else None,
            "upcoming": self.collection.keys[rows[1]] if len(rows) > 1 else None,
            "skipped": len(skipped),
            "unreadable": int((is_unanswered & ~readable).sum()),
        }

    def review(self, tag: int, order: str, first: Sequence[int] = ()) -> Json:
        """Returns a page for one tag: the rows `first`, and then unanswered ones: `likely`, `unsure` or `random`."""
        column = self.snapshot.column(tag)
        wanted = self.snapshot.unasked[:, column] & self.collection.readable
        wanted[list(first)] = False
        candidates = self.collection.shuffled if order == "random" else self._in_order()
        candidates = candidates[wanted[candidates]]
        if order != "random":
            probabilities = self._guesser.ranking(tag)[candidates]
            keys = -probabilities if order == "likely" else np.abs(probabilities - 0.5)
            candidates = candidates[np.argsort(keys, kind="stable")]
        rows = [*first, *candidates[: max(0, REVIEW_PAGE - len(first))].tolist()]
        guesses = self._guesser.of(rows)
        page = [
            {**self.collection.shown(row), "entry": self._guesser.entry(row, column, guesses, i)}
            for i, row in enumerate(rows)
        ]
        return {"pictures": page}

    def mistakes(self) -> list[Json]:
        """Returns the fit's likely mistakes whose labels have not changed since, and that nobody has settled."""
        found = []
        for row, fitted_column, probability in self.fit.mistakes:
            tag, value = self.fit.snapshot.tags[fitted_column].id, self.fit.snapshot.state(row, fitted_column)
            column = self.snapshot.columns.get(tag)
            if (
                column is not None
                and self.snapshot.state(row, column) == value
                and not self.snapshot.settled[row, column]
            ):
                found.append({**self.collection.shown(row), "tag": tag, "value": value, "probability": probability})
        return found

    def page_of_mistakes(self) -> list[Json]:
        """Returns missing tags first, which can be added together. Some room is kept for the tags that look wrong."""
        found = self.mistakes()
        missing, wrong = ([each for each in found if each["value"] == value] for value in (0, 1))
        room = MISTAKES_PAGE - min(len(wrong), MISTAKES_PAGE // 5)
        return [*missing[:room], *wrong][:MISTAKES_PAGE]

    def matching(self, tag: int | None, source: str) -> np.ndarray:
        """Returns the rows for Browse: answered ones, the latest first, and then predicted ones, the surest first."""
        snapshot = self.snapshot
        columns = slice(None) if tag is None else [snapshot.column(tag)]
        if source == "predicted":
            return self._predicted(tag)
        if source == "skipped":
            return self._latest_first(snapshot.skipped)
        if source == "unsure":
            return self._latest_first(snapshot.unsure[:, columns].any(axis=1))
        is_given = ~snapshot.unasked if tag is None else snapshot.labels[:, columns] == 1
        given = self._latest_first(is_given.any(axis=1))
        return given if source == "given" else np.concatenate([given, self._predicted(tag)])

    def _latest_first(self, chosen: Any) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return rows[np.argsort(-self.snapshot.recency[rows], kind="stable")]

    def _predicted(self, tag: int | None) -> np.ndarray:
        """Returns the rows that are guessed to have a tag, the surest first; or with None, those with no answer."""
        snapshot = self.snapshot
        if tag is None:
            return np.flatnonzero(snapshot.unasked.all(axis=1))
        column = snapshot.column(tag)
        rows = np.flatnonzero(np.isnan(self._guesser.stated(slice(None))[:, column]) & ~snapshot.unsure[:, column])
        guesses = self._guesser.of(rows)
        probabilities, tagged = guesses.probabilities[:, column], guesses.tagged[:, column]
        return rows[tagged][np.argsort(-probabilities[tagged], kind="stable")]

    def gallery(self, rows: np.ndarray, shown: Sequence[int], more: bool) -> Json:
        """Returns pictures of `rows`, each with the tags that it has, is guessed to have, or may have.

        Args:
          shown: the rows that the page has, or had. They keep their order, however the model has changed.
          more: whether to return the next page in place of those.
        """
        rows = rows[self.collection.readable[rows]]
        kept, others = np.array(shown, int)[np.isin(shown, rows)], rows[~np.isin(rows, shown)]
        is_new_page = more or not len(kept)
        page = (others[:BROWSE_PAGE] if is_new_page else kept).tolist()
        guesses, pictures, stated = self._guesser.of(page), [], self._guesser.stated(page)
        for i, row in enumerate(page):
            columns = np.flatnonzero(
                (stated[i] == 1) | self.snapshot.unsure[row] | (guesses.tagged[i] & (stated[i] != 0))
            )
            tags = [
                {"tag": self.snapshot.tags[j].id, **self._guesser.entry(row, j, guesses, i)} for j in columns.tolist()
            ]
            pictures.append({**self.collection.shown(row), "tags": tags, "skipped": bool(self.snapshot.skipped[row])})
        return {"total": len(rows), "more": len(others) > (len(page) if is_new_page else 0), "pictures": pictures}

    def progress(self) -> Json:
        """Returns the estimate in whole numbers, with the figures of each checked tag by its id.

        `scarce` are the tags that have too few examples, and `named` how many of those the advice names.
        """
        estimate, tags = self.fit.estimate, self.fit.snapshot.tags
        if estimate is None:
            return {"estimate": None}
        by_tag = {tag.id: estimate["classes"][tag.name] for tag in tags}
        ids = {tag.name: tag.id for tag in tags}
        shown = {
            "classes": {tag: figures for tag, figures in by_tag.items() if self._guesser.is_checked(tag)},
            "by_chance": [
                tag for tag, each in by_tag.items() if not each["positives"] and each["AP"]["value"] is not None
            ],
            "scarce": [ids[name] for name in estimate["scarce"]],
            "named": stopping.NAMED,
        }
        return {"estimate": _in_whole_numbers(estimate | shown)}

    def merge_outcomes(self, source: int, target: int) -> Json:
        """Returns the counts that each rule of merging would give, and how many pictures would lose a label by it."""
        columns = self.snapshot.column(source), self.snapshot.column(target)
        had_label = ~np.isnan(self.snapshot.labels[:, columns]).all(axis=1)

        def counts(labels: np.ndarray) -> Json:
            kinds = {"yes": labels == 1, "no": labels == 0, "lost": had_label & np.isnan(labels)}
            return {name: int(mask.sum()) for name, mask in kinds.items()}

        return {rule: counts(self.snapshot.merged(*columns, rule).values) for rule in ("same", "either")}

    def _in_order(self) -> np.ndarray:
        """Returns every row: the suggestions, and then the others at random."""
        shuffled = self.collection.shuffled
        return np.concatenate([self.fit.queue, shuffled[~np.isin(shuffled, self.fit.queue)]])


def _in_whole_numbers(value: Any, key: object = None) -> Any:
    """Rounds the scores within an estimate as its advice does, so that the two agree."""
    if isinstance(value, dict):
        return {name: _in_whole_numbers(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_in_whole_numbers(each) for each in value]
    return round(value) if key in _WHOLE_FIGURES and value is not None else value
