"""The runs of a comparison. A cell is one run: a row of the table, in one of its columns, with one seed."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

from pclp_jax.config.settings import Settings
from pclp_jax.errors import UserError


class Protocol(NamedTuple):
    """A way to withhold or spoil training labels.

    Attributes:
      share_key: the config key that takes each value of --shares, or "" if the protocol has no share.
      share_of: what a share counts, as a column's heading says it.
      meaning: a sentence for the notes under the table.
      changes: the config keys that it always sets.
    """

    share_key: str
    share_of: str
    meaning: str
    changes: Mapping[str, object]


_ALL_ROWS = {"data.labeled_fraction": 1.0}
PROTOCOLS = {
    "labeled_share": Protocol(
        "data.labeled_fraction", "labelled", "A share of the training rows keeps its labels.", {}
    ),
    "single_positive": Protocol(
        "",
        "",
        "Each training row keeps one positive. role and the large-loss methods learn from those alone, and the others "
        "from labels that a first fit has completed, unless data.unknown_as_absent is set.",
        _ALL_ROWS | {"data.single_positive": True},
    ),
    "known_entries": Protocol(
        "data.known_fraction", "known", "A share of the training labels' entries is known.", _ALL_ROWS
    ),
    "false_candidates": Protocol(
        "data.false_fraction", "false", "A share of the training rows' negatives is given as positive.", _ALL_ROWS
    ),
}

HIGHER_IS_BETTER = (
    "mAP",
    "micro_f1",
    "macro_f1",
    "exact_set_accuracy",
    "joint_exact_set_accuracy",
    "average_precision",
)
LOWER_IS_BETTER = ("joint_log_loss", "ranking_loss", "hamming_loss", "one_error", "coverage")
METRICS = (*HIGHER_IS_BETTER, *LOWER_IS_BETTER, "best_on_test")
"""The scores that each run records. The last is the papers' mAP, which only `train.best_on_test` gives."""


class Row(NamedTuple):
    """A row of the table: an entry of --methods, and the value of each swept key."""

    method: str
    swept: tuple[tuple[str, str], ...] = ()

    @property
    def name(self) -> str:
        """The row as --methods would name it."""
        return ":".join([self.method, *(f"{key}={value}" for key, value in self.swept)])


class Column(NamedTuple):
    """A column of the table: a data set's short name, and the protocol's share if there is one."""

    data: str
    share: float | None


class Cell(NamedTuple):
    """One run."""

    row: Row
    column: Column
    settings: Settings


@dataclasses.dataclass(frozen=True)
class Grid:
    """All the runs of a comparison, and how they are to be shown.

    Attributes:
      cells: in an order in which those that read the same rows follow each other.
      protocol: a key of `PROTOCOLS`.
      metric: the one of `METRICS` that the tables and the plots show.
      baseline: the name of the row against which the others are tested. "" is the first.
    """

    cells: tuple[Cell, ...]
    protocol: str
    metric: str = "mAP"
    baseline: str = ""

    def __post_init__(self) -> None:
        if self.metric not in METRICS:
            raise UserError(f"--metric={self.metric} is not one of {', '.join(METRICS)}.")
        if self.metric == "best_on_test" and not all(cell.settings.train.best_on_test for cell in self.cells):
            raise UserError("--metric=best_on_test needs --config.train.best_on_test=True.")
        if self.baseline and self.baseline not in (names := [row.name for row in self.rows]):
            raise UserError(f"--baseline={self.baseline} is not one of the table's rows: {', '.join(names)}.")

    @functools.cached_property
    def rows(self) -> list[Row]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @functools.cached_property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys(cell.column for cell in self.cells))

    @functools.cached_property
    def seeds(self) -> list[int]:
        return list(dict.fromkeys(cell.settings.seed for cell in self.cells))

    @property
    def data_sets(self) -> list[str]:
        return list(dict.fromkeys(column.data for column in self.columns))

    @property
    def baseline_row(self) -> Row:
        return next(row for row in self.rows if self.baseline in ("", row.name))

    def share_heading(self, column: Column) -> str:
        """Words such as "5% labelled", or "" for a column with no share."""
        return "" if column.share is None else f"{100 * column.share:g}% {PROTOCOLS[self.protocol].share_of}"

    def heading(self, column: Column) -> str:
        return ", ".join(filter(None, (column.data, self.share_heading(column))))

    def describe(self, cell: Cell) -> str:
        return f"{cell.row.name} on {self.heading(cell.column)}, seed {cell.settings.seed}"
