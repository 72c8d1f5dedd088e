"""Texts as the page shows them, with the words marked that speak for a tag in the latest fit."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from pclp_jax.errors import UserError
from pclp_jax.labelling.collection import Collection
from pclp_jax.labelling.trainer import FitSnapshot
from pclp_jax.outputs import evidence

_KEPT = 200  # The texts whose evidence is remembered, since each tick on the screen Label asks for it again.


class WordMarker:
    """Marks the texts of a collection. The browser gets them in parts, and so never counts characters."""

    def __init__(self, collection: Collection) -> None:
        self._inputs, self._lock = collection.inputs, threading.Lock()
        self._fit_number, self._evidence = 0, dict[int, Any]()

    def marked(self, fit: FitSnapshot, asked: Sequence[tuple[int, Sequence[int]]], whole: bool) -> list[dict[str, Any]]:
        """Returns the `parts` of each asked row, marked for those of its tag ids that the fit has `learned`."""
        if not self._inputs.has_texts:
            raise UserError("These examples are not texts.")
        asked = [(row, [tag for tag in tags if fit.ranks(tag)]) for row, tags in asked]
        words = self._explained(fit, {row for row, tags in asked if tags})
        length, found = None if whole else evidence.CARD_LENGTH, []
        thresholds = fit.trained.model.thresholds if fit.trained else np.zeros(0)
        for row, tags in asked:
            columns = {tag: fit.snapshot.columns[tag] for tag in tags}
            weights = {tag: evidence.margins(words[row].weights[j], thresholds[j]) for tag, j in columns.items()}
            parts = evidence.passage(self._inputs.text(row) or "", words[row].spans if tags else None, weights, length)
            found.append({"parts": [part._asdict() for part in parts], "learned": tags})
        return found

    def _explained(self, fit: FitSnapshot, rows: set[int]) -> dict[int, Any]:
        if not (rows and fit.trained):
            return {}
        with self._lock:
            if fit.number != self._fit_number or len(self._evidence) > _KEPT:
                self._fit_number, self._evidence = fit.number, {}
            if new := sorted(rows - self._evidence.keys()):
                self._evidence |= zip(new, fit.trained.model.explain(self._inputs.take(np.array(new))), strict=True)
            return {row: self._evidence[row] for row in rows}
