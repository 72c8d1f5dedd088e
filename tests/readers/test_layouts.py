"""Public data sets: real ones where they are at hand, and otherwise miniatures in the true layout."""

import importlib
import json
import types

import numpy as np
import pytest

from pclp_jax.data import decoding
from pclp_jax.data.dataset import hide_labels
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, loading, read_dataset, voc
from tests.support import NAN, picture, write


def numbers(text):
    return list(map(int, text.split()))


def test_voc_2007_gives_the_check_values_from_its_lists_and_from_its_xml(shared_data, tmp_path):
    root = shared_data / "VOCdevkit" / "VOC2007"
    dataset = read_dataset(root)
    assert (len(dataset.train), len(dataset.test)) == (2501, 2510)
    assert dataset.train.labels.sum(axis=0).tolist() == numbers(
        "112 116 180 81 139 97 376 163 224 69 97 203 139 120 1025 133 48 111 127 128"
    )
    first = hide_labels(dataset.train, 0.1, 1)
    np.random.seed(5)
    np.testing.assert_array_equal(hide_labels(dataset.train, 0.1, 1).labels, first.labels)
    assert first.labeled.sum() == 250
    assert np.nansum(first.labels, axis=0).tolist() == numbers("8 8 13 8 11 8 36 16 30 6 9 25 16 9 100 18 7 17 12 15")

    for name in ("JPEGImages", "Annotations"):
        (tmp_path / name).symlink_to(root / name)
    for name in ("train.txt", "val.txt"):
        write(tmp_path / "ImageSets/Main" / name, (root / "ImageSets/Main" / name).read_text())
    from_xml = voc.READER.read(loading.context(tmp_path, Options(), pytest.fail))
    np.testing.assert_array_equal(from_xml.train.labels, dataset.train.labels)


def test_coco128(shared_data):
    summary = read_dataset(shared_data / "coco128").summary()
    assert (summary["labeled"], summary["unlabeled"], len(summary["classes"])) == (126, 2, 80)


def write_voc(root):
    objects = {"a": [("dog", 0), ("cat", 1)], "b": [("cat", 1), ("cat", 0)], "c": [("dog", 0)], "e": []}
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox>"
    for key, found in objects.items():
        picture(root / "JPEGImages" / f"{key}.jpg")
        items = "".join(
            f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated><difficult>{flag}</difficult>{box}"
            "<part><name>head</name></part></object>"
            for name, flag in found
        )
        if found:
            write(
                root / "Annotations" / f"{key}.xml",
                f"<annotation><size><width>12</width><height>10</height></size>{items}</annotation>",
            )
    for role, keys in {"train": "b\na\n", "val": "c\n", "test": "e\n"}.items():
        write(root / "ImageSets/Main" / f"{role}.txt", keys)


@pytest.mark.parametrize(("difficult", "value"), [("absent", 0), ("unknown", NAN), ("present", 1)])
def test_voc_2012_from_xml(tmp_path, difficult, value):
    write_voc(tmp_path / "VOCdevkit/VOC2012")
    dataset = read_dataset(tmp_path, Options(difficult=difficult))
    assert (dataset.classes, dataset.train.names, dataset.test.names) == (("cat", "dog"), ["a.jpg", "b.jpg"], ["c.jpg"])
    np.testing.assert_array_equal(dataset.train.labels, [[value, 1], [1, 0]])


def write_coco(root):
    categories = [{"id": 7, "name": "train", "supercategory": "x"}, {"id": 2, "name": "bicycle", "supercategory": "x"}]
    categories += [{"id": 100 + j, "name": f"other {j}", "supercategory": "x"} for j in range(78)]
    for part in ("train2014", "val2014", "test2014", "test2015"):
        images = [{"id": i, "file_name": f"{part}_{i:04d}.jpg", "width": 12, "height": 10} for i in (25, 100, 3)]
        marks = [
            {"id": i, "image_id": i, "category_id": c, "iscrowd": 1, "area": 4, "bbox": [1, 1, 2, 2]}
            for i, c in ((25, 2), (100, 7))
        ]
        name = f"image_info_{part}" if "test" in part else f"instances_{part}"
        write(
            root / "annotations" / f"{name}.json",
            json.dumps({"images": images, "annotations": marks, "categories": categories}),
        )
        for image in images:
            picture(root / part / image["file_name"])


def assert_is_the_miniature_coco(dataset):
    assert dataset.classes[:2] == ("train", "bicycle")
    assert dataset.train.names == ["train2014_0100.jpg", "train2014_0025.jpg"]  # Ids sort as text.
    assert dataset.train.labels[:, :2].tolist() == dataset.test.labels[:, :2].tolist() == [[1, 0], [0, 1]]


def test_a_coco_category_without_a_name_is_refused(tmp_path):
    write_coco(tmp_path)
    path = tmp_path / "annotations/instances_train2014.json"
    path.write_text(path.read_text().replace('"bicycle"', "null"))
    with pytest.raises(UserError, match="category 2 has no name"):
        read_dataset(tmp_path)


def test_coco(tmp_path, caplog):
    write_coco(tmp_path)
    assert_is_the_miniature_coco(read_dataset(tmp_path))
    assert "1 of 3 pictures have no positive label" in caplog.text
    assert len(read_dataset(tmp_path, Options(empty_rows="negative")).train) == 3
    picture(tmp_path / "train2014" / "new.jpg")
    own = read_dataset(tmp_path / "train2014", Options(labels=str(tmp_path / "annotations/instances_train2014.json")))
    assert (own.summary()["labeled"], own.summary()["unlabeled"]) == (3, 1)


def prepare_tfds(name, extracted, tmp_path, monkeypatch):
    """Runs the real builder on unpacked files, with stand-ins for the download and for TensorFlow's `open`."""
    import tensorflow_datasets as tfds

    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    stand_in = types.SimpleNamespace(int64=np.int64, io=types.SimpleNamespace(gfile=types.SimpleNamespace(GFile=open)))
    module = importlib.import_module(f"tensorflow_datasets.object_detection.{name.partition('/')[0]}")
    monkeypatch.setitem(vars(module), "tf", stand_in)
    monkeypatch.setattr(
        tfds.download.DownloadManager, "download_and_extract", lambda _, urls: dict.fromkeys(urls, extracted)
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    tfds.builder(name, data_dir=tmp_path / "tfds", file_format="array_record", try_gcs=False).download_and_prepare()


def test_tfds_voc_and_its_split_without_labels(tmp_path, monkeypatch):
    write_voc(tmp_path / "VOCdevkit/VOC2012")
    prepare_tfds("voc/2012", tmp_path, tmp_path, monkeypatch)
    dataset = read_dataset("tfds:voc/2012+test")
    assert (dataset.classes, dataset.train.names) == (voc.CLASSES, ["a.jpg", "b.jpg", "e.jpg"])
    np.testing.assert_array_equal(dataset.train.labels[:, [7, 11]], [[0, 1], [1, 0], [NAN, NAN]])
    assert decoding.decode(dataset.test.inputs.read(0)).size == (12, 10)


def test_tfds_coco(tmp_path, monkeypatch):
    write_coco(tmp_path)
    prepare_tfds("coco/2014", tmp_path, tmp_path, monkeypatch)
    assert_is_the_miniature_coco(read_dataset("tfds:coco/2014"))


@pytest.mark.parametrize("stored", ["Flickr/{}/{}.jpg", "images/{1}.jpg"])
def test_nus_wide(tmp_path, stored):
    write(tmp_path / "ConceptsList/Concepts81.txt", "lake\r\nsky\r\n")
    for role in ("Train", "Test"):
        write(tmp_path / f"ImageList/{role}Imagelist.txt", "actor\\1.jpg\r\nactor\\gone.jpg\r\nsea\\2.jpg\r\n")
        write(tmp_path / f"Groundtruth/TrainTestLabels/Labels_lake_{role}.txt", "1\n1\n0\n")
        sky = write(tmp_path / f"Groundtruth/TrainTestLabels/Labels_sky_{role}.txt", "0\n1\n0\n")
    picture(tmp_path / stored.format("actor", 1))
    picture(tmp_path / stored.format("sea", 2))
    assert read_dataset(tmp_path).train.labels.tolist() == [[1, 0], [0, 0]]
    write(sky, "-1130179\n0\n1\n")
    np.testing.assert_array_equal(read_dataset(tmp_path).test.labels, [[1, NAN], [0, 1]])
    write(sky, "0\n0 0\n0\n")
    with pytest.raises(UserError, match=r"Labels_sky_Test\.txt, line 2"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("prefix", ["", "VOCdevkit/VOC2012/JPEGImages/"])
def test_formatted_files(tmp_path, prefix):
    write_voc(tmp_path / "VOCdevkit/VOC2012")
    for role in ("train", "val"):
        np.save(tmp_path / f"formatted_{role}_images.npy", [f"{prefix}b.jpg", f"{prefix}a.jpg"])
        np.save(tmp_path / f"formatted_{role}_labels.npy", np.eye(2, 20))
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.train.names[0], dataset.train.labels[0, 0]) == (voc.CLASSES, f"{prefix}b.jpg", 1)


def test_yolo(tmp_path):
    write(tmp_path / "data.yaml", "names:\n  0: no\n  1: dog\n")
    for name, boxes in {
        "train/a": "1 .5 .5 .1 .1\n1 .2 .2 .1 .1\n",
        "train/b": "",
        "train/c": None,
        "val/d": "0 .5 .5 1 1",
    }.items():
        picture(tmp_path / "images" / f"{name}.jpg")
        if boxes is not None:
            write(tmp_path / "labels" / f"{name}.txt", boxes)
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, dataset.test.labels.tolist()) == (("no", "dog"), [[1, 0]])
    np.testing.assert_array_equal(dataset.train.labels, [[0, 1], [0, 0], [NAN, NAN]])


def test_an_empty_folder_shows_the_layouts_and_where_to_get_the_data(tmp_path):
    with pytest.raises(UserError, match=r"(?s)VOCdevkit/VOC2012.*cocodataset\.org"):
        read_dataset(tmp_path)
