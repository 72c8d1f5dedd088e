"""Prediction: a lone picture's time, the peak memory at ten times the input, and shards of which one is killed."""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from pclp_jax.data import discovery

_FEATURES = 50
_SHARDS = 3
_PICTURE_INPUTS = ("pictures", "pictures.tar", "pictures.parquet")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def latency(folder: Path, pictures: Sequence[Path], rounds: int) -> str:
    """Times a warm model on one picture a call, and on 24. The two take turns, so that the load falls on both."""
    model, batch = pclp_jax.load(folder), pictures[:24]
    model.predict_proba(batch[:4])
    alone, together = [], []
    for _ in range(rounds):
        alone += [seconds(functools.partial(model.predict_proba, picture)) for picture in batch[:8]]
        together.append(seconds(lambda: model.predict_proba(batch)) / len(batch))
    one, each = statistics.median(alone), statistics.median(together)
    return common.table(["Alone", "In a batch", "Ratio"], [[f"{one:.3f} s", f"{each:.3f} s", f"{one / each:.2f}x"]])


def start_predict(model: Path, source: Path, output: Path, *more: str) -> "subprocess.Popen[bytes]":
    arguments = [f"--model={model}", f"--input={source}", f"--output={output}", *more]
    return subprocess.Popen([sys.executable, "-m", "pclp_jax.main", "predict", *arguments], stdout=subprocess.PIPE)


def finish(process: "subprocess.Popen[bytes]") -> dict[str, Any]:
    """Waits for a command, and returns its summary with its peak memory in MB, as Linux counts it."""
    peak, status = 0, Path(f"/proc/{process.pid}/status")
    while process.poll() is None:  # The system's own figure for a child is never below its parent's size.
        lines = [line for line in status.read_text().splitlines() if line.startswith("VmHWM")]
        peak = max([peak, *(int(line.split()[1]) for line in lines)])
        time.sleep(0.02)
    if process.returncode:
        raise RuntimeError(f"{process.args!r} ended with status {process.returncode}")
    return json.loads(process.communicate()[0]) | {"peak": peak * 1024 / 1e6}


def write_pictures(path: Path, pictures: Sequence[Path]) -> Path:
    """Writes pictures as the kind of input that the path's ending names, or with none as a folder of links."""
    if path.suffix == ".tar":
        with tarfile.open(path, "w", dereference=True) as archive:
            for number, picture in enumerate(pictures):
                archive.add(picture, f"{number}{picture.suffix}")
    elif path.suffix == ".parquet":
        pq.write_table(pa.table({"image": [picture.read_bytes() for picture in pictures]}), path, row_group_size=100)
    else:
        path.mkdir()
        for number, picture in enumerate(pictures):
            (path / f"{number}{picture.suffix}").symlink_to(picture.absolute())
    return path


def write_rows(path: Path, count: int) -> Path:
    rows = np.random.default_rng(0).standard_normal((count, _FEATURES), np.float32)
    table = pa.table({f"f{j}": column for j, column in enumerate(rows.T)})
    if path.suffix == ".npz":
        np.savez(path, X=rows)
    else:
        (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)
    return path


def memory(folder: Path, pictures: Sequence[Path], count: int, rows: int, scratch: Path) -> str:
    """Compares the peak memory of whole commands, on `count` pictures or `rows` rows and on ten times as many."""
    x = np.random.default_rng(1).standard_normal((300, _FEATURES))
    pclp_jax.MultiLabelClassifier().fit(x, x[:, :10] > 0.5).save(of_rows := scratch / "of_rows")
    cases: list[tuple[str, Path, int, Callable[[Path, int], Path]]] = [
        *((name, folder, count, lambda path, n: write_pictures(path, pictures[:n])) for name in _PICTURE_INPUTS),
        *((name, of_rows, rows, write_rows) for name in ("rows.csv", "rows.parquet", "rows.npz")),
    ]
    for model, source in ((folder, pictures[0]), (of_rows, write_rows(scratch / "warm.npz", 1))):
        finish(start_predict(model, source, scratch / "out.csv"))  # Compiling would raise the first peak alone.
    lines = []
    for name, model, size, write in cases:
        sources = [write(scratch / f"{times}_{name}", times * size) for times in (1, 10)]
        small, large = (finish(start_predict(model, source, scratch / "out.csv")) for source in sources)
        peaks = [f"{each['peak']:.0f} MB for {each['rows']:,}" for each in (small, large)]
        lines.append([name, *peaks, f"{large['peak'] / small['peak']:.2f}x"])
    return common.table(["Input", "Peak", "At ten times", "Ratio"], lines)


def shards(folder: Path, pictures: Sequence[Path], scratch: Path) -> str:
    """Compares one plain run with three shards, of which the first is killed midway and started again."""
    source, outputs = write_pictures(scratch / "sharded", pictures), scratch / "shards"
    finish(start_predict(folder, source, scratch / "plain.csv"))

    def start(number: int) -> "subprocess.Popen[bytes]":
        return start_predict(folder, source, outputs / "{shard}.csv", f"--shard={number}/{_SHARDS}")

    victim, record_bytes = start(0), 8 * len(pclp_jax.load(folder).classes)
    while victim.poll() is None:
        if sum(path.stat().st_size for path in outputs.glob(".*/*-classes")) > record_bytes * len(pictures) / 8:
            victim.kill()
        time.sleep(0.02)
    summaries = [finish(start(number)) for number in range(_SHARDS)]
    plain, *parts = (path.read_text().splitlines()[1:] for path in (scratch / "plain.csv", *outputs.glob("*.csv")))
    is_same = sorted(plain) == sorted(line for part in parts for line in part)
    line = [", ".join(str(each["rows"]) for each in summaries), str(summaries[0].get("resumed", 0)), str(is_same)]
    return common.table(["Rows of each shard", "Resumed after the kill", "The same text as one run"], [line])


def main(flags: argparse.Namespace) -> None:
    pictures = [flags.pictures / name for name in discovery.find_pictures(flags.pictures)]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["PCLP_CACHE"] = str(scratch / "cache")  # No picture's features are there.
        if "latency" in flags.parts:
            print(latency(flags.model, pictures, flags.rounds), flush=True)
        if "memory" in flags.parts:
            print(memory(flags.model, pictures, flags.count, flags.rows, scratch), flush=True)
        if "shards" in flags.parts:
            print(shards(flags.model, pictures[: flags.count], scratch), flush=True)


if __name__ == "__main__":
    parser, parts = argparse.ArgumentParser(description=__doc__), ["latency", "memory", "shards"]
    parser.add_argument("--model", type=Path, required=True, help="a model of pictures")
    parser.add_argument("--pictures", type=Path, required=True, help="a folder with ten times --count pictures")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5, help="the rounds of the timing")
    parser.add_argument("--count", type=int, default=200, help="the pictures of the smaller input, and of the shards")
    parser.add_argument("--rows", type=int, default=50_000, help="the rows of the smaller table")
    common.run(parser, main)
