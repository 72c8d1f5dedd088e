"""Reading a request's body as the examples that a model takes. No text in it is ever taken for a path or an address."""

import abc
import collections
import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from werkzeug import exceptions, http
from werkzeug.sansio import multipart

from pclp_jax.data import decoding, depth, texts
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError, format_list
from pclp_jax.model import Model
from pclp_jax.readers.text import whole_characters
from pclp_jax.serving.refusal import too_large, unreadable

# The most pixels in a picture. Decoding any of them takes up to about 500 MB.
_PIXELS = 17_000_000
_JPEG_PIXELS = 65_000_000  # A JPEG is decoded at a smaller scale.
_DEEP_PIXELS = 6_000_000  # More than 8 bits a colour are scaled as floats.
_SIDE = 65_535  # Resizing takes memory for each row and column too.
_PICTURES_IN_BATCH = 32
_CHUNK_BYTES = 2**16  # A form is parsed this much at a time, which also bounds the headers of its parts.
_ANSWER_ENTRIES = 2**18  # The most probabilities in an answer: a few megabytes of JSON.
_ROWS = 1000
_TEXTS, _TEXTS_IN_BATCH, _CHARACTERS_IN_BATCH = 256, 64, 2**14
_LARGEST = float(np.finfo(np.float32).max)


class Example(NamedTuple):
    """One picture, text or row of a request.

    Attributes:
      name: its file's name or its row's number, which the answer repeats. An example that is the whole body has none.
      value: what the model's encoder takes, or why it is refused.
      share: how much of a batch it fills, from 0 to 1.
    """

    name: str | int | None
    value: Any
    share: float = 0


class BodyReader(abc.ABC):
    """Reads request bodies for one model.

    Attributes:
      max_bytes: the size of the largest body.
      max_examples: the most examples in a request.
      max_waiting: the most examples of all requests that may wait for the model.
    """

    max_bytes: int
    max_examples: int
    max_waiting: int

    @abc.abstractmethod
    def read(self, body: bytes, content_type: str) -> list[Example]:
        """Returns the examples in a body, at least one. Raises a `Refusal` if the body as a whole is at fault."""

    @abc.abstractmethod
    def sample(self) -> bytes:
        """Returns a body with which to warm the model up."""


class PictureReader(BodyReader):
    """Reads one picture's file, whatever type it is declared as, or a multipart form of several."""

    max_bytes, max_examples, max_waiting = 2**26, 64, 128

    def read(self, body: bytes, content_type: str) -> list[Example]:
        kind, options = http.parse_options_header(content_type)
        if kind.lower() != "multipart/form-data":
            return [_picture(None, body)]
        examples: list[Example] = []
        for name, data in _parts(body, options.get("boundary", "")):
            if len(examples) == self.max_examples:
                raise too_large(f"A form may have {self.max_examples} pictures. Send the rest in another request.")
            examples.append(_picture(name, data))
        if not examples:
            raise unreadable("The form is empty. Add pictures to it, as with `curl -F file=@photo.jpg`.")
        return examples

    def sample(self) -> bytes:
        file = io.BytesIO()
        Image.fromarray(np.random.default_rng().integers(256, size=(64, 64, 3), dtype=np.uint8)).save(file, "JPEG")
        return file.getvalue()  # It is new each time, since a picture in the cache would leave the backbone cold.


def _parts(body: bytes, boundary: str) -> Iterator[tuple[str, bytes]]:
    """Yields the file name, or else the field name, and the bytes of each part of a form."""
    stream, name, chunks = io.BytesIO(body), "", list[bytes]()
    try:
        decoder = multipart.MultipartDecoder(boundary.encode("ascii"), max_form_memory_size=2 * _CHUNK_BYTES)
        while not isinstance(event := decoder.next_event(), multipart.Epilogue):
            if isinstance(event, multipart.NeedData):
                decoder.receive_data(stream.read(_CHUNK_BYTES) or None)
            elif isinstance(event, multipart.File | multipart.Field):
                name, chunks = getattr(event, "filename", "") or event.name, []
            elif isinstance(event, multipart.Data):
                chunks.append(event.data)
                if not event.more_data:
                    yield name, b"".join(chunks)
    except (ValueError, exceptions.RequestEntityTooLarge) as error:
        raise unreadable(
            "The form is malformed, or its Content-Type has the wrong boundary. Let your HTTP client set that header."
        ) from error


def _picture(name: str | None, data: bytes) -> Example:
    """Checks a picture by its header. A large one fills a batch, so that few of them are ever decoded at once."""
    # The libheif inside pi-heif has known faults by which a file can run code, and pi-heif gets no more releases.
    if decoding.is_heif(data):
        return Example(name, unreadable("The server reads no HEIC, as its decoder is not safe. Send a JPEG."))
    try:
        header = decoding.open_header(data)
        is_deep = depth.is_deep_grey(header) or depth.is_deep_colour(header)
    except Exception as error:  # Pillow raises nearly every built-in kind of error on damaged data.
        advice = "Send the file's bytes, as with `curl --data-binary @photo.jpg`, or a form: `-F file=@photo.jpg`."
        return Example(name, unreadable(f"The picture cannot be read: {str(error).rstrip('.')}. {advice}"))
    limit = _JPEG_PIXELS if header.format == "JPEG" else _DEEP_PIXELS if is_deep else _PIXELS
    width, height = header.size
    if width * height > limit or max(width, height) > _SIDE:
        cause = f"The picture has {width:,} by {height:,} pixels. One of its kind may have {limit:,}"
        return Example(name, too_large(f"{cause}, and {_SIDE:,} on a side. Send a smaller copy."))
    return Example(name, data, max(width * height / limit, 1 / _PICTURES_IN_BATCH))


class RowReader(BodyReader):
    """Reads JSON: a list of rows, or that list under "rows". A row is a list, or an object by column name."""

    max_bytes = 2**23  # As Python's objects, JSON can take thirty times its size.

    def __init__(self, model: Model) -> None:
        self._width, self._columns = model.encoder.width, model.inputs.columns
        self.max_examples = max(1, min(_ROWS, _ANSWER_ENTRIES // len(model.classes)))
        self.max_waiting = 16 * self.max_examples

    def read(self, body: bytes, content_type: str) -> list[Example]:
        rows = _parse_json(body, "a table's rows as JSON", "a list of rows, as [[1, 2]]")
        if isinstance(rows, dict) and rows.keys() == {"rows"}:
            rows = rows["rows"]
        if not (rows and isinstance(rows, list)):
            raise unreadable('Send a list of one or more rows, as [[1, 2]] or {"rows": [[1, 2]]}, and nothing else.')
        if len(rows) > self.max_examples:
            raise too_large(f"A request may have {self.max_examples:,} rows, and this one has {len(rows):,}.")
        return [Example(number, self._features(number, row), 1 / self.max_examples) for number, row in enumerate(rows)]

    def sample(self) -> bytes:
        return json.dumps([[1] * self._width]).encode()

    def _features(self, number: int, row: Any) -> np.ndarray:
        """Returns a row's float32 features, with NaN for null."""
        if isinstance(row, dict):
            row = self._in_order(number, row)
        if not isinstance(row, list):
            raise unreadable(f"Row {number} is not a list or an object. Even a single row goes in a list: [[1, 2]].")
        if len(row) != self._width:
            raise unreadable(f"Row {number} has {len(row):,} values, and the model takes {self._width:,}.")
        for column, value in enumerate(row):
            if not (value is None or (isinstance(value, float | bool) and abs(value) <= _LARGEST)):
                place = repr(self._columns[column]) if self._columns else column
                raise unreadable(
                    f"Row {number}, column {place} is not a finite number. Send a number with no quotes, "
                    "or null if it is missing."
                )
        return np.array(row, np.float32)

    def _in_order(self, number: int, row: dict[str, Any]) -> list[Any]:
        """Picks the model's columns, and ignores others. All must be there, or a misspelt one would pass for null."""
        if not self._columns:
            raise unreadable(f"The model's columns have no names. Send each row as a list of {self._width:,} numbers.")
        if missing := [name for name in self._columns if name not in row]:
            raise unreadable(f"Row {number} lacks the columns {format_list(missing)}. Send null for a missing value.")
        return [row[name] for name in self._columns]


class TextReader(BodyReader):
    """Reads one text as text/plain; or JSON: a text, a list of them, or that list under "texts" or "rows".

    In JSON a text is a string, or an object with the model's columns or with "text".
    """

    max_bytes = 2**21
    _FORMS = '{"text": "..."} or {"texts": ["...", "..."]}'

    def __init__(self, model: Model) -> None:
        self._columns = model.inputs.columns or ("text",)
        self.max_examples = max(1, min(_TEXTS, _ANSWER_ENTRIES // len(model.classes)))
        self.max_waiting = 8 * self.max_examples

    def read(self, body: bytes, content_type: str) -> list[Example]:
        kind, options = http.parse_options_header(content_type)
        if kind.lower() == "text/plain":
            return [_text(None, _decoded(body, options.get("charset", "utf-8")))]
        listed = _parse_json(body, "JSON, or one text with the Content-Type text/plain", self._FORMS)
        if isinstance(listed, dict) and listed.keys() in ({"texts"}, {"rows"}):
            [listed] = listed.values()
        listed = listed if isinstance(listed, list) else [listed]
        if not listed:
            raise unreadable(f"The list is empty. Send one or more texts, as {self._FORMS}.")
        if len(listed) > self.max_examples:
            raise too_large(f"A request may have {self.max_examples:,} texts, and this one has {len(listed):,}.")
        return [_text(number, self._joined(number, each)) for number, each in enumerate(listed)]

    def sample(self) -> bytes:
        return b'"This is a text with which to warm up."'

    def _joined(self, number: int, entry: Any) -> str:
        """Returns the text of a string or a record. Null is empty, and a misspelt column must not pass for null."""
        cells = [entry]
        if isinstance(entry, dict):
            keys = next((each for each in (self._columns, ("text",)) if entry.keys() >= set(each)), None)
            if keys is None:
                missing = format_list([name for name in self._columns if name not in entry])
                raise unreadable(f"Row {number} lacks {missing}. Send null for a missing value, or {self._FORMS}.")
            cells = [entry[key] for key in keys]
        if not all(isinstance(cell, str | None) for cell in cells):
            raise unreadable(f"The text of row {number} is not a string. Send {self._FORMS}.")
        return texts.joined(filter(None, cells))


def _decoded(body: bytes, charset: str) -> str:
    try:
        text = body.decode(charset).removeprefix("\ufeff").strip()
    except (LookupError, ValueError) as error:
        raise unreadable(f"The body is not text in {charset[:40]}. Send UTF-8, or name its charset.") from error
    if re.match(r'\{\s*"texts?"\s*:', text):  # A browser's fetch() declares any string as text/plain.
        raise unreadable("The body is JSON, and is declared as text/plain. Set Content-Type: application/json.")
    return text


def _text(name: int | None, text: str) -> Example:
    share = min(1, max(len(text) / _CHARACTERS_IN_BATCH, 1 / _TEXTS_IN_BATCH))
    return Example(name, whole_characters(text), share)


def _parse_json(body: bytes, taken: str, form: str) -> Any:
    """Returns the body's JSON, in which every number is a float. The messages say what is `taken`, in which `form`."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            [(name, _)] = collections.Counter(name for name, _ in pairs).most_common(1)
            raise ValueError(f"an object has {name[:100]!r} twice")
        return fields

    try:
        return json.loads(body, parse_int=float, object_pairs_hook=without_repeats)
    except RecursionError as error:
        raise unreadable(f"The JSON is nested too deeply. Send {form}.") from error
    except ValueError as error:
        raise unreadable(f"The model takes {taken}, and the body is not valid: {error}.") from error


def reader_for(model: Model) -> BodyReader:
    """Returns the reader of the kind of input that the model takes."""
    if model.encoder.takes is Pictures:
        return PictureReader()
    if model.encoder.takes is Table:
        return RowReader(model)
    if model.encoder.takes is texts.Texts:
        return TextReader(model)
    raise UserError(f"Only a model of pictures, texts or a table can be served, not one of {model.encoder.takes.kind}.")
