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
    """Results by name, in FOLDER/results.json. Each is saved as it comes, so a stopped grid goes on.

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
        if name not in self.runs:
            self.runs[name] = compute()
            _files.write_json(self._path, {"format": FORMAT, "protocol": self._protocol, "runs": self.runs})
        return self.runs[name]


def listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(part) for part in text.split(",") if part]


def assignments(text: str) -> dict[str, str]:
    """ "a=1,b=2" as a dict."""
    return dict(part.partition("=")[::2] for part in text.split(",") if part)


def test_scores(trained: "pipeline.Trained", sources: "pipeline.Sources", dataset: "Dataset") -> dict[str, Any]:
    """The scores on the test rows, without copies of the rows that the model learned from."""
    from pclp_jax import pipeline

    if not (sources.test and dataset.test and (scores := pipeline.score_test(trained, sources.test, dataset.test))):
        raise UserError("The data has no test rows that are new to the model.")
    return scores


def deviation(values: Sequence[float]) -> float:
    """The one that every table and plot shows. It is 0 for a single value."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def mean_and_deviation(values: Sequence[float], digits: int = 1) -> str:
    spread = f" ± {deviation(values):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{text}\n± is {DEVIATION}.\n" if "±" in text else text


def run(parser: argparse.ArgumentParser, program: Callable[[argparse.Namespace], None]) -> None:
    from pclp_jax import runtime

    flags = parser.parse_args()
    runtime.prepare()
    try:
        program(flags)
    except UserError as error:
        parser.exit(2, f"error: {error}\n")
