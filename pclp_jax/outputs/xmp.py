"""Tags as keywords in XMP sidecars, which photo managers read. A picture is never written to."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from lxml import etree

from pclp_jax import files
from pclp_jax.data import pictures
from pclp_jax.data.readers.xmp import NAMESPACES, keywords, sidecars
from pclp_jax.errors import UserError
from pclp_jax.joint import Rules

_KEYWORDS = "dc:subject"
# A manager that finds one of these lists reads it in place of dc:subject, so those that exist get the tags too.
_PREFERRED_LISTS = ("lr:hierarchicalSubject", "digiKam:TagsList")
# The keywords that a model added, so that they are not taken for a person's.
_PREDICTED = "pclp:predicted"
_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()


def add_keywords(
    picture: Path,
    tags: Sequence[str],
    predicted: Collection[str] = (),
    rules: Rules | None = None,
    classes: Sequence[str] = (),
) -> Path | None:
    """Adds tags to the picture's sidecar, and keeps all that it holds.

    Args:
      picture: its sidecar is `a.jpg.xmp`, or `a.xmp` if only that exists.
      tags: the keywords to add. Case is ignored in deciding whether one is there already.
      predicted: those of the tags that no person gave. If a person removes one, it is not added again.
      rules: a predicted tag is left out if it would break one, beside what the sidecar has or a person removed.
      classes: the names of the columns that `rules` speak of.

    Returns:
      The sidecar, or None if there was nothing to add.

    Raises:
      UserError: the sidecar is not XMP. It is left as it is.
    """
    sidecar = next((path for path in sidecars(picture) if path.exists()), sidecars(picture)[0])
    rdf = _parse(sidecar)
    if not sidecar.exists():  # A manager would show the new sidecar's keywords in place of the picture's own.
        _append(rdf, _KEYWORDS, _embedded_keywords(picture))
    present, guessed = _folded(rdf, _KEYWORDS), _folded(rdf, _PREDICTED)
    given = [files.xml_text(tag) for tag in tags if tag not in predicted]
    guesses = [files.xml_text(tag) for tag in tags if tag in predicted]
    barred = present | guessed
    if rules:
        barred |= _ruled_out(rules, classes, present | {tag.casefold() for tag in given}, guessed)
    guesses = [tag for tag in guesses if tag.casefold() not in barred]
    new = [tag for tag in given if tag.casefold() not in present] + guesses
    given_folded = {tag.casefold() for tag in given}
    confirmed = [item for item in _items(rdf, _PREDICTED) if (item.text or "").casefold() in given_folded]
    if not new and not confirmed:
        return None

    for item in confirmed:
        item.getparent().remove(item)
    _append(rdf, _KEYWORDS, new)
    _append(rdf, _PREDICTED, guesses)
    for name in _PREFERRED_LISTS:
        if listed := _folded(rdf, name):
            _append(rdf, name, [tag for tag in new if tag.casefold() not in listed])
    with files.atomic(sidecar.resolve()) as scratch:
        scratch.write_bytes(etree.tostring(rdf.getroottree(), encoding="utf-8", pretty_print=True))
        if sidecar.exists():
            shutil.copymode(sidecar, scratch)
    return sidecar


def _ruled_out(rules: Rules, classes: Sequence[str], present: set[str], guessed: set[str]) -> set[str]:
    """The classes that a `present` keyword excludes, or that imply one which was `guessed` and removed. All folded."""
    names = [files.xml_text(name).casefold() for name in classes]
    known = np.array([[1 if name in present else 0 if name in guessed else np.nan for name in names]])
    return {names[j] for j in np.flatnonzero(rules.deduce(known)[0] == 0)}


def _embedded_keywords(picture: Path) -> list[str]:
    try:
        return keywords(pictures.embedded_xmp(picture.read_bytes()))
    except (OSError, ValueError):  # No manager could read them either.
        return []


def _parse(sidecar: Path) -> etree._Element:
    """The rdf:RDF element of a sidecar, or of a new one."""
    packet = sidecar.read_bytes() if sidecar.exists() else b""
    try:
        root = etree.fromstring(packet if packet.strip() else _EMPTY, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError as error:
        raise UserError(f"{sidecar} is not valid XML ({error.msg}), so it is left as it is.") from error
    found = root.xpath("//rdf:RDF", namespaces=NAMESPACES)
    if not found:
        raise UserError(f"{sidecar} is not XMP, so it is left as it is.")
    return found[0]


def _qualified(name: str) -> str:
    prefix, local = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def _items(rdf: etree._Element, name: str) -> list[etree._Element]:
    return list(rdf.findall(f"rdf:Description/{name}/*/rdf:li", NAMESPACES))


def _folded(rdf: etree._Element, name: str) -> set[str]:
    return {(item.text or "").strip().casefold() for item in _items(rdf, name)}


def _append(rdf: etree._Element, name: str, values: Sequence[str]) -> None:
    """Adds values to the list of that name, which is made if it is absent."""
    if not values:
        return
    container = rdf.find(f"rdf:Description/{name}/*", NAMESPACES)
    if container is None:
        container = _new_list(rdf, name)
    for value in values:
        etree.SubElement(container, _qualified("rdf:li")).text = value


def _new_list(rdf: etree._Element, name: str) -> etree._Element:
    """An rdf:Bag for the property. A lone value, which some tools write in place of a list, moves into it."""
    description = rdf.find("rdf:Description", NAMESPACES)
    if description is None:
        description = etree.SubElement(rdf, _qualified("rdf:Description"), {_qualified("rdf:about"): ""})
    lone = [each.attrib.pop(_qualified(name), "") for each in rdf.findall("rdf:Description", NAMESPACES)]
    for bare in rdf.findall(f"rdf:Description/{name}", NAMESPACES):
        lone.append(bare.text or "")
        bare.getparent().remove(bare)
    prefix = name.partition(":")[0]
    holder = etree.SubElement(description, _qualified(name), nsmap={prefix: NAMESPACES[prefix]})
    bag = etree.SubElement(holder, _qualified("rdf:Bag"))
    for value in filter(str.strip, lone):
        etree.SubElement(bag, _qualified("rdf:li")).text = value
    return bag
