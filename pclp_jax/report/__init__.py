"""report.html, one file that opens offline, and the two lists that also come as CSV."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from pclp_jax import files
from pclp_jax.data import pictures
from pclp_jax.data.dataset import Pictures
from pclp_jax.report import findings as found
from pclp_jax.report.findings import Entry, Findings

__all__ = ["Findings", "write"]

_PLOTTED = 24  # Classes; the commonest.
_CARDS = 18
_THUMBNAIL = 128


def write(folder: Path, findings: Findings) -> None:
    train, classes = findings.train, findings.classes
    mistakes, wanted = found.likely_mistakes(findings), found.label_next(findings)
    key = "file" if isinstance(train.inputs, Pictures) else "row"
    files.write_csv(
        folder / "likely_mistakes.csv",
        [key, "class", "given", "probability"],
        ([train.names[row], classes[j], int(train.labels[row, j]), p] for row, j, p in mistakes),
    )
    files.write_csv(
        folder / "label_next.csv",
        [key, "class", "probability"],
        ([train.names[row], classes[j], p] for row, j, p in wanted),
    )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pclp_jax.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template("report.html.j2").render(_contents(findings, mistakes, wanted))
    files.write_text(folder / "report.html", page.encode(errors="backslashreplace").decode())


def _embedded(data: bytes, kind: str = "svg+xml") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def _thumbnail(image: Image.Image) -> str:
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return _embedded(jpeg.getvalue(), "jpeg")


def _card(findings: Findings, entry: Entry) -> dict[str, Any]:
    train, picture = findings.train, None
    if isinstance(train.inputs, Pictures):
        try:
            picture = _thumbnail(pictures.decode(pictures.read(train.inputs, entry.row), _THUMBNAIL))
        except pictures.BrokenPicture:
            picture = None  # It has gone since training began; its name is enough.
    return {
        "name": train.names[entry.row],
        "label": findings.classes[entry.column],
        "given": train.labels[entry.row, entry.column],
        "probability": entry.probability,
        "picture": picture,
    }


def _contents(findings: Findings, mistakes: list[Entry], wanted: list[Entry]) -> dict[str, Any]:
    from pclp_jax.report import plots  # Only a training run pays for importing matplotlib.

    results, details = findings.results, findings.details
    positives = (findings.train.labels == 1).sum(axis=0)
    shown = np.sort(np.argsort(-positives, kind="stable")[:_PLOTTED])
    names = [findings.classes[j] for j in shown]
    scores = results["test"] or results.get("cross_validation")
    adjacency = details["adjacency"][np.ix_(shown, shown)] if "adjacency" in details else np.zeros(1)
    surest = {findings.classes[j]: [_card(findings, entry) for entry in found.surest(findings, j, 8)] for j in shown}
    return {
        "results": results,
        "scores": scores,
        "classes": [
            {"name": name, "positives": count, "threshold": threshold, "ap": scores and scores["AP"][name]}
            for name, count, threshold in zip(findings.classes, positives, findings.thresholds, strict=True)
        ],
        "few": found.FEW_POSITIVES,
        "plotted": len(shown),
        "curves": findings.curves and _embedded(plots.curves(findings.curves)),
        "co_occurrence": len(shown) > 1 and _embedded(plots.matrices(found.co_occurrence(findings, shown), names)),
        "graph": adjacency.any() and _embedded(plots.graph(adjacency, names)),
        "samples": [_thumbnail(Image.fromarray(sample)) for sample in details.get("samples", ())],
        "surest": {name: cards for name, cards in surest.items() if cards},
        "mistakes": [_card(findings, entry) for entry in mistakes[:_CARDS]],
        "candidates": findings.cleaned is not None,
        "held_out": findings.held_out is not None,
        "wanted": [_card(findings, entry) for entry in wanted[:_CARDS]],
    }
