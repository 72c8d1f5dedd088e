"""What the benchmarks share: a resumable store of results, config overrides, and Markdown tables."""

import argparse
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pclp_jax import _files
from pclp_jax.errors import UserError

if TYPE_CHECKING:
    from pclp_jax import pipeline
    from pclp_jax.data.dataset import Dataset

FORMAT = 1
DEVIATION = "the sample standard deviation (n - 1) over the runs"


class Store:
    """A store of results by name, in FOLDER/results.json. Each is saved as it comes, so a stopped grid resumes.

    `protocol` is whatever all the results have in common; a folder made under another is refused.
    """

    def __init__(self, folder: Path, protocol: dict[str, Any]) -> None:
        self._path, self._protocol = folder / "results.json", json.loads(json.dumps(protocol))
        self.runs: dict[str, dict[str, Any]] = {}
        if self._path.exists():
            stored = _files.read_versioned(self._path, FORMAT)
            before = stored.get("protocol", {})
            if changed := [key for key, value in self._protocol.items() if before.get(key, value) != value]:
                raise UserError(f"{folder} holds results with another {', '.join(changed)}. Choose another --output.")
            self.runs = stored["runs"]

    def get(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Returns the stored result of this name, after computing and saving it if there is none."""
        if name not in self.runs:
            self.runs[name] = compute()
            _files.write_json(self._path, {"format": FORMAT, "protocol": self._protocol, "runs": self.runs})
        return self.runs[name]


def listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    """Returns an argparse type for comma-separated values of `kind`."""
    return lambda text: [kind(part) for part in text.split(",") if part]


def assignments(text: str) -> dict[str, str]:
    """Parses "a=1,b=2" into a dict of strings."""
    return dict(part.partition("=")[::2] for part in text.split(",") if part)


def read(path: str) -> "Dataset":
    """Reads the data at a `data.path`, with every other key at its default."""
    from pclp_jax import pipeline
    from pclp_jax.data.settings import DataSettings

    return pipeline.read(DataSettings(path=path))


def test_scores(trained: "pipeline.Trained", sources: "pipeline.Sources", dataset: "Dataset") -> dict[str, Any]:
    """Returns the scores on the test rows, leaving out copies of the rows that the model learned from."""
    from pclp_jax import pipeline

    if not (sources.test and dataset.test and (scores := pipeline.score_test(trained, sources.test, dataset.test))):
        raise UserError("The data has no test rows that are new to the model.")
    return scores


def mean_ap(targets: np.ndarray, scores: np.ndarray) -> float:
    """Returns the mean of the average precisions that are defined, in percent."""
    from pclp_jax import metrics

    return 100 * float(np.nanmean(metrics.average_precision(targets, scores)))


def deviation(values: Sequence[float]) -> float:
    """Returns the sample standard deviation, which every table and plot shows. It is 0 for a single value."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def mean_and_deviation(values: Sequence[float], digits: int = 1) -> str:
    spread = f" ± {deviation(values):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table, with a note on what ± means if a cell has one."""
    lines = [header, ["---"] * len(header), *rows]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{text}\n± is {DEVIATION}.\n" if "±" in text else text


def run(parser: argparse.ArgumentParser, program: Callable[[argparse.Namespace], None]) -> None:
    """Runs a benchmark's `program` on its flags, and reports a `UserError` without a traceback."""
    from pclp_jax import runtime

    flags = parser.parse_args()
    runtime.prepare()
    try:
        program(flags)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
