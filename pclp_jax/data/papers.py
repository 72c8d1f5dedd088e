"""Telling the papers' own data sets from a user's pictures that are kept in the same layout.

The papers' protocol hides labels and leaves rows out. That is right for their data sets alone.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pclp_jax.data.tags import normalize_name


class _Benchmark(NamedTuple):
    """The marks by which a published data set is recognised.

    Attributes:
      class_count: how many classes it has.
      picture_name: a pattern for the names of its pictures, without their folders and ending.
      some_classes: a few of its classes, needed where the pictures are merely numbered, as anybody's may be.
    """

    class_count: int
    picture_name: str
    some_classes: tuple[str, ...] = ()


_BENCHMARKS = {
    "PASCAL VOC 2007": _Benchmark(20, r"00\d{4}", ("aeroplane", "diningtable", "pottedplant", "tvmonitor")),
    "PASCAL VOC 2012": _Benchmark(20, r"20(0[7-9]|1[0-2])_\d{6}"),
    "COCO 2014": _Benchmark(80, r"(COCO_)?(train|val|test)2014_\d+"),
    "COCO 2017": _Benchmark(80, r"000000\d{6}", ("person", "fire hydrant", "teddy bear", "toothbrush")),
    "NUS-WIDE": _Benchmark(81, r"\d{4}_\d{1,10}|\d+_\d+_[0-9a-f]{10}(_[a-z])?"),
}


def is_papers_data(classes: Sequence[str], picture_names: Sequence[str]) -> bool:
    """Whether these are the classes and the pictures of PASCAL VOC, COCO or NUS-WIDE."""
    names = set(map(normalize_name, classes))
    for benchmark in _BENCHMARKS.values():
        pattern = re.compile(rf"(.*[/\\])?({benchmark.picture_name})\.jpg")
        has_classes = len(classes) == benchmark.class_count and names.issuperset(benchmark.some_classes)
        if has_classes and len(picture_names) > 0 and all(map(pattern.fullmatch, picture_names)):
            return True
    return False
