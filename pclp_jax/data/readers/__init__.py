"""One reader a format. `read_dataset` recognises which is needed."""

import dataclasses
from pathlib import Path

import numpy as np
from tqdm import tqdm

from pclp_jax.data import pictures, stream
from pclp_jax.data.dataset import Dataset, PictureFiles, Split
from pclp_jax.data.readers import (
    arff,
    arrays,
    coco,
    feature_table,
    folder,
    formatted,
    libsvm,
    nus,
    text,
    tfds,
    voc,
    yolo,
)
from pclp_jax.data.readers.options import Options, log, settle, some
from pclp_jax.errors import UserError

__all__ = ["Options", "read_dataset"]

_OUR_TABLES = ("pseudo_labels.csv", "cleaned_labels.csv", "likely_mistakes.csv", "label_next.csv")
_LAYOUTS = """data.path takes one of these:
  your pictures  a folder, with data.labels set to a CSV, TSV, xlsx or COCO JSON file
  a table        a .csv, .tsv, .xlsx, .npz, .mat, .arff or .svm file of features and labels
  YOLO           images/ and labels/
  PASCAL VOC     VOCdevkit/VOC2012/{JPEGImages,ImageSets/Main}, from host.robots.ox.ac.uk/pascal/VOC
  COCO           annotations/instances_{train,val}2014.json, train2014/ and val2014/, from cocodataset.org
  NUS-WIDE       ImageList/, Groundtruth/, ConceptsList/ and Flickr/, from the National University of Singapore
  CAP's lists    formatted_{train,val}_{images,labels}.npy beside the pictures
  TFDS           tfds:voc/2012 or tfds:coco/2014"""


def read_dataset(path: str | Path, options: Options | None = None) -> Dataset:
    """Reads any supported format, and checks every picture, so that no fault waits for training."""
    options = options or Options()
    if str(path).startswith(tfds.PREFIX):
        return tfds.read(str(path), options)
    place = Path(path).expanduser()
    if not str(path) or not place.exists():
        raise UserError(f"{f'{place} does not exist' if str(path) else 'data.path is not set'}. {_LAYOUTS}")
    if options.labels:
        options = dataclasses.replace(options, labels=str(Path(options.labels).expanduser()))
        if not Path(options.labels).exists():
            raise UserError(f"The labels {options.labels} do not exist.")
    problems: list[str] = []
    try:
        dataset = _read_folder(place, options, problems) if place.is_dir() else _read_file(place, options)
    except OSError as error:
        raise UserError(f"{error.filename or place} cannot be read: {error.strerror or error}.") from error
    if options.needs_labels and not dataset.classes:
        settle(problems, options.skip_bad)
        raise UserError(f"No class is named in {options.labels or place}.")
    if dataset.has_pictures:
        parts = (part and _readable(part, problems) for part in (dataset.train, dataset.val, dataset.test))
        train, val, test = parts
        dataset = Dataset(dataset.classes, train or dataset.train.take(np.arange(0)), val or None, test or None)
    settle(problems, options.skip_bad)
    return dataset


def _read_file(path: Path, options: Options) -> Dataset:
    ending = path.suffix.lower()
    if ending == ".arff":
        return arff.read(path, options)
    if options.labels:
        raise UserError(f"Labels come apart only for a folder of pictures, and {path} is a file. {_LAYOUTS}")
    if ending in (".npz", ".npy", ".mat"):
        return arrays.read(path, options)
    if ending in (".svm", ".libsvm", ".svmlight") or (ending in (".txt", "") and libsvm.recognizes(path)):
        return libsvm.read(path, options)
    if ending in text.TABLE_ENDINGS:
        return feature_table.read(path, options)
    raise UserError(f"The format of {path} is not known. {_LAYOUTS}")


def _read_folder(path: Path, options: Options, problems: list[str]) -> Dataset:
    if options.labels:
        labels = Path(options.labels)
        if labels.is_dir():
            return yolo.read(path, options, problems)
        read = coco.read_for_folder if labels.suffix.lower() == ".json" else folder.read
        return read(path, labels, options, problems)
    for layout in (formatted, voc, coco, nus, yolo):
        if root := layout.locate(path):
            return layout.read(root, options, problems)
    tables = [
        file
        for file in sorted(path.glob("[!.~]*"))
        if file.suffix.lower() in (".csv", ".tsv", ".xlsx") and file.name not in _OUR_TABLES
    ]
    if len(tables) == 1:
        log.info("Labels are read from %s.", tables[0])
        return folder.read(path, tables[0], options, problems)
    found = f"several tables: {some([table.name for table in tables])}" if tables else "no labels"
    raise UserError(f"{path} holds {found}. {_LAYOUTS}")


def _readable(split: Split, problems: list[str]) -> Split:
    source = split.inputs
    assert isinstance(source, PictureFiles)

    def faults(block: slice) -> dict[int, str]:
        found = {}
        for row in range(block.start, block.stop):
            try:
                pictures.decode(pictures.read(source, row), min_side=1)
            except pictures.BrokenPicture as error:
                found[row] = f"{source.paths[row]}: {error}"
        return found

    blocks = stream.blocks(len(split), 256)
    checked = tqdm(stream.ahead(faults, blocks), "checking pictures", len(blocks), leave=False, delay=5)
    broken = {row: fault for found in checked for row, fault in found.items()}
    problems.extend(broken.values())
    return split.take(np.setdiff1d(np.arange(len(split)), list(broken))) if broken else split
