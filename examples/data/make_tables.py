"""Writes the generated tables of the guides into a folder: the same rows, with true tags and with three kinds of fault.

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
    features = truth @ rng.normal(size=(len(CLASSES), FEATURES)) + rng.normal(0, 0.7, (ROWS, FEATURES))
    chance = rng.random(truth.shape)
    is_first_named = chance == np.where(truth, chance, -1).max(axis=1, keepdims=True)
    tables = {
        "clean": truth,
        "noisy": truth | (chance < 0.3),
        "slips": truth ^ (chance < 0.03),
        "keywords": is_first_named,
    }
    for name, labels in tables.items():
        write(folder / f"{name}.csv", features, labels)
    print(f"{folder} has {', '.join(f'{name}.csv' for name in tables)}.")
