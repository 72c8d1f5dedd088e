"""Tags as text, in a file for each picture: with commas between them, as boorus have them, or one on each line."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from pclp_jax.data.schema import TableSchema
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError
from pclp_jax.readers import annotations, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import ReadingContext
from pclp_jax.readers.tables import authorship, marks, separators

_SMALL_WORDS = {"a", "an", "the", "is", "are", "of", "with", "there", "this", "to"}
_LEAST_WORDS = 4  # A sentence has at least this many.
_SAMPLED_FILES = 50
# Emoticons such as ;d and |_|, in which a separator has no word on one side.
_EMOTICON = re.compile(r"[;|][^\s;|]{1,2}[;|]?|[^\w\s]{1,3}[;|]|;[^\w\s]*;")


def are_sentences(files: Mapping[str, Path], options: Options) -> bool:
    """Whether most of the files describe their pictures in prose. `data.tag_separator` says that they do not."""
    named = set(map(normalize_name, options.expected_classes))

    def is_prose(path: Path) -> bool:
        pieces = re.split(
            r"[,;|\n]", normalize_name(text.start_of(path, 2000).decode("ascii", "ignore").replace("\n", ","))
        )
        words = next((piece.split() for piece in pieces if piece.strip() not in named), [])
        return len(words) >= _LEAST_WORDS and not _SMALL_WORDS.isdisjoint(words)

    sample = list(itertools.islice(files.values(), _SAMPLED_FILES))
    return options.tag_separator == "auto" and 2 * sum(map(is_prose, sample)) > len(sample)


def mention(files: Mapping[str, Path], classes: Sequence[str], options: Options) -> bool:
    """Whether one of these classes is a tag in one of the files."""
    lines = (line for path in files.values() for _, line in text.lines(path, options.encoding))
    tags = {normalize_name(tag) for line in lines for tag in separators.split(line, separators.USUAL)}
    return not tags.isdisjoint(map(normalize_name, classes))


def read(schema: TableSchema, files: Mapping[str, Path], folder: ReadingContext) -> Annotations:
    """Reads the files of tags. An empty one, or one that says `none`, is no tags. One that says `?` is unlabelled."""
    options = folder.options
    if are_sentences(files, options):
        raise UserError(
            f"The text files in {schema.source} hold sentences, not tags. If they are tags, set data.tag_separator."
        )
    lines = folder.parse_each(files, lambda name: [line for _, line in text.lines(files[name], options.encoding)])
    separator = _separator(schema.source, [line for each in lines.values() for line in each], options)
    examples: list[list[str] | None] = []
    for each in lines.values():
        tags = [tag for line in each for tag in separators.split(line, separator)]
        is_unknown = bool(tags) and all(marks.TAG_WORDS.meaning(tag) == "unknown" for tag in tags)
        examples.append(None if is_unknown else [tag for tag in tags if tag not in marks.TAG_WORDS])
    schema = dataclasses.replace(schema, tag_separator=separator)
    found = annotations.from_tags(schema, list(lines), examples, options, may_omit=True)
    authorship.refuse_scored_tags(schema.source, found.classes)
    return found


def _separator(source: str, lines: Sequence[str], options: Options) -> str:
    """Returns what separates the tags. Emoticons are tags, and have no say in it."""
    if options.tag_separator != "auto":
        return options.tag_separator

    def plain(line: str) -> str:
        return re.sub(r"[^\s,]+", lambda word: "emoticon" if _EMOTICON.fullmatch(word[0]) else word[0], line)

    return separators.find(source, list(map(plain, lines)), options.named, False)
