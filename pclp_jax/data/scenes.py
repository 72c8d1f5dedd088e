"""Generated scenes whose labels are correlated, written as a user's data would be: pictures and a table."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from pclp_jax import _files

CLASSES = ("sun", "moon", "star", "tree", "house", "boat")
SIZE = 64

# Corners of each shape in a unit square; the sun and the moon are discs.
_OUTLINES = {
    "star": [(0.5, 0), (0.62, 0.38), (1, 0.5), (0.62, 0.62), (0.5, 1), (0.38, 0.62), (0, 0.5), (0.38, 0.38)],
    "tree": [(0.5, 0), (0.95, 0.8), (0.6, 0.8), (0.6, 1), (0.4, 1), (0.4, 0.8), (0.05, 0.8)],
    "house": [(0.5, 0), (1, 0.4), (0.9, 0.4), (0.9, 1), (0.1, 1), (0.1, 0.4), (0, 0.4)],
    "boat": [(0.5, 0), (0.85, 0.55), (0.5, 0.55), (0.5, 0.65), (1, 0.65), (0.8, 1), (0.2, 1), (0, 0.65), (0.45, 0.65)],
}
_COLOURS = {
    "sun": (250, 205, 50),
    "moon": (215, 220, 235),
    "star": (255, 245, 160),
    "tree": (50, 160, 70),
    "house": (200, 80, 60),
    "boat": (150, 90, 200),
}


def draw_labels(rng: np.random.Generator) -> np.ndarray:
    """Samples one scene's labels, which are correlated.

    The sun and the moon exclude each other; stars go with the moon, houses with trees, and boats with neither.
    """
    sun = rng.random() < 0.33
    moon = not sun and rng.random() < 0.45
    star = rng.random() < (0.75 if moon else 0.08)
    tree = rng.random() < 0.33
    house = rng.random() < (0.7 if tree else 0.1)
    boat = rng.random() < (0.08 if tree or house else 0.45)
    return np.array([sun, moon, star, tree, house, boat])


def draw_tied_labels(rng: np.random.Generator) -> np.ndarray:
    """Samples labels in two groups, each of which is nearly always whole or absent.

    The sun, trees and houses are one group; the moon, stars and boats are the other.
    """
    day, night = rng.random(2) < 0.35
    return rng.random(len(CLASSES)) < np.where([day, night, night, day, day, night], 0.95, 0.02)


class Kind(NamedTuple):
    """A kind of scene: how its labels are drawn, and the share of the things in it that are hidden from view."""

    draw: Callable[[np.random.Generator], np.ndarray]
    hidden: float = 0.0


KINDS = {"generated:scenes": Kind(draw_labels), "generated:tied_scenes": Kind(draw_tied_labels, hidden=0.4)}
"""The kinds of scene, by the value of `data.path` that asks for each."""


def paint(labels: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """Paints a scene with these labels, on a background that says nothing about them."""
    sky, ground = rng.integers(20, 110, (2, 3)).tolist()
    image = Image.new("RGB", (SIZE, SIZE), tuple(sky))
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, int(rng.integers(28, 44)), SIZE, SIZE), tuple(ground))
    places = rng.permutation(3), rng.permutation(3)
    for j in np.flatnonzero(labels):
        name, side = CLASSES[j], rng.uniform(15, 22)
        x, y = places[j // 3][j % 3] * 20 + rng.uniform(0, 4), j // 3 * 30 + rng.uniform(1, 11)
        colour = tuple(np.clip(_COLOURS[name] + rng.normal(0, 18, 3), 0, 255).astype(int).tolist())
        if name in _OUTLINES:
            pen.polygon([(x + u * side, y + v * side) for u, v in _OUTLINES[name]], colour)
        else:
            pen.ellipse((x, y, x + side, y + side), colour)
        if name == "moon":
            pen.ellipse((x + 0.4 * side, y, x + 1.1 * side, y + 0.75 * side), tuple(sky))
    return image


def write(
    folder: Path, train: int = 800, test: int = 300, seed: int = 0, kind: Kind = KINDS["generated:scenes"]
) -> None:
    """Writes the pictures and their labels.csv to a new folder, atomically."""
    rng, rows = np.random.default_rng(seed), []
    with _files.atomic(folder) as scratch:
        scratch.mkdir()
        for number in range(train + test):
            labels, name = kind.draw(rng), f"{number:04d}.png"
            visible = labels & (rng.random(len(labels)) >= kind.hidden) if kind.hidden else labels
            paint(visible, rng).save(scratch / name)
            rows.append([name, *labels.astype(int).tolist(), "train" if number < train else "test"])
        _files.write_csv(scratch / "labels.csv", ["file", *CLASSES, "split"], rows)
