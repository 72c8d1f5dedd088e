"""Telling the papers' own data sets from a user's pictures that are kept in the same layout.

The papers' protocol hides labels and leaves rows out. That is right for their data sets alone.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple


class _DataSet(NamedTuple):
    class_count: int
    picture_name: str


_DATA_SETS = {
    "PASCAL VOC": _DataSet(20, r"(20(0[7-9]|1[0-2])_\d{6}|00\d{4})"),
    "COCO": _DataSet(80, r"(COCO_(train|val)2014_)?000000\d{6}"),
    "NUS-WIDE": _DataSet(81, r"\d{4}_\d{4,10}"),
}


def is_papers_data(classes: Sequence[str], picture_names: Sequence[str]) -> bool:
    """Whether these are the classes and the pictures of PASCAL VOC, COCO or NUS-WIDE."""
    for data_set in _DATA_SETS.values():
        pattern = re.compile(rf"(.*[/\\])?{data_set.picture_name}\.jpg")
        if len(classes) == data_set.class_count and picture_names and all(map(pattern.fullmatch, picture_names)):
            return True
    return False
