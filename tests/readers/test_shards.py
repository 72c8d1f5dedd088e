"""Hugging Face's Parquet: shards that hold the pictures, and a metadata file beside them."""

import concurrent.futures
import io
import json
import pickle

import numpy as np
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.export_support import said
from tests.label_writers import draw, put
from tests.support import pclp, read_csv

PETS = {"names": ["dog", "cat"], "_type": "ClassLabel"}


def png(seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 255, (8, 8, 3), np.uint8)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def shard(path, stems, features=None, stored=None, **columns):
    images = stored or [{"bytes": png(ord(stem)), "path": f"{stem}.png"} for stem in stems]
    about = {"info": {"features": {"image": {"_type": "Image"}, **(features or {})}}}
    table = pyarrow.table({"image": images, **columns}).replace_schema_metadata({"huggingface": json.dumps(about)})
    parquet.write_table(table, put(path, b""), row_group_size=2)
    return path


@pytest.mark.parametrize("feature", [{"feature": PETS, "_type": "Sequence"}, [PETS]])
def test_shards_give_labels_splits_and_pictures(tmp_path, feature):
    features = {"labels": feature}
    first = shard(tmp_path / "data/train-00000-of-00002.parquet", "abc", features, labels=[[0, 1], [], None])
    shard(tmp_path / "data/train-00001-of-00002.parquet", "de", features, labels=[[1], [-1]])
    shard(tmp_path / "data/validation-00000-of-00001.parquet", "f", features, labels=[[0]])
    shard(tmp_path / "data/test-00000-of-00001.parquet", "g", features, labels=[[1]])
    assert said(tmp_path) == "a: cat dog | b: | d: cat"
    assert said(first) == "a: cat dog | b:"
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("dog", "cat")
    assert (dataset.val.labels.tolist(), dataset.test.labels.tolist()) == ([[1, 0]], [[0, 1]])

    stored = pickle.dumps(dataset.train.take(np.array([4, 2, 0, 3])).inputs)
    assert png(ord("a")) not in stored
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(stored).read, range(4))) == [png(ord(stem)) for stem in "ecad"]


@pytest.mark.parametrize(
    ("features", "columns"),
    [
        ({"label": PETS}, {"label": [1, 0, -1]}),
        ({"objects": {"feature": {"category": PETS}}}, {"objects": [{"category": [1, 1]}, {"category": [0]}, None]}),
        (dict.fromkeys(("cat", "dog"), PETS | {"names": ["no", "yes"]}), {"cat": [1, 0, -1], "dog": [0, 1, None]}),
        ({}, {"tags": [["cat"], ["dog"], None]}),
        ({}, {"cat": [True, False, None], "dog": [False, True, None]}),
    ],
)
def test_the_ways_to_keep_labels(tmp_path, features, columns):
    assert said(shard(tmp_path / "set.parquet", "abc", features, **columns)) == "a: cat | b: dog"


def test_rows_with_no_path_are_named_by_their_file(tmp_path):
    for split in ("train", "test"):
        shard(tmp_path / f"{split}.parquet", "", {"label": PETS}, [{"bytes": png(1), "path": None}] * 2, label=[0, 1])
    dataset = read_dataset(tmp_path)
    assert (dataset.train.names, dataset.test.names) == (["train/0", "train/1"], ["test/0", "test/1"])


def test_a_table_labels_the_pictures_of_shards_and_a_column_groups_them(tmp_path):
    path = shard(tmp_path / "set.parquet", "ab", {"label": PETS}, label=[0, 1], patient=[7, 9])
    assert said(path, labels=str(put(tmp_path / "t.csv", "file,tags\nb.png,owl\n"))) == "b: owl"
    assert read_dataset(path, Options(group_column="patient")).train.groups.tolist() == ["7", "9"]


def test_faulty_shards_are_named(tmp_path):
    first = shard(tmp_path / "train-0.parquet", "a", {"label": PETS}, label=[2])
    with pytest.raises(UserError, match="2 in label is not a class from 0 to 1"):
        read_dataset(tmp_path)
    shard(tmp_path / "train-1.parquet", "b", {"label": PETS | {"names": ["cat", "dog"]}}, label=[0])
    with pytest.raises(UserError, match="name different classes"):
        read_dataset(tmp_path)
    first.write_bytes(first.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"train-0\.parquet is not a whole Parquet file"):
        read_dataset(tmp_path)


def test_metadata_beside_pictures_and_a_table_of_features(tmp_path):
    for split, stem in {"train": "a", "test": "b"}.items():
        draw(tmp_path / "set" / split, stem)
        table = pyarrow.table({"file_name": [f"{stem}.png"], "labels": [["cat", "dog"]]})
        parquet.write_table(table, tmp_path / "set" / split / "metadata.parquet")
    assert said(tmp_path / "set") == "train/a: cat dog"
    parquet.write_table(pyarrow.table({"size": [0.5, 1.5], "tags": [["cat"], ["dog"]]}), tmp_path / "t.parquet")
    assert read_dataset(tmp_path / "t.parquet").train.inputs.matrix.tolist() == [[0.5], [1.5]]


def test_a_broken_picture_in_a_shard_is_named(tmp_path):
    stored = [{"bytes": png(1), "path": "a.png"}, {"bytes": b"words", "path": "b.png"}]
    path = shard(tmp_path / "set.parquet", "", {"label": PETS}, stored, label=[1, 0])
    with pytest.raises(UserError, match=r"b\.png: it is not a picture"):
        said(path)
    assert said(path, skip_bad=True) == "a: cat"


def test_a_run_predict_and_evaluate_on_shards(tmp_path, tiny_weights, capsys):
    data, run = tmp_path / "data", tmp_path / "run"
    for split, stems in {"train": "abcdefghijkl", "test": "wxyz"}.items():
        shard(data / f"{split}-00000-of-00001.parquet", stems, {"label": PETS}, label=[0, 1] * (len(stems) // 2))
    backbone = [
        "--config.backbone.name=tiny",
        f"--config.backbone.weights={tiny_weights}",
        "--config.backbone.image_size=32",
    ]
    trained = pclp(capsys, "train", "--config=fast", f"--config.data.path={data}", f"--workdir={run}", *backbone)
    assert (trained["data"]["labeled"], trained["data"]["test"]) == (12, 4)
    test = data / "test-00000-of-00001.parquet"
    pclp(capsys, "predict", f"--model={run}", f"--input={test}", f"--output={tmp_path / 'out.csv'}")
    assert [row["file"] for row in read_csv(tmp_path / "out.csv")] == ["w.png", "x.png", "y.png", "z.png"]
    assert pclp(capsys, "evaluate", f"--model={run}", f"--input={data}")["rows"] == 4
