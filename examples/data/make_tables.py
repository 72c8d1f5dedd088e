"""Writes the generated tables of the guides into a folder: the same rows, with true tags and with three kinds of fault.

A fifth table has the true tags, and features from which they are harder to tell.

python examples/data/make_tables.py runs/tables
"""

import argparse
import csv
from pathlib import Path

import numpy as np

ROWS, FEATURES = 600, 12
CLASSES = np.array(["crack", "dent", "rust", "stain"])


def write(path: Path, features: np.ndarray, labels: np.ndarray) -> None:
    with path.open("w", newline="") as stream:
        table = csv.writer(stream)
        table.writerow(["id", *(f"x{number}" for number in range(FEATURES)), "tags"])
        for number, (values, present) in enumerate(zip(features.round(3), labels, strict=True)):
            table.writerow([f"part{number}", *values, ";".join(CLASSES[present]) or "none"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    rng = np.random.default_rng(0)
    truth = rng.random((ROWS, len(CLASSES))) < 0.35
    signal, noise = truth @ rng.normal(size=(len(CLASSES), FEATURES)), rng.normal(size=(ROWS, FEATURES))
    clear, chance = signal + 0.7 * noise, rng.random(truth.shape)
    is_the_keyword = chance == np.where(truth, chance, -1).max(axis=1, keepdims=True)
    tables = {
        "clean.csv": (clear, truth),
        "noisy.csv": (clear, truth | (chance < 0.3)),
        "slips.csv": (clear, truth ^ (chance < 0.03)),
        "keywords.csv": (clear, is_the_keyword),
        "faint.csv": (signal + 1.5 * noise, truth),
    }
    for name, (features, labels) in tables.items():
        write(folder / name, features, labels)
    print(f"{folder} has {', '.join(tables)}.")
