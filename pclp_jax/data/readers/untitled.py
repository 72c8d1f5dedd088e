"""Leaving out features that have no titles, as those of arrays and libsvm files have none."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.readers.options import Options
from pclp_jax.data.readers.tables import columns


def width_in_file(options: Options) -> int | None:
    """The number of features that a saved model expects in a file, with those that it was trained without."""
    numbers = [re.fullmatch(r"column (\d+)", title) for title in options.columns or ()]
    return max(int(number[1]) for number in numbers if number) if numbers and all(numbers) else options.width


def without_ignored(path: Path, dataset: Dataset, options: Options) -> Dataset:
    """Applies `data.ignore_columns`, in which the third feature is `column 3`. A model remembers the others."""
    inputs: Any = dataset.train.inputs
    titles = {j: f"column {j + 1}" for j in range(inputs.shape[1])} if options.ignore_columns or options.columns else {}
    if options.columns and set(options.columns) <= set(titles.values()):
        return dataclasses.replace(dataset, columns=tuple(titles.values()))
    if not options.ignore_columns or options.width is not None:
        return dataset
    kept = sorted(titles.keys() - set(columns.choose(path, "ignore_columns", titles, options.ignore_columns)))

    def narrowed(split: Split) -> Split:
        features: Any = split.inputs
        return dataclasses.replace(split, inputs=features[:, kept])

    return dataclasses.replace(dataset.map(narrowed), columns=tuple(titles[j] for j in kept))
