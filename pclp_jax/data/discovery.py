"""Finding the files below a folder, and accounting for those that are left out."""

import dataclasses
import fnmatch
import itertools
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from pclp_jax.data.tags import normalize_name

HEIF_ENDINGS = (".heic", ".heif", ".hif")
PICTURE_ENDINGS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".avif", *HEIF_ENDINGS),
)
TEXT_ENDINGS = (".txt", ".md")
RAW_ENDINGS = (
    *(".3fr", ".ari", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc", ".mef"),
    *(".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
_UNREAD_ENDINGS = (".dcm", ".exr", ".fits", ".hdr", ".j2k", ".jp2", ".jxl", ".psb", ".psd", ".svs", ".tga", ".xcf")

# Bins, snapshots and thumbnails. A plain word such as "trash" is not among them, since it may be a class.
_HOUSEKEEPING = re.compile(
    r"""\..+ | __macosx | network\ trash\ folder | lost\+found
    | \$recycle\.bin | (?-i:RECYCLE[RD]) | system\ volume\ information
    | [#@](recycle|snapshots?) | @(eadir|tmp|sharesnap|recently-snapshot|__thumb) | ~snaps(hot|ht)
    | .+\.(lrdata|lrcat-data) | (?-i:CaptureOne)""",
    re.IGNORECASE | re.VERBOSE,
)
# The libraries of Apple Photos, iPhoto, Aperture, Lightroom and Capture One keep previews beside the originals.
_LIBRARY_ENDINGS = (".photoslibrary", "photolibrary", ".aplibrary", ".lrlibrary", ".cocatalog")
_ORIGINALS = ("originals", "masters")
_FILES_COUNTED = 5000  # The most that are counted in a folder that is left out. A snapshot may hold millions.


class Exclusions:
    """The names and patterns of `data.exclude`. Letter case does not count, and each matches at any depth."""

    def __init__(self, setting: str, folder: Path) -> None:
        self.typed = [part.strip() for part in setting.split(",") if part.strip()]
        if "," in setting and os.path.exists(folder / setting):  # noqa: PTH110, since Path fails on overlong names.
            self.typed = [setting]
        self._patterns = {typed: _pattern(typed, folder) for typed in self.typed}

    def fitting(self, name: str) -> list[str]:
        """Returns the patterns that match a relative name, or one of the folders in it."""
        parts = normalize_name(name).split("/") if self.typed else []
        spans = ["/".join(parts[start:stop]) for stop in range(1, len(parts) + 1) for start in range(stop)]
        return [
            typed
            for typed, pattern in self._patterns.items()
            if any(_matches(span, pattern) for span in (spans if "/" in pattern else parts))
        ]


def _pattern(typed: str, folder: Path) -> str:
    """Makes a pattern relative to `folder`, though it may have been typed as a shell completes it."""
    path = os.path.expanduser(typed.replace("\\", "/"))  # noqa: PTH111
    top, whole = (Path(os.path.abspath(each)) for each in (folder, path))  # noqa: PTH100, to follow no link.
    if top in whole.parents and not os.path.exists(folder / path.lstrip("/")):  # noqa: PTH110
        path = whole.relative_to(top).as_posix()
    return normalize_name(posixpath.normpath(path).strip("/"))


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or any(fnmatch.fnmatchcase(name, each) for each in (pattern, pattern.replace("**/", "")))


@dataclasses.dataclass
class FolderScan:
    """The files and folders below a folder, by relative names.

    Attributes:
      files: the files that are neither hidden nor left out.
      excluded: the files and folders that `data.exclude` names.
      housekeeping: the folders that are hidden, or hold a bin, snapshots or thumbnails.
      unlistable: the folders that cannot be listed, each with the reason.
    """

    files: list[str] = dataclasses.field(default_factory=list)
    excluded: list[str] = dataclasses.field(default_factory=list)
    housekeeping: list[str] = dataclasses.field(default_factory=list)
    unlistable: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def pictures(self) -> list[str]:
        """The files in a format that is read, sorted."""
        return sorted(name for name in self.files if name.lower().endswith(PICTURE_ENDINGS))

    @property
    def unread(self) -> dict[str, str]:
        """The pictures and folders that were meant to be read and cannot be, each with the reason."""
        return {name: reason for name in self.files if (reason := unread_format(name))} | self.unlistable


def unread_format(name: str) -> str | None:
    """Returns why a picture with this name is not read, if its ending says so."""
    if name.lower().endswith(RAW_ENDINGS):
        return "a camera's raw files are not read, so export them as JPEG"
    if name.lower().endswith(_UNREAD_ENDINGS):
        return "the format is not read, so convert it to PNG or JPEG"
    return None


def is_housekeeping(folder: str, parent: str) -> bool:
    """Whether a folder's name, or that of its parent, says that it holds a bin, snapshots or thumbnails."""
    in_library = parent.lower().endswith(_LIBRARY_ENDINGS) and folder.lower() not in _ORIGINALS
    return in_library or (folder != ".." and _HOUSEKEEPING.fullmatch(folder) is not None)


def is_visible(name: str, exclusions: Exclusions) -> bool:
    """Whether `scan` would list a file with this relative name, for archives and stores that it cannot walk."""
    *folders, file = name.split("/")
    is_in_bin = any(map(is_housekeeping, folders, ["", *folders]))
    return not (file.startswith(".") or is_in_bin or exclusions.fitting(name))


def scan(folder: Path, exclude: str = "") -> FolderScan:
    """Lists a folder and those below it. A folder that is also reached by a link keeps its real name.

    Args:
      folder: the folder to list. If it is a file, nothing is found.
      exclude: the value of `data.exclude`.
    """
    found, exclusions = FolderScan(), Exclusions(exclude, folder)
    seen: set[Path] = set()
    barred: set[Path] = set()  # A link does not bring back what is left out.

    def relative(path: Path) -> str:
        return "/".join(path.parts[len(folder.parts) :])

    def note_unlistable(error: OSError) -> None:
        name = relative(Path(error.filename or folder)) or "."
        found.unlistable[f"{name}/"] = f"the folder cannot be listed ({error.strerror or error})"

    def is_kept(path: Path) -> bool:
        if is_housekeeping(path.name, path.absolute().parent.name):
            found.housekeeping.append(relative(path))
        elif exclusions.fitting(relative(path)):
            found.excluded.append(relative(path))
        else:
            return True
        if not path.name.startswith(".") and not os.path.islink(path):  # noqa: PTH114, which raises no error.
            barred.add(_real(path))
        return False

    tops = [folder] if folder.is_dir() else []
    for top in tops:  # Links join the end of this list, so every real folder comes before them.
        target = _real(top)
        leads_up = target in (*(_real(top.parent) / top.name).parents, *_real(folder).parents)
        if top is not folder and (leads_up or barred.intersection([target, *target.parents])):
            continue
        for place, folders, files in os.walk(top, onerror=note_unlistable):
            parent = Path(place)
            if _real(parent) in seen:
                folders.clear()
                continue
            seen.add(_real(parent))
            folders[:] = [name for name in sorted(folders) if is_kept(parent / name)]
            tops += [parent / name for name in folders if os.path.islink(parent / name)]  # noqa: PTH114
            above = relative(parent)
            for name in (posixpath.join(above, file) for file in sorted(files) if not file.startswith(".")):
                (found.excluded if exclusions.fitting(name) else found.files).append(name)
    return found


def walk(folder: Path, exclude: str = "") -> Iterator[Path]:
    """Yields every file below `folder` that is not hidden, in a bin or named by `data.exclude`."""
    return (folder / name for name in scan(folder, exclude).files)


def find_pictures(folder: Path, exclude: str = "") -> list[str]:
    """Returns the sorted relative names of the pictures among the files of `walk`."""
    return scan(folder, exclude).pictures


def count_pictures(path: Path) -> int:
    """Counts the pictures that a file or a folder amounts to. In a very large folder only the first are counted."""
    names: Iterator[str] = (name for _, _, files in os.walk(path) for name in files)
    return sum(name.lower().endswith(PICTURE_ENDINGS) for name in [path.name, *itertools.islice(names, _FILES_COUNTED)])


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def name_below(folder: Path, path: str) -> str:
    """Returns a file's path below a folder, with slashes on every system."""
    return os.path.relpath(path, folder).replace(os.sep, "/")
