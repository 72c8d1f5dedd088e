"""Dividing rows so that each part gets its share of every class, and rows that belong together stay together."""

import numpy as np
import scipy.sparse

from pclp_jax.data.dataset import is_labeled


def partition(labels: np.ndarray, groups: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Assigns each row to a part, by iterative stratification (Sechidis et al., 2011) over whole groups.

    Groups are assigned in the order of their rarest class, each to the part that lacks most of that class. Parts that
    lack it about equally are told apart by the rows that they lack.

    Args:
      labels: (n, c) labels of 1, 0 and NaN. The labelled rows are shared out evenly, and so are the unlabelled.
      groups: (n,) group numbers from 0. Rows with one number go to one part.
      shares: the relative sizes of the parts. They add up to 1.
      rng: the generator that breaks ties.
    """
    labeled = is_labeled(labels)
    members = scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    positives = members @ scipy.sparse.csr_array(labels == 1)
    sizes = members @ np.stack([labeled, ~labeled], axis=1)
    lacking_positives, lacking_rows = np.outer(positives.sum(axis=0), shares), np.outer(sizes.sum(axis=0), shares)

    rarity = 1 / (1 + positives.sum(axis=0) + rng.random(labels.shape[1]))
    weighted = ((positives > 0) * rarity).tocsr()
    rarest, is_rare = weighted.argmax(axis=1), weighted.max(axis=1).toarray()
    order = np.lexsort((rng.random(len(sizes)), -sizes[:, 0], -is_rare, sizes[:, 0] == 0))

    parts = np.empty(len(sizes), int)
    for group in order.tolist():
        own = slice(positives.indptr[group], positives.indptr[group + 1])
        classes, kind = positives.indices[own], 0 if sizes[group, 0] else 1
        need = lacking_rows[kind] / shares
        if len(classes):
            # A part that is full takes no more, whatever it lacks.
            wanted = np.where(lacking_rows[kind] > 0, lacking_positives[rarest[group]].round(6), -np.inf)
            need = np.where(wanted == wanted.max(), rarity[classes] @ lacking_positives[classes] + 1e-9 * need, -np.inf)
        parts[group] = part = need.argmax()
        lacking_positives[classes, part] -= positives.data[own]
        lacking_rows[:, part] -= sizes[group]
    return parts[groups]


def folds(labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Assigns each row to one of `count` equal, stratified folds."""
    return partition(labels, groups, np.full(count, 1 / count), rng)
