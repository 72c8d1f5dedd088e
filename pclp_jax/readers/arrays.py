"""The reader of named arrays: NumPy's .npz and .npy, and MATLAB's .mat (v5 and v7.3)."""

import functools
import math
import zipfile
from collections.abc import Container, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.lib import format as npy

from pclp_jax.data import limits, memory
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.table import Matrix, Table, feature_matrix, matrix_of
from pclp_jax.errors import UserError, format_list
from pclp_jax.readers import assemble, untitled
from pclp_jax.readers.reader import Reader, ReadingContext

FEATURES = ("x", "data", "features")
LABELS = ("y", "target", "targets", "labels", "label")
CANDIDATES = ("partial_labels", "candidate_labels", "candidates")
CLASSES = ("classes", "class_names", "label_names")


def load_npy(path: Path) -> np.ndarray:
    """Loads one array, and never a pickle."""
    try:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
        _check_size(path, "its array", mapped.shape, mapped.itemsize)
        return np.array(mapped)
    except UserError:
        raise
    except (ValueError, EOFError, SyntaxError) as error:
        raise UserError(f"{path} is damaged, or holds a pickle, which is never loaded ({error}).") from error


def _check_size(path: Path, name: str, shape: Sequence[int], item_bytes: int) -> None:
    """Refuses an array by its declared shape, before it is read. It may be stored either way round."""
    limits.check(path, f"rows or columns in {name}", max(shape, default=0), limits.ROWS)
    if item_bytes:
        entries = math.prod(map(int, shape))
        limits.check(path, f"entries in {name}", entries, limits.CELLS)
        memory.require(entries * item_bytes, f"Reading {name} of {path}", "Use fewer rows, or a sparse matrix.")


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns the shape of the array in a .npy file, whether it is stored column by column, and its type."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    return read(stream)


def _check_npz(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        sparse = "indptr.npy" in archive.namelist()
        for entry in archive.infolist():
            with archive.open(entry) as stream:
                shape, _, dtype = read_header(stream)
            # A sparse matrix's entries may be far more than its rows.
            _check_size(path, entry.filename, () if sparse else shape, dtype.itemsize)
        unpacked = sum(entry.file_size for entry in archive.infolist())
    memory.require(unpacked, f"Reading {path}", "Use fewer rows, or a sparse matrix.")


def _load(path: Path) -> dict[str, Any]:
    import h5py

    try:
        if path.suffix.lower() == ".npy":
            return {"x": load_npy(path)}
        if path.suffix.lower() == ".npz":
            _check_npz(path)
            with np.load(path, allow_pickle=False) as arrays:
                return {"x": scipy.sparse.load_npz(path)} if "indptr" in arrays else dict(arrays)
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                return {key: _from_hdf5(path, file[key]) for key in file if not key.startswith("#")}
        for name, shape, kind in scipy.io.whosmat(path):
            _check_size(path, name, shape, 0 if kind == "sparse" else 1)
        return {key: value for key, value in scipy.io.loadmat(path).items() if not key.startswith("__")}
    except UserError:
        raise
    # These libraries raise nearly every built-in kind of error on damaged data.
    except Exception as error:
        raise UserError(f"{path} is damaged, or holds a pickle, which is never loaded ({error}).") from error


def _from_hdf5(path: Path, node: Any) -> Any:
    """Converts a node of a MATLAB v7.3 file, which has arrays transposed, cells as references and 16-bit text."""
    if "MATLAB_sparse" in node.attrs:
        shape = int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
        _check_size(path, node.name, shape, 0)
        limits.check(path, f"entries in {node.name}", node["data"].size, limits.CELLS)
        memory.require(node["data"].nbytes + node["ir"].nbytes, f"Reading {path}", "Use fewer rows.")
        return scipy.sparse.csc_array((node["data"][()], node["ir"][()], node["jc"][()]), shape)
    if not hasattr(node, "shape"):
        return None
    _check_size(path, node.name, node.shape, node.dtype.itemsize)
    value = node[()].T
    if value.dtype == object:
        for place in np.ndindex(value.shape):
            value[place] = _from_hdf5(path, node.file[value[place]])
    elif node.attrs.get("MATLAB_class") == b"char":
        return np.array(["".join(map(chr, row)) for row in value])
    return value


def _numeric(path: Path, name: str, value: Any) -> Any:
    if getattr(value, "ndim", 0) != 2 or value.dtype.kind not in "biuf":
        raise UserError(f"{path}: {name} must be a matrix of numbers, and has the shape {np.shape(value)}.")
    return value


def _features(path: Path, name: str, value: Any) -> Matrix:
    if isinstance(value, np.ndarray) and value.dtype == object:  # A cell of views.
        views = [scipy.sparse.csr_array(_numeric(path, name, view)) for view in value.ravel()]
        if len({view.shape[0] for view in views}) != 1:
            raise UserError(f"{path}: the views in {name} differ in their number of rows.")
        value = scipy.sparse.hstack(views)
    return feature_matrix(_numeric(path, name, value), f"{path}: {name}")


def label_matrix(path: Path, name: str, value: Any, rows: int) -> np.ndarray:
    """Returns (rows, classes) labels from that matrix or its transpose, as 0/1 or -1/+1, with NaN for unknown."""
    value = _numeric(path, name, value)
    if rows not in value.shape:
        raise UserError(f"{path}: {name} has the shape {value.shape}, and there are {rows} rows.")
    value = value if value.shape[0] == rows else value.T
    limits.check_labels(path, *value.shape)
    labels = np.array(
        value.astype(np.float32).toarray() if scipy.sparse.issparse(value) else value, np.float32, order="C"
    )
    found = set(np.unique(labels[~np.isnan(labels)]).tolist())
    if not (found <= {0, 1} or found <= {-1, 1}):
        raise UserError(
            f"{path}: {name} must be 0/1 or -1/+1, with NaN for unknown. It has {format_list(sorted(found))}."
        )
    return np.maximum(labels, 0)


def find_array(keys: Container[str], names: tuple[str, ...], role: str) -> str | None:
    """Returns the key, in lower case, that has one of the `names` for a split, such as x_test."""
    forms = [form for name in names for form in (f"{name}_{role}", f"{role}_{name}")]
    return next((key for key in [*forms, *(names if role == "train" else ())] if key in keys), None)


def _read(file: ReadingContext) -> Dataset:
    """Reads arrays that are known by their names, such as X, Y and X_test, in any letter case."""
    path, options = file.path, file.options
    arrays = {key.lower(): value for key, value in _load(path).items()}

    find = functools.partial(find_array, arrays)

    def split(role: str) -> Split | None:
        x, y, s = (find(names, role) for names in (FEATURES, LABELS, CANDIDATES))
        if x is None:
            return None
        features = Table(_features(path, x, arrays[x]))
        count = len(features)
        if not options.needs_labels or (options.labels and not (s or y)):
            return Split(list(assemble.numbered(count)), features, np.zeros((count, 0), np.float32))
        given = [label_matrix(path, key, arrays[key], count) for key in (s, y) if key]
        if not given:
            raise UserError(
                f"{path} has no labels for {x}: no array {format_list(LABELS)} among {format_list(list(arrays))}."
            )
        if given[0].shape != given[-1].shape:
            raise UserError(f"{path}: {s} and {y} differ in their number of classes.")
        return Split(list(assemble.numbered(count)), features, given[0], given[1] if len(given) == 2 else None)

    train, val, test = split("train"), split("val"), split("test")
    if train is None:
        raise UserError(f"{path} has no features: no array {format_list(FEATURES)} among {format_list(list(arrays))}.")
    if len({(matrix_of(part.inputs).shape[1], part.labels.shape[1]) for part in (train, val, test) if part}) > 1:
        raise UserError(f"{path}: its splits differ in their number of features or classes.")
    classes = assemble.numbered(train.labels.shape[1])
    if options.needs_labels and (key := find(CLASSES, "train")):
        names = tuple("".join(np.asarray(name).astype(str).ravel()).strip() for name in np.ravel(arrays[key]))
        if len(names) != len(classes):
            raise UserError(f"{path}: {key} has {len(names)} names, and there are {len(classes)} classes.")
        assemble.check_names(path, names)
        classes = names
    return untitled.without_ignored(path, Dataset(classes, train, val, test), options)


READER = Reader(
    "named arrays",
    lambda file: file.ending in (".npz", ".npy", ".mat"),
    _read,
    help="an .npz, .npy or .mat file of features and labels",
)
