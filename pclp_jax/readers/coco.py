"""COCO's JSON: the official layout, or one file for a folder of pictures."""

import dataclasses
from pathlib import Path
from typing import Any

from pclp_jax.data import limits, tags
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.schema import TableSchema
from pclp_jax.errors import UserError
from pclp_jax.readers import assemble, backgrounds, split_folders, text
from pclp_jax.readers.annotations import Annotations
from pclp_jax.readers.exports import findings
from pclp_jax.readers.exports.findings import Finding
from pclp_jax.readers.options import Options


def locate(path: Path) -> Path | None:
    """The training annotations; of several years, the first, as 2014 is the paper's."""
    return min((path / "annotations").glob("instances_train*.json"), default=None)


def recognizes(document: Any) -> bool:
    """Whether parsed JSON is meant as COCO's."""
    return isinstance(document, dict) and "images" in document and bool({"annotations", "categories"} & {*document})


def read(train_file: Path, options: Options, problems: list[str]) -> Dataset:
    """The official layout, whose `val` is the test set unless there are annotations for `test` too."""
    root = train_file.parents[1]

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
    return backgrounds.settle(split_folders.with_held_out(classes, train, *held_out), root, options)


def read_annotations(path: Path, document: dict[str, Any], options: Options) -> Annotations:
    """One file, as the labels of a folder. A picture that it lists with no annotation shows none of the classes."""
    classes, files, examples = _parse(path, document)
    schema = TableSchema(str(path), "COCO")
    found = findings.annotations_of(schema, files, examples, options, classes, empty_is_explicit=True)
    return dataclasses.replace(found, sets_order=True)


def _parse(path: Path, document: Any) -> tuple[tuple[str, ...], list[str], list[list[Finding]]]:
    """Classes, file names and annotations. Rows are in the order of their ids as text, like the papers'."""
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
    """Without the parent that Roboflow adds above all the others, which may share a class's name."""
    categories = list(document["categories"])
    if len(categories) < 2 or categories[0].get("supercategory") != "none":
        return categories
    parent, *others = categories
    is_above = all(each.get("supercategory") == parent["name"] for each in others)
    is_used = any(item["category_id"] == parent["id"] for item in document["annotations"])
    return others if is_above and not is_used else categories
