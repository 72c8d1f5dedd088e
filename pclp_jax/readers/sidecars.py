"""Finding the XMP sidecar of a picture. No folder is listed, since one may hold 100,000 pictures."""

import os
from collections.abc import Iterable
from pathlib import Path

from pclp_jax.data.discovery import HEIF_ENDINGS, PICTURE_ENDINGS, RAW_ENDINGS


def to_read(picture: Path) -> Path | None:
    """Returns the picture's sidecar, if it has one: a.jpg.xmp, or else an a.xmp that is not another file's.

    Beside a raw file, a.xmp is that file's. Beside a HEIC file it is the HEIC's.
    """
    if own := _first_file(picture, picture.name, [".xmp"]):
        return own
    if not (by_stem := _first_file(picture, picture.stem, [".xmp"])):
        return None
    is_heif = picture.suffix.lower() in HEIF_ENDINGS
    owners = ["", *RAW_ENDINGS, *(() if is_heif else HEIF_ENDINGS)]  # With "", a.jpg.xmp is not a.jpg.png's.
    return None if _first_file(picture, picture.stem, owners) else by_stem


def to_write(picture: Path) -> Path:
    """Returns where the picture's keywords go. That is never an a.xmp which a.jpg shares with a.png."""
    found = to_read(picture)
    others = [ending for ending in PICTURE_ENDINGS if ending != picture.suffix.lower()]
    if picture.suffix.lower() in HEIF_ENDINGS:
        others = [ending for ending in others if ending in HEIF_ENDINGS]
    if found and (found.stem == picture.name or not _first_file(picture, picture.stem, others)):
        return found
    return picture.with_name(f"{picture.name}.xmp")


def _first_file(picture: Path, stem: str, endings: Iterable[str]) -> Path | None:
    """Returns the first file beside the picture that has this stem and one of the endings, in either case."""
    paths = (picture.parent / (stem + each) for ending in endings for each in (ending, ending.upper()))
    return next(filter(os.path.isfile, paths), None)  # Path.is_file fails on an overlong name.
