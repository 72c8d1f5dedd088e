"""The rate of `pclp serve` with clients that each send one picture at a time, as a share of `pclp predict`'s."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent import futures
from pathlib import Path

import numpy as np
import requests

sys.path.insert(0, str(Path(__file__).parents[1]))

import pclp_jax
from benchmarks import common
from pclp_jax import _files
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.errors import UserError
from pclp_jax.model import Model
from pclp_jax.outputs import predictions


def predict(model: Model, pictures: Sequence[Path]) -> tuple[float, np.ndarray]:
    """Returns the seconds that the loop of `pclp predict` takes, from files to tags, and its probabilities."""
    start, paths = time.perf_counter(), list(map(str, pictures))
    tagged = list(predictions.tag(model, paths, np.array(list(model.stream(PictureFiles(paths))))))
    return time.perf_counter() - start, np.array([each.probabilities for each in tagged])


def serve(address: str, pictures: Sequence[Path], clients: int) -> tuple[float, np.ndarray]:
    """Returns the seconds until every picture has its answer, and the probabilities. A lost request raises."""

    def ask(picture: Path) -> list[float]:
        response = requests.post(f"{address}/predict", picture.read_bytes(), timeout=600)
        response.raise_for_status()
        return list(response.json()["predictions"][0]["probabilities"].values())

    start = time.perf_counter()
    with futures.ThreadPoolExecutor(clients) as pool:
        probabilities = np.array(list(pool.map(ask, pictures)))
    return time.perf_counter() - start, probabilities


def measure(folder: Path, pictures: Sequence[Path], clients: int, rounds: int) -> list[str]:
    """Returns a model's row. The two ways take turns, so that a change in the machine's load falls on both."""
    command = [sys.executable, "-m", "pclp_jax.main", "serve", f"--model={folder}", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            model = pclp_jax.load(folder)
            predict(model, pictures[:2])
            if not (process.stdout and (address := process.stdout.readline().strip())):
                raise UserError(f"The server of {folder} did not start.")
            turns = [(*predict(model, pictures), *serve(address, pictures, clients)) for _ in range(rounds)]
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate()
    alone, expected, served, got = map(np.array, zip(*turns, strict=True))
    rates = [f"{rounds * len(pictures) / seconds.sum():.2f}" for seconds in (alone, served)]
    shares = f"{alone.sum() / served.sum():.0%} ({', '.join(f'{share:.0%}' for share in alone / served)})"
    answered = f"{got.shape[0] * got.shape[1]} of {rounds * len(pictures)}"
    return [folder.name, *rates, shares, answered, f"{np.abs(got - expected).max():.1e}"]


def main(flags: argparse.Namespace) -> None:
    pictures = sorted(flags.pictures.glob("*.jpg"))[: flags.count]
    if not pictures:
        raise UserError(f"{flags.pictures} holds no .jpg files.")
    # The server shares the compiled programs, and neither side finds any features.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(_files.cache_root() / "compiled"))
    os.environ.pop("PCLP_TOKEN", None)
    with tempfile.TemporaryDirectory() as os.environ["PCLP_CACHE"]:
        rows = [measure(folder, pictures, flags.clients, flags.rounds) for folder in flags.model]
    header = ["Model", "predict, pictures/s", "serve, pictures/s", "Share (each round)", "Answered", "Largest gap"]
    print(common.table(header, rows))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--model", type=Path, action="append", required=True, help="A saved model; may be repeated.")
    flags.add_argument("--pictures", type=Path, required=True, help="A folder of .jpg files.")
    flags.add_argument("--count", type=int, default=48, help="How many of them to use.")
    flags.add_argument("--clients", type=int, default=8, help="How many requests are in progress at once.")
    flags.add_argument("--rounds", type=int, default=2, help="How often each way is timed.")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
