"""The readers of COCO's JSON: the official layout, or one file for a folder of pictures."""

import dataclasses
from pathlib import Path
from typing import Any, NoReturn

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble, backgrounds, split_folders, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import NothingToRead
from pclp_jax.readers.reader import Reader, ReadingContext


def _locate(path: Path) -> Path | None:
    """Returns the training annotations. Of several years it takes the first, as 2014 is the paper's."""
    return min((path / "annotations").glob("instances_train*.json"), default=None)


def _read(folder: ReadingContext) -> Dataset:
    """Reads the official layout, whose `val` is the test set unless there are annotations for `test` too."""
    root, options, train_file = folder.path, folder.options, _locate(folder.path)
    assert train_file is not None

    def split(path: Path) -> tuple[tuple[str, ...], Split]:
        classes, files, examples = _parse(path, text.read_json(path, options.encoding))
        part = path.stem.removeprefix("instances_")
        images = assemble.first_folder(root, part, f"images/{part}", "images")
        if images is None:
            raise UserError(f"{root / part} is missing. Unpack {part}.zip from cocodataset.org there.")
        _, labels = tags.to_matrix(findings.labels(path, examples, options, classes), classes, path)
        return classes, assemble.pictures(images, files, labels)

    classes, train = split(train_file)
    held_out: list[Split] = []
    for path in (train_file.with_name(train_file.name.replace("train", role, 1)) for role in ("val", "test")):
        if path.exists():
            own_classes, rows = split(path)
            if own_classes != classes:
                raise UserError(f"{train_file} and {path} list different categories.")
            # A test set whose annotations are withheld lists its pictures all the same.
            held_out += [rows] if (rows.labels == 1).any() or not held_out else []
    dataset = backgrounds.apply(split_folders.with_held_out(classes, train, *held_out), root, options)
    return dataclasses.replace(dataset, schemas=(TableSchema(str(train_file), READER.name),))


def _recognizes_labels(file: ReadingContext) -> bool:
    keys = file.document.keys() if isinstance(file.document, dict) else set()
    return "images" in keys and not keys.isdisjoint({"annotations", "categories"})


def _are_results(file: ReadingContext) -> bool:
    return bool(file.records) and {"image_id", "category_id", "score"} <= file.records[0].keys()


def _refuse_results(file: ReadingContext) -> NoReturn:
    raise NothingToRead(f"{file.path} holds a model's results in COCO's format, which are not labels.")


def _read_labels(file: ReadingContext) -> Annotations:
    """Reads one file as the labels of a folder. A picture that it lists with no annotation has no tags."""
    classes, files, examples = _parse(file.path, file.document)
    found = findings.annotations_of(file.schema, files, examples, file.options, classes)
    return dataclasses.replace(found, sets_order=True)


def _parse(path: Path, document: Any) -> tuple[tuple[str, ...], list[str], list[list[Finding]]]:
    """Returns the classes, file names and findings. Rows are in the order of their ids as text, like the papers'."""
    try:
        categories, images = _categories(document), sorted(document["images"], key=lambda image: str(image["id"]))
        limits.check_labels(path, len(images), len(categories))
        column = {str(category["id"]): j for j, category in enumerate(categories)}
        row = {str(image["id"]): i for i, image in enumerate(images)}
        if len(row) < len(images) or len(column) < len(categories):
            raise UserError(f"{path} gives one id to several images or categories. Number them again.")
        classes = tuple("" if each["name"] is None else str(each["name"]).strip() for each in categories)
        examples: list[list[Finding]] = [[] for _ in images]
        for number, item in enumerate(document["annotations"]):
            image, category = str(item["image_id"]), str(item["category_id"])
            if image not in row or category not in column:
                raise UserError(f"{path}, annotation {number}: image {image} or category {category} is not listed.")
            examples[row[image]].append(Finding(classes[column[category]], score=findings.score_in(item)))
        if "" in classes:
            raise UserError(f"{path}: category {categories[classes.index('')]['id']} has no name.")
        files = [str(image["file_name"]) for image in images]
    except (AttributeError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not COCO JSON with images, annotations and categories ({error!r}).") from error
    assemble.check_names(path, classes)
    return classes, files, examples


def _categories(document: Any) -> list[dict[str, Any]]:
    """Returns the categories without the parent that Roboflow adds above them, which may share a class's name."""
    categories = list(document["categories"])
    if len(categories) < 2 or categories[0].get("supercategory") != "none":
        return categories
    parent, *others = categories
    is_above = all(each.get("supercategory") == parent["name"] for each in others)
    is_used = any(item["category_id"] == parent["id"] for item in document["annotations"])
    return others if is_above and not is_used else categories


READER = Reader(
    "COCO",
    lambda folder: folder.is_bare_folder and _locate(folder.path),
    _read,
    help="annotations/instances_{train,val}2014.json, train2014/ and val2014/, from cocodataset.org",
)
LABELS_READER = Reader(READER.name, _recognizes_labels, _read_labels, "labels")
RESULTS_READER = Reader("COCO results", _are_results, _refuse_results, "labels", searched=False)
