"""Finding the labels and the split of a folder of pictures."""

import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.export_support import offered, put_json, said
from tests.label_writers import draw, packet, put

TAGS = {"a": ["cat", "dog"], "b": ["cat"], "c": ["dog"]}
EXPECTED = "a: cat dog | b: cat | c: dog"


def text_files(folder, ending=".txt"):
    for stem, tags in TAGS.items():
        put(folder / (stem + ending), ", ".join(tags))


def labelme_files(folder, stems=TAGS):
    for stem in stems:
        put_json(folder / f"{stem}.json", {"flags": dict.fromkeys(TAGS[stem], True), "shapes": []})


def sidecars(folder):
    for stem, tags in TAGS.items():
        put(folder / f"{stem}.png.xmp", packet(dc_subject=tags))


def one_json(folder):
    put_json(folder / "mine.json", {f"{stem}.png": tags for stem, tags in TAGS.items()})


@pytest.mark.parametrize("write", [text_files, labelme_files, sidecars, one_json])
def test_naming_the_classes_hides_no_labels(tmp_path, write):
    draw(tmp_path, TAGS)
    write(tmp_path)
    assert said(tmp_path, classes="dog, cat") == EXPECTED
    assert said(tmp_path, classes=str(put(tmp_path / "classes.txt", "dog\ncat\n"))) == EXPECTED


def test_folders_beside_named_classes(tmp_path):
    for folder, stem in {"cat": "a", "dog": "b", "owl": "c"}.items():
        draw(tmp_path / folder, stem)
    every = "cat/a: cat | dog/b: dog | owl/c: owl"
    assert said(tmp_path, classes="cat, dog") == every
    assert said(tmp_path, classes="sea, sky") == ""
    assert offered(tmp_path, classes="cat, sea") == {"", "cat/a: cat sea? | dog/b: dog sea? | owl/c: owl sea?"}


@pytest.mark.parametrize("ending", [".caption", ".png.txt", ".TXT"])
def test_tags_as_text_beside_a_downloaders_files(tmp_path, ending):
    draw(tmp_path, TAGS)
    text_files(tmp_path, ending)
    put_json(tmp_path / "stats.json", {"count": 3})
    for stem in TAGS:
        put_json(tmp_path / f"{stem}.json", {"key": stem, "status": "success"})
    assert said(tmp_path) == EXPECTED


def test_tags_in_a_folder_that_mirrors_the_pictures(tmp_path):
    draw(tmp_path / "images", TAGS)
    labelme_files(tmp_path / "labels")
    assert said(tmp_path).replace("images/", "") == EXPECTED


def test_files_of_two_kinds_add_up_and_a_note_is_no_label(tmp_path):
    draw(tmp_path, TAGS)
    labelme_files(tmp_path, "ab")
    put(tmp_path / "c.txt", "dog")
    assert said(tmp_path) == EXPECTED
    put(tmp_path / "c.txt", "crop later")
    assert said(tmp_path) == "a: cat dog | b: cat"


def test_emoticons_stay_whole(tmp_path):
    draw(tmp_path, "ab")
    put(tmp_path / "a.txt", "smile, ;d, |_|")
    put(tmp_path / "b.txt", "smile, ;), :|")
    assert said(tmp_path) == "a: ;d smile |_| | b: :| ;) smile"


def test_sentences_are_no_tags(tmp_path):
    draw(tmp_path, "ab")
    put(tmp_path / "a.txt", "a cat lies on the sofa, asleep")
    put(tmp_path / "b.txt", "there is a dog in the sea")
    with pytest.raises(UserError, match="hold sentences"):
        said(tmp_path)
    assert said(tmp_path, classes="cat, dog") == ""


def test_a_stray_note_among_keywords_or_folders_is_asked_about(tmp_path):
    draw(tmp_path / "library", "ab", ".jpg", xmp=packet(dc_subject=["cat"]))
    draw(tmp_path / "library", "c")
    put(tmp_path / "library/c.txt", "retake")
    assert offered(tmp_path / "library") == {
        "a: cat | b: cat",
        "c: retake",
        "a: cat retake? | b: cat retake? | c: cat? retake",
    }
    draw(tmp_path / "sorted/cat", "ab")
    draw(tmp_path / "sorted/dog", "c")
    put(tmp_path / "sorted/dog/c.txt", "retake")
    assert offered(tmp_path / "sorted") == {"cat/a: cat | cat/b: cat | dog/c: dog", "dog/c: retake"}


def test_lists_of_yolo_classes_that_differ_are_asked_about(tmp_path):
    draw(tmp_path / "images", "a")
    put(tmp_path / "labels/a.txt", "0 .5 .5 .1 .1")
    put(tmp_path / "data.yaml", "names: [cat, dog]")
    put(tmp_path / "labels/classes.txt", "dog\ncat\n")
    assert offered(tmp_path) == {"images/a: cat", "images/a: dog"}
    put(tmp_path / "labels/classes.txt", "cat\ndog\n")
    assert said(tmp_path) == "images/a: cat"


def split_names(folder, **keys):
    dataset = read_dataset(folder, Options(**keys))
    return [split and "".join(name[-5] for name in split.names) for split in (dataset.train, dataset.val, dataset.test)]


PLACES = {"a": "train", "b": "train", "c": "valid", "d": "test_images", "e": "test tubes"}


@pytest.mark.parametrize("kind", ["table", "text", "keywords"])
def test_folders_give_the_split(tmp_path, kind):
    for stem, place in PLACES.items():
        draw(tmp_path / place, stem)
        if kind == "text":
            put(tmp_path / place / f"{stem}.txt", "cat")
        if kind == "keywords":
            put(tmp_path / place / f"{stem}.png.xmp", packet(dc_subject=["cat"]))
    if kind == "table":
        put(tmp_path / "t.csv", "file,tags\n" + "".join(f"{stem}.png,cat\n" for stem in PLACES))
    assert split_names(tmp_path) == ["eab", "c", "d"]
    assert split_names(tmp_path, split_column="none") == ["edabc", None, None]


def test_a_tables_own_split_wins_and_unlabelled_pictures_are_no_test_set(tmp_path):
    draw(tmp_path / "train", "ab")
    draw(tmp_path / "test", "c")
    put(tmp_path / "t.csv", "file,tags,split\na,cat,train\nb,dog,test\nc,cat,train\n")
    assert split_names(tmp_path) == ["ca", None, "b"]
    put(tmp_path / "t.csv", "file,tags\na,cat\nb,dog\n")
    assert split_names(tmp_path) == ["cab", None, None]


def test_splits_within_class_folders_and_a_class_named_train(tmp_path):
    for stem, place in {"a": "cat/train", "b": "cat/test", "c": "train/train", "d": "test/train"}.items():
        draw(tmp_path / place, stem)
    assert said(tmp_path) == "cat/train/a: cat | train/train/c: train"
    assert split_names(tmp_path) == ["ac", None, "bd"]


def test_exclusions_hold_in_layouts_that_list_their_pictures(tmp_path):
    draw(tmp_path / "voc/JPEGImages", "ab")
    put(tmp_path / "voc/ImageSets/Main/cat_train.txt", "a 1\nb 1\n")
    draw(tmp_path / "yolo/images", "ab")
    put(tmp_path / "yolo/labels/a.txt", "0 .5 .5 .1 .1")
    put(tmp_path / "yolo/labels/b.txt", "0 .5 .5 .1 .1")
    draw(tmp_path / "coco/train", "ab")
    images = [{"id": stem, "file_name": f"{stem}.png"} for stem in "ab"]
    document = {"images": images, "annotations": [], "categories": [{"id": 1, "name": "cat"}]}
    put_json(tmp_path / "coco/annotations/instances_train.json", document)
    for layout in ("voc", "yolo", "coco"):
        assert split_names(tmp_path / layout, exclude="b.*") == ["a", None, None]
