"""Time and peak memory of `fast` as a table grows. Each size is a whole run of the command line."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import common


def write_table(path: Path, rows: int, features: int, classes: int = 20) -> None:
    """One row in twenty is labelled."""
    rng = np.random.default_rng(0)
    labels = (rng.random((rows, classes)) < 0.1).astype(np.float32)
    x = rng.standard_normal((rows, features), np.float32)
    x[:, :classes] += 2 * labels
    labels[rows // 20 :] = np.nan
    np.savez(path, X=x, Y=labels)


def measure(rows: int, features: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(table := Path(folder, "table.npz"), rows, features)
        command = [
            sys.executable,
            "-m",
            "pclp_jax.main",
            "--config=fast",
            f"--config.data.path={table}",
            f"--workdir={folder}/run",
        ]
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"The run on {rows} rows failed.")
    return [
        f"{rows:,}",
        f"{time.monotonic() - began:.0f}",
        f"{usage.ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.2f}",
    ]


def main(flags: argparse.Namespace) -> None:
    print(common.table(["Rows", "Seconds", "Peak GB"], [measure(rows, flags.features) for rows in flags.rows]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=common.listed(int), default=[50_000, 500_000])
    parser.add_argument("--features", type=int, default=128)
    common.run(parser, main)
