"""The keywords in a picture's own file: in XMP, in IPTC, and in Windows' XPKeywords."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, ImageFile, IptcImagePlugin

from pclp_jax.data import decoding
from pclp_jax.data.tags import normalize_name
from pclp_jax.readers import xmp

_IPTC_KEYWORDS, _IPTC_CHARACTER_SET = (2, 25), (1, 90)
_IPTC_LONGEST = 64  # Some programs cut a keyword at this many bytes, and keep it whole in XMP.
# The key is the last byte of the ISO 2022 escape that declares one. UTF-8 is known by its bytes, declared or not.
_IPTC_ENCODINGS = {b"A": "cp1252", b"B": "iso8859-2", b"F": "iso8859-7", b"H": "iso8859-8", b"L": "iso8859-5"}


class Embedded(NamedTuple):
    """The keywords that a picture's file holds.

    Attributes:
      lists: the entries of each XMP list. The keywords of IPTC and Windows are among the flat ones.
      undeclared: IPTC keywords that are not UTF-8, in a file that does not say what they are.
    """

    lists: xmp.Lists
    undeclared: Sequence[bytes] = ()

    def decoded(self, encoding: str) -> xmp.Lists:
        """Returns the lists, with the `undeclared` keywords read in this encoding."""
        words = [keyword.decode(encoding) for keyword in self.undeclared]
        return {**self.lists, xmp.SUBJECT: [*self.lists.get(xmp.SUBJECT, ()), *words]}


def read(picture: Path, skip_bad_xmp: bool = False) -> Embedded:
    """Reads all the keywords in a picture's file. A broken one has none, and is named when pictures are checked.

    Raises:
      ValueError: its XMP is not XML, unless `skip_bad_xmp` asks for the other keywords alone.
    """
    try:
        data = picture.read_bytes()
        header, packet = decoding.open_header(data), decoding.embedded_xmp(data)
    except Exception:  # Pillow raises nearly every built-in kind of error on damaged data.
        return Embedded({})
    try:
        lists = xmp.lists_in(packet)
    except ValueError:
        if not skip_bad_xmp:
            raise
        lists = xmp.lists_in(b"")
    in_xmp = [word.encode() for word in lists[xmp.SUBJECT]]
    iptc, declared = _iptc(header)
    words, undeclared = _windows_keywords(header), []
    for keyword in iptc:
        if len(keyword) >= _IPTC_LONGEST - 1 and any(word.startswith(keyword) for word in in_xmp):
            continue
        try:
            words.append(keyword.decode())
        except UnicodeError:
            if declared:
                words.append(keyword.decode(declared, "replace"))
            elif not in_xmp:  # Otherwise XMP has the same words, with no doubt about their letters.
                undeclared.append(keyword)
    known = set(map(normalize_name, lists[xmp.SUBJECT]))
    lists[xmp.SUBJECT] += [
        word for word in dict.fromkeys(words) if normalize_name(word) and normalize_name(word) not in known
    ]
    return Embedded(lists, undeclared)


def _iptc(header: ImageFile.ImageFile) -> tuple[list[bytes], str | None]:
    """Returns the IPTC keywords, and the single-byte encoding that the file declares for them."""
    records = {}
    with contextlib.suppress(Exception):  # Damaged metadata of one kind does not spoil the others.
        records = IptcImagePlugin.getiptcinfo(header) or {}
    found, escape = records.get(_IPTC_KEYWORDS), records.get(_IPTC_CHARACTER_SET)
    keywords = [each.strip(b"\0 ") for each in (found if isinstance(found, list) else [found]) if each]
    is_single_byte = isinstance(escape, bytes) and escape[-2:-1] in (b"-", b".", b"/")
    return keywords, _IPTC_ENCODINGS.get(bytes(escape)[-1:]) if is_single_byte else None  # type: ignore[arg-type]


def _windows_keywords(header: ImageFile.ImageFile) -> list[str]:
    if header.format == "PNG" and "exif" not in header.info:
        return []  # Pillow would decode the pixels to look behind them.
    with contextlib.suppress(Exception):
        text = bytes(header.getexif().get(ExifTags.Base.XPKeywords, b"")).decode("utf-16-le")
        return [word.strip() for word in text.partition("\0")[0].split(";")]
    return []
