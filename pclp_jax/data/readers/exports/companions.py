"""A small file beside each picture, or in a folder of such files: LabelMe's JSON, LabelImg's XML, or tags as text."""

import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from pclp_jax.data import pictures
from pclp_jax.data.layout import Layout
from pclp_jax.data.readers import annotations, text, voc
from pclp_jax.data.readers.annotations import Annotations
from pclp_jax.data.readers.options import Options, some
from pclp_jax.data.readers.tables import marks, separators
from pclp_jax.errors import UserError

_FORMATS = {".json": "LabelMe files", ".xml": "PASCAL VOC files", ".txt": "text files of tags"}
_LABEL_FOLDERS = {"images", "labels", "annotations", "tags"}


def locate(home: Path, names: Sequence[str]) -> dict[str, Path]:
    """For each picture that has one, its file below `home`. All are of the commonest kind."""

    def key(name: str) -> str:
        *folders, file = name.split("/")
        return "/".join([*(folder for folder in folders if folder.lower() not in _LABEL_FOLDERS), file])

    files = {key(path.relative_to(home).as_posix()): path for path in pictures.walk(home) if path.suffix in _FORMATS}
    stems = {name: key(posixpath.splitext(name)[0]) for name in names}
    kinds = (
        {name: files[stem + ending] for name, stem in stems.items() if stem + ending in files} for ending in _FORMATS
    )
    return max(kinds, key=len)


def are_boxes(files: Mapping[str, Path]) -> bool:
    """Whether the files are YOLO's, with only numbers in them."""
    starts = (text.start_of(path, 200) for path in list(files.values())[:50])
    return all(path.suffix == ".txt" for path in files.values()) and not any(
        start.translate(None, b"0123456789.,-+eE \t\r\n\0\xef\xbb\xbf\xff\xfe") for start in starts
    )


def read(home: Path, files: Mapping[str, Path], options: Options, problems: list[str]) -> Annotations:
    """A picture with no such file is unlabelled, and one whose file names nothing has no tags."""
    ending = next(iter(files.values())).suffix
    examples = {}
    for name, path in files.items():
        try:
            examples[name] = _READERS[ending](path)
        except UserError as error:
            problems.append(str(error))
    separator = ""
    if ending == ".txt":
        cells = [cell for each in examples.values() for cell in each]
        separator = options.tag_separator
        separator = separators.find(home, cells, options.named, False) if separator == "auto" else separator
        split = {
            name: [tag for cell in each for tag in separators.split(cell, separator)] for name, each in examples.items()
        }
        examples = {name: [tag for tag in each if tag not in marks.TAG_WORDS] for name, each in split.items()}
    layout = Layout(str(home), _FORMATS[ending], tag_separator=separator)
    return annotations.from_tags(layout, list(examples), list(examples.values()), options, empty_is_explicit=True)


def _labelme(path: Path) -> list[str]:
    document = text.read_json(path)
    try:
        flags = [name for name, ticked in (document.get("flags") or {}).items() if ticked]
        return [tag for tag in (*flags, *(str(shape["label"]) for shape in document["shapes"])) if tag != "__ignore__"]
    except (AttributeError, KeyError, TypeError) as error:
        keys = some(list(document)) if isinstance(document, dict) else "no keys"
        raise UserError(f"{path} is not LabelMe's JSON with shapes and flags: it has {keys}") from error


def _voc(path: Path) -> list[str]:
    return list(voc.objects(path, difficult=1.0))


_READERS = {".json": _labelme, ".xml": _voc, ".txt": lambda path: [line for _, line in text.lines(path)]}
