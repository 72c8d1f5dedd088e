"""Tags that were taken up part of the way through a table, so that the rows above cannot be trusted to lack them."""

import math

import numpy as np

from pclp_jax.data.dataset import is_labeled
from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import Options, log
from pclp_jax.readers.tables import separators

_FALSE_ALARMS = 0.002  # At most this share of tables in random order seem to have a late tag.
_FEWEST_ENDED = 5  # If this many tags stop early, the table's order explains those that start late.


def are_bunched(positives: int, within: int, rows: int, tried: int) -> bool:
    """Whether chance cannot explain that all of a class's positives fall within some of the rows.

    `tried` is the number of classes that are asked about, each of which may be the lucky one.
    """
    log_chance = math.lgamma(within + 1) - math.lgamma(within - positives + 1)
    log_chance -= math.lgamma(rows + 1) - math.lgamma(rows - positives + 1)
    return log_chance < math.log(_FALSE_ALARMS / tried)


def mask_earlier_rows(table: Annotations, options: Options) -> None:
    """Makes a tag unknown above its first use, in place, if it is in `data.late_tags` or is found to start late.

    Raises:
      UserError: a tag starts late, and the order of the rows may as well be the cause.
    """
    declared = set(map(normalize_name, options.late_tags.split(",")))
    late = [j for j, name in enumerate(table.classes) if normalize_name(name) in declared]
    if table.labels.size and "none" not in declared and options.blank_cells == "auto":
        found, doubtful = _find(table, late)
        if doubtful:
            names = ",".join(table.classes[j] for j in (*late, *found, *doubtful))
            readings = {
                f"late_tags='{names}'": "nobody looked for it in the rows above, so it is unknown there",
                f"late_tags='{','.join([*(table.classes[j] for j in (*late, *found)), 'none'])}'": "it is absent there",
            }
            cause = f"{_places(table, doubtful)} is first used late, and is common from then on"
            raise two_readings(table.schema.source, cause, readings)
        if found:
            log.warning(
                "%s: these tags are first used late and are common from then on, so they are unknown in the rows "
                "above: %s. If they are absent there, set data.late_tags=none.",
                *(table.schema.source, _places(table, found)),
            )
        late += found
    for column in late:
        table.labels[: _first_use(table, column), column] = np.nan


def _first_use(table: Annotations, column: int) -> int:
    return int(np.argmax(table.labels[:, column] == 1))


def _places(table: Annotations, columns: list[int]) -> str:
    return format_list([f"{table.classes[j]} (line {table.lines[_first_use(table, j)]})" for j in columns])


def _implies_noes(table: Annotations) -> list[bool]:
    """Whether each class's noes are only left out. Where each is written down, somebody looked."""
    schema = table.schema
    if schema.having("class"):
        return [column.blank == "absent" for column in schema.having("class")]
    has_values = schema.having("value") and schema.blank_cells != "negative"
    return [not has_values and schema.tag_separator != separators.VECTOR] * len(table.classes)


def _find(table: Annotations, declared: list[int]) -> tuple[list[int], list[int]]:
    """Returns the classes that start late, and those that do so where the table's order may be the cause."""
    implied = _implies_noes(table)
    if not any(implied):
        return [], []
    tagged = (table.labels == 1)[is_labeled(table.labels)]
    # Copies of a picture, or a patient's rows, stand together and are one piece of evidence.
    changes = np.flatnonzero((tagged[1:] != tagged[:-1]).any(axis=1)) + 1
    repeats = np.diff([0, *changes, len(tagged)])
    if len(repeats) <= len(np.unique(np.packbits(tagged, axis=1), axis=0)) or not len(tagged):
        return [], []  # The table is sorted by its tags.
    if _is_filed_by_tag(tagged):
        return [], []
    step = int(np.median(repeats))
    tagged = tagged[::step]
    is_training = np.array(table.roles or ["train"] * len(table.labels))[is_labeled(table.labels)] == "train"
    (rows, classes), positives = tagged.shape, tagged.sum(axis=0)
    firsts, lasts = tagged.argmax(axis=0), rows - 1 - tagged[::-1].argmax(axis=0)
    starts_late = [j for j in range(classes) if are_bunched(positives[j], rows - firsts[j], rows, classes)]
    if _count_ended(tagged[is_training[::step]]) >= max(_FEWEST_ENDED, len(starts_late) / 2):
        return [], []  # Tags come and go with the subject, as in an archive in the order of its shoots.
    steady = np.delete(tagged, [*starts_late, *declared], axis=1)

    found, doubtful = list[int](), list[int]()
    for j in starts_late:
        # A tag that also stops early belongs to one stretch of the rows, such as a holiday.
        stops_early = are_bunched(positives[j], lasts[j] + 1 - firsts[j], rows - firsts[j], 1)
        if stops_early or j in declared or not implied[j] or not (table.labels[: _first_use(table, j), j] == 0).any():
            continue
        is_unbroken = positives[j] == lasts[j] + 1 - firsts[j]
        if not _differ(steady[: firsts[j]], steady[firsts[j] :]):
            (doubtful if is_unbroken else found).append(j)
        elif not is_unbroken:
            doubtful.append(j)
    return found, doubtful


def _count_ended(tagged: np.ndarray) -> int:
    """Counts the classes that stop too early for chance."""
    places = [np.flatnonzero(column) for column in tagged.T]
    return sum(are_bunched(len(rows), rows[-1] + 1, len(tagged), len(places)) for rows in places if len(rows))


def _differ(above: np.ndarray, below: np.ndarray) -> bool:
    """Whether some class is more common in the one set of rows than in the other, by Fisher's exact test."""
    from scipy.stats import hypergeom  # Slow to import, and seldom needed.

    counts = above.sum(axis=0)
    chance = hypergeom(len(above) + len(below), counts + below.sum(axis=0), len(above))
    tails = np.minimum(chance.cdf(counts), chance.sf(counts - 1))
    return bool((2 * tails * len(counts) < _FALSE_ALARMS).any())


def _is_filed_by_tag(tagged: np.ndarray) -> bool:
    """Whether the rows fall into a stretch for each tag, all of whose rows have it, and one for those with no tag."""
    usable = np.column_stack([tagged, ~tagged.any(axis=1)])
    usable = usable[:, ~usable.all(axis=0)]
    start = 0
    while start < len(usable) and (open_columns := np.flatnonzero(usable[start])).size:
        lengths = np.vstack([usable[start:, open_columns], np.zeros(len(open_columns), bool)]).argmin(axis=0)
        usable[:, open_columns[lengths.argmax()]] = False
        start += int(lengths.max())
    return start == len(usable)
