"""The keywords in an XMP packet: which are a person's, and which a model's or a program's."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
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
SUBJECT = "dc:subject"
HIERARCHIES = {"lr:hierarchicalSubject": "|", "digiKam:TagsList": "/"}
"""The lists of hierarchical keywords, each with what parts its levels."""
PREDICTED = "pclp:predicted"
"""The keywords that our model added."""
ADDED = "pclp:added"
"""The keywords that we added for a person's labels, and may take out again when those change."""
UNLISTED = "pclp:unlisted"
"""The predicted keywords that were added to a person's keywords, and that the person had therefore left out."""
UNANSWERED = "pclp:unanswered"
"""The classes that nobody had answered for when we wrote a person's first keywords."""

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


def sidecars(picture: Path) -> list[Path]:
    """Returns where a picture's sidecar may be, in the order in which Immich looks: a.jpg.xmp, and then a.xmp."""
    return [picture.with_name(stem + ending) for stem in (picture.name, picture.stem) for ending in (".xmp", ".XMP")]


def lists_in(packet: bytes) -> dict[str, list[str]]:
    """Returns the entries of each list in a packet that bears on keywords.

    Raises:
      ValueError: the packet is not XML.
    """
    root = _parse(packet)
    return {name: _entries(root, name) for name in (SUBJECT, *HIERARCHIES, PREDICTED, UNLISTED, UNANSWERED)}


def normalized(keyword: Keyword) -> Keyword:
    """Returns the form in which keywords are compared."""
    return tuple(map(normalize_name, keyword))


def endings(keyword: Keyword) -> set[str]:
    """Returns the normalised names that a keyword goes by: orange and fruit/orange for Fruit|Orange."""
    return {"/".join(normalized(keyword[start:])) for start in range(len(keyword))}


def interpret(lists: Lists) -> Keywords:
    """Sorts a picture's keywords by who gave them. A flat keyword that repeats a level of another belongs to that."""
    flat, paths = _split(lists)
    notes = [path for path in paths if _NOTES.fullmatch(path[0])]
    foreign = [path for path in paths if _GUESSES.fullmatch(path[0])]
    own = [path for path in paths if path not in notes and path not in foreign]
    predicted, unlisted = (set(map(normalize_name, lists.get(name, ()))) for name in (PREDICTED, UNLISTED))
    ours = [path for path in own if endings(path) & predicted]

    of_programs, styles = _copied_levels(lists, flat, notes, foreign)

    given: list[Keyword] = []
    unclear: list[Keyword] = []
    for word in flat:
        if normalize_name(word) in predicted:
            ours.append((word,))
        elif placed := _placed(word, [path for path in own if path not in ours]):
            given += placed
        elif normalize_name(word) in styles:
            unclear.append((word,))
        elif normalize_name(word) not in of_programs and not _placed(word, ours):
            given.append((word,))
    given += [path for path in own if path not in ours]
    guessed = [*ours, *(path[1:] for path in foreign)]
    unclear += [(name,) for name in lists.get(UNANSWERED, ())]
    doubtful = [*unclear, *(keyword for keyword in guessed if not endings(keyword) & unlisted)]
    return Keywords(*(list(dict.fromkeys(each)) for each in (given, guessed, doubtful)))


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
    alone = {normalize_name(entry) for name in HIERARCHIES for entry in lists.get(name, ())}
    copied -= alone - {normalize_name(path[0]) for path in (*notes, *guesses)}
    return copied, styles & copied


def _split(lists: Lists) -> tuple[list[str], list[Keyword]]:
    """Returns the keywords of one level, and those of several."""
    subjects = lists.get(SUBJECT, ())
    whole = set(map(normalize_name, subjects))
    found = [_levels(entry, "|") for entry in subjects]
    for name, divider in HIERARCHIES.items():
        # AC/DC is one level if it stands so among the flat keywords.
        found += [_levels(entry, "|" if normalize_name(entry) in whole else divider) for entry in lists.get(name, ())]
    return [keyword[0] for keyword in found if len(keyword) == 1], [keyword for keyword in found if len(keyword) > 1]


def _levels(entry: str, divider: str) -> Keyword:
    return tuple(filter(None, map(str.strip, entry.split(divider))))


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
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML ({error})") from error


def _entries(root: Element, name: str) -> list[str]:
    """Returns the items of a list, or the lone value that some tools write in its place."""
    prefix, local = name.split(":")
    texts = [node.get(f"{{{NAMESPACES[prefix]}}}{local}") for node in root.iter()]
    texts += [node.text for holder in root.iterfind(f".//{name}", NAMESPACES) for node in holder.iter()]
    return [" ".join(text.split()) for text in texts if text and text.strip()]
