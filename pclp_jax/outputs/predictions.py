"""Turning a model's probabilities into rows of tags, as every table of a run and `pclp predict` shows them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pclp_jax import _parallel
from pclp_jax.model import Model
from pclp_jax.numerics.omission import Omission
from pclp_jax.outputs import tables
from pclp_jax.readers import provenance

_BLOCK_ENTRIES = 2**20  # The entries that are worked on at once, so that no full-size copy is made.
_GUESSES = (1e-30, 0.999999)  # Within this range, six significant digits tell a prediction from a label.


class Tagged(NamedTuple):
    """One example with its probabilities and tags.

    Attributes:
      name: its file or its row number.
      probabilities: the (c,) probabilities of the classes.
      tags: the classes that it has, given or predicted.
      given: the tags that were given.
      unanswered: the classes that no person answered for, if some labels were given.
      as_written: where each of its entries came from. See `readers.provenance`.
    """

    name: str
    probabilities: np.ndarray
    tags: list[str]
    given: list[str]
    unanswered: list[str]
    as_written: str

    def listed(self, classes: Sequence[str]) -> list[str] | str:
        """Returns its cell under `labels` in a table of all examples. An entry with no probability is like "dog?"."""
        left_open = [f"{classes[j]}?" for j in np.flatnonzero(np.isnan(self.probabilities)).tolist()]
        return [*self.tags, *left_open] or tables.NO_TAGS

    def cells(self) -> list[float | None]:
        """Returns its probabilities, with None for a blank."""
        return [None if math.isnan(value) else value for value in self.probabilities.tolist()]


def block_rows(model: Model) -> int:
    """Returns how many rows to give `tag` at once."""
    return max(1, _BLOCK_ENTRIES // len(model.classes))


def for_training_rows(
    probabilities: np.ndarray, labeled: np.ndarray, held_out: np.ndarray | None, omission: Omission | None
) -> np.ndarray:
    """Returns the (n, c) probabilities by which the unknown entries of the training rows are guessed.

    A fit is drawn towards its own rows' labels, and towards the class frequencies where they have none. So the
    `labeled` rows take their `held_out` probabilities, if there are any.
    """
    if held_out is not None:
        probabilities = probabilities.copy()
        probabilities[labeled] = held_out
    return omission.with_posterior(probabilities) if omission else probabilities


def tag(
    model: Model,
    names: Sequence[str],
    probabilities: np.ndarray,
    known: np.ndarray | None = None,
    joint: bool = False,
    unsure: np.ndarray | None = None,
) -> Iterator[Tagged]:
    """Decides the tags of a block of n named rows, by the model's thresholds, prior and rules.

    Args:
      probabilities: the model's (n, c) probabilities.
      known: (n, c) labels of 1, 0 and NaN. The known entries are kept, and inform the others.
      joint: whether to choose the likeliest whole set instead of each tag by its threshold.
      unsure: (n, c), the entries that a person could not decide. They get no tag and no probability.
    """
    prior = model.prior
    conditioned = prior.condition(probabilities, known)
    flags = model.likeliest(probabilities, known) if joint else prior.tags(conditioned, model.thresholds, known)
    conditioned = uncertain(conditioned)
    if known is None:
        for row, name in enumerate(names):
            yield example(model.classes, name, conditioned[row], flags[row])
        return
    # What the rules deduce from the given labels is as certain as they are, or the numbers would break the rules.
    deduced = prior.rules.deduce(known)
    conditioned = np.where(np.isnan(deduced), conditioned, deduced)
    if unsure is not None:
        flags, conditioned, deduced = np.where(unsure, 0, flags), *np.where(unsure, np.nan, [conditioned, deduced])
    for row, name in enumerate(names):
        yield example(model.classes, name, conditioned[row], flags[row], known[row], deduced[row])


def uncertain(probabilities: np.ndarray) -> np.ndarray:
    """Clips probabilities, so that none would be written as 0 or 1."""
    return np.clip(probabilities, *_GUESSES)


def example(
    classes: Sequence[str],
    name: str,
    probabilities: np.ndarray,
    tagged: np.ndarray,
    given: np.ndarray | None = None,
    deduced: np.ndarray | None = None,
) -> Tagged:
    """Builds one `Tagged` from the (c,) arrays that `provenance.describe` takes."""

    def named(flags: np.ndarray) -> list[str]:
        return [classes[j] for j in np.flatnonzero(flags).tolist()]

    as_written = provenance.describe(classes, tagged, probabilities, given, deduced)
    if given is None or np.isnan(given).all():
        return Tagged(name, probabilities, named(tagged), [], [], as_written)
    return Tagged(name, probabilities, named(tagged), named(given == 1), named(np.isnan(given)), as_written)


def of_empty(classes: Sequence[str], name: str) -> Tagged:
    """Returns the prediction for an example that holds nothing: no tags."""
    return example(classes, name, uncertain(np.zeros(len(classes))), np.zeros(len(classes), bool))


def tag_rows(
    model: Model,
    names: Sequence[str],
    probabilities: np.ndarray,
    rows: np.ndarray,
    known: np.ndarray | None = None,
    unsure: np.ndarray | None = None,
) -> Iterator[Tagged]:
    """Decides the tags of some `rows` of what `tag` takes, a block at a time."""
    for part in _parallel.blocks(len(rows), block_rows(model)):
        block = rows[part]
        given, left_open = (None if each is None else each[block] for each in (known, unsure))
        yield from tag(model, [names[row] for row in block], probabilities[block], given, unsure=left_open)


def class_titles(classes: Sequence[str], own: Sequence[str]) -> list[str]:
    """Returns the titles of the class columns. One that a table's `own` columns have taken gains " (tag)"."""
    return [f"{name} (tag)" if name in own else name for name in classes]


def header(model: Model) -> list[str]:
    """Returns the header of a table of predictions: the example, a probability a class, the tags, and their origin."""
    name, last = model.encoder.takes.name_column, ["labels", provenance.TITLE]
    return [name, *class_titles(model.classes, [name, *last]), *last]


def header_of_all(classes: Sequence[str], first: Sequence[str]) -> list[str]:
    """Returns the header of a table of all examples, whose `first` columns stand before `source`."""
    own = [*first, "source", "labels", "answer"]
    return [*own, *class_titles(classes, [*own, "split", provenance.TITLE]), provenance.TITLE]


def cells(examples: Iterable[Tagged]) -> tables.Rows:
    """Returns the rows that go under `header`."""
    return ([each.name, each.probabilities, each.tags, each.as_written] for each in examples)


def write(path: Path, model: Model, examples: Iterable[Tagged]) -> None:
    """Writes a table of predictions in the format that the path's ending names."""
    rows = cells(examples)
    if path.suffix.lower() == ".parquet":
        from pclp_jax.outputs import parquet  # It imports pyarrow, which is slow to load.

        parquet.write(path, header(model), rows)
    else:
        tables.write(path, header(model), rows)
