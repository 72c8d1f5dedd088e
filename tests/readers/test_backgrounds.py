"""A user's detection data set keeps the pictures that show none of its classes."""

import json

import pytest

from pclp_jax.data.papers import is_papers_data
from pclp_jax.readers import Options, read_dataset, voc
from tests.export_support import offered
from tests.support import picture, write


def test_a_users_coco_keeps_its_backgrounds(tmp_path):
    for part in ("train2017", "val2017"):
        images = [{"id": i, "file_name": f"{i:012d}.jpg"} for i in range(4)]
        document = {
            "images": images,
            "annotations": [{"image_id": 1, "category_id": 0}],
            "categories": [{"id": j, "name": f"part {j}"} for j in range(80)],
        }
        labels = write(tmp_path / f"annotations/instances_{part}.json", json.dumps(document))
        for image in images:
            picture(tmp_path / part / image["file_name"])
    dataset = read_dataset(tmp_path)
    assert dataset.train.labels[:, 0].tolist() == dataset.test.labels[:, 0].tolist() == [0, 1, 0, 0]
    assert read_dataset(tmp_path / "val2017", Options(labels=str(labels))).train.labels[:, 0].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("stem", "kept"), [("street_{}", 3), ("2008_00000{}", 1)])
def test_only_voc_itself_loses_its_backgrounds(tmp_path, stem, kept):
    for subset, numbers in {"train": (1, 2, 3), "val": (4, 5, 6)}.items():
        keys = [stem.format(number) for number in numbers]
        for key in keys:
            picture(tmp_path / "JPEGImages" / f"{key}.jpg")
        for name in voc.CLASSES:
            write(tmp_path / f"ImageSets/Main/{name}_{subset}.txt", f"{keys[0]} 1\n{keys[1]} -1\n{keys[2]} -1\n")
    dataset = read_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test)) == (kept, kept)


@pytest.mark.parametrize(
    ("classes", "name", "expected"),
    [
        (voc.CLASSES, "000012.jpg", True),
        (range(20), "000012.jpg", False),
        (range(20), "VOC2012/JPEGImages/2008_000008.jpg", True),
        (range(80), "train2014/COCO_train2014_000000000009.jpg", True),
        (range(80), "000000000009.jpg", False),
        (range(81), "actor\\0001_2124494179.jpg", True),
        (range(3), "2008_000008.jpg", False),
    ],
)
def test_the_papers_data_sets_are_known_by_classes_and_names(classes, name, expected):
    assert is_papers_data(list(map(str, classes)), [name]) is expected


def test_held_out_yolo_pictures_with_no_label_file_are_backgrounds(tmp_path):
    write(tmp_path / "data.yaml", "names: [cat]")
    for name in ("train/a", "train/b", "val/c", "val/d", "val/e"):
        picture(tmp_path / f"images/{name}.jpg")
    for name in ("train/a", "val/c"):
        write(tmp_path / f"labels/{name}.txt", "0 .5 .5 .1 .1")
    dataset = read_dataset(tmp_path)
    assert (dataset.test.labels.tolist(), dataset.train.labeled.tolist()) == ([[1], [0], [0]], [True, False])
    picture(tmp_path / "images/train/f.jpg")
    assert offered(tmp_path) == {"images/train/a: cat", "images/train/a: cat | images/train/b: | images/train/f:"}


def test_a_users_own_test_lists_are_scored(tmp_path):
    for stem, subset in {"a": "train", "b": "val", "c": "test"}.items():
        picture(tmp_path / f"voc/JPEGImages/{stem}.jpg")
        write(tmp_path / f"voc/ImageSets/Main/cat_{subset}.txt", f"{stem} 1\n")
        picture(tmp_path / f"coco/{subset}/{stem}.jpg")
        document = {
            "images": [{"id": 1, "file_name": f"{stem}.jpg"}],
            "annotations": [{"image_id": 1, "category_id": 1}],
            "categories": [{"id": 1, "name": "cat"}],
        }
        write(tmp_path / f"coco/annotations/instances_{subset}.json", json.dumps(document))
    for layout in ("voc", "coco"):
        dataset = read_dataset(tmp_path / layout)
        assert (dataset.val.names, dataset.test.names) == (["b.jpg"], ["c.jpg"])
