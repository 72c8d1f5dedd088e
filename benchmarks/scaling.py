"""Time and peak memory as a table grows in rows and classes. Each size is a whole run of the command line."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common, whole_run

_FREQUENCY = 0.1  # The share of rows that has each class.
_EVIDENCE = 2.0  # How far a class moves a row, in deviations of the noise.


def write_table(path: Path, rows: int, features: int, classes: int = 20, share: float = 0.05) -> None:
    """Writes a table with a `share` of labelled rows. Classes beyond the number of features repeat earlier ones."""
    rng = np.random.default_rng(0)
    causes = rng.random((rows, min(features, classes)), np.float32) < _FREQUENCY
    x = rng.standard_normal((rows, features), np.float32)
    x[:, : causes.shape[1]] += np.float32(_EVIDENCE) * causes
    labels = causes[:, np.arange(classes) % causes.shape[1]].astype(np.float32)
    labels[int(share * rows) :] = np.nan
    np.savez(path, X=x, Y=labels)


def measure(rows: int, classes: int, flags: argparse.Namespace) -> list[str]:
    """Runs one size, and returns its line of the table."""
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder, "table.npz"), rows, flags.features, classes, flags.share)
        cost = whole_run.measure([f"--config={flags.config}", f"--config.data.path={table}"])
    sizes = [f"{rows:,}", f"{classes:,}"]
    times = [f"{cost['seconds']:.0f}", f"{cost['cpu_seconds']:.0f}"]
    line = [*sizes, *times, f"{cost['peak_bytes'] / 1e9:.2f}", f"{cost['peak_bytes'] / (rows * classes):.0f}"]
    print(*line, file=sys.stderr)
    return line


def main(flags: argparse.Namespace) -> None:
    """Prints the table."""
    lines = [measure(rows, classes, flags) for rows in flags.rows for classes in flags.classes]
    header = ["Rows", "Classes", "Seconds", "CPU seconds", "Peak GB", "Bytes for each row and class"]
    print(common.table(header, lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=common.listed(int), default=[50_000, 500_000])
    parser.add_argument("--classes", type=common.listed(int), default=[20])
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("--share", type=float, default=0.05, help="the share of the rows that are labelled")
    parser.add_argument("--config", default="fast")
    common.run(parser, main)
