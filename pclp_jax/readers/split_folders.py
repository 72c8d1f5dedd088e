"""The split that pictures have by lying in train/, val/ and test/."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import assemble
from pclp_jax.readers.options import Options, log

_FILLER = r"(?:images?|imgs?|pictures|photos|data|dataset|set|split|jpe?g|png|v?\d+)"
_SPLIT_FOLDER = re.compile(rf"(?:{_FILLER}[-_ ])?({'|'.join(assemble.SPLITS)})(?:[-_ ]?{_FILLER}){{0,3}}")


@functools.lru_cache(maxsize=2**12)
def role_of(folder: str) -> str | None:
    """Returns the split that a folder is named for, as val2017 and test_images are, and "test tubes" is not."""
    match = _SPLIT_FOLDER.fullmatch(normalize_name(folder))
    return assemble.SPLITS[match[1]] if match else None


def roles(names: Sequence[str]) -> np.ndarray:
    """Returns each picture's split: that of the outermost folder that is named for one, or else "train"."""
    return np.array([next(filter(None, map(role_of, name.split("/")[:-1])), "train") for name in names], "U5")


def with_held_out(classes: tuple[str, ...], train: Split, *held_out: Split) -> Dataset:
    """Builds a data set with those held-out splits that have labels. One alone is the test set."""
    labeled = [split for split in held_out if split.labeled.any()]
    return Dataset(classes, train, val=labeled[0] if len(labeled) > 1 else None, test=labeled[-1] if labeled else None)


def apply(dataset: Dataset, options: Options, given: Sequence[str] = ()) -> Dataset:
    """Sets aside the labelled pictures of val/ and test/, unless the labels or `data.split_column` give the split.

    `given` is the split of each row, where something other than its folder says it.
    """
    if options.split_column or dataset.val or dataset.test or any(each.having("split") for each in dataset.schemas):
        return dataset
    rows = dataset.train
    found = assemble.val_as_test(rows, np.where(rows.labeled, given or roles(rows.names), "train"))
    if (found == "train").all() or not (rows.labeled & (found == "train")).any():
        return dataset
    log.info("The names of the folders or files give the split. data.split_column=none trains on all the examples.")
    split = assemble.by_role(dataset.classes, rows, found)
    return dataclasses.replace(dataset, train=split.train, val=split.val, test=split.test)
