"""Leaving out features that have no titles, as those of arrays and libsvm files have none."""

import dataclasses
import re
from pathlib import Path

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Table, matrix_of
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import columns


def width_in_file(options: Options) -> int | None:
    """Returns how many features a saved model expects in a file, with those that it was trained without."""
    numbers = [re.fullmatch(r"column (\d+)", title) for title in options.columns or ()]
    return max(int(number[1]) for number in numbers if number) if numbers and all(numbers) else options.width


def without_ignored(path: Path, dataset: Dataset, options: Options) -> Dataset:
    """Applies `data.ignore_columns`, in which the third feature is `column 3`. A model remembers the others."""
    width = matrix_of(dataset.train.inputs).shape[1]
    titles = {j: f"column {j + 1}" for j in range(width)} if options.ignore_columns or options.columns else {}
    if options.columns and set(options.columns) <= set(titles.values()):
        return dataclasses.replace(dataset, columns=tuple(titles.values()))
    if not options.ignore_columns or options.width is not None:
        return dataset
    kept = sorted(titles.keys() - set(columns.choose(path, "ignore_columns", titles, options.ignore_columns)))

    def narrowed(split: Split) -> Split:
        return dataclasses.replace(split, inputs=Table(matrix_of(split.inputs)[:, kept]))

    return dataclasses.replace(dataset.map(narrowed), columns=tuple(titles[j] for j in kept))
