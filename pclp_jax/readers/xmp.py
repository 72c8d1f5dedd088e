"""The keywords in an XMP packet: which are a person's, and which a model's or a program's."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from pclp_jax.data.tags import normalize_name

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "pclp": "urn:pclp-jax:xmp:1/",
}
SUBJECT, HIERARCHICAL_SUBJECT, TAGS_LIST = "dc:subject", "lr:hierarchicalSubject", "digiKam:TagsList"
HIERARCHIES = {HIERARCHICAL_SUBJECT: "|", TAGS_LIST: "/"}
"""The lists of hierarchical keywords, each with what parts its levels."""
PREDICTED = "pclp:predicted"
"""The keywords that our model added."""
ADDED = "pclp:added"
"""The keywords that we added for a person's labels, and may take out again when those change."""
UNLISTED = "pclp:unlisted"
"""The keywords that we added beside a person's keywords, and that the person had therefore left out."""
UNANSWERED = "pclp:unanswered"
"""The classes that nobody had answered for when we wrote a person's first keywords."""
WITHDRAWN = "pclp:withdrawn"
"""The keywords that we took back. One that returns is no label, since a manager may restore it from its database."""
SYNCED = "pclp:synced"
"""The keywords that we put in all three lists. If one of the lists lacks such a keyword, it was removed there."""
_LISTS = (SUBJECT, *HIERARCHIES, PREDICTED, ADDED, UNLISTED, UNANSWERED, WITHDRAWN, SYNCED)

# The top levels below which programs keep notes, such as a file's format, and below which other models put guesses.
_NOTES = re.compile(r"darktable|_Digikam_Internal_Tags_")
_GUESSES = re.compile(r"auto|st|Excire.*|LrGeniusAI")

Lists: TypeAlias = Mapping[str, Sequence[str]]
"""The entries of each list, by its name in XMP."""
Keyword: TypeAlias = tuple[str, ...]
"""A keyword's levels, from the top."""


class Keywords(NamedTuple):
    """The keywords of one picture, by who gave them.

    Attributes:
      given: a person's keywords.
      guessed: the keywords that a model added.
      doubtful: the keywords of which it cannot be told whether a person agrees. They are neither present nor absent.
    """

    given: list[Keyword]
    guessed: list[Keyword]
    doubtful: list[Keyword]


def lists_in(packet: bytes) -> dict[str, list[str]]:
    """Returns the entries of each list in a packet that bears on keywords.

    Raises:
      ValueError: the packet is not XML.
    """
    root = _parse(packet)
    return {name: _entries(root, name) for name in _LISTS}


def normalized(keyword: Keyword) -> Keyword:
    """Returns the form in which keywords are compared."""
    return tuple(map(normalize_name, keyword))


def levels(entry: str, dividers: str = "|") -> Keyword:
    """Splits an entry of a list at any of the dividers."""
    return tuple(filter(None, map(str.strip, re.split(f"[{dividers}]", entry))))


def key(*keyword: str) -> str:
    """Returns what a keyword's forms in all lists have in common: fruit/orange for Fruit|Orange and Fruit/Orange."""
    whole = "/".join(keyword)
    return "/".join(normalized(levels(whole, "/|"))) or whole.strip()


def endings(keyword: Keyword) -> set[str]:
    """Returns the keys that a keyword goes by: orange and fruit/orange for Fruit|Orange."""
    return {key(*keyword[start:]) for start in range(len(keyword))}


def names_in(*keyword: str) -> set[str]:
    """Returns the keys that a keyword makes present: its `endings`, and those of the keywords above it."""
    return {name for stop in range(len(keyword)) for name in endings(keyword[: stop + 1])}


def is_foreign_guess(keyword: Keyword) -> bool:
    """Whether a keyword lies where another program's model puts its guesses."""
    return len(keyword) > 1 and _GUESSES.fullmatch(keyword[0]) is not None


def dropped(lists: Lists) -> set[str]:
    """Returns the keys of the `SYNCED` keywords that a list has lost. Few managers edit all three lists."""
    if not lists.get(SYNCED):
        return set()
    held = {
        name: {each for entry in lists.get(name, ()) for each in names_in(*levels(entry, "/|") or [entry])}
        for name in (SUBJECT, *HIERARCHIES)
    }

    def is_held(entry: str) -> bool:
        # Some managers leave a keyword of one level out of Lightroom's list.
        hierarchies = HIERARCHIES if "|" in entry else [TAGS_LIST]
        return key(entry).rpartition("/")[2] in held[SUBJECT] and all(key(entry) in held[name] for name in hierarchies)

    return {key(entry) for entry in lists[SYNCED] if not is_held(entry)}


def shown(lists: Lists) -> list[Keyword]:
    """Returns the keywords of all three lists, without programs' notes and without flat copies of levels."""
    (flat, paths), found = _split(lists), interpret(lists)
    paths = [path for path in paths if not _NOTES.fullmatch(path[0])]
    placed = {normalize_name(level) for path in paths for level in path}
    counted, alone = {*found.given, *found.guessed}, _alone(lists)
    has_whole_paths = any("|" in entry for entry in lists.get(SUBJECT, ()))
    copies = set() if has_whole_paths else placed - alone
    words = [(word,) for word in flat if (word,) in counted and normalize_name(word) not in copies]
    return list(dict.fromkeys([*words, *paths]))


def interpret(lists: Lists) -> Keywords:
    """Sorts a picture's keywords by who gave them. A flat keyword that repeats a level of another belongs to that."""
    flat, paths = _split(lists)
    notes = [path for path in paths if _NOTES.fullmatch(path[0])]
    foreign = list(filter(is_foreign_guess, paths))
    own = [path for path in paths if path not in notes and path not in foreign]
    predicted = {key(entry) for name in (PREDICTED, WITHDRAWN) for entry in lists.get(name, ())}
    ours = [path for path in own if endings(path) & predicted]
    theirs = [path for path in own if path not in ours]
    # The levels of a guess that stands whole among the flat keywords were not copied there.
    whole, alone = set(map(key, lists.get(SUBJECT, ()))), _alone(lists)
    copied = {normalize_name(level) for path in ours if key(*path) not in whole for level in path} - alone

    of_programs, styles = _copied_levels(lists, flat, notes, foreign)

    given: list[Keyword] = []
    unclear: list[Keyword] = []
    for word in flat:
        if key(word) in predicted:
            ours.append((word,))
        elif placed := _placed(word, theirs):
            given += placed
        elif normalize_name(word) in styles:
            unclear.append((word,))
        elif normalize_name(word) not in of_programs | copied:
            given.append((word,))
    given += theirs
    guessed = [*ours, *(path[1:] for path in foreign)]
    gone, unlisted = dropped(lists), set(map(key, lists.get(UNLISTED, ())))
    unconfirmed = [*guessed, *(keyword for keyword in given if key(*keyword) in gone)]
    unclear += [(name,) for name in lists.get(UNANSWERED, ())]
    doubtful = [*unclear, *(keyword for keyword in unconfirmed if not endings(keyword) & unlisted)]
    given, guessed = ([keyword for keyword in each if key(*keyword) not in gone] for each in (given, guessed))
    return Keywords(*(list(dict.fromkeys(each)) for each in (given, guessed, doubtful)))


def _alone(lists: Lists) -> set[str]:
    """Returns the normalised entries of the hierarchical lists. A flat keyword among them is no copy of a level."""
    return {normalize_name(entry) for name in HIERARCHIES for entry in lists.get(name, ())}


def _copied_levels(
    lists: Lists, flat: Sequence[str], notes: Sequence[Keyword], guesses: Sequence[Keyword]
) -> tuple[set[str], set[str]]:
    """Returns the words that programs may have copied among the flat keywords, and darktable's styles among them.

    A style may be named by any word, which a person may also use as a keyword.
    """
    styles = {normalize_name(note[-1]) for note in notes if note[1] == "style"}
    copied = {normalize_name(level) for note in notes for level in note}
    notes_were_copied = {normalize_name(note[-1]) for note in notes} <= set(map(normalize_name, flat))
    if not notes_were_copied:
        copied -= styles
    copied |= {normalize_name(level) for guess in guesses for level in guess}
    # A keyword that stands alone in a hierarchical list is no copy, unless it is the program's own top level.
    copied -= _alone(lists) - {normalize_name(path[0]) for path in (*notes, *guesses)}
    return copied, styles & copied


def _split(lists: Lists) -> tuple[list[str], list[Keyword]]:
    """Returns the keywords of one level, and those of several."""
    subjects, barred = lists.get(SUBJECT, ()), lists.get(HIERARCHICAL_SUBJECT, ())
    found = [levels(entry) for entry in (*subjects, *barred)]
    # digiKam's list cannot say that AC/DC is one level, so the other lists decide where they have the keyword.
    known = {key(*keyword): keyword for keyword in found}
    found += [known.get(key(entry)) or levels(entry, "/|") for entry in lists.get(TAGS_LIST, ())]
    return [keyword[0] for keyword in found if len(keyword) == 1], [keyword for keyword in found if len(keyword) > 1]


def _placed(word: str, paths: Sequence[Keyword]) -> list[Keyword]:
    """Returns a flat keyword with the levels above it, for each of `paths` that it is a level of."""
    return [
        (*path[:depth], word)
        for path in paths
        for depth, level in enumerate(path)
        if normalize_name(level) == normalize_name(word)
    ]


def _parse(packet: bytes) -> Element:
    packet = packet.strip(b"\0 \t\r\n") if packet[:2] not in (b"\xff\xfe", b"\xfe\xff") else packet
    try:
        return ElementTree.fromstring(packet or b"<empty/>")
    except (ElementTree.ParseError, LookupError) as error:  # The second is for an unknown encoding.
        raise ValueError(f"it is not valid XML ({error})") from error


def _entries(root: Element, name: str) -> list[str]:
    """Returns the items of a list, or the lone value that some tools write in its place."""
    prefix, local = name.split(":")
    texts = [node.get(f"{{{NAMESPACES[prefix]}}}{local}") for node in root.iter()]
    texts += [node.text for holder in root.iterfind(f".//{name}", NAMESPACES) for node in holder.iter()]
    return [" ".join(text.split()) for text in texts if text and text.strip()]
