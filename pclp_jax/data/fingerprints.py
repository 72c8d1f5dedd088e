"""Short stand-ins for rows, by which a copy of one is known: a hash of features, or a sketch of a picture."""

import collections
import contextlib
import functools
import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.sparse
from PIL import Image

from pclp_jax import _parallel
from pclp_jax.data import decoding

# Models store fingerprints, so none of what defines one may change.
NO_HASH = 0
_DIRECTIONS = 64
SKETCH_SIZE = _DIRECTIONS + 1
_SIDE = 16  # The side of the thumbnail that is sketched.
_DECODED_SIDE = 128
# Saving a picture again or resizing it moves its sketch by less than this share of its contrast, plus this many
# levels of 255. Resampling moves a small picture more, so below this side the tolerance grows, up to a limit.
_NEAR_SHARE, _NEAR_LEVELS = 0.06, 0.6
_SMALL_SIDE, _MAX_GROWTH = 128, 2.5

_BLOCK_CELLS = 2**22
_MAX_CACHED = 200_000
_THREADS = 8

_sketch_cache: dict[Hashable, np.ndarray] = {}


def of_texts(texts: Sequence[str]) -> np.ndarray:
    """Returns an (n,) uint64 hash of each text; `NO_HASH` for an empty one."""
    digests = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    hashes = np.frombuffer(b"".join(digests), "<u8").copy()
    hashes[np.array([not text for text in texts], bool)] = NO_HASH
    return hashes


def of_features(matrix: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
    """Returns an (n,) uint64 hash of each row. It is the same for dense and sparse rows, and for every kind of NaN."""
    rows, width = matrix.shape
    cells_per_row = width if isinstance(matrix, np.ndarray) else 1 + matrix.nnz // max(rows, 1)
    hashes = np.empty(rows, np.uint64)
    for part in _parallel.blocks(rows, max(1, _BLOCK_CELLS // cells_per_row)):
        block = matrix[part]
        if not isinstance(block, np.ndarray):
            running = np.concatenate([np.zeros(1, np.uint64), _cell_hashes(block.data, block.indices).cumsum()])
            hashes[part] = np.diff(running[block.indptr])
        else:
            hashes[part] = _cell_hashes(block, np.arange(width)).sum(axis=1)
    return hashes


def _cell_hashes(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Mixes each value's bits and its column by SplitMix64's finaliser. A zero gives 0, as an unstored cell does."""
    bits = np.where(np.isnan(values), np.nan, values).astype(np.float32).view(np.uint32)
    mixed = bits.astype(np.uint64) | (columns.astype(np.uint64) << np.uint64(32))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed[values == 0] = 0
    return mixed


def of_pictures(count: int, load: Callable[[int], bytes], paths: Sequence[str]) -> np.ndarray:
    """Returns (n, SKETCH_SIZE) float32 sketches: a tolerance, and a random projection of the picture's thumbnail.

    Distances between sketches are about those between the thumbnails, which saving again and resizing hardly move.
    A picture that cannot be read gets NaN, which is near nothing; whatever uses the picture then says why.
    `load` gives the bytes of a row's picture, and `paths` is empty unless the pictures are files.
    """
    sketches = _parallel.prefetch(lambda row: _cached_sketch(load, paths, row), range(count), threads=_THREADS)
    return np.array(list(sketches), np.float32).reshape(count, SKETCH_SIZE)


def _cached_sketch(load: Callable[[int], bytes], paths: Sequence[str], row: int) -> np.ndarray:
    """Memoises a picture's sketch: a run asks for it several times, and the labelling page at every refit."""
    try:
        if paths:
            state = Path(paths[row]).stat()
            key: Hashable = (paths[row], state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
        else:
            key = hashlib.sha256(load(row)).digest()
        if (sketch := _sketch_cache.get(key)) is None:
            sketch = _sketch(decoding.decode(load(row), _DECODED_SIDE))
    except (OSError, decoding.BrokenPicture):
        return np.full(SKETCH_SIZE, np.nan, np.float32)
    if len(_sketch_cache) >= _MAX_CACHED:
        _sketch_cache.clear()
    _sketch_cache[key] = sketch
    return sketch


def _sketch(image: Image.Image) -> np.ndarray:
    thumbnail = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).convert("YCbCr"), np.float32) - 128
    thumbnail[..., 1:] *= 0.5  # JPEG keeps colour far less exactly than brightness.
    contrast = np.sqrt(thumbnail.var(axis=(0, 1)).sum())
    tolerance = (_NEAR_LEVELS + _NEAR_SHARE * contrast) * np.clip(_SMALL_SIDE / min(image.size), 1, _MAX_GROWTH)
    return np.concatenate([[tolerance], thumbnail.ravel() @ _directions()]).astype(np.float32)


@functools.cache
def _directions() -> np.ndarray:
    """Returns random signs, scaled so that a distance between sketches is an RMS over the thumbnail's pixels."""
    count = 3 * _SIDE**2 * _DIRECTIONS
    bits = np.unpackbits(np.frombuffer(hashlib.shake_256(b"pclp sketch").digest(count // 8), np.uint8))
    return ((2.0 * bits - 1).reshape(-1, _DIRECTIONS) / np.sqrt(_SIDE**2 * _DIRECTIONS)).astype(np.float32)


def near_pairs(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the indices into `first` and `second` of the sketches that are of one picture, a block at a time."""
    # Near sketches are near along any one axis. So both are sorted by brightness, and a block meets only its stretch.
    axis = _directions()[::3].sum(axis=0)
    axis /= np.linalg.norm(axis)
    rows, others = (_argsort_without_nan(sketches[:, 1:] @ axis) for sketches in (first, second))
    if not len(rows) or not len(others):
        return
    first, second = first[rows].astype(np.float64), second[others].astype(np.float64)
    places, lengths = second[:, 1:] @ axis, (second[:, 1:] ** 2).sum(axis=1)
    reach, step = max(first[:, 0].max(), second[:, 0].max()), max(1, _BLOCK_CELLS // len(second))
    for start in range(0, len(first), step):
        block = first[start : start + step]
        low, high = np.searchsorted(places, block[[0, -1], 1:] @ axis + (-reach, reach))
        squared = (block[:, 1:] ** 2).sum(axis=1)[:, None] - 2 * block[:, 1:] @ second[low:high, 1:].T
        found = np.nonzero(squared + lengths[low:high] < np.maximum(block[:, :1], second[low:high, 0]) ** 2)
        yield rows[start + found[0]], others[low + found[1]]


def _argsort_without_nan(places: np.ndarray) -> np.ndarray:
    return np.argsort(places)[: (~np.isnan(places)).sum()]


def identical_files(paths: Sequence[str]) -> list[list[int]]:
    """Returns the groups of files that hold the same bytes, as indices. Only those of equal size are read."""
    by_size, by_content = collections.defaultdict(list), collections.defaultdict(list)
    for row, path in enumerate(paths):
        with contextlib.suppress(OSError):
            by_size[Path(path).stat().st_size].append(row)
    for rows in by_size.values():
        for row in rows if len(rows) > 1 else ():
            with contextlib.suppress(OSError):
                by_content[hashlib.sha256(Path(paths[row]).read_bytes()).digest()].append(row)
    return [rows for rows in by_content.values() if len(rows) > 1]
