"""Every file format, in the order in which a file is offered to them."""

from pclp_jax import _imports
from pclp_jax.errors import UserError
from pclp_jax.readers import (
    arff,
    arrays,
    coco,
    external,
    formatted,
    libsvm,
    nus,
    own_pictures,
    page,
    shards,
    text_files,
    tfds,
    voc,
    yolo,
)
from pclp_jax.readers.exports import cvat, fiftyone, label_studio, plain, sagemaker, vertex, via
from pclp_jax.readers.options import Options
from pclp_jax.readers.reader import Reader
from pclp_jax.readers.tables import features, rows, text_rows

FEATURE_TABLE = Reader(
    "a table",
    lambda file: file.ending in rows.ENDINGS,
    lambda file: features.read(file.path, file.options),
    help="a .csv, .tsv, .xlsx or .parquet file of features and labels",
)
TEXT_TABLE = Reader(
    "a table of texts",
    lambda file: file.ending in text_rows.ENDINGS,
    FEATURE_TABLE.read,
    help="a .csv, .tsv, .xlsx, .parquet, .json or .jsonl file; or a .txt file with a text on each line",
)

# For a text backbone, these take the place of the other readers of data sets.
TEXT_READERS = (text_files.READER, TEXT_TABLE)

READERS = (
    # Data sets.
    tfds.READER,
    yolo.YAML_READER,
    shards.READER,
    formatted.READER,
    voc.READER,
    coco.READER,
    nus.READER,
    yolo.READER,
    own_pictures.READER,  # Takes any other folder.
    arff.READER,
    arrays.READER,
    libsvm.READER,
    FEATURE_TABLE,
    # Label files.
    page.READER,
    cvat.READER,
    plain.OTHER_XML_READER,  # Refuses any other XML.
    sagemaker.READER,
    vertex.READER,
    coco.RESULTS_READER,
    via.READER,
    coco.LABELS_READER,
    label_studio.READER,
    fiftyone.READER,
    plain.JSON_READER,  # Takes any other JSON.
    via.TABLE_READER,
    vertex.TABLE_READER,
    plain.ROBOFLOW_READER,
    plain.TABLE_READER,  # Takes any other file.
)

_registered: dict[str, Reader] = {}


def register(reader: Reader) -> None:
    """Adds a format for the rest of this process. It is asked before ours, and replaces an earlier one of its name."""
    checked = external.checked(reader, "The argument of `register`")
    _registered[checked.name] = checked


def in_order(options: Options) -> tuple[Reader, ...]:
    """Returns the readers that `data.reader` names, then those that were registered, and then ours."""
    named = []
    for name in filter(None, map(str.strip, options.reader.split(","))):
        if not _imports.is_name(name):
            raise UserError(f"data.reader={name} must have the form package.module:name.")
        named.append(external.checked(_imports.resolve(name, "data.reader"), f"data.reader={name}"))
    ours = (*TEXT_READERS, *(each for each in READERS if each.kind == "labels")) if options.reads_texts else READERS
    return (*named, *_registered.values(), *ours)
