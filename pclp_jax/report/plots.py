"""The report's figures, as SVG. Names stay text in them, and are never read as formulae."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

BLUE, RED = "#2166ac", "#b2182b"
_STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_CURVES = ("loss", "critic_loss", "adversarial_share", "used", "validation", "test_mAP")


@contextlib.contextmanager
def _drawing(width: float, height: float, svg: io.BytesIO) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser's fonts draw the text.
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(svg, format="svg", metadata={"Date": None})


def _short(names: Sequence[str]) -> list[str]:
    return [re.sub(r"[\x00-\x1f]", " ", name if len(name) <= 20 else name[:19] + "…") for name in names]


def curves(points: Sequence[Mapping[str, Any]]) -> bytes:
    panels = [(stage, name) for stage in dict.fromkeys(p["stage"] for p in points) for name in _CURVES]
    lines = {
        panel: [(p["step"], p[panel[1]]) for p in points if p["stage"] == panel[0] and panel[1] in p]
        for panel in panels
    }
    lines = {panel: line for panel, line in lines.items() if line}
    columns = min(len(lines), 5)
    rows, svg = -(-len(lines) // columns), io.BytesIO()
    with _drawing(2.2 * columns, 1.9 * rows, svg) as figure:
        for place, ((stage, name), line) in enumerate(lines.items(), 1):
            axes = figure.add_subplot(rows, columns, place, xlabel="step")
            axes.set_title(f"{stage}: {name.replace('_', ' ')}", fontsize=9)
            axes.plot(*zip(*line, strict=True), color=BLUE, marker="." if len(line) < 3 else "")
    return svg.getvalue()


def matrices(titled: Mapping[str, np.ndarray], names: Sequence[str]) -> bytes:
    svg, count = io.BytesIO(), len(names)
    off_diagonal = {title: np.where(np.eye(count), np.nan, matrix) for title, matrix in titled.items()}
    reach = max(0.1, *(np.abs(np.nan_to_num(matrix)).max() for matrix in off_diagonal.values()))
    with _drawing(1.5 + 3.2 * len(titled), 4, svg) as figure:
        panels = figure.subplots(1, len(titled), sharey=True, squeeze=False)[0]
        for axes, (title, matrix) in zip(panels, off_diagonal.items(), strict=True):
            image = axes.imshow(matrix, cmap="RdBu", vmin=-reach, vmax=reach, interpolation="none")
            axes.set_title(title)
            axes.set_xticks(range(count), _short(names), rotation=90, fontsize=8)
            axes.set_yticks(range(count), _short(names), fontsize=8)
        figure.colorbar(image, ax=list(panels), shrink=0.7, label="correlation")
    return svg.getvalue()


def graph(adjacency: np.ndarray, names: Sequence[str], most: int = 20) -> bytes:
    """The strongest edges, between labels on a circle."""
    svg, angles = io.BytesIO(), np.linspace(0, 2 * np.pi, len(names), endpoint=False)
    places, strongest = np.column_stack([np.sin(angles), np.cos(angles)]), np.abs(adjacency).max()
    with _drawing(6, 4.2, svg) as figure:
        axes = figure.add_subplot(xlim=(-1.7, 1.7), ylim=(-1.2, 1.2), aspect="equal")
        axes.set_axis_off()
        axes.scatter(places[:, 0], places[:, 1], color="#444444", s=14)
        for (x, y), name in zip(places, _short(names), strict=True):
            axes.text(
                1.08 * x, 1.1 * y, name, ha="left" if x > 0.05 else "right" if x < -0.05 else "center", va="center"
            )
        for flat in np.argsort(-np.abs(adjacency), axis=None)[:most]:
            i, j = divmod(flat, len(names))
            if (weight := abs(adjacency[i, j]) / (strongest + 1e-12)) > 0.1:
                style: dict[str, Any] = {
                    "arrowstyle": "-|>",
                    "mutation_scale": 11,
                    "shrinkA": 4,
                    "shrinkB": 4,
                    "alpha": 0.8,
                }
                colour = BLUE if adjacency[i, j] > 0 else RED
                axes.add_patch(
                    FancyArrowPatch(tuple(places[i]), tuple(places[j]), color=colour, lw=2.5 * weight, **style)
                )
    return svg.getvalue()
