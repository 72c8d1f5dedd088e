"""Cells that a program wrote: JSON, or a list, tuple, set or dict as Python, NumPy, R or PostgreSQL print it."""

import ast
import functools
import json
import re
from typing import Any

from pclp_jax.readers.tables import marks

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_CALL = re.compile(r"(?:np\.|numpy\.)?(?:array|tensor|frozenset|set|list|c)\((.*?)(?:,\s*dtype=[^()]*)?\)", re.DOTALL)
_SCALAR_CALL = re.compile(r"np\.\w+\(('[^']*'|\"[^\"]*\"|[^()]*)\)")  # NumPy 2 prints np.str_('cat').
_NUMBER = re.compile(r"[-+]?\d+\.?\d*(e[-+]?\d+)?|true|false|nan|none|null", re.IGNORECASE)
_OPENED = re.compile(r"""[\[({]\s*['"]""")
_PAIR = re.compile(r"\s*([^,;|:=]+?)\s*[:=]\s*(0|1|true|false|yes|no)\s*", re.IGNORECASE)
_DEEP = re.compile(r"(?:[\[({][^\[\](){}]*+){50}")
_BRACKETS = ("[]", "()", "{}")
# The keys under which labelling tools keep the tags of an object.
_TAG_KEYS = (
    *("choices", "taxonomy", "labels", "rectanglelabels", "polygonlabels", "brushlabels", "ellipselabels"),
    *("keypointlabels", "tags", "classifications", "detections", "categories", "category", "label", "name"),
)


@functools.lru_cache(maxsize=2**16)
def parse(cell: str) -> tuple[str, ...] | None:
    """Returns the items of a literal, or None if the cell is plain text.

    Raises:
      ValueError: the cell begins as a literal and is none, or holds something other than tags.
    """
    if cell == "character(0)":
        return ()
    if _DEEP.search(cell):
        raise ValueError("its lists are nested too deeply")
    if ":" in cell or "=" in cell:
        pairs = [_PAIR.fullmatch(part) for part in re.split("[,;|]", cell)]
        if len(pairs) > 1 and all(pairs) and cell[0] != "{":  # As in cat:1;dog:0.
            return tuple(_items({pair[1]: pair[2] for pair in pairs if pair}))
    if call := _CALL.fullmatch(cell):
        cell = call[1] if call[1][:1] + call[1][-1:] in _BRACKETS else f"[{call[1]}]"
    if cell[:1] + cell[-1:] not in _BRACKETS:
        if _OPENED.match(cell):
            raise ValueError("it is a list that is not closed")
        return None
    try:
        return tuple(_items(json.loads(cell)))
    except (json.JSONDecodeError, RecursionError):
        return _printed(_SCALAR_CALL.sub(r"\1", cell))


def _printed(cell: str) -> tuple[str, ...] | None:
    inside = cell[1:-1]
    between = _QUOTED.sub(" ", inside)
    if "..." in between:
        raise ValueError("it is a list that was printed with items left out")
    try:
        # NumPy prints no commas, and Python itself would join such strings into one.
        if not between.replace(",", " ").strip():
            return tuple(_items([ast.literal_eval(quoted) for quoted in _QUOTED.findall(inside)]))
        if _OPENED.match(cell) or inside.lstrip()[:1] in "[({":
            return tuple(_items(ast.literal_eval(cell)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        if cell[0] != "{" or ":" in between:
            raise ValueError("it is not a list of tags") from error
    words = inside.replace(",", " ").split()
    if all(map(_NUMBER.fullmatch, words)):
        return tuple(map(marks.spelling, words))
    if cell[0] == "(" or ("," not in inside and " " in inside.strip()):
        return None  # "(blurred)" is a remark, and "[cat dog]" needs the table's separator.
    return tuple(filter(None, (part.strip().strip("'\"") for part in inside.split(","))))


def _items(value: Any) -> list[str]:
    """Returns the tags in parsed JSON or Python. In a mapping of classes to marks, an unknown one comes as "name?"."""
    if isinstance(value, str):
        return [" ".join(value.split())] if value.strip() else []
    if value is None or isinstance(value, bool | int | float):
        return [marks.spelling("nan" if value is None else str(value))]
    if isinstance(value, list | tuple | set):
        return [tag for each in (sorted(value, key=str) if isinstance(value, set) else value) for tag in _items(each)]
    if not isinstance(value, dict):
        raise ValueError("it is not a list of tags")
    meanings = {name: marks.USUAL.meaning("nan" if mark is None else str(mark)) for name, mark in value.items()}
    key = next((key for key in _TAG_KEYS if key in value), None)
    if key is not None and (len(value) == 1 or not all(meanings.values())):
        return _items(value[key])
    if not all(meanings.values()):
        raise ValueError(f"it is an object that neither marks classes as 1 or 0 nor has a key such as {_TAG_KEYS[2]!r}")
    suffixes = {"present": "", "unknown": "?"}
    return [f"{name}{suffixes[meaning]}" for name, meaning in meanings.items() if meaning in suffixes]
