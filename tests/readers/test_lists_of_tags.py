"""A list of tags means the same in Python as in a table, and keeps its meaning in a sidecar."""

import numpy as np
import pytest

import pclp_jax
from pclp_jax import pipeline
from pclp_jax.readers import Options, options_from, read_dataset
from tests import support
from tests.support import NAN, pclp, photo, write


def test_fit_and_a_table_agree(tmp_path, monkeypatch):
    lists = [["cat"], ["dog", "cat?"], ["none"], ["dog", "?"], ["cat", "dog"]]
    expected = [[1, 0, NAN], [NAN, 1, NAN], [0, 0, NAN], [NAN, 1, NAN], [1, 1, NAN]]
    text = "size,tags\n" + "".join(f"{n}.5,{';'.join(tags)}\n" for n, tags in enumerate(lists))
    dataset = read_dataset(write(tmp_path / "t.csv", text), options_from({"classes": "cat, dog, owl"}))
    np.testing.assert_array_equal(dataset.train.labels, expected)

    def stop(config, dataset, sources):
        raise StopIteration(dataset.train.labels)

    monkeypatch.setattr(pipeline, "train", stop)
    with pytest.raises(StopIteration) as stopped:
        pclp_jax.MultiLabelClassifier("ridge", classes=["cat", "dog", "owl"]).fit(dataset.train.inputs.matrix, lists)
    np.testing.assert_array_equal(stopped.value.value, expected)


def test_known_tags_in_a_sidecar_say_nothing_of_the_other_classes(capsys, tmp_path, tiny_weights):
    backbone = {"backbone": {"name": "tiny", "weights": str(tiny_weights), "image_size": 32}}
    lists = [["ship"], ["water"], ["ship", "water"], []] * 2
    estimator = pclp_jax.MultiLabelClassifier("ridge", settings=backbone).fit(list(map(photo, range(8))), lists)
    estimator.thresholds_ = 1
    estimator.save(tmp_path / "model")
    for name in "ab":
        support.picture(tmp_path / "new" / f"{name}.jpg")
    known = write(tmp_path / "known.csv", "file,tags\na.jpg,ship\nb.jpg,water\n")
    pclp(capsys, "predict", f"--model={tmp_path}/model", f"--input={tmp_path}/new", f"--labels={known}", "--xmp")
    dataset = read_dataset(tmp_path / "new", Options(labels="xmp"))
    assert dataset.classes == ("ship", "water")
    np.testing.assert_array_equal(dataset.train.labels, [[1, NAN], [NAN, 1]])
