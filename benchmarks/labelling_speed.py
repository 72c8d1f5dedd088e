"""How quickly `pclp label` answers, through HTTP, on VOC 2007's pictures with their features cached.

A larger folder links to each picture several times, and further tags are pairs of classes, such as "cat or dog". Run it
on a quiet machine; it takes about five minutes.
"""

import argparse
import contextlib
import itertools
import json
import logging
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

import threading

from benchmarks import common
from pclp_jax.data.dataset import Dataset
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset

FIRST_ANSWERS = 100  # Pictures that are labelled before anything is timed.
REFITS, PICTURES = 3, 200  # How many refits, and how many waits for a picture, are timed.
POLL_SECONDS = 0.1
LOOK_SECONDS = 0.1  # The simulated person's time for a picture.


class Person:
    """A simulated user of the page's API, who gives training pictures their true labels and skips the others."""

    def __init__(self, address: str, dataset: Dataset, tags: int) -> None:
        self.base, self.token = address.split("/?token=")
        columns = range(len(dataset.classes))
        unions = [*itertools.combinations(columns, 1), *itertools.combinations(columns, 2)][:tags]
        labels = np.column_stack([dataset.train.labels[:, union].max(axis=1) for union in unions])
        self.truth = {Path(name).stem: row for name, row in zip(dataset.train.names, labels, strict=True)}
        self.ask("tags", {"tags": [{"name": " or ".join(dataset.classes[j] for j in union)} for union in unions]})
        self.tags = [tag["id"] for tag in self.ask("state")["tags"]]

    def fetch(self, path: str, body: Any = None) -> bytes:
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.base}/{path}?token={self.token}", data, headers)
        ) as got:
            return bytes(got.read())

    def ask(self, path: str, body: Any = None) -> Any:
        return json.loads(self.fetch(f"api/{path}", body))

    def answer(self) -> float:
        """Labels one picture. Gives the seconds from confirming it to having the next one's guesses and pixels."""
        picture = self.ask("next")["picture"]
        while (labels := self.truth.get(Path(picture["name"]).stem)) is None:
            self.ask("skip", {"picture": picture["key"]})
            picture = self.ask("next")["picture"]
        marks = [
            {"picture": picture["key"], "tag": tag, "value": int(y)} for tag, y in zip(self.tags, labels, strict=True)
        ]
        began = time.monotonic()
        self.ask("answers", {"kind": "label", "marks": marks})
        counts = threading.Thread(target=self.ask, args=("state",))  # The page asks for these at the same time.
        counts.start()
        self.fetch(f"pictures/{self.ask('next')['picture']['key']}")
        seconds = time.monotonic() - began
        counts.join()
        return seconds

    def wait_for_fit(self) -> None:
        """Waits until the model has seen every answer."""
        while not ((state := self.ask("state"))["features"]["stage"] == "ready" and state["model"]["current"]):
            if error := state["features"]["error"] or state["model"]["error"]:
                raise UserError(error)
            time.sleep(POLL_SECONDS)


@contextlib.contextmanager
def served(dataset: Dataset, size: int, tags: int, config_name: str) -> Iterator[tuple[Person, psutil.Process]]:
    """Runs `pclp label` on a scratch folder of `size` links to the data set's pictures."""
    parts = [part.inputs for part in (dataset.train, dataset.val, dataset.test) if part]
    paths = [Path(path).resolve() for part in parts if isinstance(part, PictureFiles) for path in part.paths]
    with tempfile.TemporaryDirectory() as scratch:
        for number, path in zip(range(size), itertools.cycle(paths)):
            link = Path(scratch, "pictures", str(number // len(paths)), path.name)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
        command = [sys.executable, "-m", "pclp_jax.main", "label", f"--config={config_name}", "--no-browser"]
        command += [f"--config.data.path={scratch}/pictures", f"--workdir={scratch}/run"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[1]) as server:
            try:
                if not (address := server.stdout.readline().strip() if server.stdout else ""):
                    raise UserError("The page did not start.")
                yield Person(address, dataset, tags), psutil.Process(server.pid)
            finally:
                server.terminate()
                server.communicate()


def measure(person: Person, server: psutil.Process) -> list[str]:
    for _ in range(FIRST_ANSWERS):
        person.answer()
    person.wait_for_fit()
    refits, cpu = [], []
    for _ in range(REFITS):
        began, spent = time.monotonic(), sum(server.cpu_times()[:2])
        person.answer()
        person.wait_for_fit()
        refits.append(time.monotonic() - began)
        cpu.append(sum(server.cpu_times()[:2]) - spent)
    # Each answer starts a refit or finds one under way, so all of these are timed during one.
    waits = []
    for _ in range(PICTURES):
        waits.append(person.answer())
        time.sleep(LOOK_SECONDS)
    of_pictures = [f"{1000 * seconds:.0f} ms" for seconds in np.percentile(waits, [50, 95, 100])]
    of_refits = [f"{np.median(seconds):.1f} s" for seconds in (refits, cpu)]
    return [*of_pictures, *of_refits, f"{server.memory_info().rss / 2**30:.1f}"]


def main(flags: argparse.Namespace) -> None:
    logging.getLogger("pclp_jax").setLevel(logging.ERROR)
    dataset, lines = read_dataset(flags.data, Options(check_pictures=False)), []
    for config_name, size in itertools.product(flags.configs, flags.sizes):
        with served(dataset, size, flags.tags, config_name) as (person, server):
            lines.append([f"`{config_name}`", f"{size:,}", *measure(person, server)])
    header = ["Config", "Pictures", "Next picture, median", "95th percentile", "Slowest", "Refit", "Refit, CPU", "GB"]
    print(common.table(header, lines))


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--data", required=True, help="the folder VOCdevkit/VOC2007")
    flags.add_argument("--configs", nargs="+", default=["fast", "tagger"])
    flags.add_argument("--sizes", type=common.listed(int), default=[20_000])
    flags.add_argument("--tags", type=int, default=100, help="how many tags there are, up to 210")
    return flags


if __name__ == "__main__":
    common.run(parser(), main)
