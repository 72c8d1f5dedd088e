"""Draws a comparison: its scores, each swept key as in the PCLP paper's Figure 1, and that paper's Figure 2."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pclp_jax import _files
from pclp_jax.compare.grid import Column, Row
from pclp_jax.compare.scores import DEVIATION, Scores

_STYLE: Any = {"text.parse_math": False, "font.size": 9, "pdf.fonttype": 42}  # Journals refuse fonts of type 3.
_PANELS_ACROSS = 4
_MARKERS = "osD^v"  # One for each ten lines, after which the colours repeat.


def write(folder: Path, scores: Scores) -> None:
    """Replaces `folder` by one with every figure, as PNG and as PDF."""
    with _files.atomic(folder) as scratch, matplotlib.rc_context(_STYLE):
        scratch.mkdir()
        for name, figure in figures(scores):
            figure.savefig(scratch / f"{name}.png", dpi=130)
            figure.savefig(scratch / f"{name}.pdf")


def figures(scores: Scores) -> Iterator[tuple[str, Figure]]:
    """Yields each figure that the finished runs allow, with its file's name."""
    grid = scores.grid
    yield "scores", _by_share(scores)
    for key, _ in grid.rows[0].swept:
        yield f"sweep_{key}", _by_swept_value(scores, key)
    for number, data in enumerate(grid.data_sets, 1):
        if figure := _co_occurrence(scores, data):
            yield "co_occurrence" + (f"_{number}" if len(grid.data_sets) > 1 else ""), figure


def _panels(titles: Sequence[str], size: tuple[float, float], legend_width: float = 0) -> tuple[Figure, list[Axes]]:
    across = min(len(titles), _PANELS_ACROSS)
    down = math.ceil(len(titles) / across)
    figure = Figure((size[0] * across + legend_width, size[1] * down + 0.4), layout="constrained")
    return figure, [figure.add_subplot(down, across, place, title=title) for place, title in enumerate(titles, 1)]


def _line_plot(scores: Scores, ticks: Sequence[str], lines: dict[str, dict[str, list[tuple[Row, Column]]]]) -> Figure:
    """Draws a panel for each data set. `lines` has, by data set and by name, the place in the table of each point."""
    names = list(next(iter(lines.values())))
    figure, panels = _panels(list(lines), (3.8, max(3, 0.19 * len(names))), 0.6 + 0.07 * max(map(len, names)))
    for axes, named in zip(panels, lines.values(), strict=True):
        for number, places in enumerate(named.values()):
            means, deviations = zip(*(scores.mean_and_deviation(*place) for place in places), strict=True)
            aside = 0.3 * ((number + 0.5) / len(named) - 0.5)  # So that no line hides another's bars.
            marker = _MARKERS[number // 10 % len(_MARKERS)]
            axes.errorbar(np.arange(len(ticks)) + aside, means, deviations, marker=marker, markersize=4, capsize=2)
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set(ylabel=scores.grid.metric, xlim=(-0.4, len(ticks) - 0.6))
        axes.grid(axis="y", alpha=0.3)
    handles: Any = panels[0].containers
    figure.legend(handles, names, loc="outside right upper", frameon=False)
    if len(scores.grid.seeds) > 1:
        figure.supxlabel(f"Bars: {DEVIATION}", fontsize="small")
    return figure


def _by_share(scores: Scores) -> Figure:
    grid = scores.grid
    first = sorted(column for column in grid.columns if column.data == grid.data_sets[0])
    lines = {
        data: {row.name: [(row, column._replace(data=data)) for column in first] for row in grid.rows}
        for data in grid.data_sets
    }
    return _line_plot(scores, [grid.share_heading(column).replace(" ", "\n") for column in first], lines)


def _by_swept_value(scores: Scores, key: str) -> Figure:
    grid = scores.grid
    lines: dict[str, dict[str, list[tuple[Row, Column]]]] = {data: {} for data in grid.data_sets}
    for column in grid.columns:
        for row in grid.rows:
            rest = row._replace(swept=tuple(pair for pair in row.swept if pair[0] != key))
            name = ", ".join(filter(None, (rest.name, grid.share_heading(column))))
            lines[column.data].setdefault(name, []).append((row, column))
    figure = _line_plot(scores, list(dict.fromkeys(dict(row.swept)[key] for row in grid.rows)), lines)
    for axes in figure.axes:
        axes.set_xlabel(key)
    return figure


def _co_occurrence(scores: Scores, data: str) -> Figure | None:
    """Draws how often the test rows' tags go together, in truth and by each row, for the first share and seed."""
    grid = scores.grid
    column = next(column for column in grid.columns if column.data == data)
    found = {
        cell.row.name: result["co_occurrence"]
        for cell, result in zip(grid.cells, scores.results, strict=True)
        if (cell.column, cell.settings.seed) == (column, grid.seeds[0]) and "scores" in result
    }
    if not found:
        return None
    first = next(iter(found.values()))
    shown = [("True labels", first["classes"], first["true"])]
    shown += [(name, each["classes"], each["predicted"]) for name, each in found.items()]
    figure, panels = _panels([title for title, _, _ in shown], (4.0, 3.8))
    for axes, (_, classes, matrix) in zip(panels, shown, strict=True):
        image = axes.imshow(np.where(np.eye(len(classes)), np.nan, matrix), cmap="Blues", vmin=0, vmax=1)
        axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize="x-small")
        axes.set_yticks(range(len(classes)), classes, fontsize="x-small")
    figure.colorbar(image, ax=panels, shrink=0.6, label="Share of a row's class that has the column's too")
    figure.suptitle(f"{grid.heading(column)}, seed {grid.seeds[0]}")
    return figure
