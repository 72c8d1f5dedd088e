"""What is particular to each tool's export, to several files given together, and to `data.classes`."""

import json

import numpy as np
import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, classes, options_from, read_dataset
from tests.label_writers import draw, packet, put
from tests.readers.test_table_layout import told


def names(dataset):
    return [split and list(split.names) for split in (dataset.train, dataset.val, dataset.test)]


def test_label_studio(tmp_path):
    def made(*tags, **flags):
        return {"result": [{"from_name": "kind", "value": {"choices": tags}}], **flags}

    box = {"result": [{"from_name": "box", "value": {"x": 1, "rectanglelabels": ["bird"]}}]}
    annotations = {
        "a": [made("cat"), made("dog", ground_truth=True)],
        "b": [made("cat", was_cancelled=True)],
        "c": [made("cat"), made("dog")],
        "d": [box],
    }
    draw(tmp_path, annotations)
    tasks = [{"data": {"url": f"s3://b/{stem}.png"}, "annotations": each} for stem, each in annotations.items()]
    put(tmp_path / "export.json", json.dumps(tasks))
    with pytest.raises(UserError, match=r"disagree about c\.png"):
        read_dataset(tmp_path)
    assert told(read_dataset(tmp_path, Options(skip_bad=True))) == "a: dog | d: bird"
    assert told(read_dataset(tmp_path, Options(skip_bad=True, label_columns="kind"))) == "a: dog | d:"


def test_cvat_has_declared_classes_shapes_and_subsets(tmp_path):
    draw(tmp_path / "images", "ab")
    put(
        tmp_path / "annotations.xml",
        "<annotations><meta><project><labels><label><name>owl</name></label></labels></project></meta>"
        '<image name="a.png" subset="Train"><box label="cat"/><tag label="dog"/></image>'
        '<image name="b.png" subset="Validation"><tag label="cat"/></image></annotations>',
    )
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, told(dataset)) == (("owl", "cat", "dog"), "images/a: cat dog")
    assert dataset.test.labels.tolist() == [[0, 1, 0]]


def test_cvats_voc_export_has_no_background_class(tmp_path):
    draw(tmp_path / "JPEGImages", "a")
    for name, flag in {"background": -1, "cat": 1}.items():
        put(tmp_path / f"ImageSets/Main/{name}_default.txt", f"a {flag}\n")
    assert read_dataset(tmp_path).classes == ("cat",)


def test_roboflow_has_a_file_in_each_split_and_pictures_of_one_name(tmp_path):
    for split, row in {"train": "1, 0, 0", "valid": "0, 1, 0", "test": "1, 1, 0"}.items():
        draw(tmp_path / split, "a")
        put(tmp_path / split / "_classes.csv", f"filename, cat, dog, Unlabeled\na.png, {row}\n")
    dataset = read_dataset(tmp_path)
    assert (dataset.classes, names(dataset)) == (("cat", "dog"), [["train/a.png"], ["valid/a.png"], ["test/a.png"]])
    assert (dataset.val.labels.tolist(), dataset.test.labels.tolist()) == ([[0, 1]], [[1, 1]])


def test_roboflows_parent_category_is_no_class(tmp_path):
    draw(tmp_path / "train", "a")
    categories = [{"id": 0, "name": "cat", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "cat"}]
    document = {"images": [{"id": 0, "file_name": "a.png"}], "annotations": [{"image_id": 0, "category_id": 1}]}
    put(tmp_path / "train/_annotations.coco.json", json.dumps({**document, "categories": categories}))
    assert told(read_dataset(tmp_path)) == "train/a: cat"


@pytest.mark.parametrize(
    "document",
    [
        {"classes": None, "labels": {"a": [{"label": "cat"}, {"label": "dog"}], "b": "cat"}},
        {"a.png": ["cat", "dog"], "b.png": ["cat"]},
        {"items": [{"image": "a.png", "tags": "cat, dog"}, {"image": "b.png", "tags": "cat"}]},
        [{"image": "a.png", "kind": {"choices": ["cat", "dog"]}, "id": 1}, {"image": "b.png", "kind": "cat", "id": 2}],
    ],
)
def test_json(tmp_path, document):
    draw(tmp_path, "ab")
    labels = put(tmp_path / "t.json", json.dumps(document))
    assert told(read_dataset(tmp_path, Options(labels=str(labels)))) == "a: cat dog | b: cat"


@pytest.mark.parametrize("start", ["", "data.yaml"])
def test_ultralytics_splits_are_folders_and_lists(tmp_path, start):
    for folder, stems in {"first": "ab", "second": "c", "third": "d"}.items():
        draw(tmp_path / "images" / folder, stems)
        for stem in stems:
            put(tmp_path / "labels" / folder / f"{stem}.txt", "0 .5 .5 .1 .1")
    put(tmp_path / "lists/held.txt", "../images/first/b.png\n")
    put(tmp_path / "some.txt", "./images/first/a.png\n")
    put(
        tmp_path / "data.yaml",
        "train: [some.txt, ../images/second]\nval: lists/held.txt\ntest: images/third\nnames: [cat]",
    )
    expected = [["images/first/a.png", "images/second/c.png"], ["images/first/b.png"], ["images/third/d.png"]]
    assert names(read_dataset(tmp_path / start)) == expected


def test_folders_named_for_their_tags(tmp_path):
    for folder, stem in {"cat": "a", "dog": "b", "cat_dog": "c", "hot_dog": "d", "unlabeled": "e", "none": "f"}.items():
        draw(tmp_path / "train" / folder, stem)
    draw(tmp_path / "val/cat", "g")
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("cat", "dog", "hot_dog")
    np.testing.assert_array_equal(
        dataset.train.labels, [[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0], [np.nan] * 3]
    )
    assert dataset.test.names == ["val/cat/g.png"]


def test_albums_are_not_taken_for_tags(tmp_path):
    draw(tmp_path / "2019 Rome", "a")
    draw(tmp_path / "2020 Oslo", "b")
    with pytest.raises(UserError, match="holds no labels"):
        read_dataset(tmp_path)
    assert read_dataset(tmp_path, Options(named={"cat": ""})).summary()["unlabeled"] == 2


def test_keywords_in_folders_that_may_be_tags_are_refused(tmp_path):
    draw(tmp_path / "cat", "a", ".jpg", xmp=packet(dc_subject=["sofa"]))
    draw(tmp_path / "dog", "b")
    with pytest.raises(UserError, match=r"(?s)labels=xmp.*sofa.*labels=folders"):
        read_dataset(tmp_path)


def test_several_files(tmp_path):
    draw(tmp_path, "abc")

    def read(**tables):
        paths = (put(tmp_path / f"{name}.csv", f"file,tags\n{text}") for name, text in tables.items())
        return read_dataset(tmp_path, Options(labels=", ".join(map(str, paths))))

    assert told(read(ann="a,cat;owl", bob="b,cat;dog")) == "a: cat owl | b: cat dog"
    assert told(read(pets="a,cat\nb,dog", places="b,sea\nc,sea")) == "a: cat sea? | b: dog sea | c: cat? dog? sea"
    assert names(read(train="a,cat\nb,dog", test="c,cat")) == [["a.png", "b.png"], None, ["c.png"]]
    with pytest.raises(UserError, match=r"ann\.csv, line 2 and .*bob\.csv, line 2 disagree about a\.png"):
        read(ann="a,cat\nb,dog", bob="a,dog")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (None, "cat, tv: television; monitor"),
        ("c.txt", "cat\n\ntv: television; monitor\n"),
        ("c.csv", "id,name,description,synonyms\n1,cat,,\n2,tv,television,monitor\n"),
        ("c.yaml", "cat:\ntv: {description: television, synonyms: [monitor]}\n"),
        ("c.json", '["cat", {"name": "tv", "synonyms": ["television", "monitor"]}]'),
    ],
)
def test_class_names(tmp_path, name, text):
    assert classes.read(str(put(tmp_path / name, text)) if name else text) == {"cat": "", "tv": "television; monitor"}


def test_named_classes_come_first_and_no_label_is_lost(tmp_path):
    draw(tmp_path, "ab")
    settings = {"classes": str(put(tmp_path / "mine.csv", "owl,a night bird\nDog,\n"))}
    assert read_dataset(tmp_path, options_from(settings)).summary()["unlabeled"] == 2
    put(tmp_path / "tags.csv", "file,tags\na,cat\nb,dog\n")
    dataset = read_dataset(tmp_path, options_from(settings))
    assert (dataset.classes, dataset.descriptions) == (("owl", "Dog", "cat"), ("a night bird", "", ""))
    assert told(dataset) == "a: cat owl? | b: Dog owl?"
    with pytest.raises(UserError, match="does not exist"):
        classes.read("clases.txt")
