"""COCO's JSON: the official layout, or one file for a folder of pictures."""

from pathlib import Path

import numpy as np

from pclp_jax.data import limits
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.readers import assemble, cells, folder, names, text
from pclp_jax.data.readers.options import Options
from pclp_jax.errors import UserError


def locate(path: Path) -> Path | None:
    """The training annotations; of several years, the first, as 2014 is the paper's."""
    return min((path / "annotations").glob("instances_train*.json"), default=None)


def _parse(path: Path) -> tuple[tuple[str, ...], list[str], np.ndarray]:
    """Classes, file names and labels. Rows are in the order of their ids as text, like the papers'."""
    document = text.read_json(path)
    try:
        categories, images = document["categories"], sorted(document["images"], key=lambda x: str(x["id"]))
        limits.check_labels(path, len(images), len(categories))
        column = {str(category["id"]): j for j, category in enumerate(categories)}
        row = {str(image["id"]): i for i, image in enumerate(images)}
        if len(row) < len(images) or len(column) < len(categories):
            raise UserError(f"{path} gives one id to several images or categories. Number them again.")
        labels = np.zeros((len(images), len(categories)), np.float32)
        for number, item in enumerate(document["annotations"]):
            image, category = str(item["image_id"]), str(item["category_id"])
            if image not in row or category not in column:
                raise UserError(f"{path}, annotation {number}: image {image} or category {category} is not listed.")
            labels[row[image], column[category]] = 1
        classes = tuple("" if each["name"] is None else str(each["name"]).strip() for each in categories)
        if "" in classes:
            raise UserError(f"{path}: category {categories[classes.index('')]['id']} has no name.")
        files = [str(image["file_name"]) for image in images]
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not COCO JSON with images, annotations and categories ({error!r}).") from error
    cells.check_names(path, classes)
    return classes, files, labels


def read(annotations: Path, options: Options, problems: list[str]) -> Dataset:
    root = annotations.parents[1]

    def split(path: Path) -> tuple[tuple[str, ...], Split]:
        classes, files, labels = _parse(path)
        part = path.stem.removeprefix("instances_")
        images = assemble.first_folder(root, part, f"images/{part}")
        if images is None:
            raise UserError(f"{root / part} is missing. Unpack {part}.zip from cocodataset.org there.")
        return classes, assemble.with_positives(assemble.pictures(images, files, labels))

    classes, train = split(annotations)
    val = annotations.with_name(annotations.name.replace("train", "val"))
    test_classes, test = split(val) if val.exists() else (classes, None)
    if test_classes != classes:
        raise UserError(f"{annotations} and {val} list different categories.")
    return Dataset(classes, train, test=test)


def read_for_folder(images: Path, path: Path, options: Options, problems: list[str]) -> Dataset:
    """Pictures that the file does not list are unlabelled."""
    classes, files, given = _parse(path)
    empty = given.sum(axis=1) == 0
    given[empty] = cells.empty_value(path, empty, False, options)
    found = folder.find_pictures(images)
    index = names.Index(found)
    order: dict[int, np.ndarray] = {}
    for file, values in zip(files, given, strict=True):
        if len(matches := index.find(file)) == 1:
            order[matches[0]] = np.fmax(order.get(matches[0], values), values)
        else:
            problems.append(f"{path}: {index.fault(file, matches)}")
    order |= {row: np.full(len(classes), np.nan) for row in range(len(found)) if row not in order}
    return Dataset(classes, assemble.pictures(images, [found[row] for row in order], np.array([*order.values()])))
