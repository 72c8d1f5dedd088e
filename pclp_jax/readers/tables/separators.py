"""Finding and applying the separator between the tags in a cell of plain text."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers.tables import marks

USUAL = ",;|\n、，；"
VECTOR = "vector"  # The value of `tag_separator` for cells that hold a mark for every class, in one order.

_OTHERS = "#/+&\t"  # These characters also occur within names, so the table must show that they separate.
_SURELY_SHARED, _HARDLY_SHARED = 0.6, 0.2  # Bounds on the share of words that occur in several phrases.
_WITHIN_WORDS = "_:-."  # These characters are suspected only where all the parts are tags by themselves.
_SLIP = 2  # A habit of typing shows at most this often in the same words.
_RECURS = 5  # The rows in which words must come together before that is taken for more than chance.
_FEW_TAGS = 50  # Among more tags than this, a name such as "street light" often consists of other tags.
_EMOTICON = 3  # The most characters that an emoticon has.
_PATTERNS = {"space": r"\s", "comma": ",", "tab": r"\t", "and": rf"(?i)\sand\s|[{USUAL}]"}


def split(cell: str, separator: str) -> list[str]:
    """Splits a cell into its tags. `separator` is a value of `data.tag_separator`."""
    cell = cell[1:-1] if re.fullmatch(r"\[.+\]", cell) else cell
    whole = separator in ("", "none") or cell in marks.TAG_WORDS  # N/A and "no tags" are not two tags.
    parts = [cell] if whole else re.split(_PATTERNS.get(separator) or f"[{re.escape(separator)}]", cell)
    tags = (" ".join(part.split()).strip("'\"") for part in parts)
    return [tag for tag in tags if tag]


def find(source: object, cells: Sequence[str], known: Iterable[str], rows_repeat: bool) -> str:
    """Infers the separator of a table's tags.

    Args:
      cells: its cells of tags, but for blank ones and literals.
      known: class names that are known from elsewhere.
      rows_repeat: whether an example has several rows, or several columns of tags, so a cell probably has one.

    Raises:
      UserError: the cells can as well be read with a separator as without.
    """
    counts = collections.Counter(cell if "\n" in cell or "\t" in cell else normalize_name(cell) for cell in cells)
    phrases = [phrase for phrase in counts if phrase not in marks.TAG_WORDS]
    names = set(map(normalize_name, known))
    if names.issuperset(phrases):
        return "none"
    phrases = [phrase for phrase in phrases if phrase not in names]
    usual = "".join(each for each in USUAL if any(each in phrase for phrase in phrases))
    usual = _without_emoticons(phrases, usual)
    alone = names.union(tag for phrase in phrases for tag in split(phrase, usual))
    for suspect in ("and", *("" if usual else _WITHIN_WORDS)):
        for phrase in sorted(alone - names):
            is_joined = len(parts := split(phrase, suspect)) > 1 and alone.issuperset(parts) and not rows_repeat
            # Among lists with commas, "black and white" is a name if it keeps coming.
            if is_joined and (not usual or sum(count for cell, count in counts.items() if phrase in cell) <= _SLIP):
                raise _ambiguous(source, phrase, suspect, usual or "none")
    if usual:
        _check_commas(source, phrases, usual)
        if not rows_repeat:
            _check_spaces(source, counts, names, usual)
        return usual

    for character in _OTHERS:
        several = [phrase for phrase in phrases if len(split(phrase, character)) > 1]
        if not several or (character == "#" and " #" in several[0]):
            continue
        parts = [part for phrase in several for part in split(phrase, character)]
        share_alone = sum(part in alone or character + part in alone for part in parts) / len(parts)
        if share_alone > (0 if character == "#" else 0.5) or character == "\t":  # Few names have a # within.
            return character
        # In a hierarchy such as animal/cat, each part always follows the same one.
        steps = {step for phrase in several for step in itertools.pairwise(["", *split(phrase, character)])}
        is_hierarchy = len(steps) == len(set(parts))
        if (share_alone > 0 or character == "#" or not is_hierarchy) and not rows_repeat:
            raise _ambiguous(source, several[0], character)
    return _spaces(source, counts, phrases, alone, rows_repeat)


def _spaces(source: object, counts: dict[str, int], phrases: list[str], alone: set[str], rows_repeat: bool) -> str:
    """Returns "space" if most words occur in several phrases, as "cat" does and "traffic" does not; else "none"."""
    several = {phrase: split(phrase, "space") for phrase in phrases if " " in phrase}
    words = [word for parts in several.values() for word in parts]
    if not words:
        return "none"
    if all(word.isdecimal() or word.startswith("#") for word in words):
        return "space"
    contexts = collections.Counter(word for phrase in alone for word in set(split(phrase, "space")))
    shared = sum(contexts[word] > 1 for word in words) / len(words)
    doubtful = [phrase for phrase, parts in several.items() if any(contexts[word] > 1 for word in parts)]

    # "red car", "blue car" and "red bus" share all their words too, but no word ever comes alone or changes place.
    firsts, lasts = ({parts[end] for parts in several.values()} for end in (0, -1))
    compounds = len(words) == 2 * len(several) and not firsts & lasts and alone.isdisjoint(words)
    if shared > _SURELY_SHARED and not compounds and "and" not in words:
        return "space"
    # "traffic light" beside "traffic sign" is one name if it recurs, and neither of its words ever comes alone.
    fixed = all(
        counts[phrase] >= _RECURS and min(contexts[word] for word in several[phrase]) == 1 for phrase in doubtful
    )
    if rows_repeat or (fixed and alone.isdisjoint(words)):
        return "none"
    if shared > _HARDLY_SHARED:
        raise _ambiguous(source, doubtful[0], "space")
    if slips := [phrase for phrase in doubtful if alone.issuperset(several[phrase]) and counts[phrase] <= _SLIP]:
        raise _ambiguous(source, slips[0], "space")
    return "none"


def _without_emoticons(phrases: Sequence[str], found: str) -> str:
    """Drops the separators that occur only in emoticons: in "smile, ;d, |_|" only the commas separate."""
    parts = {part for phrase in phrases for part in split(phrase, ",")} if "," in found else set()
    within = [each for each in ";|" if parts and all(len(part) <= _EMOTICON for part in parts if each in part)]
    return "".join(each for each in found if each not in within or any(len(split(part, each)) > 1 for part in parts))


def _check_spaces(source: object, counts: Mapping[str, int], names: set[str], found: str) -> None:
    """Refuses "cat dog" beside "cat, cow", where spaces are the table's habit, or a slip among a few tags."""
    uses: collections.Counter[str] = collections.Counter()
    for cell, count in counts.items():
        uses.update(dict.fromkeys(split(cell, found), count))
    contexts = collections.Counter(word for tag in uses for word in set(split(tag, "space")))
    several = {tag: split(tag, "space") for tag in uses if " " in tag and tag not in names}
    joined = [
        tag for tag, words in several.items() if min(contexts[word] for word in words) > 1 and uses.keys() & set(words)
    ]
    is_habit = sum(uses[tag] for tag in joined) > sum(n for cell, n in counts.items() if len(split(cell, found)) > 1)
    slips = [tag for tag in joined if uses[tag] <= _SLIP and all(uses[word] >= uses[tag] for word in several[tag])]
    if is_habit or (slips and len(uses) <= _FEW_TAGS):
        raise _ambiguous(source, (slips or joined)[0], f"{found} ", found)


def _check_commas(source: object, phrases: Sequence[str], found: str) -> None:
    """Refuses "chewing, mastication|speech", where a comma may be part of a name."""
    others = found.replace(",", "")
    if "," not in found or not others:
        return
    groups = {group for phrase in phrases for group in split(phrase, others)}
    contexts = collections.Counter(part for group in groups for part in split(group, ","))
    for phrase in phrases:
        within = split(phrase, others)
        for group in within if len(within) > 1 else ():
            if "," in group and all(contexts[part] == 1 for part in split(group, ",")):
                raise _ambiguous(source, phrase, others, found, f"the comma in {group!r} may be part of a name")


def _ambiguous(source: object, phrase: str, separator: str, otherwise: str = "none", cause: str = "") -> UserError:
    readings = {f"tag_separator='{each}'": f"gives {split(phrase, each)}" for each in (separator, otherwise)}
    return two_readings(source, cause or f"{phrase!r} may be one tag or several", readings)
