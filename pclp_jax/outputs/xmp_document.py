"""Editing the lists in an XMP file, while all else that it holds stays."""

import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from lxml import etree

from pclp_jax import _files
from pclp_jax.errors import UserError
from pclp_jax.readers import xmp
from pclp_jax.readers.xmp import NAMESPACES

_EMPTY = f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'.encode()


class XmpDocument:
    """The XMP of a sidecar, or a new one if `source` is None. Entries are compared by `xmp.key`.

    Attributes:
      lists: the entries of each list that bears on keywords, as they stand after the edits so far.

    Raises:
      UserError: the file is not XMP.
    """

    def __init__(self, source: Path | None) -> None:
        packet = source.read_bytes() if source else b""
        try:
            root = etree.fromstring(packet if packet.strip() else _EMPTY, etree.XMLParser(resolve_entities=False))
            self.lists = xmp.lists_in(packet)
        except (etree.XMLSyntaxError, ValueError) as error:
            raise UserError(f"{source} is not valid XML ({error}), so it is left as it is.") from error
        found = root.xpath("//rdf:RDF", namespaces=NAMESPACES)
        if not found:
            raise UserError(f"{source} is not XMP, so it is left as it is.")
        self._rdf: etree._Element = found[0]
        self._as_read = {name: list(entries) for name, entries in self.lists.items()}

    @property
    def is_changed(self) -> bool:
        """Whether any list differs from what was read."""
        return self.lists != self._as_read

    def keys(self, *names: str) -> set[str]:
        """Returns the keys of the entries in these lists."""
        return {xmp.key(entry) for name in names for entry in self.lists[name]}

    def add(self, name: str, entries: Iterable[str]) -> None:
        """Appends the entries that the list lacks."""
        for entry in map(_files.xml_text, entries):
            if entry.strip() and xmp.key(entry) not in self.keys(name):
                etree.SubElement(self._container(name), _qualified("rdf:li")).text = entry
                self.lists[name].append(entry)

    def remove(self, name: str, keys: Collection[str]) -> list[str]:
        """Takes out the entries with these keys, and returns them. A list that is left empty goes too."""
        removed = [entry for entry in self.lists[name] if xmp.key(entry) in keys]
        if not removed:
            return []
        self.lists[name] = [entry for entry in self.lists[name] if entry not in removed]
        self._container(name)
        for container in self._rdf.findall(f"rdf:Description/{name}/*", NAMESPACES):
            container[:] = [item for item in container if xmp.key(item.text or "") not in keys]
            if not len(container):
                holder = container.getparent()
                holder.getparent().remove(holder)
        return removed

    def save(self, path: Path) -> None:
        """Writes the file whole or not at all. A link is written through, and a file keeps its permissions."""
        with _files.atomic(path.resolve()) as scratch:
            scratch.write_bytes(etree.tostring(self._rdf.getroottree(), encoding="utf-8", pretty_print=True))
            if path.exists():
                shutil.copymode(path, scratch)

    def _container(self, name: str) -> etree._Element:
        """Returns the element that holds a list's items. A lone value, which some tools write, becomes a list."""
        rdf = self._rdf
        if (container := rdf.find(f"rdf:Description/{name}/*", NAMESPACES)) is not None:
            return container
        description = rdf.find("rdf:Description", NAMESPACES)
        if description is None:
            description = etree.SubElement(rdf, _qualified("rdf:Description"), {_qualified("rdf:about"): ""})
        lone = [each.attrib.pop(_qualified(name), "") for each in rdf.findall("rdf:Description", NAMESPACES)]
        for bare in rdf.findall(f"rdf:Description/{name}", NAMESPACES):
            lone.append(bare.text or "")
            bare.getparent().remove(bare)
        prefix = name.partition(":")[0]
        holder = etree.SubElement(description, _qualified(name), nsmap={prefix: NAMESPACES[prefix]})
        container = etree.SubElement(holder, _qualified("rdf:Seq" if name == xmp.TAGS_LIST else "rdf:Bag"))
        for value in filter(str.strip, lone):
            etree.SubElement(container, _qualified("rdf:li")).text = value
        return container


def _qualified(name: str) -> str:
    prefix, local = name.split(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"
