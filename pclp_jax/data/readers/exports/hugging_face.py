"""Hugging Face's image folders: metadata.jsonl or metadata.csv beside the pictures, or in each split's folder.

Both are tables with a column `file_name`, and are read as such.
"""

from pathlib import Path

FILE_NAMES = ("metadata.jsonl", "metadata.csv")


def locate(folder: Path) -> list[Path]:
    """The metadata of the folder, or of each of its splits, or none."""
    patterns = (depth + name for depth in ("", "*/", "data/*/") for name in FILE_NAMES)
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])
