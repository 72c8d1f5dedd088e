"""Writing tags as keywords in XMP sidecars, which photo managers read. A picture is never written to."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from lxml import etree

from pclp_jax import _files
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.joint import Constraints
from pclp_jax.readers import embedded, encodings, xmp
from pclp_jax.readers.xmp import ADDED, HIERARCHIES, NAMESPACES, PREDICTED, SUBJECT, UNANSWERED, UNLISTED

_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()


def add_keywords(
    picture: Path,
    tags: Sequence[str],
    predicted: Collection[str] = (),
    constraints: Constraints | None = None,
    classes: Sequence[str] = (),
    unanswered: Sequence[str] = (),
) -> Path | None:
    """Adds tags to the picture's sidecar, and keeps all that it holds.

    Args:
      picture: the picture, whose sidecar is `a.jpg.xmp`, or `a.xmp` if only that exists.
      tags: the keywords to add. Case is ignored in deciding whether one is there already.
      predicted: the tags that no person gave. If a person removes one, it is not added again.
      constraints: the rules that a predicted tag must keep, beside what the sidecar has or a person removed.
      classes: the names of the columns that `constraints` speak of.
      unanswered: the classes that no person answered for. They stay unknown when the given tags are read back.

    Returns:
      The sidecar, or None if there was nothing to add.

    Raises:
      UserError: the sidecar is not XMP, or would hide keywords that cannot be copied. It is left as it is.
    """
    sidecar = _sidecar_of(picture)
    rdf = _parse(sidecar)
    if not _keywords(rdf).given:  # The sidecar's keywords are shown in place of the picture's own, once it has any.
        for name, entries in _embedded_lists(picture).items():
            listed = _normalized(rdf, name)
            _append(rdf, name, [_files.xml_text(entry) for entry in entries if normalize_name(entry) not in listed])
    before, guessed = _keywords(rdf), _normalized(rdf, PREDICTED)
    theirs = {name for each in before.given for stop in range(len(each)) for name in xmp.endings(each[: stop + 1])}
    present = _normalized(rdf, SUBJECT) | theirs
    given = [_files.xml_text(tag) for tag in tags if tag not in predicted]
    guesses = [_files.xml_text(tag) for tag in tags if tag in predicted]
    given_names = set(map(normalize_name, given))
    barred = present | guessed
    if constraints:
        barred |= _ruled_out(constraints, classes, present | given_names, guessed)
    guesses = [tag for tag in guesses if normalize_name(tag) not in barred]
    new = [tag for tag in given if normalize_name(tag) not in present] + guesses
    marks = [*_items(rdf, PREDICTED), *_items(rdf, UNLISTED)]
    confirmed = [item for item in marks if normalize_name(item.text or "") in given_names]
    still_open = [_files.xml_text(name) for name in unanswered]
    if given:
        answered = _normalized(rdf, UNANSWERED) - set(map(normalize_name, still_open))
        confirmed += [item for item in _items(rdf, UNANSWERED) if normalize_name(item.text or "") in answered]
    of_other_models = [tag for tag in given if normalize_name(tag) in present - theirs - guessed]
    if not new and not confirmed and not of_other_models:
        return None

    for item in confirmed:
        item.getparent().remove(item)
    _append(rdf, SUBJECT, new)
    _append(rdf, PREDICTED, guesses)
    ours = [tag for tag in given if tag in new or normalize_name(tag) in guessed]
    _append(rdf, ADDED, [tag for tag in ours if normalize_name(tag) not in _normalized(rdf, ADDED)])
    if before.given:
        _append(rdf, UNLISTED, guesses)
    elif given:
        _append(rdf, UNANSWERED, still_open)
    # A manager that finds one of these lists reads it in place of dc:subject, so those that exist get the tags too.
    for name in HIERARCHIES:
        if listed := _normalized(rdf, name):
            _append(rdf, name, [tag for tag in (*new, *of_other_models) if normalize_name(tag) not in listed])
    return _save(rdf, sidecar)


def withdraw_keywords(picture: Path, guesses: Collection[str], labels: Collection[str]) -> Path | None:
    """Takes out of a sidecar keywords that we put there. One that a person added, or filed under another, stays.

    Args:
      guesses: the normalised keywords that go if a model added them.
      labels: those that go if we added them for a person's label.

    Returns:
      The sidecar, or None if there was nothing to take out.
    """
    if not (sidecar := _sidecar_of(picture)).exists():
        return None
    rdf = _parse(sidecar)
    ours = _normalized(rdf, PREDICTED).intersection(guesses) | _normalized(rdf, ADDED).intersection(labels)
    keywords = _keywords(rdf)
    filed = {name for each in (*keywords.given, *keywords.guessed) if len(each) > 1 for name in xmp.normalized(each)}
    if not (outdated := (ours & _normalized(rdf, SUBJECT)) - filed):
        return None
    for name in (SUBJECT, *HIERARCHIES, PREDICTED, UNLISTED, ADDED):
        for item in _items(rdf, name):
            if normalize_name(item.text or "") in outdated:
                item.getparent().remove(item)
    return _save(rdf, sidecar)


def mark_unknown(picture: Path, classes: Sequence[str]) -> Path | None:
    """Notes in a sidecar, if there is one, that these classes are unknown and not absent. Returns it if it changed."""
    if not classes or not (sidecar := _sidecar_of(picture)).exists():
        return None
    rdf = _parse(sidecar)
    marked = _normalized(rdf, UNANSWERED) | _normalized(rdf, SUBJECT)
    if not (new := [name for name in map(_files.xml_text, classes) if normalize_name(name) not in marked]):
        return None
    _append(rdf, UNANSWERED, new)
    return _save(rdf, sidecar)


def _sidecar_of(picture: Path) -> Path:
    return next((path for path in xmp.sidecars(picture) if path.exists()), xmp.sidecars(picture)[0])


def _save(rdf: etree._Element, sidecar: Path) -> Path:
    with _files.atomic(sidecar.resolve()) as scratch:
        scratch.write_bytes(etree.tostring(rdf.getroottree(), encoding="utf-8", pretty_print=True))
        if sidecar.exists():
            shutil.copymode(sidecar, scratch)
    return sidecar


def _ruled_out(constraints: Constraints, classes: Sequence[str], present: set[str], guessed: set[str]) -> set[str]:
    """Returns the normalised classes that a `present` keyword excludes, or that imply a `guessed`, removed one."""
    names = [normalize_name(_files.xml_text(name)) for name in classes]
    known = np.array([[1 if name in present else 0 if name in guessed else np.nan for name in names]])
    return {names[j] for j in np.flatnonzero(constraints.deduce(known)[0] == 0)}


def _keywords(rdf: etree._Element) -> xmp.Keywords:
    try:
        return xmp.interpret(xmp.lists_in(etree.tostring(rdf)))
    except ValueError as error:
        raise UserError(f"Its sidecar is left as it is, since {error}.") from error


def _embedded_lists(picture: Path) -> xmp.Lists:
    try:
        own = embedded.read(picture)
    except ValueError:  # No manager could read them either.
        return {}
    try:
        return own.decoded(encodings.detect(picture, b"\n".join(own.undeclared)) if own.undeclared else "utf-8")
    except (UserError, UnicodeError) as error:
        raise UserError(
            f"The IPTC keywords of {picture} do not name their encoding, and a sidecar would hide them. "
            "Have a photo manager save them as XMP."
        ) from error


def _parse(sidecar: Path) -> etree._Element:
    """Returns the rdf:RDF element of a sidecar, or of a new one."""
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


def _normalized(rdf: etree._Element, name: str) -> set[str]:
    return {normalize_name(item.text or "") for item in _items(rdf, name)}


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
    """Makes an rdf:Bag for the property. A lone value, which some tools write in place of a list, moves into it."""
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
