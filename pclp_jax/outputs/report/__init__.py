"""A run's report.html, one file that opens offline: report.html.j2, filled in from a `RunSummary`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from pclp_jax import _files
from pclp_jax.errors import format_list
from pclp_jax.outputs.report import cards, plots
from pclp_jax.outputs.report.summary import FEW_POSITIVES, RunSummary, co_occurrence, surest_tags

_PLOTTED = 24  # This many of the commonest classes are in the figures and among the surest tags.
_CARDS_PER_CLASS = 8


def write(folder: Path, summary: RunSummary) -> None:
    """Writes report.html into `folder`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pclp_jax.outputs.report", ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["format_list"] = format_list
    page = templates.get_template("report.html.j2").render(_contents(summary))
    _files.write_text(folder / "report.html", page.encode(errors="backslashreplace").decode())


def in_brief(results: Mapping[str, Any]) -> list[str]:
    """Returns the sentences that nobody should miss, from the contents of results.json."""
    sentences = _notices(results) + results.get("omission", {}).get("sentences", [])
    test, estimate = results["test"], results.get("estimate")
    if test and test["mAP"] is not None:
        sentences.append(f"mAP on {test['rows']} test examples: {test['mAP']:.1f}.")
        if stages := [f"{name} {value:.1f}" for name, value in results.get("stages", {}).items() if value is not None]:
            sentences.append(f"On the way there: {', '.join(stages)}.")
    elif estimate and estimate["mAP"] is not None:
        interval = f"{estimate['low']:.0f} to {estimate['high']:.0f}"
        sentences.append(f"Estimated mAP: {estimate['mAP']:.0f} (90% interval: {interval}).")
        sentences.append(f"Can you stop labelling? {estimate['advice']}")
    elif (folds := results.get("cross_validation")) and folds["mAP"] is not None:
        sentences.append(f"Cross-validated mAP against the given labels: {folds['mAP']:.1f}.")
    return sentences


def _notices(results: Mapping[str, Any]) -> list[str]:
    notices = [unchecked] if (unchecked := _unchecked_notice(results)) else []
    if withheld := results.get("chosen", {}).get("withheld"):
        notices.append(
            "These classes are withheld from the tags, since their names do not tell which examples have them: "
            f"{format_list(withheld, 50)}. Label a few examples with and without them; label_next.csv asks about "
            "them first."
        )
    return notices


def _unchecked_notice(results: Mapping[str, Any]) -> str:
    """Returns a warning about tags that rest on their names or on a guide alone, or else an empty string."""
    risk = "they rest on the class names alone, and a name that the model does not know gives tags at chance."
    subject = "No training label has shaped" if results["test"] else "Nothing has checked"
    if not results["data"]["labeled"] and results["method"] != "tagger":
        return f"{subject} these tags: with no labels, they can only be as good as the guide that they come from."
    if not results["data"]["labeled"]:
        page = " or with pclp label" if _has_page(results) else ""
        examples = "texts" if results.get("texts") else "pictures"
        return f"{subject} these tags: {risk} Label about 30 {examples}, from label_next.csv{page}."
    if unchecked := results.get("chosen", {}).get("unchecked"):
        return f"{subject} the tags {format_list(unchecked, 20)}: {risk} Label a few examples that have them."
    return ""


def _has_page(results: Mapping[str, Any]) -> bool:
    """Whether `pclp label` can show the run's examples."""
    return bool(results.get("picture_folder") or results.get("texts"))


def _class_rows(summary: RunSummary, positives: np.ndarray) -> list[dict[str, Any]]:
    """Returns the table of classes. AP is the test set's if there is one; precision and recall are the estimate's."""
    results = summary.results
    scores: Mapping[str, Any] = results["test"] or results.get("cross_validation") or {}
    estimated = results.get("estimate", {}).get("classes", {})
    name_weights = results.get("chosen", {}).get("name_weight", {})
    left_out = results.get("omission", {}).get("classes", {})
    tagged = summary.tags.sum(axis=0)
    rows = []
    for j, name in enumerate(summary.classes):
        figures = estimated.get(name, {})
        ap = figures["AP"]["value"] if figures and not results["test"] else scores.get("AP", {}).get(name)
        row = {"name": name, "positives": positives[j], "tagged": tagged[j], "threshold": summary.thresholds[j]}
        row |= {"ap": ap, "precision": figures.get("precision"), "recall": figures.get("recall")}
        rows.append(row | {"name_weight": name_weights.get(name), "left_out": left_out.get(name)})
    return rows


def _figures(summary: RunSummary, shown: np.ndarray) -> dict[str, Any]:
    details = summary.details
    adjacency = details["adjacency"][np.ix_(shown, shown)] if "adjacency" in details else np.zeros(1)
    correlations = co_occurrence(summary, shown) if len(shown) > 1 else {}
    return {
        "curves": [cards.data_uri(svg) for svg in plots.curves(summary.logged_metrics)],
        "plotted": [summary.classes[j] for j in shown],
        "axis": plots.axis([summary.classes[j] for j in shown]),
        "correlations": {title: matrix.tolist() for title, matrix in correlations.items()},
        "colour_limit": plots.colour_limit(correlations),
        "graph": plots.graph(adjacency) if adjacency.any() else None,
        "samples": [cards.thumbnail(Image.fromarray(sample)) for sample in details.get("samples", ())],
    }


def _contents(summary: RunSummary) -> dict[str, Any]:
    train, results = summary.train, summary.results
    positives = (train.labels == 1).sum(axis=0)
    commonness = positives if positives.any() else summary.probabilities.sum(axis=0)
    shown = np.sort(np.argsort(-commonness, kind="stable")[:_PLOTTED])
    unlabeled = np.flatnonzero(~train.labeled)
    surest = {summary.classes[j]: surest_tags(summary, unlabeled, j, _CARDS_PER_CLASS) for j in shown}
    return {
        "results": results,
        "scores": results["test"] or results.get("cross_validation"),
        **{part: results.get(part) for part in ("estimate", "baseline", "prior", "omission")},
        "notices": _notices(results),
        "name_prefix": "row " if train.inputs.name_column == "row" else "",
        "has_page": _has_page(results),
        "marks_words": train.inputs.has_texts and summary.explain is not None,
        "takes_answers": summary.takes_answers,
        "candidates": summary.cleaned is not None,
        "held_out": summary.held_out is not None,
        "classes": _class_rows(summary, positives),
        "few": FEW_POSITIVES,
        "wanted": cards.of(summary, summary.label_next),
        "mistakes": cards.of(summary, summary.mistakes, with_evidence=True),
        "mistake_count": len(summary.mistakes),
        "missing": cards.of(summary, summary.missing or (), with_evidence=True),
        "missing_count": len(summary.missing or ()),
        "breaches": summary.breaches[: cards.MOST],
        "breach_count": len(summary.breaches),
        "surest": {name: cards.of(summary, best) for name, best in surest.items() if best},
        "precision_plots": plots.precision_against_recall(summary.precision_curves, summary.thresholds),
        **_figures(summary, shown),
    }
