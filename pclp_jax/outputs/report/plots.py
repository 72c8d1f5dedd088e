"""The report's figures. Each is small, so that they can stack on a phone.

Those about labels are given as numbers, which figures.html.j2 draws. Only training curves need matplotlib, which takes
longer to import than a run on cached features takes to fit.
"""

import io
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.numerics.precision import PrecisionCurves

_CURVES = ("loss", "critic_loss", "adversarial_share", "used", "validation", "test_mAP")
_CURVE_STYLE: Any = {"svg.fonttype": "none", "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}
_CURVE_MARGINS = {"left": 0.25, "right": 0.95, "bottom": 0.22, "top": 0.87}  # Fixed, since a layout draws twice.
_MIN_COLOUR_LIMIT = 0.1  # The colour scale spans at least this, so that noise is not drawn as strong correlation.
_WEAKEST_EDGE = 0.1  # The weakest edge that is drawn, as a share of the strongest.
_MAX_EDGES = 20
_EDGE_GAP = 0.05  # The gap between an arrow's end and its label's dot, in radii.
_NAME_ROOM = 96  # The most room for a name in a figure, whose type is 10 units high.


class Edge(NamedTuple):
    """An arrow of the label graph: its ends as (x, y), and its weight as a signed share of the strongest."""

    start: tuple[float, float]
    end: tuple[float, float]
    strength: float


class Graph(NamedTuple):
    """Labels as (x, y) on the unit circle, with y pointing down, and the arrows between them."""

    places: list[tuple[float, float]]
    edges: list[Edge]


class Axis(NamedTuple):
    """The classes' names as a figure shows them.

    Attributes:
      labels: each name, or if it is too long its beginning and a number.
      key: the whole name for each of those numbers.
      width: the room that the longest label needs.
    """

    labels: list[str]
    key: dict[int, str]
    width: int


class PrecisionPlot(NamedTuple):
    """A class's curves as SVG points in a square of 100, with y pointing down, and the point of its threshold."""

    expected: str
    supported: str
    now: tuple[int, int] | None


def precision_against_recall(curves: PrecisionCurves | None, thresholds: np.ndarray) -> dict[int, PrecisionPlot]:
    """Returns the precision-recall plot of each class whose labels support any precision, by column."""
    if curves is None:
        return {}

    def points(column: int, precision: np.ndarray) -> list[tuple[int, int]]:
        pairs = zip(curves.recall[:, column].tolist(), precision[:, column].tolist(), strict=True)
        return [(round(100 * recall), round(100 * (1 - value))) for recall, value in pairs]

    def line(corners: Sequence[tuple[int, int]]) -> str:
        return " ".join(f"{x},{y}" for x, y in dict.fromkeys(corners) if y < 100)

    found = {}
    for column in np.flatnonzero(curves.supported.any(axis=0)).tolist():
        expected, passed = points(column, curves.precision), (curves.thresholds[:, column] >= thresholds[column]).sum()
        now = expected[passed - 1] if passed else None
        found[column] = PrecisionPlot(line(expected), line(points(column, curves.supported)), now)
    return found


def axis(names: Sequence[str]) -> Axis:
    """Fits the names of the classes into a figure."""
    labels, key = [], dict[int, str]()
    for name in names:
        label, length = name, len(name)
        if _text_width(name) > _NAME_ROOM:
            key[len(key) + 1] = name
        while _text_width(label) > _NAME_ROOM:
            length = min(length - 1, _NAME_ROOM)
            label = f"{name[:length]}… [{len(key)}]"
        labels.append(label)
    return Axis(labels, key, max(map(_text_width, labels)))


def _text_width(text: str) -> int:
    """Estimates a text's width in type of 10 units, generously, since the font is the reader's."""

    def width(letter: str) -> int:
        if unicodedata.east_asian_width(letter) in "WF" or letter in "mwMW…@%&":
            return 11
        if letter in "fijlrt .,-[]()":
            return 4
        return 7 if letter.isascii() and not letter.isupper() else 8

    return sum(map(width, text))


def colour_limit(correlations: Mapping[str, np.ndarray]) -> float:
    """Returns the correlation that gets the full colour: the strongest between two different labels, in any panel."""
    between = (matrix[~np.eye(len(matrix), dtype=bool)] for matrix in correlations.values())
    return max([_MIN_COLOUR_LIMIT, *(float(np.abs(values).max()) for values in between)])


def graph(adjacency: np.ndarray) -> Graph:
    """Lays out the strongest edges of a (c, c) adjacency matrix that is not all 0."""
    angles = np.linspace(0, 2 * np.pi, len(adjacency), endpoint=False)
    places = np.column_stack([np.sin(angles), -np.cos(angles)])
    strengths = adjacency / np.abs(adjacency).max()
    edges = []
    for flat in np.argsort(-np.abs(strengths), axis=None)[:_MAX_EDGES]:
        i, j = divmod(flat, len(adjacency))
        if i != j and abs(strengths[i, j]) > _WEAKEST_EDGE:
            gap = _EDGE_GAP * (places[j] - places[i]) / np.linalg.norm(places[j] - places[i])
            edges.append(Edge(tuple(places[i] + gap), tuple(places[j] - gap), float(strengths[i, j])))
    return Graph([tuple(place) for place in places], edges)


def curves(points: Sequence[Mapping[str, Any]]) -> list[bytes]:
    """Draws an SVG training curve for each stage and quantity, from the points of metrics.jsonl."""
    figures = []
    for stage, name in itertools.product(dict.fromkeys(point["stage"] for point in points), _CURVES):
        line = [(point["step"], point[name]) for point in points if point["stage"] == stage and name in point]
        if line:
            figures.append(_curve(f"{stage}: {name.replace('_', ' ')}", line))
    return figures


def _curve(title: str, line: Sequence[tuple[float, float]]) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_CURVE_STYLE):
        figure = Figure((2.4, 1.9))
        figure.subplots_adjust(**_CURVE_MARGINS)
        axes = figure.add_subplot(xlabel="step")
        axes.set_title(title, fontsize=9, parse_math=False)
        axes.plot(*zip(*line, strict=True), color="#2166ac", marker="." if len(line) < 3 else "")
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()
