"""One reader a format. `read_dataset` recognises which is needed.

Where a new reader goes:

- A tool's export of labels for a folder of pictures: a module in `exports/` with `recognizes` and a `read` that gives
  `Annotations`, and a line in `label_sources.read`. `exports/findings.py` keeps a model's guesses out.
  Matching names, joining files and reporting are done for it.
- A data set with a layout of its own: a module here with `locate` and `read`, added to `_LAYOUTS` below.
- A file of features: a module here with `read`, and its ending in `_read_file`.
- Another habit in tables: a part of `Layout` with a key in `ReadingSettings`, worked out in `tables/`.

Then add a writer to tests/label_writers.py, so that the round-trip test covers it.
"""

import dataclasses
import os
from pathlib import Path

import numpy as np

from pclp_jax.data import discovery
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import (
    answers,
    arff,
    arrays,
    assemble,
    broken,
    classes,
    coco,
    formatted,
    libsvm,
    nus,
    own_pictures,
    shards,
    text,
    tfds,
    voc,
    yolo,
    yolo_names,
)
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.classes import options_from
from pclp_jax.readers.label_sources import label_files
from pclp_jax.readers.options import Options, log, settle
from pclp_jax.readers.parquet_pictures import ParquetPictures
from pclp_jax.readers.tables import features, rows

__all__ = ["Options", "label_files", "options_from", "read_dataset"]

_LAYOUTS = {"CAP's lists": formatted, "PASCAL VOC": voc, "COCO": coco, "NUS-WIDE": nus, "YOLO": yolo}
_CHOICES = """data.path takes one of these:
  your pictures  a folder, with data.labels set to a table or a labelling tool's export
  a table        a .csv, .tsv, .xlsx, .parquet, .npz, .mat, .arff or .svm file of features and labels
  Hugging Face   Parquet files that hold pictures, or their folder
  YOLO           data.yaml, or images/ and labels/
  PASCAL VOC     VOCdevkit/VOC2012/{JPEGImages,ImageSets/Main}, from host.robots.ox.ac.uk/pascal/VOC
  COCO           annotations/instances_{train,val}2014.json, train2014/ and val2014/, from cocodataset.org
  NUS-WIDE       ImageList/, Groundtruth/, ConceptsList/ and Flickr/, from the National University of Singapore
  CAP's lists    formatted_{train,val}_{images,labels}.npy beside the pictures
  TFDS           tfds:voc/2012 or tfds:coco/2014"""


def read_dataset(path: str | Path, options: Options | None = None) -> Dataset:
    """Reads any supported format, and checks every picture, so that no fault waits for training.

    Args:
      path: a value of `data.path`.
      options: the other keys that bear on reading.

    Raises:
      UserError: it names every faulty row and picture at once, or the key that settles an ambiguous file.
    """
    options = options or Options()
    if missing := [file for file in label_files(options.labels) if not file.exists()]:
        raise UserError(f"The labels {missing[0]} do not exist.")
    problems: list[str] = []
    try:
        dataset, later = _read(path, options, problems)
        if options.named:
            dataset = classes.apply(dataset, dict(options.named))
        dataset = answers.apply(dataset, later, Path(path).expanduser(), options, problems)
    except OSError as error:
        raise UserError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from error
    if options.needs_labels and not dataset.classes:
        settle(problems, options.skip_bad)
        advice = " Only its column `answer` is read, and that is empty." if later else ""
        raise UserError(f"No class is named in {options.labels or path}.{advice} Add labels, or set data.classes.")
    assemble.check_groups(dataset, options)
    if isinstance(dataset.train.inputs, PictureFiles | ParquetPictures) and options.check_pictures:
        dataset = dataset.map(lambda split: broken.without(split, problems))
    settle(problems, options.skip_bad)
    return dataset


def _read(path: str | Path, options: Options, problems: list[str]) -> tuple[Dataset, list[Annotations]]:
    """The data set, and the answers in `data.labels` that are still to be laid over it."""
    if str(path).startswith(tfds.PREFIX):
        return _shown(tfds.read(str(path), options), path, "TensorFlow Datasets"), []
    place = Path(path).expanduser()
    if not str(path) or not place.exists():
        raise UserError(f"{f'{place} does not exist' if str(path) else 'data.path is not set'}. {_CHOICES}")
    if yolo_names.is_yaml(place) and place.is_file():
        return _shown(yolo.read(place.parent, options, problems, [place]), place, "YOLO"), []
    if files := shards.locate(place, options):
        return shards.read(files, options, problems)
    if not place.is_dir():
        return answers.beside_table(_read_file(place, options), place, options, problems)
    for name, layout in () if options.labels else _LAYOUTS.items():
        if root := layout.locate(place):
            dataset = layout.read(root, options, problems)
            return _shown(dataset.map(lambda split: _not_excluded(split, place, options)), root, name), []
    if not options.labels and not (survey := discovery.scan(place)).pictures and not survey.unread:
        raise UserError(f"{place} holds no labels and no pictures. {_CHOICES}")
    dataset, later = own_pictures.read(place, options, problems)
    return _shown(dataset, options.labels or place, "YOLO") if dataset.classes else dataset, later


def _not_excluded(split: Split, place: Path, options: Options) -> Split:
    """Applies `data.exclude` to a layout that lists its own pictures."""
    if not options.exclude or not isinstance(split.inputs, PictureFiles):
        return split
    exclusions = discovery.Exclusions(options.exclude, place)
    names = (Path(os.path.relpath(path, place)).as_posix() for path in split.inputs.paths)
    kept = np.flatnonzero([not exclusions.fitting(name) for name in names])
    if len(kept) < len(split):
        log.info("Left out %d picture(s) by data.exclude.", len(split) - len(kept))
    return split.take(kept)


def _read_file(path: Path, options: Options) -> Dataset:
    ending = text.ending(path)
    if ending == ".arff":
        return _shown(arff.read(path, options), path, "ARFF")
    if ending in (".npz", ".npy", ".mat"):
        return _shown(arrays.read(path, options), path, "named arrays")
    if ending in libsvm.ENDINGS or (ending in (".txt", ".t", "") and libsvm.recognizes(path)):
        return _shown(libsvm.read(path, options), path, "libsvm")
    if ending in rows.ENDINGS:
        return features.read(path, options)
    raise UserError(f"The format of {path} is not known. {_CHOICES}")


def _shown(dataset: Dataset, source: object, format_name: str) -> Dataset:
    """With a layout, for a format that leaves so little open that its reader made none."""
    if dataset.schemas:
        return dataset
    schema = TableSchema(str(source), format_name, index_base=dataset.index_base * (format_name == "libsvm"))
    shown = schema.showing(dataset.train.names, dataset.classes, dataset.train.labels)
    return dataclasses.replace(dataset, schemas=(shown,))
