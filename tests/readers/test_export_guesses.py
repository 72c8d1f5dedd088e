"""What another tool's model guessed is no label."""

import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import read_dataset
from tests.export_support import put_json, said
from tests.label_writers import draw, put

# For each picture, its tags and whether a model gave each.
MIXED = {"a": {"cat": False}, "b": {"dog": False}, "c": {"cat": True}, "d": {"cat": False, "dog": True}}
NUMBERS = {"cat": 0, "dog": 1}


def cvat(folder, pictures):
    images = (
        f'<image name="{stem}.png">'
        + "".join(f'<tag label="{tag}" source="{"auto" if guess else "semi-auto"}"/>' for tag, guess in tags.items())
        + "</image>"
        for stem, tags in pictures.items()
    )
    put(folder / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")


def fiftyone(folder, pictures):
    labels = {
        stem: [{"label": tag, "confidence": 0.8 if guess else None} for tag, guess in tags.items()]
        for stem, tags in pictures.items()
    }
    put_json(folder / "labels.json", {"labels": labels})


def coco(folder, pictures):
    boxes = [
        {"image_id": stem, "category_id": NUMBERS[tag]} | ({"score": 0.8} if guess else {})
        for stem, tags in pictures.items()
        for tag, guess in tags.items()
    ]
    images = [{"id": stem, "file_name": f"{stem}.png"} for stem in pictures]
    categories = [{"id": number, "name": tag} for tag, number in NUMBERS.items()]
    put_json(folder / "coco.json", {"images": images, "annotations": boxes, "categories": categories})


def yolo(folder, pictures):
    put(folder / "classes.txt", "cat\ndog\n")
    for stem, tags in pictures.items():
        lines = (f"{NUMBERS[tag]} .5 .5 .2 .2 {0.8 if guess else ''}\n" for tag, guess in tags.items())
        put(folder / f"{stem}.txt", "".join(lines))


def labelme(folder, pictures):
    for stem, tags in pictures.items():
        shapes = [{"label": tag, "score": 0.8 if guess else None} for tag, guess in tags.items()]
        put_json(folder / f"{stem}.json", {"flags": {}, "shapes": shapes})


def voc(folder, pictures):
    for stem, tags in pictures.items():
        objects = (
            f"<object><name>{tag}</name><score>{0.8 if guess else ''}</score></object>" for tag, guess in tags.items()
        )
        put(folder / f"{stem}.xml", f"<annotation>{''.join(objects)}</annotation>")


def sagemaker(folder, pictures):
    def line(stem, tags):
        record = {"source-ref": f"s3://bucket/set/{stem}.png"}
        for tag, guess in tags.items():
            record |= {tag: 1, f"{tag}-metadata": {"class-name": tag, "human-annotated": "no" if guess else "yes"}}
        return record

    put_json(folder / "output.manifest", *map(line, pictures, pictures.values()))


@pytest.mark.parametrize("write", [cvat, fiftyone, coco, yolo, labelme, voc, sagemaker])
def test_a_guess_is_unknown_until_a_person_confirms_it(tmp_path, write):
    draw(tmp_path, MIXED)
    write(tmp_path, MIXED)
    assert said(tmp_path) == "a: cat | b: dog | d: cat dog?"
    assert said(tmp_path, guesses="confirmed") == "a: cat | b: dog | c: cat | d: cat dog"


@pytest.mark.parametrize("write", [cvat, fiftyone, coco, yolo, labelme, voc])
def test_where_a_model_found_nothing_there_is_no_negative(tmp_path, write):
    draw(tmp_path, "ab")
    write(tmp_path, {"a": {"cat": True}, "b": {}})
    assert said(tmp_path, classes="cat, dog") == ""


def test_a_score_of_one_on_everything_and_the_keypoints_of_a_pose_are_no_guesses(tmp_path):
    draw(tmp_path, "ab")
    put(tmp_path / "classes.txt", "cat\ndog\n")
    put(tmp_path / "a.txt", "0 .5 .5 .2 .2 1.0")
    put(tmp_path / "b.txt", "1 .5 .5 .2 .2 .4 .4 2")
    assert said(tmp_path) == "a: cat | b: dog"
    put(tmp_path / "data.yaml", "names: [cat, dog]\nkpt_shape: [1, 3]")
    put(tmp_path / "a.txt", "0 .5 .5 .2 .2 .4 .4 2 0.7")
    assert said(tmp_path) == "b: dog"


@pytest.mark.parametrize(
    "document",
    [
        [{"image_id": "a", "category_id": 1, "score": 0.9}],
        [{"data": {"image": "a.png"}, "predictions": [{"result": [{"value": {"choices": ["cat"]}}]}]}],
        {"instance": {"content": "gs://bucket/a.png"}, "prediction": {"displayNames": ["cat"]}},
        {"labels": {"a": {"label": "cat", "confidence": 0.9}}},
    ],
)
def test_a_file_of_predictions_is_refused_as_that(tmp_path, document):
    draw(tmp_path, "a")
    with pytest.raises(UserError, match="not labels"):
        said(tmp_path, labels=str(put_json(tmp_path / "out.json", document)))


def test_label_studios_annotations_that_were_made_from_predictions_in_bulk(tmp_path):
    draw(tmp_path, "ab")
    result = [{"from_name": "kind", "origin": "prediction", "value": {"choices": ["cat"]}}]
    tasks = [
        {"data": {"image": name}, "annotations": [{"result": result, "parent_prediction": 7, "lead_time": seconds}]}
        for name, seconds in {"a.png": 3.5, "b.png": None}.items()
    ]
    put_json(tmp_path / "export.json", tasks)
    assert said(tmp_path) == "a: cat"


def test_fiftyones_null_among_detections_is_unlabelled(tmp_path):
    draw(tmp_path, "abcd")
    box = {"label": "cat", "bounding_box": [0, 0, 1, 1]}
    put_json(tmp_path / "labels.json", {"labels": {"a": [box], "b": None, "c": [], "d": [box]}})
    assert said(tmp_path) == "a: cat | c: | d: cat"


def test_labelmes_ignored_pictures_and_later_flags(tmp_path):
    draw(tmp_path, "abcde")
    flags = {
        "a": {"__ignore__": False, "cat": True},
        "b": {"__ignore__": True, "cat": False},
        "c": {"__ignore__": False, "cat": False, "dog": True},
        "d": {"__ignore__": False, "cat": False, "dog": False},
    }
    for stem, ticked in flags.items():
        put_json(tmp_path / f"{stem}.json", {"flags": ticked, "shapes": []})
    put_json(tmp_path / "e.json", {"flags": {}, "shapes": [{"label": "__ignore__"}]})
    assert said(tmp_path) == "a: cat dog? | c: dog | d:"
    assert read_dataset(tmp_path).classes == ("cat", "dog")
