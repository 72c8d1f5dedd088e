"""The names of a YOLO data set's classes: in Ultralytics' data.yaml, or one on each line of a text file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pclp_jax.data.schema import two_readings
from pclp_jax.data.tags import normalize_name
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import text

YAML_ENDINGS = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "obj.names", "classes.names")


def is_yaml(path: Path) -> bool:
    """Whether a file has the ending of YAML."""
    return path.suffix.lower() in YAML_ENDINGS


def find(places: Sequence[Path], named: Sequence[Path], encoding: str) -> tuple[tuple[str, ...], Path | None]:
    """Returns the classes, and the data.yaml that gives the splits.

    Args:
      places: the folders to look in.
      named: what the user named. A file among these is used, whatever others say.
      encoding: the value of `data.encoding`.

    Raises:
      UserError: the files that are found differ.
    """
    chosen = [path for path in named if not path.is_dir()]
    if chosen and is_yaml(chosen[0]):
        return read(chosen[0], encoding), chosen[0]
    folders = list({place.resolve(): place for place in reversed(places)}.values())[::-1]
    found = [
        path
        for place in folders
        for path in (*sorted(place.glob("[!.]*.y*ml")), *(place / name for name in NAME_FILES))
    ]
    lists = {path: classes for path in (*chosen, *found) if path.is_file() and (classes := read(path, encoding))}
    if not chosen and len({tuple(map(normalize_name, classes)) for classes in lists.values()}) > 1:
        before = "".join(f"{path}," for path in named)
        readings = {
            f"labels='{before}{path}'": f"numbers the classes {format_list(classes)}" for path, classes in lists.items()
        }
        raise two_readings(places[0], f"{' and '.join(path.name for path in lists)} name different classes", readings)
    return next(iter(lists.values()), ()), next(filter(is_yaml, lists), None)


def read(path: Path, encoding: str) -> tuple[str, ...]:
    """Returns the classes that one file names, in the order of their numbers."""
    if not is_yaml(path):
        return tuple(line for _, line in text.lines(path, encoding))
    listed = settings(path, encoding).get("names")
    if isinstance(listed, dict):
        listed = [listed.get(str(number)) for number in range(len(listed))]
    if not isinstance(listed, list):
        return ()
    if not all(isinstance(name, str) for name in listed):
        raise UserError(f"{path} does not list names numbered from 0.")
    return tuple(listed)


def settings(config: Path | None, encoding: str) -> dict[str, Any]:
    """Returns the keys of data.yaml, among which `path` is always text."""
    document = text.read_yaml(config, encoding) if config else {}
    keys = document if isinstance(document, dict) else {}
    return keys if isinstance(keys.get("path"), str) else keys | {"path": "."}
