"""Telling the papers' own data sets from a user's pictures that are kept in the same layout.

The papers' protocol hides labels and leaves rows out. That is right for their data sets alone.
"""

import re
from collections.abc import Sequence

from pclp_jax.data.tags import normalize_name

# Each data set's number of classes; a pattern for the names of its pictures, without their folders and ending; and a
# few of its classes, needed where the pictures are merely numbered, as anybody's may be.
_BENCHMARKS = {
    "PASCAL VOC 2007": (20, r"00\d{4}", ("aeroplane", "diningtable", "pottedplant", "tvmonitor")),
    "PASCAL VOC 2012": (20, r"20(0[7-9]|1[0-2])_\d{6}", ()),
    "COCO 2014": (80, r"(COCO_)?(train|val|test)2014_\d+", ()),
    "COCO 2017": (80, r"000000\d{6}", ("person", "fire hydrant", "teddy bear", "toothbrush")),
    "NUS-WIDE": (81, r"\d{4}_\d{1,10}|\d+_\d+_[0-9a-f]{10}(_[a-z])?", ()),
}


def is_papers_data(classes: Sequence[str], picture_names: Sequence[str]) -> bool:
    """Whether these are the classes and the pictures of PASCAL VOC, COCO or NUS-WIDE."""
    names = set(map(normalize_name, classes))
    for class_count, picture_name, some_classes in _BENCHMARKS.values():
        pattern = re.compile(rf"(.*[/\\])?({picture_name})\.jpg")
        has_classes = len(classes) == class_count and names.issuperset(some_classes)
        if has_classes and len(picture_names) > 0 and all(map(pattern.fullmatch, picture_names)):
            return True
    return False
