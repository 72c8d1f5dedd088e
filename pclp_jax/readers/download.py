"""Fetching the papers' data sets into the user's cache, when a shipped config's default path is absent."""

import logging
import os
import shutil
import tarfile
import urllib.parse
import zipfile
from pathlib import Path
from typing import NamedTuple

from pclp_jax import _files
from pclp_jax._progress import ProgressMeter
from pclp_jax.errors import Unreachable, UserError

log = logging.getLogger("pclp_jax")

_TIMEOUT_SECONDS = 30  # How long the server may be silent.
_CHUNK_BYTES = 2**20


class Archive(NamedTuple):
    """A published file: its address, its size in bytes and its SHA-256."""

    url: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        """The name of the archive's file."""
        return self.url.rpartition("/")[2]


class Download(NamedTuple):
    """A data set that can be fetched.

    Attributes:
      name: its folder under the cache's `data`.
      archives: the files that are unpacked into that folder.
      inner: the data set's place in that folder.
    """

    name: str
    archives: tuple[Archive, ...]
    inner: str = ""

    @property
    def folder(self) -> Path:
        """The folder into which the archives are unpacked."""
        return _files.cache_root() / "data" / self.name


# The keys are the shipped configs' `data.path`. Sizes and checksums are those that TensorFlow Datasets records.
DOWNLOADS = {
    "data/VOCdevkit/VOC2012": Download(
        "voc2012",
        (
            Archive(
                "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar",
                1_999_639_040,
                "e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb",
            ),
        ),
        "VOCdevkit/VOC2012",
    ),
    "data/coco": Download(
        "coco2014",
        (
            Archive(
                "http://images.cocodataset.org/annotations/annotations_trainval2014.zip",
                252_872_794,
                "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
            ),
            Archive(
                "http://images.cocodataset.org/zips/val2014.zip",
                6_645_013_297,
                "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
            ),
            Archive(
                "http://images.cocodataset.org/zips/train2014.zip",
                13_510_573_713,
                "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
            ),
        ),
    ),
}


def locate(path: str, allowed: bool = True) -> str:
    """Returns where the data of `data.path` lies, after fetching it if need be.

    Args:
      path: only an absent key of `DOWNLOADS` is ever fetched.
      allowed: the value of `data.download`. Without it, a copy that was fetched earlier is still used.

    Returns:
      The folder in the cache; or `path` itself if nothing is to be fetched, so that the reader can say what it
      expected there.
    """
    place = cached(path)
    if place is None or not (allowed or place.is_dir()):
        return path
    if not place.is_dir():
        _fetch(path, DOWNLOADS[Path(path).as_posix()])
    log.info("%s does not exist, so the copy in %s is used.", path, place)
    return str(place)


def cached(path: str) -> Path | None:
    """Returns where a fetched copy lies or would lie, if `path` is an absent key of `DOWNLOADS`."""
    download = DOWNLOADS.get(Path(path).as_posix())
    return None if download is None or Path(path).exists() else download.folder / download.inner


def _fetch(path: str, download: Download) -> None:
    """Fetches and unpacks a data set, whole or not at all. Archives that arrived before a kill are kept."""
    folder = download.folder
    store = folder.with_name(f"{folder.name}-archives")
    total = sum(archive.size for archive in download.archives)
    log.warning(
        "%s does not exist. Fetching %.1f GB into %s:%s\nTo use a copy of your own, set data.path. "
        "data.download=False forbids fetching.",
        path,
        total / 1e9,
        folder,
        "".join(f"\n  {_addresses(archive)[0]} ({archive.size / 1e9:.2f} GB)" for archive in download.archives),
    )
    with _files.folder_lock(folder.parent, wait=True):
        if folder.is_dir():  # Another process fetched it while this one waited.
            return
        _files.remove_leftovers(folder)
        names = {archive.name for archive in download.archives}
        for stray in store.glob("*"):
            if stray.name not in names:
                stray.unlink()
        _check_room(folder.parent, 2 * total - sum(file.stat().st_size for file in store.glob("*")))
        fetched = [_retrieve(archive, store) for archive in download.archives]
        with _files.atomic(folder) as scratch:
            for archive in fetched:
                _unpack(archive, scratch)
        shutil.rmtree(store)


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise UserError(
            f"The archives and their contents need {needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB "
            "free. Set PCLP_CACHE to a folder on a larger disk, or data.path to a copy of your own."
        )


def _addresses(archive: Archive) -> list[str]:
    """Returns the URLs to try. A mirror replaces the host, and may keep its folders or hold the archives flat."""
    mirror = os.environ.get("PCLP_DATA_MIRROR", "").strip().rstrip("/")
    if not mirror:
        return [archive.url]
    return [mirror + urllib.parse.urlsplit(archive.url).path, f"{mirror}/{archive.name}"]


def _retrieve(archive: Archive, store: Path) -> Path:
    import pooch  # Only a first run pays for importing these.
    import requests

    pooch.get_logger().setLevel(logging.WARNING)
    faults = []
    for address in _addresses(archive):
        with ProgressMeter(desc=archive.name, total=archive.size, unit="B", unit_scale=True, leave=False) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
            try:
                return Path(pooch.retrieve(address, archive.sha256, archive.name, store, downloader=downloader))
            except requests.RequestException as error:
                cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
                faults.append(f"{address} could not be fetched ({cause}).")
            except ValueError as error:  # pooch's error for a wrong checksum.
                raise UserError(
                    f"{address} did not give the published file: its SHA-256 checksum is not {archive.sha256}. It was "
                    "deleted. Run the command again, or set data.path to a copy of your own."
                ) from error
    raise Unreachable(f"{faults[0]} Fetch and unpack it elsewhere, and set data.path to your copy.")


def _unpack(archive: Path, folder: Path) -> None:
    """Unpacks a zip or tar file. Neither library lets a member's name or link lead out of the folder."""
    log.info("Unpacking %s.", archive.name)
    try:
        if archive.suffix == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
        else:
            with tarfile.open(archive) as tarred:
                tarred.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise UserError(f"{archive} cannot be unpacked safely ({error}).") from error
