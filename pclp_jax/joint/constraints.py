"""Rules between classes, and making labels, probabilities and tags obey them. `readers.rules` reads their text."""

import dataclasses
import functools
import logging
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from pclp_jax.errors import UserError

Pairs = tuple[tuple[int, int], ...]

log = logging.getLogger("pclp_jax")


@dataclasses.dataclass(frozen=True)
class Constraints:
    """Rules over the columns of a label matrix. With none, the object is false and changes nothing.

    Attributes:
      implies: pairs (a, b): a row that has a has b. A hierarchy is each class implying its parent.
      excludes: pairs (a, b): no row has both.
    """

    implies: Pairs = ()
    excludes: Pairs = ()

    def __bool__(self) -> bool:
        return bool(self.implies or self.excludes)

    def among(self, columns: np.ndarray) -> "Constraints":
        """Returns the rules between these columns, for a matrix that has only them, in this order."""
        place = {column: j for j, column in enumerate(columns.tolist())}

        def renumbered(pairs: Pairs) -> Pairs:
            return tuple((place[a], place[b]) for a, b in pairs if a in place and b in place)

        return Constraints(renumbered(self.implies), renumbered(self.excludes))

    def describe(self, classes: Sequence[str]) -> list[str]:
        """Returns each rule as a user would state it."""
        implied = [f"{classes[a]} implies {classes[b]}" for a, b in self.implies]
        return implied + [f"{classes[a]} excludes {classes[b]}" for a, b in self.excludes]

    def breaches(self, labels: np.ndarray, classes: Sequence[str]) -> list[tuple[int, str]]:
        """Returns in order each row of (n, c) `labels` that breaks a stated or implied rule, and the rule in words."""
        found: list[tuple[int, str]] = []
        names = [classes[j] for j in self._columns]
        present, absent = labels[:, self._columns] == 1, labels[:, self._columns] == 0
        for row in np.flatnonzero(self.broken(labels)).tolist():
            for a in np.flatnonzero(present[row]):
                lacking = np.flatnonzero(self._implied[a] & absent[row])
                clashing = np.flatnonzero(self._excluded[a] & present[row])
                found += [(row, f"{names[a]} implies {names[b]}") for b in lacking]
                found += [(row, f"{names[a]} excludes {names[b]}") for b in clashing if a < b]
        return found

    def warn_of_breaches(self, known: np.ndarray, classes: Sequence[str]) -> None:
        """Logs one warning, if `known` (n, c) breaks a rule."""
        if breaches := self.breaches(known, classes):
            message = "Known labels break the rules in %d of the rows, first in known[%d] (%s). The rules win."
            log.warning(message, len({row for row, _ in breaches}), *breaches[0])

    def broken(self, labels: np.ndarray) -> np.ndarray:
        """Whether each row of `labels` (n, c) breaks a rule, however its NaN were filled in."""
        if not self:
            return np.zeros(len(labels), bool)
        present, absent = labels[:, self._columns] == 1, labels[:, self._columns] == 0
        return ((_reach(present, self._implied) & absent) | (_reach(present, self._excluded) & present)).any(axis=1)

    def deduce(self, known: np.ndarray) -> np.ndarray:
        """Returns `known` (n, c) with all that follows from it filled in, and with no breach.

        A class that is present overrules a 0 for one that it implies, since the wider tag is the one that people
        leave out. Classes that exclude each other and are both present become unknown.
        """
        present, absent = known[:, self._columns] == 1, known[:, self._columns] == 0
        present = _reach(present & ~_reach(present, self._excluded), self._implied)
        absent = _reach(absent & ~present, self._implied.T) | _reach(present, self._excluded)
        deduced = known.copy()
        deduced[:, self._columns] = np.select([present, absent], [1, 0], np.nan)
        return deduced

    def constrain_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Adjusts `probabilities` (n, c) so that no class is likelier than one that it implies, and classes that
        exclude each other add up to at most 1. Rows that already obey stay as they are."""
        if not self:
            return probabilities
        ruled = probabilities[:, self._columns]
        raised = np.column_stack([ruled[:, narrower].max(axis=1) for narrower in self._implied.T])
        for clique in self._cliques:
            raised[:, clique] /= np.maximum(raised[:, clique].sum(axis=1, keepdims=True), 1)
        result = probabilities.copy()
        result[:, self._columns] = np.column_stack([raised[:, wider].min(axis=1) for wider in self._implied])
        return result

    def constrain_tags(self, tags: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Returns `tags` (n, c) with those that they imply. Of tags that exclude each other, the likelier stays."""
        result = tags.astype(int)
        for row in np.flatnonzero(self.broken(result)):
            wanted = np.flatnonzero(result[row, self._columns])
            kept = np.zeros(len(self._columns), bool)
            for a in wanted[np.argsort(-probabilities[row, self._columns[wanted]], kind="stable")]:
                if not (self._excluded[a] & kept).any():
                    kept |= self._implied[a]
            result[row, self._columns] = kept
        return result

    # The matrices below are over `_columns`, the classes that some rule names.

    @functools.cached_property
    def _columns(self) -> np.ndarray:
        return np.unique(np.array(self.implies + self.excludes, int))

    def _matrix(self, pairs: Pairs) -> np.ndarray:
        matrix = np.zeros((len(self._columns),) * 2, bool)
        first, second = np.searchsorted(self._columns, np.array(pairs, int).reshape(-1, 2)).T
        matrix[first, second] = True
        return matrix

    @functools.cached_property
    def _implied(self) -> np.ndarray:
        """The transitive closure of `implies`: [a, b] is true if a implies b, in any number of steps from none up."""
        steps = csgraph.shortest_path(scipy.sparse.csr_array(self._matrix(self.implies)), method="D", unweighted=True)
        return np.isfinite(steps)

    @functools.cached_property
    def _excluded(self) -> np.ndarray:
        """The closure of `excludes`: [a, b] is true if something that a implies excludes something that b implies."""
        stated = self._matrix(self.excludes)
        return _reach(_reach(self._implied, stated | stated.T), self._implied.T)

    @functools.cached_property
    def _cliques(self) -> list[list[int]]:
        """Sets of classes that all exclude each other. Each stated exclusion lies in one."""
        stated = self._matrix(self.excludes)
        stated |= stated.T
        uncovered, found = stated.copy(), []
        for first, second in np.argwhere(stated).tolist():
            if uncovered[first, second]:
                clique, joinable = [first, second], stated[first] & stated[second]
                while joinable.any():
                    clique.append(int(joinable.argmax()))
                    joinable &= stated[clique[-1]]
                uncovered[np.ix_(clique, clique)] = False
                found.append(clique)
        return found

    def refuse_contradictions(self, classes: Sequence[str]) -> None:
        """Raises a `UserError` if the rules leave some class impossible."""
        for place in np.flatnonzero(self._excluded.diagonal()):
            implied = set(self._columns[self._implied[place]].tolist())
            at_fault = Constraints(
                tuple(pair for pair in self.implies if pair[0] in implied),
                tuple(pair for pair in self.excludes if implied.issuperset(pair)),
            )
            raise UserError(
                f"The rules cannot all hold for a row that has {classes[self._columns[place]]}: "
                f"{'; '.join(at_fault.describe(classes))}. Change or remove one of them."
            )


def _reach(flags: np.ndarray, relation: np.ndarray) -> np.ndarray:
    """Marks, in each row of `flags` (n, k), the classes to which `relation` (k, k) leads from a flagged class."""
    return flags.astype(np.float32) @ relation.astype(np.float32) > 0
