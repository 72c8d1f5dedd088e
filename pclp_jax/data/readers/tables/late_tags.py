"""Tags that were taken up part of the way through a table, so that the rows above cannot be trusted to lack them."""

import numpy as np

from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options, log, some
from pclp_jax.data.tags import fold

_FALSE_ALARMS = 0.01  # The chance of a warning about a table whose rows are in random order.


def handle(table: Annotations, options: Options) -> None:
    """Makes the classes of `data.late_tags` unknown above their first use, and warns of others that look late."""
    # Where each negative is written down, somebody looked.
    implies_negatives = table.layout.having("tags") or table.layout.blank_cells == "negative"
    if not table.labels.size or not (implies_negatives or options.late_tags):
        return
    rows, columns = np.nonzero(table.labels == 1)
    positives = np.bincount(columns, minlength=len(table.classes))
    first_use = np.zeros(len(table.classes), int)
    used, firsts = np.unique(columns, return_index=True)
    first_use[used] = rows[firsts]
    # A bound on the chance that, in a random order, every positive falls below the first one's place.
    labeled_above = np.concatenate([[0], np.cumsum(is_labeled(table.labels))])
    chance = (1 - labeled_above[first_use] / max(labeled_above[-1], 1)) ** positives

    declared = set(map(fold, options.late_tags.split(",")))
    for column, name in enumerate(table.classes):
        if fold(name) in declared:
            table.labels[: first_use[column], column] = np.nan
    suspects = np.flatnonzero(chance < _FALSE_ALARMS / len(table.classes))
    late = [j for j in suspects if implies_negatives and (table.labels[: first_use[j], j] == 0).any()]
    if 0 < len(late) <= len(table.classes) / 2:  # More than that, and the table is sorted by its tags.
        places = [f"{table.classes[j]} (line {table.lines[first_use[j]]})" for j in late]
        log.warning(
            "%s: these tags are first used late and are common from then on: %s. They are read as absent in the rows "
            "above. If nobody looked for them there, add them to those rows, or set data.late_tags='%s' to read them "
            "as unknown there.",
            *(table.layout.source, some(places), ",".join(table.classes[j] for j in late)),
        )
