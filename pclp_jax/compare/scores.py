"""The statistics of a comparison: means over seeds, the best of each column, and paired tests."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from pclp_jax.compare.cells import Result
from pclp_jax.compare.grid import LOWER_IS_BETTER, Column, Grid, Row

DEVIATION = "the sample standard deviation (n - 1) over seeds"
CONFIDENCE = 0.95


class Difference(NamedTuple):
    """A mean of paired differences, with its t interval and its two-sided p-value. One pair gives None for those."""

    mean: float
    low: float | None
    high: float | None
    p: float | None
    pairs: int


def paired(differences: np.ndarray) -> Difference | None:
    """Student's paired t-test on the differences that are not NaN, or None if there are none."""
    found = differences[~np.isnan(differences)]
    if len(found) < 2:
        return Difference(float(found[0]), None, None, None, 1) if len(found) else None
    mean = float(found.mean())
    if not found.std():  # The statistic is not defined, and pairs that agree to the last bit are no sample.
        return Difference(mean, mean, mean, None, len(found))
    test = scipy.stats.ttest_1samp(found, 0)
    low, high = test.confidence_interval(CONFIDENCE)
    return Difference(mean, float(low), float(high), float(test.pvalue), len(found))


@dataclasses.dataclass(frozen=True)
class Scores:
    """A grid with the result of each of its cells, in their order. A run that has not ended has an empty one."""

    grid: Grid
    results: Sequence[Result]

    @functools.cached_property
    def values(self) -> np.ndarray:
        """The metric by (row, column, seed), with NaN where a run has given none."""
        grid = self.grid
        values = np.full((len(grid.rows), len(grid.columns), len(grid.seeds)), np.nan)
        for cell, result in zip(grid.cells, self.results, strict=True):
            place = grid.rows.index(cell.row), grid.columns.index(cell.column), grid.seeds.index(cell.settings.seed)
            values[place] = result.get("scores", {}).get(grid.metric)
        return values

    def of(self, row: Row, column: Column) -> np.ndarray:
        """The metric of each seed that has one."""
        values = self._of_row(row)[self.grid.columns.index(column)]
        return values[~np.isnan(values)]

    def mean_and_deviation(self, row: Row, column: Column) -> tuple[float, float]:
        """The mean and `DEVIATION`. Each is NaN where the seeds are too few for it."""
        values = self.of(row, column)
        return float(values.mean()) if len(values) else np.nan, float(values.std(ddof=1)) if len(values) > 1 else np.nan

    def best(self, column: Column, digits: int) -> list[Row]:
        """The rows whose rounded mean is best. Only those with every seed compete, since seeds differ in difficulty."""
        whole = [row for row in self.grid.rows if len(self.of(row, column)) == len(self.grid.seeds)]
        means = {row: round(float(self.of(row, column).mean()), digits) for row in whole}
        best = (min if self.grid.metric in LOWER_IS_BETTER else max)(means.values(), default=None)
        return [row for row, mean in means.items() if mean == best]

    def against_baseline(self, row: Row, column: Column | None) -> Difference | None:
        """Tests the row against the baseline in one column, or with None in the mean of all columns.

        Columns that share a seed share rows, so they are averaged first, and only seeds count as independent.
        """
        differences = self._of_row(row) - self._of_row(self.grid.baseline_row)
        return paired(differences.mean(axis=0) if column is None else differences[self.grid.columns.index(column)])

    def _of_row(self, row: Row) -> np.ndarray:
        return self.values[self.grid.rows.index(row)]
