"""Parquet, as a table of labels and as a table of features."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pclp_jax.data import limits
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.label_writers import draw, put

NAN = np.nan
NAMES = {"names": ["cat", "hot dog"], "_type": "ClassLabel"}
LABELS = [[1, 1], [0, 1], [0, 0], [NAN, NAN]]
FORMS = {
    "lists": ({"tags": [["cat", "hot dog"], ["hot dog"], [], None]}, None),
    "text": ({"tags": ["cat, hot dog", "hot dog", "none", None]}, None),
    "bools": ({"cat": [True, False, False, None], "hot dog": [True, True, False, None]}, None),
    "floats": ({"cat": [1.0, 0.0, 0.0, NAN], "hot dog": [1.0, 1.0, 0.0, NAN]}, None),
    "a sequence of class labels": ({"labels": [[0, 1], [1], [], None]}, {"feature": NAMES, "_type": "Sequence"}),
    "a list of class labels": ({"labels": [[0, 1], [1], [], None]}, [NAMES]),
}


def write(path, columns, feature=None):
    table = pa.table(columns)
    if feature:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": {"labels": feature}}})})
    pq.write_table(table, path, row_group_size=3)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_labels_of_pictures(tmp_path, form):
    draw(tmp_path / "photos", "abcd")
    columns, feature = FORMS[form]
    path = write(tmp_path / "t.parquet", {"file": [f"{stem}.png" for stem in "abcd"], **columns}, feature)
    dataset = read_dataset(tmp_path / "photos", Options(labels=str(path)))
    assert dataset.classes == ("cat", "hot dog")
    np.testing.assert_array_equal(dataset.train.labels, LABELS)


@pytest.mark.parametrize("form", FORMS)
def test_features_with_an_embedding(tmp_path, form):
    vectors = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    columns, feature = FORMS[form]
    features = {"__index_level_0__": [7, 8, 9, 10], "age": [30, None, 50, 60], "embedding": list(vectors)}
    dataset = read_dataset(write(tmp_path / "t.parquet", features | columns, feature))
    assert (dataset.classes, dataset.columns) == (("cat", "hot dog"), ("age", "embedding_0", "embedding_1"))
    np.testing.assert_array_equal(dataset.train.inputs.matrix, np.column_stack([[30, NAN, 50, 60], vectors]))
    np.testing.assert_array_equal(dataset.train.labels, LABELS)


def test_one_class_label_a_row_with_a_split_and_groups(tmp_path):
    columns = {"0": [0.5, 1.5, 2.5, 3.5], "user_id": [4, 4, 5, 6], "is_test": [False, False, False, True]}
    dataset = read_dataset(write(tmp_path / "t.parquet", columns | {"labels": [0, 1, -1, 1]}, NAMES))
    assert (dataset.classes, dataset.columns, dataset.test.names) == (("cat", "hot dog"), ("0",), ["3"])
    np.testing.assert_array_equal(dataset.train.labels, [[1, 0], [0, 1], [NAN, NAN]])
    assert dataset.train.groups.tolist() == ["4", "4", "5"]


def test_of_a_stored_picture_only_the_path_is_read(tmp_path):
    draw(tmp_path / "photos", "ab")
    images = [{"bytes": b"\xff\xd8", "path": f"{stem}.png"} for stem in "ba"]
    path = write(tmp_path / "t.parquet", {"image": images, "tags": [["cat"], ["dog"]]})
    assert read_dataset(tmp_path / "photos", Options(labels=str(path))).train.labels.tolist() == [[0, 1], [1, 0]]


def test_faults_are_named(tmp_path, monkeypatch):
    path = write(tmp_path / "t.parquet", {"x": [[0.5, 1.5], [2.5]], "tags": ["cat", "dog"]})
    with pytest.raises(UserError, match="row 2: a list has 1 numbers"):
        read_dataset(path)
    with pytest.raises(UserError, match=r"cut\.parquet is .* Parquet file"):
        read_dataset(put(tmp_path / "cut.parquet", path.read_bytes()[:-20]))
    monkeypatch.setattr(limits, "CELLS", 4)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", pytest.fail)
    with pytest.raises(UserError, match="5 values, and the limit is 4"):
        read_dataset(path)
