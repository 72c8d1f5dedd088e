"""The pointing game on VOC 2007: how often the strongest cell of `Model.explain` lies in a true box of its class."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from pclp_jax import _parallel, config, config_files, pipeline
from pclp_jax.data import splits
from pclp_jax.model import Model

# Each row is a config, and the share of the training pictures that are labelled.
ROWS = {
    "tagger, no labels": ("tagger", 0.0),
    "tagger, 10% labelled": ("tagger", 0.1),
    "fast, 10% labelled": ("fast", 0.1),
}
_EXPLAINED_TOGETHER = 256

Boxes = dict[str, np.ndarray]
"""For each class of a picture, its (k, 4) boxes: left, top, right and bottom, from 0 to 1."""


def read_boxes(annotation: Path) -> Boxes:
    """Reads the boxes of each class that has an object which is not marked difficult, as VOC's labels count it."""
    root = ElementTree.parse(annotation).getroot()
    size = np.array([float(root.findtext(f"size/{side}", "")) for side in ("width", "height") * 2])
    boxes: dict[str, list[np.ndarray]] = {}
    present = set()
    for thing in root.findall("object"):
        name = thing.findtext("name", "")
        corners = np.array([float(thing.findtext(f"bndbox/{key}", "")) for key in ("xmin", "ymin", "xmax", "ymax")])
        boxes.setdefault(name, []).append((corners - (1, 1, 0, 0)) / size)  # VOC counts pixels from 1.
        if thing.findtext("difficult") != "1":
            present.add(name)
    return {name: np.array(each) for name, each in boxes.items() if name in present}


def strongest_point(evidence: np.ndarray) -> tuple[float, float]:
    """Returns the centre of a map's highest cell as (x, y), from 0 to 1."""
    row, column = np.unravel_index(evidence.argmax(), evidence.shape)
    return float((column + 0.5) / evidence.shape[1]), float((row + 0.5) / evidence.shape[0])


def is_hit(point: tuple[float, float], boxes: np.ndarray) -> bool:
    """Whether the point lies in any of the boxes, with no tolerance."""
    return bool(((boxes[:, :2] <= point) & (point <= boxes[:, 2:])).all(axis=1).any())


def play(model: Model, voc: Path, pictures: Sequence[str]) -> list[str]:
    """Returns a row's cells: the pairs, and the hits of the model and of the centre, over pairs and over classes."""
    classes, hits = [], []
    for block in _parallel.blocks(len(pictures), _EXPLAINED_TOGETHER):
        maps = model.explain([voc / "JPEGImages" / f"{picture}.jpg" for picture in pictures[block]])
        for picture, evidence in zip(pictures[block], maps, strict=True):
            for name, boxes in read_boxes(voc / "Annotations" / f"{picture}.xml").items():
                classes.append(name)
                point = strongest_point(evidence[model.classes.index(name)])
                hits.append((is_hit(point, boxes), is_hit((0.5, 0.5), boxes)))
    percent = 100 * np.array(hits)
    by_class = {name: percent[np.array(classes) == name].mean(axis=0) for name in sorted(set(classes))}
    overall, class_mean = percent.mean(axis=0), np.mean(list(by_class.values()), axis=0)
    worst = min(by_class, key=lambda name: by_class[name][0])
    figures = (f"{value:.1f}" for value in (overall[0], class_mean[0], overall[1], class_mean[1]))
    return [str(len(hits)), *figures, f"{worst} {by_class[worst][0]:.0f}"]


def fitted(voc: Path, seed: int) -> Iterator[tuple[str, Model]]:
    """Yields the name and the model of each of `ROWS`, fitted to VOC's `train` pictures."""
    everything = dataclasses.replace(common.read(str(voc)), test=None)
    for row, (name, share) in ROWS.items():
        changes = {"seed": seed, "data.labeled_fraction": share}
        settings = config.resolve(config.updated(config_files.load(name), changes))
        dataset = splits.divide(everything, settings.data, seed)
        yield row, pipeline.train(settings, dataset, pipeline.open_sources(settings, dataset)).model


def main(flags: argparse.Namespace) -> None:
    pictures = (flags.voc / "ImageSets" / "Main" / f"{flags.split}.txt").read_text(encoding="utf-8").split()
    pictures = np.random.default_rng(0).permutation(pictures)[: flags.sample].tolist()
    models = [(str(flags.model), pclp_jax.load(flags.model))] if flags.model else fitted(flags.voc, flags.seed)
    header = ["Model", "Pairs", "Hits, %", "Mean over classes", "Centre's hits", "Centre's mean", "Worst class"]
    print(common.table(header, [[row, *play(model, flags.voc, pictures)] for row, model in models]))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--voc", type=Path, required=True, help="The folder VOC2007.")
    flags.add_argument("--split", default="val", help="The pictures to point in. Choose designs on train.")
    flags.add_argument("--sample", type=int, help="Use only this many of them, drawn at random.")
    flags.add_argument("--model", type=Path, help="A saved model to measure, in place of fitting tagger and fast.")
    flags.add_argument("--seed", type=int, default=1, help="The seed that chooses the labelled pictures.")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
