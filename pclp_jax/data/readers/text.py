"""Text files, however they were saved: as a string, as lines, or as a JSON, YAML or XML document."""

import bz2
import functools
import gzip
import json
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import charset_normalizer
import yaml
from defusedxml import ElementTree

from pclp_jax.data import limits, memory
from pclp_jax.data.readers.options import log
from pclp_jax.errors import UserError

_UNPACKERS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_UNICODE = ["ascii", "utf_8", "utf_16", "utf_32"]  # Bytes are hardly ever valid in one of these by chance.
# In order of preference, for a tie. With Shift-JIS or Big5 among them, the library takes short Western files for those.
_ENCODINGS = [*_UNICODE, "cp1252", "cp1251", "cp1253", "gb2312", "euc_kr", "utf_16_le", "utf_16_be"]
_MOST_CHAOS = 0.7  # The library's default suits prose. A table of marks and symbols looks far messier to it.
_BLOCK = 2**24
_MOST_LINES = limits.ROWS + 1000  # Titles and headers are no rows.


class Text(NamedTuple):
    """A file's characters, with "\\n" ending each line, and the encoding that it was read in."""

    content: str
    encoding: str


def ending(path: Path) -> str:
    """The ending that names a file's format, in lower case: ".svm" for yeast.svm.bz2."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


def start_of(path: Path, count: int) -> bytes:
    """The first `count` bytes, unpacked."""
    try:
        with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            return stream.read(count)
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from error


def _checked_size(path: Path, rows_are_lines: bool) -> int:
    """The bytes in a file once it is unpacked. The limits are applied without holding it in memory."""
    size = path.stat().st_size
    limits.check(path, "bytes", size, limits.TEXT_BYTES)
    packed = path.suffix.lower() in _UNPACKERS
    if not packed and not (rows_are_lines and size > limits.ROWS):
        return size
    size = lines = 0
    try:
        with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as stream:
            for block in iter(functools.partial(stream.read, _BLOCK), b""):
                size, lines = size + len(block), lines + block.count(b"\n")
                if packed:
                    limits.check(path, "or more bytes when unpacked", size, limits.UNPACKED_BYTES)
                if rows_are_lines and lines > _MOST_LINES:
                    limits.check(path, "or more lines", lines, limits.ROWS)
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from error
    return size


def decode(path: Path, encoding: str = "auto", rows_are_lines: bool = True) -> Text:
    """Reads a text file, which may be compressed. An encoding that was detected and is not UTF-8 is announced."""
    size = _checked_size(path, rows_are_lines)
    memory.require(3 * size, f"Reading {path}", "Use a smaller file, or a binary format such as .npz.")
    data = start_of(path, size)
    if encoding == "auto":
        matches = charset_normalizer.from_bytes(
            data, cp_isolation=_ENCODINGS, threshold=_MOST_CHAOS, preemptive_behaviour=False
        )
        chaos = {name: match.chaos for match in matches for name in match.could_be_from_charset}
        possible = (name for name in _ENCODINGS if name in chaos)
        encoding = min(possible, key=lambda name: -1 if name in _UNICODE else chaos[name], default="utf_8")
        if encoding not in ("ascii", "utf_8"):
            log.warning("%s is not UTF-8, and is read as %s. If names look wrong, set data.encoding.", path, encoding)
    try:
        content = data.decode(encoding).replace("\ufeff", "").rstrip("\x1a\0")
    except LookupError as error:
        raise UserError(f"data.encoding={encoding} is not the name of an encoding, as cp932 is.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding}. Save it as UTF-8, or set data.encoding.") from error
    if "\0" in content:
        raise UserError(f"{path} is not a text file. Is its ending right?")
    return Text(content.replace("\r\n", "\n").replace("\r", "\n"), encoding)


def read(path: Path) -> str:
    """The characters of a text file."""
    return decode(path).content


def lines(path: Path, encoding: str = "auto") -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    numbered = enumerate(decode(path, encoding).content.split("\n"), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def read_json(path: Path) -> Any:
    """A JSON document; or of JSON Lines, the list of its records."""
    content = decode(path, rows_are_lines=False).content
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        if "Extra data" not in str(error):  # Which is what JSON Lines give, under either ending.
            raise UserError(f"{path} is not valid JSON: {error}.") from error
    records = []
    for number, line in enumerate(content.split("\n"), 1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {number} is not valid JSON: {error}.") from error
    return records


def read_yaml(path: Path) -> Any:
    """A YAML document in which every value is a string, so that a class named "no" stays one."""
    try:
        return yaml.load(decode(path).content, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {error}.") from error


def read_xml(path: Path) -> Element:
    """The root of an XML document. Entities are refused."""
    content = decode(path, rows_are_lines=False).content
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
