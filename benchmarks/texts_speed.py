"""How fast texts are encoded beside sentence-transformers, and how a whole run grows with its rows."""

import argparse
import csv
import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, texts, whole_run
from pclp_jax.backbones.text import published
from pclp_jax.data.texts import Texts
from pclp_jax.encoders.texts import extractor

_REPEATS = 3
_CLASSES = 50
_CHARACTERS = 150_000  # A data set's first texts are timed, up to this length in all.


def throughput(flags: argparse.Namespace) -> None:
    """Times both libraries in turn, on texts that fit in one window, since sentence-transformers reads no more."""
    from sentence_transformers import SentenceTransformer

    backbone = published.load(flags.backbone)
    preset = published.PRESETS.get(flags.backbone)
    theirs, lines = SentenceTransformer(preset.source if preset else flags.backbone, device="cpu"), []

    def ours(some: list[str]) -> np.ndarray:
        blocks = (extractor.extract(backbone, some[block]) for block in extractor.blocks(some))
        return np.array([features.vector for block in blocks for features in block])

    for folder in flags.data:
        given = Texts.coerce(texts.read(folder).train.inputs).texts
        counts = map(len, backbone.tokenize(given))
        some = [text for text, count in zip(given, counts, strict=True) if count <= backbone.capacity]
        some = some[: np.searchsorted(np.cumsum(list(map(len, some))), _CHARACTERS)]
        difference = np.abs(ours(some) - theirs.encode(some)).max()  # It warms both up.
        works = [functools.partial(encode, some) for encode in (ours, theirs.encode)]
        rates = len(some) / np.median([list(map(texts.seconds, works)) for _ in range(_REPEATS)], axis=0)
        lines.append([folder.name, *(f"{x:.0f}" for x in rates), f"{rates[0] / rates[1]:.2f}", f"{difference:.0e}"])
    print(common.table(["Data", "Ours, texts/s", "Theirs", "Ratio", "Largest difference"], lines))


def write_rows(folder: Path, count: int, labeled: int, path: Path) -> list[str]:
    """Writes `count` different texts, each a training row of `folder` with a number. Returns `_CLASSES` classes."""
    dataset = texts.read(folder)
    given, names = Texts.coerce(dataset.train.inputs).texts, np.array(dataset.classes)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "tags"])
        for number in range(count):
            row = number % len(given)
            tags = "; ".join(names[dataset.train.labels[row] == 1]) or "none"
            writer.writerow([f"{given[row]} (ticket {number})", tags if number < labeled else ""])
    return [*dataset.classes, *(f"topic {number}" for number in range(_CLASSES))][:_CLASSES]


def scaling(flags: argparse.Namespace) -> None:
    """Runs the whole command on each count of --rows, with no cached features."""
    lines = []
    for count in flags.rows:
        with tempfile.TemporaryDirectory() as scratch:
            table = Path(scratch, "texts.csv")
            classes = write_rows(flags.data[0], count, flags.labeled, table)
            keys = {"path": table, "classes": ",".join(classes), "empty_rows": "unlabeled"}
            arguments = ["--config=text", *(f"--config.data.{key}={value}" for key, value in keys.items())]
            os.environ["PCLP_CACHE"] = f"{scratch}/cache"
            measured = whole_run.measure([*arguments, f"--workdir={scratch}/run"])
        lines.append([f"{count:,}", str(measured)])
    print(common.table(["Rows", "Seconds", "Peak GB"], lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {"throughput": throughput, "scaling": scaling}
    parser.add_argument("command", choices=commands)
    parser.add_argument("--data", type=common.listed(Path), required=True, help="Folders, as for texts.py.")
    parser.add_argument("--backbone", default="minilm")
    parser.add_argument("--rows", type=common.listed(int), default=[10_000, 100_000])
    parser.add_argument("--labeled", type=int, default=500)
    common.run(parser, lambda flags: commands[flags.command](flags))


if __name__ == "__main__":
    main()
