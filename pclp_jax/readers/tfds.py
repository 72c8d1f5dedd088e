"""The `voc` and `coco` data sets of TensorFlow Datasets. Reading them needs no TensorFlow."""

import dataclasses
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble, backgrounds, voc
from pclp_jax.readers.reader import Reader, ReadingContext, WithAnswers

PREFIX = "tfds:"
NAMES = ("voc/2007", "voc/2012", "coco/2014", "coco/2017")

_lock = threading.Lock()  # A record reader has one position in its file.


@dataclasses.dataclass(frozen=True)
class Records(Pictures):
    """Pictures that are the `rows` of a TFDS data source."""

    source: Any
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, index: int) -> bytes:
        with _lock:
            return bytes(self.source[int(self.rows[index])]["image"])

    def take(self, rows: np.ndarray) -> "Records":
        return Records(self.source, self.rows[rows])


def _builder(name: str) -> Any:
    import tensorflow_datasets as tfds

    root = Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()
    prepared = [path.parent for path in (root / name).glob("[0-9]*.[0-9]/dataset_info.json")]
    if not prepared:
        if importlib.util.find_spec("tensorflow") is None:
            raise UserError(
                f"{name} is not prepared under {root} (TFDS_DATA_DIR). Preparing it downloads it and needs "
                "TensorFlow once: install the `tfds` extra and run this command again."
            )
        builder = tfds.builder(name, data_dir=root, file_format="array_record", try_gcs=False)
        builder.download_and_prepare()
        prepared = [Path(builder.data_dir)]
    builder = tfds.builder_from_directory(max(prepared))
    if builder.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(f"{max(prepared)} is not in the array_record format. Set TFDS_DATA_DIR to a new folder.")
    return builder


def _read(file: ReadingContext) -> WithAnswers:
    """Reads a path such as "tfds:voc/2012". A suffix "+test" adds that split's pictures as unlabelled rows."""
    import tensorflow_datasets as tfds

    path, options = file.path.as_posix(), file.options
    name, _, extra = path.removeprefix(PREFIX).partition("+")
    if name not in NAMES or extra not in ("", "test"):
        raise UserError(f"data.path={path} is not known. After {PREFIX} comes one of {', '.join(NAMES)}.")
    builder = _builder(name)
    classes = tuple(builder.info.features["objects"]["label"].names)

    def split(part: str) -> Split:
        source = builder.as_data_source(split=part, decoders={"image": tfds.decode.SkipDecoding()})
        names, keys, labels = [], [], np.zeros((len(source), len(classes)), np.float32)
        for row in range(len(source)):
            record = source[row]
            names.append(record["image/filename"].decode())
            keys.append(str(record.get("image/id", names[-1])))
            present = np.asarray(record["objects"]["label"], int)
            labels[row, present] = voc.DIFFICULT[options.difficult]
            labels[row, np.asarray(record.get("labels_no_difficult", present), int)] = 1
        # Records come in a hash order; the published splits depend on the order of the names.
        return Split(names, Records(source, np.arange(len(source))), labels).take(np.argsort(keys))

    train = backgrounds.as_in_papers(split("train"), name, options)
    if extra:
        known = dict(zip(train.names, train.labels, strict=True))
        train = split("train+test")
        unknown = np.full(len(classes), np.nan, np.float32)
        train = dataclasses.replace(train, labels=np.array([known.get(name, unknown) for name in train.names]))
    dataset = Dataset(classes, train, test=backgrounds.as_in_papers(split("validation"), name, options))
    return WithAnswers(assemble.described(dataset, TableSchema(path, READER.name)))


READER = Reader(
    "TensorFlow Datasets",
    lambda file: str(file.path).startswith(PREFIX),
    _read,
    help="tfds:voc/2012 or tfds:coco/2014",
    for_pictures=True,
)
