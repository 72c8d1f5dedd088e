"""What the latest fit says of today's labels and tags, which may have changed since it was made."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.labelling.trainer import FitSnapshot


class Guesses(NamedTuple):
    """What the model says of some rows, given their labels. Each array has a column for each of today's tags.

    Attributes:
      probabilities: NaN where the model has nothing to say.
      tagged: whether it guesses the tag.
      ruled: whether the user's rules settle the entry.
      left_out: whether its label is only what an incomplete list left out, so that it counts as unknown.
    """

    probabilities: np.ndarray
    tagged: np.ndarray
    ruled: np.ndarray
    left_out: np.ndarray


@dataclasses.dataclass(frozen=True)
class Guesser:
    """Gives a fit's guesses in the rows and columns of a `snapshot` that may be newer."""

    snapshot: LabelSnapshot
    fit: FitSnapshot

    def of(self, rows: Any, known: np.ndarray | None = None) -> Guesses:
        """Returns the guesses for some rows, conditioned on their labels, or else on `known`."""
        rows = np.array(rows, int)
        stated = self.stated(rows)
        known, left_out = stated if known is None else known, np.isnan(stated) & (self.snapshot.labels[rows] == 0)
        guesses = Guesses(
            np.full(known.shape, np.nan), np.zeros(known.shape, bool), np.zeros(known.shape, bool), left_out
        )
        probabilities = self.fit.probabilities[rows]
        scored = np.flatnonzero(~np.isnan(probabilities).any(axis=1))
        if self.fit.trained is None or not len(scored):
            return guesses
        model, (now, then) = self.fit.trained.model, self._shared_columns()
        given = np.full((len(scored), len(model.classes)), np.nan, np.float32)
        given[:, then] = known[scored][:, now]
        conditioned = model.prior.condition(probabilities[scored], given)
        tagged = model.prior.tags(conditioned, model.thresholds, given).astype(bool)
        ruled = np.isnan(given) & ~np.isnan(model.prior.rules.deduce(given))
        # Of a tag that it has not learned, the model has nothing to say unless a rule does.
        conditioned = np.where(np.isnan(given) & (tagged | (model.thresholds < 1)), conditioned, np.nan)
        for whole, part in zip(guesses[:3], (conditioned, tagged, ruled), strict=True):
            whole[np.ix_(scored, np.array(now, int))] = part[:, then]
        return guesses

    def entry(self, row: int, column: int, guesses: Guesses, position: int) -> dict[str, Any]:
        """Returns what is saved, and the model's `guess` if it has one. Only a checked tag's has a `probability`."""
        probability, tagged, ruled, left_out = (each[position, column].item() for each in guesses)
        state, has_guess = self.snapshot.state(row, column), not np.isnan(probability)
        is_supported = has_guess and self.is_checked(self.snapshot.tags[column].id)
        return {
            "value": None if state == "unsure" or left_out else state,
            "unsure": state == "unsure",
            "guess": tagged if has_guess else None,
            "probability": probability if is_supported else None,
            "ruled": ruled,
        }

    def is_checked(self, tag: int) -> bool:
        """Whether a tag has a yes and a no, and had when the model was fitted."""
        return all(
            tag in each.columns and each.is_checked[each.columns[tag]] for each in (self.snapshot, self.fit.snapshot)
        )

    def ranking(self, tag: int) -> np.ndarray:
        """Returns a tag's (n,) probabilities. They are NaN where the model has none, which sorts last."""
        if not self.fit.ranks(tag):
            return np.full(len(self.snapshot.labels), np.nan)
        return self.fit.probabilities[:, self.fit.snapshot.columns[tag]]

    def stated(self, rows: Any) -> np.ndarray:
        """Returns some rows' labels, with NaN for what incomplete lists left out and nobody has answered since."""
        labels = self.snapshot.labels[rows].copy()
        if self.fit.left_out is not None:
            now, then = self._shared_columns()
            left_out = np.zeros(labels.shape, bool)
            left_out[:, now] = self.fit.left_out[rows][:, then]
            labels[left_out & (labels == 0) & ~self.snapshot.answered[rows]] = np.nan
        return labels

    def _shared_columns(self) -> tuple[list[int], list[int]]:
        """Returns the columns of the tags that the model knows and that still exist: today's, and the model's."""
        tags = [tag for tag in self.snapshot.columns if tag in self.fit.snapshot.columns]
        return [self.snapshot.columns[tag] for tag in tags], [self.fit.snapshot.columns[tag] for tag in tags]
