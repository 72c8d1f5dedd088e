"""The report's cards: an example's name and its thumbnail or text, with a class and the evidence for it."""

import base64
import io
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from pclp_jax.active.advisor import Entry
from pclp_jax.errors import UserError
from pclp_jax.outputs.evidence import CARD_LENGTH, Part, margins, overlay, passage
from pclp_jax.outputs.report.summary import RunSummary

MOST = 16
"""The number of examples that are shown of each list."""

_THUMBNAIL = 192  # The side of a thumbnail, in pixels.

log = logging.getLogger("pclp_jax")


def data_uri(data: bytes, kind: str = "svg+xml") -> str:
    """Returns the address that holds a picture's file itself, so that the report needs no other file."""
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def thumbnail(image: Image.Image) -> str:
    """Shrinks a picture in place, and returns its `data_uri`."""
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    return data_uri(jpeg.getvalue(), "jpeg")


def of(summary: RunSummary, entries: Sequence[Entry], with_evidence: bool = False) -> list[dict[str, Any]]:
    """Returns the cards of the first entries. One whose picture has gone has only its caption.

    A text always has its evidence, which chooses the passage that is shown.
    """
    train, entries = summary.train, entries[:MOST]
    previews = {row: preview for row, _, _ in entries if (preview := train.inputs.preview(row, _THUMBNAIL))}
    pictures = {row: thumbnail(preview) for row, preview in previews.items()}
    maps = _evidence(summary, list(previews)) if with_evidence else {}
    passages = _passages(summary, entries) if train.inputs.has_texts else [None] * len(entries)
    return [
        {
            "name": train.names[row],
            "picture": pictures.get(row),
            "evidence": thumbnail(overlay(previews[row], maps[row][column])) if row in maps else None,
            "passage": parts,
            "label": summary.classes[column],
            "given": train.labels[row, column],
            "probability": probability,
        }
        for (row, column, probability), parts in zip(entries, passages, strict=True)
    ]


def _passages(summary: RunSummary, entries: Sequence[Entry]) -> Sequence[list[Part[int]] | None]:
    """Returns for each entry the passage of its text that speaks most for its class, or else the text's beginning."""
    inputs = summary.train.inputs.take(np.array([entry.row for entry in entries], int))
    if not (summary.explain and entries):
        return [passage(text, length=CARD_LENGTH) for text in inputs.all_texts()]
    return [
        passage(text, words.spans, {j: margins(words.weights[j], summary.thresholds[j])}, CARD_LENGTH)
        for text, words, (_, j, _) in zip(inputs.all_texts(), summary.explain(inputs), entries, strict=True)
    ]


def _evidence(summary: RunSummary, rows: list[int]) -> dict[int, np.ndarray]:
    """Returns the (c, rows, columns) maps by row, or none if the model cannot tell one place from another."""
    if not (summary.explain and rows):
        return {}
    try:
        maps = summary.explain(summary.train.inputs.take(np.array(rows)))
    except UserError as error:  # A picture went after its preview was read.
        log.warning("A list of the report is shown without its evidence. %s", error)
        return {}
    return dict(zip(rows, maps, strict=True)) if maps[0, 0].size > 1 else {}
