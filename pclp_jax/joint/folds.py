"""Choosing the prior's shrinkage by folds of the labelled rows, down to no edges at all."""

from typing import NamedTuple

import numpy as np

from pclp_jax.joint import groups
from pclp_jax.joint.constraints import Constraints

_SHRINKAGES = (4.0, 1.5, 0.6, 0.2)  # These are tried in turn, until one does worse than the last.
_FOLDS = 4
_PLENTY = 200_000  # From this many known entries, one fold is enough to judge by.
FEWEST_ROWS = 20  # With fewer rows, the folds can tell nothing.
_STANDARD_ERRORS = 0.5  # The edges must beat independence on the held-out rows by this many.


class Fold(NamedTuple):
    """Held-out rows, and the groups that were fitted to the other rows."""

    rows: np.ndarray
    fitted: tuple[groups.Group, ...]


def choose(
    logits: np.ndarray, labels: np.ndarray, rules: Constraints, rng: np.random.Generator, row_groups: np.ndarray
) -> tuple[float, list[Fold]] | None:
    """Returns the shrinkage of least held-out joint log-loss and its folds, or None if independent labels do as well.

    Args:
      logits: (n, c), the predictor's logits on rows that it did not see.
      labels: (n, c) of 1, 0 and NaN.
      rules: the user's constraints. Classes that they link are kept in one group where they fit.
      rng: deals the rows into folds.
      row_groups: (n,) numbers. Rows that share one are in one fold.
    """
    _, firsts, numbers = np.unique(row_groups, return_index=True, return_inverse=True)
    if len(firsts) < FEWEST_ROWS:
        return None
    fold_of = (rng.permutation(len(firsts)) % _FOLDS)[np.argsort(np.argsort(firsts))[numbers]]
    held = [fold_of == fold for fold in range(1 if (~np.isnan(labels)).sum() >= _PLENTY else _FOLDS)]
    # The groups too are found without the held-out rows, or chance links would seem to pay.
    arranged = [groups.arrange(logits[~rows], labels[~rows], rules.implies + rules.excludes) for rows in held]

    best, best_gains = None, np.full(1, -np.inf)
    for shrinkage in _SHRINKAGES:
        folds = [
            Fold(np.flatnonzero(rows), groups.fit(columns, logits[~rows], labels[~rows], shrinkage))
            for rows, columns in zip(held, arranged, strict=True)
        ]
        gains = np.concatenate([_gains(fold, logits[fold.rows], labels[fold.rows]) for fold in folds])
        if gains.mean() <= best_gains.mean():
            break
        best, best_gains = (shrinkage, folds), gains
    standard_error = best_gains.std() / np.sqrt(len(best_gains))
    return best if best_gains.mean() > _STANDARD_ERRORS * standard_error else None


def _gains(fold: Fold, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns how much higher each row's log-probability is than with independent labels."""
    return groups.log_prob(fold.fitted, logits, labels) - groups.log_prob((), logits, labels)
