"""Columns that give a row's split or its group, and so are neither features nor classes."""

import itertools

import pytest

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, assemble, read_dataset
from tests.label_writers import draw, put

KINDS = ["features", "arff", "pictures"]
LABELS = ["1,0", "0,1", "1,1", "0,0"]


def read(folder, kind, titles, cells, **keys):
    """Four rows, named 0 to 3, with the classes cat and dog and these further columns."""
    if kind == "pictures":
        draw(folder, "0123")
        rows = [f"{n}.png,{LABELS[n]},{cell}" for n, cell in enumerate(cells)]
        put(folder / "t.csv", "\n".join([f"file,cat,dog,{titles}", *rows]))
        return read_dataset(folder, Options(**keys))
    rows = [f"{LABELS[n]},{n}.5,{cell}" for n, cell in enumerate(cells)]
    if kind == "features":
        return read_dataset(put(folder / "t.csv", "\n".join([f"cat,dog,f1,{titles}", *rows])), Options(**keys))
    types = dict.fromkeys(["cat", "dog"], "{0,1}") | dict.fromkeys(["f1", *titles.split(",")], "real")
    head = ["@relation 'r: -C 2'", *(f"@attribute '{name}' {each}" for name, each in types.items()), "@data"]
    return read_dataset(put(folder / "t.arff", "\n".join([*head, *rows])), Options(**keys))


def numbers(split):
    return "".join(name[0] for name in split.names) if split else ""


def assert_only_labels_and_features(dataset):
    assert dataset.classes == ("cat", "dog")
    assert dataset.columns in (None, ("f1",))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("titles", "cells", "keys", "expected"),
    [
        ("is_valid", ["False", "True", "False", "True"], {}, ("02", "13", "")),
        ("isTest", "0001", {}, ("012", "", "3")),
        ("is_train", "1100", {}, ("01", "", "23")),
        ("is_val,is_test", ["0,0", "0,0", "1,0", "0,1"], {}, ("01", "2", "3")),
        ("is_train,is_test", ["1,0", "1,0", "0,0", "0,1"], {}, ("01", "2", "3")),
        ("holdout", "0010", {"split_column": "holdout"}, ("013", "", "2")),
    ],
)
def test_marks_give_the_split(tmp_path, kind, titles, cells, keys, expected):
    dataset = read(tmp_path, kind, titles, cells, **keys)
    assert tuple(map(numbers, (dataset.train, dataset.val, dataset.test))) == expected
    assert_only_labels_and_features(dataset)


def test_a_split_that_changes_only_after_many_rows_is_used(tmp_path):
    rows = "".join(f"{n}.5,{n % 2},{'train' if n < 1100 else 'test'}\n" for n in range(1200))
    assert len(read_dataset(put(tmp_path / "t.csv", "f1,label_a,set\n" + rows)).test) == 100


def test_a_train_may_be_a_vehicle(tmp_path):
    assert read(tmp_path, "pictures", "train", "0110").classes == ("cat", "dog", "train")
    cells = ["0,1", "1,0", "1,1", "0,0"]
    with pytest.raises(UserError, match=r"(?s)split_column='is_train'.*split_column=none"):
        read(tmp_path, "pictures", "is_bus,is_train", cells)
    assert read(tmp_path, "pictures", "is_bus,is_train", cells, split_column="none").classes[-1] == "is_train"
    assert numbers(read(tmp_path, "pictures", "is_bus,is_train", cells, split_column="is_train").test) == "13"


def test_a_row_in_two_splits_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 3 is marked as test and train"):
        read(tmp_path, "features", "is_train,is_test", ["1,0", "1,1", "0,1", "1,0"])


@pytest.mark.parametrize("kind", KINDS)
def test_the_group_column_goes_with_each_split(tmp_path, kind):
    dataset = read(tmp_path, kind, "Farm,is_test", ["7,0", "7.0,0", "?,0", "9,1"], group_column="farm")
    assert (dataset.train.groups.tolist(), dataset.test.groups.tolist()) == (["7", "7", ""], ["9"])
    assert [column.name for column in dataset.schemas[0].having("group")] == ["Farm"]
    assert_only_labels_and_features(dataset)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("title", "cells"), [("patient_id", "0011"), ("subject", "3344"), ("PatientID", "aabb"), ("site id", "5566")]
)
def test_a_repeated_id_gives_groups(tmp_path, kind, title, cells):
    dataset = read(tmp_path, kind, title, cells)
    assert [column.name for column in dataset.schemas[0].having("id")] == [title]
    assert dataset.train.groups.tolist() == list(cells)
    assert_only_labels_and_features(dataset)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("cells", "keys"), [("2345", {}), ("2233", {"group_column": "none"})])
def test_an_id_that_groups_nothing_is_still_no_feature(tmp_path, kind, cells, keys):
    dataset = read(tmp_path, kind, "patient_id", cells, **keys)
    assert (dataset.train.groups, dataset.schemas[0].having("id", "group")) == (None, [])
    assert_only_labels_and_features(dataset)


@pytest.mark.parametrize("keys", [{}, {"group_column": "id"}])
def test_the_names_of_rows_may_be_their_groups(tmp_path, keys):
    dataset = read(tmp_path, "features", "id", "ppqq", **keys)
    assert dataset.train.groups.tolist() == dataset.train.names == list("ppqq")


def test_titles_that_only_look_like_ids(tmp_path):
    assert read(tmp_path, "pictures", "patient", "0110").classes == ("cat", "dog", "patient")
    assert read(tmp_path, "features", "study", ["1.5", "1.5", "2", "3"], label_columns="2").columns == ("f1", "study")
    put(tmp_path / "t.csv", "file,subject\n0.png,cat\n1.png,cat\n2.png,dog")
    assert read_dataset(tmp_path).classes == ("cat", "dog")


@pytest.mark.parametrize("kind", ["features", "arff"])
def test_a_model_that_was_trained_on_such_columns_still_gets_them(tmp_path, kind):
    columns = ("f1", "patient_id", "is_valid")
    keys = {"classes": ("cat", "dog"), "columns": columns, "width": 3, "needs_labels": False}
    dataset = read(tmp_path, kind, "patient_id,is_valid", ["5,0", "5,1", "6,0", "6,1"], **keys)
    assert (dataset.columns, dataset.train.inputs.matrix[1].tolist()) == (columns, [1.5, 5, 1])


@pytest.mark.parametrize("kind", ["features", "arff"])
def test_words_of_a_vocabulary_stay_features(tmp_path, kind):
    words = ["test", "patient", "split", *map("".join, itertools.product("qwxyz", repeat=3))]
    counts = [",".join([first] + ["0"] * (len(words) - 3)) for first in ("0,0,0", "1,2,0", "0,0,1", "0,2,0")]
    assert read(tmp_path, kind, ",".join(words), counts, label_columns="2").columns == ("f1", *words)


def test_a_group_column_that_no_table_has(tmp_path):
    with pytest.raises(UserError, match=r"data\.group_column.*no column 'patent'.*patient_id"):
        dataset = read(tmp_path, "features", "patient_id", "2233", group_column="patent")
        assemble.check_groups(dataset, Options(group_column="patent"))
