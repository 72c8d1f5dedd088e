"""The classes that hierarchical keywords stand for.

Each keyword in use is a class, named by its last level: Poodle for Animals|Dog|Poodle. Where that would name two
things, levels above are added: Fruit/Orange and Colour/Orange. A class is present wherever a keyword lies below it.
"""

import collections
import re
from collections.abc import Iterable, Sequence

from pclp_jax.data.tags import normalize_name
from pclp_jax.readers.xmp import Keyword, normalized


class Hierarchy:
    """The classes of a library's keywords.

    Args:
      used: the keywords of all its pictures.
      expected: classes that are named beforehand. Each stands for every level of that name, wherever it lies.
    """

    def __init__(self, used: Iterable[Keyword], expected: Sequence[str] = ()) -> None:
        keywords = list(dict.fromkeys(used))
        self._expected = {_key(name): name for name in expected}
        self._places: dict[str, set[Keyword]] = collections.defaultdict(set)
        for keyword in map(normalized, keywords):
            for stop, level in enumerate(keyword, 1):
                self._places[level].add(keyword[:stop])
        self._leaves = {normalize_name(keyword[-1]) for keyword in keywords}
        self._spellings = {normalize_name(level): level for keyword in reversed(keywords) for level in keyword}
        self._flat = {_key(keyword[0]): keyword[0] for keyword in keywords if len(keyword) == 1}
        self._classes: dict[Keyword, tuple[list[str], list[str]]] = {}

    def classes(self, keyword: Keyword) -> tuple[list[str], list[str]]:
        """Returns the classes that a keyword makes present, and those that it may mean, as a bare Orange may."""
        if keyword not in self._classes:
            self._classes[keyword] = self._find(keyword)
        return self._classes[keyword]

    def _find(self, keyword: Keyword) -> tuple[list[str], list[str]]:
        # Some programs write a whole path, with slashes, as one flat keyword.
        levels = _key("/".join(keyword))
        spans = [levels[start:stop] for stop in range(1, len(levels) + 1) for start in range(stop)]
        present = [self._expected[span] for span in spans if span in self._expected]
        present += [self._flat[span] for span in spans if span in self._flat and self._is_plain(span)]
        possible = []
        for stop, level in enumerate(keyword, 1):
            if normalize_name(level) not in self._leaves or _key(level) in self._expected:
                continue
            meanings = self._meanings(normalize_name(level))
            fitting = [each for each in meanings if _ends_with(each, normalized(keyword[:stop]))]
            if len(fitting) == 1:
                present.append(level if len(meanings) == 1 else self._name(fitting[0], meanings))
            else:
                possible += [self._name(each, meanings) for each in fitting]
        return present, possible

    def _is_plain(self, span: Keyword) -> bool:
        """Whether a flat keyword names one thing."""
        return span not in self._expected and len(self._meanings(normalize_name(self._flat[span]))) == 1

    def _meanings(self, level: str) -> list[Keyword]:
        """Returns the different things of one name. Dog|Poodle is the same as Animals|Dog|Poodle."""
        places = self._places.get(level, set())
        return sorted(each for each in places if not any(_ends_with(other, each) for other in places - {each}))

    def _name(self, place: Keyword, meanings: Sequence[Keyword]) -> str:
        """Names a place by the fewest last levels that tell it from the others."""
        depth = next(n for n in range(1, len(place) + 1) if sum(_ends_with(each, place[-n:]) for each in meanings) == 1)
        return self._expected.get(place[-depth:]) or "/".join(self._spellings[level] for level in place[-depth:])


def _key(name: str) -> Keyword:
    return tuple(map(normalize_name, re.split(r"[/|]", name)))


def _ends_with(keyword: Keyword, ending: Keyword) -> bool:
    return keyword[-len(ending) :] == ending
