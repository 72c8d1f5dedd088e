"""Finding class names that are probably one class, spelled in two ways."""

import collections
import logging
import re
import unicodedata
from collections.abc import Sequence

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import format_list

_RARE = 5  # A misspelling is at least this many times rarer than the tag that was meant.
_SHORTEST_MISSPELT = 5  # Shorter words differ by one letter all the time: cat and car, boat and coat.

log = logging.getLogger("pclp_jax")


def warn_of_misspellings(dataset: Dataset) -> None:
    """Logs the pairs of classes that may be one class, spelled in two ways."""
    if pairs := near_duplicates(dataset.classes, (dataset.train.labels == 1).sum(axis=0).tolist()):
        log.warning("These classes may be one, spelled in two ways: %s. If so, correct the labels.", format_list(pairs))


def near_duplicates(classes: Sequence[str], positives: Sequence[int]) -> list[str]:
    """Describes the pairs that differ by a plural, a hyphen, an accent or a typo, and classes that join two others."""
    stems = [_stem(name) for name in classes]
    alike = collections.defaultdict(list)
    for j, name in enumerate(stems):
        alike[name].append(j)
    pairs = {(group[0], other) for name, group in alike.items() for other in group[1:] if name}
    # Two names are one typo apart if leaving a letter out of each, or of one, makes them equal.
    shortened = collections.defaultdict(list)
    for j, name in enumerate(stems):
        if len(name) >= _SHORTEST_MISSPELT and name.isalpha():
            for variant in {name, *(name[:cut] + name[cut + 1 :] for cut in range(len(name)))}:
                shortened[variant].append(j)
    for group in (group for group in shortened.values() if len(group) > 1):
        commonest = max(group, key=positives.__getitem__)
        typos = (j for j in group if 0 < _RARE * positives[j] <= positives[commonest] and positives[j] <= 2)
        pairs.update((min(j, commonest), max(j, commonest)) for j in typos)

    def counted(j: int) -> str:
        return f"{classes[j]} ({positives[j]})"

    names = set(map(normalize_name, classes))
    words = [re.split(r" and |\s*[ /+&.]\s*", normalize_name(name)) for name in classes]
    joined = [
        j for j, parts in enumerate(words) if len(parts) > 1 and names.issuperset(parts) and 0 < positives[j] <= 2
    ]
    described = [f"{counted(a)} and {counted(b)}" for a, b in sorted(pairs)]
    return described + [f"{counted(j)} and its parts" for j in joined]


def _stem(name: str) -> str:
    """Strips a name of accents, spaces, hyphens and a plural's ending."""
    decomposed = unicodedata.normalize("NFKD", normalize_name(name))
    letters = re.sub(r"[\s_'.-]", "", "".join(each for each in decomposed if not unicodedata.combining(each)))
    return re.sub(r"(?<=...)(ies|y|es|e|s)$", lambda end: "y" if end[0] in ("ies", "y") else "", letters)
