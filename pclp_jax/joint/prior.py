"""`LabelPrior`: a model's joint distribution over whole sets of labels, around its probabilities."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pclp_jax import metrics, scm
from pclp_jax.errors import UserError
from pclp_jax.joint import describe, folds, groups
from pclp_jax.joint.constraints import Constraints
from pclp_jax.joint.groups import Group
from pclp_jax.scm import given_x

_MOST_ROWS = 4000  # A fit uses at most this many. More would hardly move a few hundred numbers a group.
_MANY_CLASSES, _NARROW_WIDTH = 128, 16  # With more linked classes the beam is narrower, and ranks about as well.
_ROWS_TO_TRUST = 30  # If this many wholly labelled rows all have a tag, the empty set is taken not to occur.
# Every fit pays for measuring the gains, so that takes a sample of this many entries, but of no fewer rows than this.
_MEASURED_ENTRIES, _FEWEST_MEASURED_ROWS = 20_000, 200


@dataclasses.dataclass(frozen=True, eq=False)
class LabelPrior:
    """The SCM given x, for any number of classes, with the user's rules. `LabelPrior()` has neither.

    Its methods take and give NumPy arrays of (rows, classes). `probabilities` are a predictor's, calibrated.
    `known` and `labels` hold 1, 0, and NaN for unknown.

    Attributes:
      groups: the chains. A class in none is independent of the others.
      rules: the user's constraints, which hold in all that `condition`, `tags` and `likeliest` give.
      never_empty: whether every labelled row had a tag, so that `likeliest` gives every row one.
      shrinkage: the penalty on the edges that the folds chose; None if they chose no edges.
      gains: for each measure, its value on held-out rows without the edges and with them.
      held_out_rows: how many rows the prior was fitted to.
      stand_in: whether the edges and `gains` come from ridge's held-out scores, as the model had too few of its own.
    """

    groups: tuple[Group, ...] = ()
    rules: Constraints = dataclasses.field(default_factory=Constraints)
    never_empty: bool = False
    shrinkage: float | None = None
    gains: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    held_out_rows: int = 0
    stand_in: bool = False

    @classmethod
    def independent(cls, num_classes: int, rules: Constraints | None = None) -> "LabelPrior":
        """Returns the prior with no edges. Classes that rules link share a group, so that `likeliest` weighs them."""
        rules = rules or Constraints()
        linked = groups.link(num_classes, rules.implies + rules.excludes)
        return cls(tuple(Group(columns, scm.independent(len(columns))) for columns in linked), rules)

    @classmethod
    def fit(
        cls,
        probabilities: np.ndarray,
        labels: np.ndarray,
        rules: Constraints | None = None,
        seed: int = 0,
        thresholds: np.ndarray | float = 0.5,
        row_groups: np.ndarray | None = None,
    ) -> "LabelPrior":
        """Learns how labels go together, beyond what a predictor foresees.

        Args:
          probabilities: for each labelled row, those of a fit that did not see its labels.
          labels: the labels of the same rows. They may be soft.
          rules: the user's constraints.
          seed: deals the rows into folds.
          thresholds: the predictor's thresholds. They only give the tags that `gains` compares `likeliest` with.
          row_groups: a number for each row. Those that share one, such as copies, are held out together.
        """
        rules, rng = rules or Constraints(), np.random.default_rng(seed)
        usable = ~np.isnan(labels).all(axis=1) & ~np.isnan(probabilities).any(axis=1)
        rows = rng.permutation(np.flatnonzero(usable))[:_MOST_ROWS]
        probabilities, labels = rules.constrain_probabilities(probabilities[rows]), labels[rows].astype(np.float32)
        logits = groups.logits_of(probabilities)

        whole = labels[~np.isnan(labels).any(axis=1)]
        never_empty = len(whole) >= _ROWS_TO_TRUST and bool((whole > 0.5).any(axis=1).all())
        independent = cls.independent(labels.shape[1], rules)
        prior = dataclasses.replace(independent, never_empty=never_empty, held_out_rows=len(rows))
        choice = folds.choose(logits, labels, rules, rng, rows if row_groups is None else row_groups[rows])
        if choice is None:
            return prior
        shrinkage, held_out = choice
        arranged = groups.arrange(logits, labels, rules.implies + rules.excludes)
        fitted = groups.fit(arranged, logits, labels, shrinkage)
        by_fold = [(fold.rows, dataclasses.replace(prior, groups=fold.fitted)) for fold in held_out]
        measured = _measure_gains(independent, by_fold, probabilities, labels.round(), thresholds, rng)
        return dataclasses.replace(prior, groups=fitted, shrinkage=shrinkage, gains=measured)

    def condition(self, probabilities: np.ndarray, known: Any = None) -> np.ndarray:
        """Returns the probability of each class, given the known entries of its row.

        Known entries come back as they are, unless they break a rule: see `Constraints.deduce`. With nothing known,
        only the rules change the probabilities.
        """
        probabilities = self.rules.constrain_probabilities(probabilities)
        if known is None:
            return probabilities
        known = self._deduced(known, probabilities)
        unknown = np.isnan(known)
        given_known = self._given_others(probabilities, known, wanted=unknown)
        return self.rules.constrain_probabilities(np.where(unknown, given_known, known))

    def each_given_rest(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns each entry's probability given the other known entries of its row, by which to doubt a label."""
        labels = _checked(labels, probabilities)
        return self._given_others(self.condition(probabilities), labels, wanted=np.ones(labels.shape, bool))

    def tags(self, probabilities: np.ndarray, thresholds: np.ndarray | float, known: Any = None) -> np.ndarray:
        """Returns 1 where the `probabilities` from `condition` pass their thresholds, as far as the rules allow."""
        tags = probabilities > thresholds
        if known is not None:
            known = self._deduced(known, probabilities)
            tags = np.where(np.isnan(known), tags, known)
        return self.rules.constrain_tags(tags, probabilities)

    def likeliest(self, probabilities: np.ndarray, known: Any = None) -> np.ndarray:
        """Returns each row's likeliest whole set of tags that agrees with its known entries and with the rules.

        With `never_empty`, a row that would get no tag gets its likeliest class, and the set that best goes with it.
        """
        probabilities = self.condition(probabilities)
        known = self._deduced(np.full(probabilities.shape, np.nan) if known is None else known, probabilities)
        tags = self._search(probabilities, known)
        if self.never_empty:
            empty = np.flatnonzero(~tags.any(axis=1) & np.isnan(known).any(axis=1))
            with_one = known[empty]
            chances = np.where(np.isnan(with_one), self.condition(probabilities[empty], with_one), -1)
            with_one[np.arange(len(empty)), chances.argmax(axis=1)] = 1
            tags[empty] = self._search(probabilities[empty], self.rules.deduce(with_one))
        return tags

    def log_prob(self, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns the (rows,) log-probability of each set of `labels` under the chains. NaN entries are left out."""
        return groups.log_prob(self.groups, groups.logits_of(probabilities), _checked(labels, probabilities))

    def describe(self, classes: Sequence[str]) -> dict[str, Any]:
        """Returns the `prior` object of results.json. Its `sentences` say the same in words."""
        links, rules = describe.strongest_links(self.groups, classes), self.rules.describe(classes)
        learned = describe.of_links(links) if self.shrinkage else [describe.why_no_links(self.held_out_rows)]
        return {
            "shrinkage": self.shrinkage,
            "links": [link._asdict() for link in links],
            "held_out": {name: {"without": pair[0], "with": pair[1]} for name, pair in self.gains.items()},
            "held_out_rows": self.held_out_rows,
            "stand_in": self.stand_in,
            "rules": rules,
            "sentences": learned + describe.of_gains(self.gains, self.stand_in) + describe.of_rules(rules),
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns all of the prior as arrays to store. No name holds a slash."""
        arrays = {
            "implies": np.array(self.rules.implies, np.int32).reshape(-1, 2),
            "excludes": np.array(self.rules.excludes, np.int32).reshape(-1, 2),
            "never_empty": np.array(self.never_empty),
            "held_out_rows": np.array(self.held_out_rows),
            "stand_in": np.array(self.stand_in),
            "shrinkage": np.array(self.shrinkage or 0.0),
            **{f"gains.{name}": np.array(pair) for name, pair in self.gains.items()},
        }
        for number, (columns, chain) in enumerate(self.groups):
            arrays |= {f"{number}.{name}": value for name, value in {"columns": columns, **chain._asdict()}.items()}
        return {name: np.array(value, order="C") for name, value in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "LabelPrior":
        """Rebuilds the prior that `arrays` stored."""
        chains = tuple(
            Group(arrays[f"{number}.columns"], scm.Chain(*(arrays[f"{number}.{name}"] for name in scm.Chain._fields)))
            for number in range(sum(name.endswith(".columns") for name in arrays))
        )
        rules = Constraints(*(tuple(map(tuple, arrays[name].tolist())) for name in ("implies", "excludes")))
        measured = {
            name.removeprefix("gains."): tuple(pair.tolist())
            for name, pair in arrays.items()
            if name.startswith("gains.")
        }
        shrinkage = float(arrays["shrinkage"]) or None
        flags = {name: arrays[name].item() for name in ("never_empty", "held_out_rows", "stand_in") if name in arrays}
        return cls(chains, rules, shrinkage=shrinkage, gains=measured, **flags)

    @property
    def _beam_width(self) -> int:
        return given_x.WIDTH if sum(len(group.columns) for group in self.groups) <= _MANY_CLASSES else _NARROW_WIDTH

    def _deduced(self, known: Any, probabilities: np.ndarray) -> np.ndarray:
        return self.rules.deduce(_checked(known, probabilities))

    def _given_others(self, probabilities: np.ndarray, known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Conditions each entry on the others, but only where its group has a known entry and a `wanted` one."""
        found = np.array(probabilities, np.float64)
        for columns, chain in self.groups:
            if chain.adjacency.any():
                informed = ~np.isnan(known[:, columns]).all(axis=1) & wanted[:, columns].any(axis=1)
                for block in groups.blocks(informed, columns):
                    ways_to_fill = 2 ** int(np.isnan(known[block]).sum(axis=1).max())
                    logits = groups.logits_of(probabilities[block])
                    found[block] = scm.given_others(chain, logits, known[block], min(ways_to_fill, self._beam_width))
        return found

    def _search(self, probabilities: np.ndarray, known: np.ndarray) -> np.ndarray:
        tags = np.where(np.isnan(known), probabilities > 0.5, known)
        for columns, chain in self.groups:
            rules = self.rules.among(columns)
            for block in groups.blocks(np.isnan(known[:, columns]).any(axis=1), columns):
                found = scm.search(chain, groups.logits_of(probabilities[block]), known[block], self._beam_width)
                broken = rules.broken(found.labels.reshape(-1, len(columns))).reshape(found.log_prob.shape)
                best = np.where(broken, -np.inf, found.log_prob).argmax(axis=1)
                tags[block] = found.labels[np.arange(len(best)), best]
        # A rule between two groups, or one that every set found breaks, is mended afterwards.
        return self.rules.constrain_tags(tags, np.where(np.isnan(known), probabilities, known))


def _measure_gains(
    independent: LabelPrior,
    by_fold: Sequence[tuple[np.ndarray, LabelPrior]],
    probabilities: np.ndarray,
    labels: np.ndarray,
    thresholds: np.ndarray | float,
    rng: np.random.Generator,
) -> dict[str, tuple[float, float]]:
    """Returns each measure that the labels allow, as its value without the edges and with them.

    Args:
      independent: the prior with no edges.
      by_fold: the rows of each fold, in random order, and the prior that was fitted without them.
      probabilities: (n, c), the predictor's held-out probabilities.
      labels: (n, c) of 1, 0 and NaN.
      thresholds: the predictor's thresholds, whose tags the likeliest sets are compared with.
      rng: draws the half of the entries that is given.
    """
    most = max(_MEASURED_ENTRIES // labels.shape[1], _FEWEST_MEASURED_ROWS) // len(by_fold)
    sample = [(rows[:most], prior) for rows, prior in by_fold]
    known = np.where(rng.random(labels.shape) < 0.5, labels, np.nan)
    given_half = np.vstack([prior.condition(probabilities[rows], known[rows]) for rows, prior in sample])
    likeliest = np.vstack([prior.likeliest(probabilities[rows]) for rows, prior in sample])
    log_prob = np.concatenate([prior.log_prob(probabilities[rows], labels[rows]) for rows, prior in sample])

    sampled = np.concatenate([rows for rows, _ in sample])
    probabilities, labels, known = probabilities[sampled], labels[sampled], known[sampled]
    hidden = np.where(np.isnan(known), labels, np.nan)
    pairs = {
        "mAP_given_half": (_mean_ap(hidden, independent.condition(probabilities, known)), _mean_ap(hidden, given_half)),
        "exact_set_accuracy": (
            metrics.exact_set_accuracy(labels, independent.tags(probabilities, thresholds)),
            metrics.exact_set_accuracy(labels, likeliest),
        ),
        "joint_log_loss": (
            metrics.joint_log_loss(labels, probabilities),
            metrics.joint_log_loss(labels, probabilities, log_prob=log_prob),
        ),
    }
    return {name: (old, new) for name, (old, new) in pairs.items() if old is not None and new is not None}


def _mean_ap(targets: np.ndarray, scores: np.ndarray) -> float | None:
    return 100 * float(np.nanmean(metrics.average_precision(targets, scores))) if (targets == 1).any() else None


def _checked(known: Any, probabilities: np.ndarray) -> np.ndarray:
    known = metrics.as_floats(known).astype(np.float32)
    if known.shape != probabilities.shape:
        raise UserError(f"Known labels must have the shape {probabilities.shape}, rows by classes, not {known.shape}.")
    if len(strange := known[~np.isnan(known) & (known != 0) & (known != 1)]):
        raise UserError(f"Known labels must be 1, 0, or NaN for unknown, not {strange[0]:g}.")
    return known
