"""The interface of a file format: a `Reader`, and the `ReadingContext` that it is given."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar
from xml.etree.ElementTree import Element

from pclp_jax.data.dataset import Dataset
from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import Tags
from pclp_jax.errors import UserError
from pclp_jax.readers import annotations, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.names import Index
from pclp_jax.readers.options import Options
from pclp_jax.readers.tables import rows

JSON_ENDINGS = (".json", ".jsonl", ".ndjson", ".manifest")

Kind: TypeAlias = Literal["dataset", "labels"]
Report: TypeAlias = Callable[[str], None]  # Takes one line about a faulty row or picture.
Parsed = TypeVar("Parsed")


@dataclasses.dataclass(frozen=True)
class Reader:
    """One file format.

    Attributes:
      name: what messages and config.json call the format.
      recognizes: says whether a file or folder has this format. The first reader that does is used.
      read: returns a `Dataset`, or for the kind "labels" one `Annotations` or a list of them.
      kind: "dataset" for a value of `data.path`, or "labels" for a file of `data.labels`.
      help: a few words for the list of what `data.path` takes.
      patterns: globs for where its label files lie in a folder of pictures, if not at the top.
      searched: whether its label files are looked for when `data.labels` is empty.
      for_pictures: whether it is asked for the pictures to predict, as every reader from outside is. Otherwise every
        picture in a folder is taken.
    """

    name: str
    recognizes: Callable[["ReadingContext"], object]
    read: Callable[["ReadingContext"], Any]
    kind: Kind = "dataset"
    help: str = ""
    patterns: tuple[str, ...] = ()
    searched: bool = True
    for_pictures: bool = False


class WithAnswers(NamedTuple):
    """The result of a reader that has applied `data.labels` and `data.exclude` itself, but for a person's answers."""

    dataset: Dataset
    answers: Sequence[Annotations] = ()


@dataclasses.dataclass(frozen=True)
class ReadingContext:
    """A file or folder that is being read. Its content is parsed once, however many readers look at it.

    Attributes:
      path: the file or folder.
      options: the keys of `data` that bear on reading.
      report: takes a line about a row that the reader leaves out. All such lines are shown together, as an error or,
        with `data.skip_bad`, as a warning.
      registry: the readers, in the order in which they are asked.
      index: the names of the examples that a label file is about.
    """

    path: Path
    options: Options
    report: Report
    registry: Sequence[Reader]
    index: Index = dataclasses.field(default_factory=lambda: Index([]))

    def at(self, path: Path, **changes: Any) -> "ReadingContext":
        """Returns the context of another file in the same reading. `changes` replace other fields."""
        return dataclasses.replace(self, path=path, **changes)

    def readers(self, kind: Kind, among: Callable[[Reader], object] = lambda _: True) -> Iterator[Reader]:
        """Yields the readers of this kind that pass the test `among` and recognise the file, in order."""
        return (each for each in self.registry if each.kind == kind and among(each) and each.recognizes(self))

    def parse_each(self, names: Iterable[str], parse: Callable[[str], Parsed]) -> dict[str, Parsed]:
        """Maps each name to `parse(name)`. One that raises a `UserError` is reported and left out."""
        parsed = {}
        for name in names:
            try:
                parsed[name] = parse(name)
            except UserError as error:
                self.report(str(error))
        return parsed

    def lines(self) -> list[tuple[int, str]]:
        """Returns the number and the stripped text of each line that is not blank, in whatever encoding it has."""
        return text.lines(self.path, self.options.encoding)

    def annotations(self, tags: Mapping[str, Tags]) -> Annotations:
        """Returns the labels of a file that gives these tags to each name. [] is no tags, and None is unlabelled."""
        if wrong := [name for name, each in tags.items() if isinstance(each, str)]:
            raise TypeError(f"the tags of {wrong[0]} must be a list, and not one string")
        examples = [each if each is None or isinstance(each, Mapping) else list(each) for each in tags.values()]
        return annotations.from_tags(self.schema, list(tags), examples, self.options)

    @property
    def schema(self) -> TableSchema:
        """The schema of a label file with no columns. Its format is left to be filled in with its reader's name."""
        return TableSchema(str(self.path), "")

    @functools.cached_property
    def ending(self) -> str:
        """The file's ending in lower case, without that of any compression. A folder has none."""
        return "" if self.path.is_dir() else text.ending(self.path)

    @property
    def is_bare_folder(self) -> bool:
        """Whether this is a folder for which the user named no labels, so that it may have a layout of its own."""
        return self.path.is_dir() and not self.options.labels

    @functools.cached_property
    def document(self) -> Any:
        """The parsed JSON or JSON Lines, or None for a file with another ending."""
        return text.read_json(self.path, self.options.encoding) if self.ending in JSON_ENDINGS else None

    @functools.cached_property
    def records(self) -> list[dict[str, Any]]:
        """The JSON document as a list of objects, or else empty. JSON Lines of one line parse as a lone object."""
        listed = self.document if isinstance(self.document, list) else [self.document]
        return listed if all(isinstance(record, dict) for record in listed) else []

    @functools.cached_property
    def xml(self) -> Element:
        """The root of the parsed XML."""
        return text.read_xml(self.path, self.options.encoding)

    @functools.cached_property
    def table(self) -> tuple[TableSchema, list[rows.Row]]:
        """The file as a table: what its format settles of the schema, and its rows."""
        schema, cells = rows.read(self.path, self.options)
        return schema, list(cells)
