"""Text files, however they were saved: as a string, as lines, or as a JSON, YAML or XML document."""

import bz2
import contextlib
import functools
import gzip
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import yaml
from defusedxml import ElementTree

from pclp_jax.data import limits, memory
from pclp_jax.errors import UserError
from pclp_jax.readers import encodings

_UNPACKERS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
_XML_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["'](?!(?i:utf))([\w-]+)""")
_BLOCK = 2**24
_PART, _SAMPLED_PARTS = 2**18, 32  # A streamed file's encoding is found from this many parts of this size.
_MOST_LINES = limits.ROWS + 1000  # Titles and headers are no rows.


def ending(path: Path) -> str:
    """Returns the ending that names a file's format, in lower case: ".svm" for yeast.svm.bz2."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    try:
        with _UNPACKERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (EOFError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"{path} cannot be unpacked: {error}.") from error


def start_of(path: Path, count: int) -> bytes:
    """Returns the first `count` bytes of a file, unpacked."""
    with _unpacked(path) as file:
        return file.read(count)


def check_size(path: Path, rows_are_lines: bool = True) -> int:
    """Refuses a file that is too large to be held in memory, and returns its size when unpacked."""
    size = _size_within_limits(path, rows_are_lines)
    memory.require(3 * size, f"Reading {path}", "Use a smaller file, or a binary format such as .npz.")
    return size


def _size_within_limits(path: Path, rows_are_lines: bool) -> int:
    """Returns the size of a file once it is unpacked. The limits are applied without holding it in memory."""
    size = path.stat().st_size
    limits.check(path, "bytes", size, limits.TEXT_BYTES)
    packed = path.suffix.lower() in _UNPACKERS
    if not packed and not (rows_are_lines and size > limits.ROWS):
        return size
    size = lines = 0
    with _unpacked(path) as file:
        for block in iter(functools.partial(file.read, _BLOCK), b""):
            size, lines = size + len(block), lines + block.count(b"\n")
            if packed:
                limits.check(path, "or more bytes when unpacked", size, limits.UNPACKED_BYTES)
            if rows_are_lines and lines > _MOST_LINES:
                limits.check(path, "or more lines", lines, limits.ROWS)
    return size


def decode(path: Path, encoding: str = "auto", rows_are_lines: bool = True) -> tuple[str, str]:
    """Returns the characters of a file that may be compressed, with "\\n" ending each line, and its encoding.

    Args:
      encoding: the value of `data.encoding`. A file in Unicode is read as such, since that may be meant for another.
      rows_are_lines: whether the limit on rows applies to its lines.
    """
    data = start_of(path, check_size(path, rows_are_lines))
    encoding = encodings.detect(path, data, encoding)
    with _decoding(path, encoding):
        content = _cleaned(path, data.decode(encoding))
    return content.replace("\r\n", "\n").replace("\r", "\n"), encoding


def stream(path: Path, encoding: str = "auto") -> tuple[Iterator[str], str]:
    """Returns what `decode` does, but as lines that are read when they are needed. So the file may have any size."""
    with _unpacked(path) as file:
        # Only the start, and the parts that are not ASCII, say anything of the encoding.
        parts = iter(lambda: file.read(_PART) + file.readline(_PART), b"")
        sample = [next(parts, b""), *itertools.islice((part for part in parts if not part.isascii()), _SAMPLED_PARTS)]
    found = encodings.detect(path, b"".join(sample), encoding)

    def decoded() -> Iterator[str]:
        with _unpacked(path) as file, _decoding(path, found), io.TextIOWrapper(file, found) as characters:
            yield from (_cleaned(path, line) for line in characters)

    return decoded(), found


@contextlib.contextmanager
def _decoding(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise UserError(f"data.encoding={encoding} is not the name of an encoding, as cp932 is.") from error
    except UnicodeError as error:
        raise UserError(f"{path} is not text in {encoding}. Save it as UTF-8, or set data.encoding.") from error


def _cleaned(path: Path, characters: str) -> str:
    """Removes byte-order marks, and the padding that some programs leave at the end of a file."""
    characters = characters.replace("\ufeff", "").rstrip("\x1a\0")
    if "\0" in characters:
        raise UserError(f"{path} is not a text file. Is its ending right?")
    return characters


def read(path: Path, encoding: str = "auto") -> str:
    """Returns the characters of a text file."""
    return decode(path, encoding)[0]


def lines(path: Path, encoding: str = "auto") -> list[tuple[int, str]]:
    """Returns the lines that are not blank, stripped, with their numbers."""
    numbered = enumerate(read(path, encoding).split("\n"), 1)
    return [(number, line.strip()) for number, line in numbered if line.strip()]


def read_json(path: Path, encoding: str = "auto") -> Any:
    """Returns a JSON document, or for JSON Lines the list of its records."""
    content, _ = decode(path, encoding, rows_are_lines=False)
    try:
        return json.loads(content)
    except RecursionError:
        raise too_deep(path) from None
    except ValueError as error:
        if "Extra data" not in str(error):  # Which is what JSON Lines give, under either ending.
            raise UserError(f"{path} is not valid JSON: {error}.") from error
    return list(json_lines(path, content.split("\n")))


def has_json_lines(path: Path, encoding: str = "auto") -> bool:
    """Whether a file begins with a whole JSON value on one line, and has further lines."""
    start = list(itertools.islice(filter(str.strip, stream(path, encoding)[0]), 2))
    try:
        return len(start) > 1 and bool(list(json_lines(path, start[:1])))
    except UserError:
        return False


def json_lines(path: Path, lines: Iterable[str]) -> Iterator[Any]:
    """Yields the value on each of these lines of a file, but for the blank ones."""
    for number, line in enumerate(lines, 1):
        try:
            yield from [json.loads(line)] if line.strip() else []
        except RecursionError:
            raise too_deep(f"{path}, line {number}") from None
        except ValueError as error:
            raise UserError(f"{path}, line {number} is not valid JSON: {error}.") from error


def whole_characters(value: str) -> str:
    """Replaces half of an emoji with U+FFFD. A JSON string can hold one, where a program has cut a text."""
    return re.sub("[\ud800-\udfff]", "\ufffd", value)


def too_deep(source: object) -> UserError:
    """Returns the error for a document whose nesting exhausts the stack."""
    return UserError(f"{source} has lists or objects nested hundreds of levels deep. Is it the right file?")


def read_yaml(path: Path, encoding: str = "auto") -> Any:
    """Returns a YAML document in which every value is a string, so that a class named "no" stays one."""
    try:
        return yaml.load(read(path, encoding), yaml.BaseLoader)
    except RecursionError:
        raise too_deep(path) from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}.") from error


def read_xml(path: Path, encoding: str = "auto") -> Element:
    """Returns the root of an XML document, in the code page that it declares, if any. Entities are refused."""
    if encoding == "auto" and (declared := _XML_ENCODING.match(start_of(path, 200))):
        encoding = declared[1].decode()
    content, _ = decode(path, encoding, rows_are_lines=False)
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
