"""The keywords in an XMP packet."""

from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from pclp_jax.data.tags import fold

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "pclp": "urn:pclp-jax:xmp:1/",
}
# Each list of keywords, with what parts the levels of its entries.
_LISTS = {"dc:subject": None, "lr:hierarchicalSubject": "|", "digiKam:TagsList": "/"}
_OF_THE_PROGRAM = "darktable|"  # It notes a file's format and history as keywords.


def sidecars(picture: Path) -> list[Path]:
    """Where a picture's sidecar may be, in the order in which Immich looks: a.jpg.xmp, and then a.xmp."""
    return [picture.with_name(stem + ending) for stem in (picture.name, picture.stem) for ending in (".xmp", ".XMP")]


def keywords(packet: bytes) -> list[str]:
    """The keywords of all three lists, each once. Of a hierarchical one, the last level.

    Raises:
      ValueError: the packet is not XML.
    """
    root = _parse(packet)
    entries = {name: _entries(root, name) for name in _LISTS}
    notes = [entry for entry in entries["lr:hierarchicalSubject"] if entry.startswith(_OF_THE_PROGRAM)]
    left_out = {fold(level) for entry in notes for level in entry.split("|")}
    flat = set(map(fold, entries["dc:subject"]))
    found: dict[str, str] = {}
    for name, divider in _LISTS.items():
        for entry in entries[name]:
            keyword = entry if divider is None or fold(entry) in flat else entry.rpartition(divider)[2].strip()
            if keyword and fold(keyword) not in left_out:
                found.setdefault(fold(keyword), keyword)
    return list(found.values())


def predicted(packet: bytes) -> list[str]:
    """The keywords that `predict --xmp` added."""
    return _entries(_parse(packet), "pclp:predicted")


def _parse(packet: bytes) -> Element:
    packet = packet.strip(b"\0 \t\r\n") if packet[:2] not in (b"\xff\xfe", b"\xfe\xff") else packet
    try:
        return ElementTree.fromstring(packet or b"<empty/>")
    except ElementTree.ParseError as error:
        raise ValueError(f"it is not valid XML ({error})") from error


def _entries(root: Element, name: str) -> list[str]:
    """The items of a list, or the lone value that some tools write in its place."""
    prefix, local = name.split(":")
    texts = [node.get(f"{{{NAMESPACES[prefix]}}}{local}") for node in root.iter()]
    texts += [node.text for holder in root.iterfind(f".//{name}", NAMESPACES) for node in holder.iter()]
    return [" ".join(text.split()) for text in texts if text and text.strip()]
