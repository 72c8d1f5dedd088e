"""Scoring a batch of examples from any requests, so that none of them can spoil another's answer."""

import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import numpy as np

from pclp_jax import _files
from pclp_jax.model import Model
from pclp_jax.outputs import predictions
from pclp_jax.serving.refusal import Refusal, unreadable

Answer = dict[str, Any] | Refusal
"""An example's probabilities by class and its tags, or why it has none."""

log = logging.getLogger("pclp_jax")


def answer(model: Model, values: Sequence[Any]) -> list[Answer]:
    """Returns what `pclp predict` would write for each picture or row."""
    results = list(model.stream(model.encoder.coerce(values)))
    faults = list(map(_fault, results))
    scored = np.array([result for result, fault in zip(results, faults, strict=True) if fault is None])
    tagged = predictions.tag(model, [""] * len(scored), scored)
    return [_as_json(model, next(tagged)) if fault is None else fault for fault in faults]


def answer_or_refuse(model: Model, values: Sequence[Any]) -> list[Answer]:
    """Returns `answer`, and never raises. If a batch fails, each example is tried alone."""
    try:
        return answer(model, values)
    except Exception:
        if len(values) == 1:
            log.exception("The model failed on an example.")
            return [Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "The model failed on it. The server's log says why.")]
    return [answer_or_refuse(model, [value])[0] for value in values]


def _fault(result: np.ndarray | str) -> Refusal | None:
    if isinstance(result, str):
        return unreadable(f"The picture cannot be read: {result.rstrip('.')}.")
    return None if np.isfinite(result).all() else unreadable("Its values are too large for the model.")


def _as_json(model: Model, tagged: predictions.Tagged) -> dict[str, Any]:
    rounded = [float(_files.NUMBER_FORMAT % value) for value in tagged.probabilities.tolist()]
    return {"tags": tagged.tags, "probabilities": dict(zip(model.classes, rounded, strict=True))}
