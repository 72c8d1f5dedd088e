"""Copies and groups stay on one side of every split, and our own splits are stratified."""

import io

import numpy as np
import pytest
import scipy.sparse
from PIL import Image

import pclp_jax
from pclp_jax import config, config_files
from pclp_jax.data import splits
from pclp_jax.data.copies import Fingerprints
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.pictures import PictureFiles, Pictures
from pclp_jax.data.table import Table
from pclp_jax.errors import UserError
from pclp_jax.numerics import linear
from tests.support import NAN, divide, photo, settings


def rows_of(x, labels=None, groups=None):
    inputs = x if isinstance(x, PictureFiles) else Table(x)
    count = len(inputs)
    labels = np.zeros((count, 1), np.float32) if labels is None else labels
    return Split(list(map(str, range(count))), inputs, labels, groups=groups)


def test_equal_feature_rows_are_copies_however_they_are_stored():
    x = np.array([[0, 1.5, NAN], [1.5, 0, NAN], [-0.0, 1.5, -NAN], [0, 0, 0], [0, 1.5, 0], [0, 0, 0]], np.float32)
    dense, sparse = Fingerprints.of(rows_of(x)), Fingerprints.of(rows_of(scipy.sparse.csr_array(x)))
    assert dense.groups().tolist() == sparse.groups().tolist() == [0, 1, 0, 2, 3, 2]
    assert (dense.find(sparse) >= 0).all()


def test_pictures_that_were_saved_again_or_resized_are_copies(tmp_path):
    paths = []
    for number in range(20):
        original = photo(number, (320, 240))
        versions = {
            "a.png": original,
            "b.jpg": original,
            "c.jpg": original.resize((128, 96)),
            "d.webp": original.resize((200, 200)),
        }
        for name, image in versions.items():
            paths.append(tmp_path / f"{number}{name}")
            image.save(paths[-1], quality=60)
    found = Fingerprints.of(rows_of(PictureFiles(list(map(str, paths))))).groups()
    assert found.tolist() == np.repeat(np.arange(20), 4).tolist()


def test_roboflows_versions_of_a_picture_belong_together_and_a_broken_picture_with_nothing(tmp_path):
    names = ["a_jpg.rf.0f3a.jpg", "b_jpg.rf.77c1.jpg", "a_jpg.rf.9be2.jpg", "x.jpg", "y.jpg"]
    for number, name in enumerate(names[:3]):
        photo(number).save(tmp_path / name)
    found = Fingerprints.of(rows_of(PictureFiles([str(tmp_path / name) for name in names]))).groups()
    assert found.tolist() == [0, 1, 0, 2, 3]


def test_a_picture_that_is_replaced_is_read_again(tmp_path):
    rows = rows_of(PictureFiles([str(tmp_path / "a.png"), str(tmp_path / "b.png")]))
    for second, expected in ((0, [0, 0]), (1, [0, 1])):
        photo(0).save(tmp_path / "a.png"), photo(second).save(tmp_path / "b.png")
        assert Fingerprints.of(rows).groups().tolist() == expected


def test_real_copies_are_found_among_pictures_of_one_kind(shared_data):
    paths = sorted((shared_data / "ucm" / "images").iterdir())[::7]
    copies = []
    for path in paths[:30]:
        Image.open(path).resize((160, 160)).save(copy := io.BytesIO(), "JPEG", quality=70)
        copies.append(copy.getvalue())
    known = Fingerprints.of(rows_of(PictureFiles(list(map(str, paths)))))
    assert known.groups().max() + 1 == len(paths)
    new = Split([""] * 30, Pictures.coerce(copies), np.zeros((30, 1)))
    assert known.find(Fingerprints.of(new)).tolist() == list(range(30))


@pytest.mark.parametrize("seed", range(5))
def test_our_own_splits_are_stratified_and_keep_copies_and_groups_whole(seed):
    rng = np.random.default_rng(seed)
    x = np.repeat(rng.normal(size=(100, 3)), 2, axis=0).astype(np.float32)
    labels = np.zeros((200, 2), np.float32)
    labels[:, 0], labels[:200:40, 1] = np.repeat(rng.random(100) < 0.5, 2), 1
    groups = (np.arange(200) // 4).astype(str)
    groups[100:] = ""
    labels[3] = NAN
    chosen = settings(seed=seed, data={"test_fraction": 0.2, "val_fraction": 0.25})
    divided = divide(Dataset(("a", "b"), rows_of(x, labels, groups)), chosen)
    parts = [np.array(part.names, int) for part in (divided.train, divided.val, divided.test)]
    sets = [set(np.where(rows < 100, rows // 4, rows // 2)) for rows in parts]
    assert sum(map(len, sets)) == len(set.union(*sets))
    assert [labels[rows, 1][~np.isnan(labels[rows, 1])].sum() for rows in parts] == [3, 1, 1]
    assert all(abs(len(rows) - 40) <= 4 for rows in parts[1:])


def test_a_few_large_groups_still_give_a_test_set():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(50, 2)), np.ones((50, 1)), np.repeat(["a", "b"], [26, 24]))
    rest, held = splits.hold_out(rows, 0.2, seed=1)
    assert (set(rest.groups), set(held.groups)) == ({"a"}, {"b"})
    with pytest.raises(UserError, match="of one group"):
        splits.hold_out(rest, 0.2, seed=1)


def test_validation_rows_that_repeat_training_rows_are_not_used():
    x, labels = np.arange(12, dtype=np.float32).reshape(6, 2), np.ones((6, 1), np.float32)
    rows = rows_of(x, labels)
    dataset = Dataset(("a",), rows.take(np.arange(4)), val=rows.take(np.arange(3, 6)))
    assert divide(dataset, settings()).val.names == ["4", "5"]


@pytest.mark.parametrize("name", ["voc", "voc_cpu", "coco", "demo"])
def test_a_shipped_share_hides_no_label_of_a_users_own_data(name):
    def labeled(names, classes, **changes):
        rows = Split(names, Table(np.zeros((40, 1), np.float32)), np.ones((40, classes), np.float32))
        chosen = config.updated(config_files.load(name), {"data.path": "somewhere", **changes})
        return divide(Dataset(tuple(map(str, range(classes))), rows), chosen).train.labeled.sum()

    own, share = [f"IMG_{n}.jpg" for n in range(40)], config_files.load(name).data.labeled_fraction
    assert labeled(own, 20) == 40
    assert labeled(own, 20, **{"data.labeled_fraction": share}) == 40 * share
    assert labeled([f"2008_{n:06}.jpg" for n in range(40)], 20) == 40 * share


def test_labeled_k_fold_gives_each_fold_a_rare_positive():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        labels = (rng.random((120, 4)) < (0, 0, 0.3, 0.5)).astype(float)
        labels[60:] = NAN
        labels[rng.permutation(60)[:5], 0], labels[rng.permutation(60)[:10], 1] = 1, 1
        for _, test in pclp_jax.LabeledKFold(5, seed).split(rng.normal(size=(120, 3)), labels):
            assert np.nansum(labels[test, 0]) == 1 and np.nansum(labels[test, 1]) >= 1
            assert (test < 60).sum() == (test >= 60).sum() == 12


def test_labeled_k_fold_honours_groups_and_copies():
    rng = np.random.default_rng(0)
    x, labels = np.repeat(rng.normal(size=(60, 3)), 2, axis=0), rng.random((120, 2)) < 0.4
    patients = [f"p{row // 6}" for row in range(120)]
    for groups, size in ((patients, 6), (None, 2)):
        folds = list(pclp_jax.LabeledKFold(4).split(x, labels, groups))
        assert sorted(np.concatenate([test for _, test in folds])) == list(range(120))
        assert all(len(test) >= 24 and set(train // size).isdisjoint(test // size) for train, test in folds)
    assert len(list(pclp_jax.LabeledKFold(4).split(np.zeros(120), labels))) == 4
    with pytest.raises(UserError, match="make 3 sets"):
        list(pclp_jax.LabeledKFold(4).split(x, labels, np.arange(120) // 40))


def test_ridge_leaves_whole_groups_out():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(40, 6)).astype(np.float32), (rng.random((40, 2)) < 0.4).astype(np.float32)
    groups = rng.permutation(np.repeat([3, 7, 8, 20, 21, 22, 30], [1, 1, 3, 3, 4, 12, 16]))
    fit = linear.ridge(x, labels, np.zeros(6, np.float32), np.array([2.0]), groups)
    base = (labels.sum(axis=0) + 0.25) / 40.5
    for group in np.unique(groups):
        rest = groups != group
        kernel = np.linalg.solve(x[rest].T @ x[rest] + 2 * np.eye(6), x[rest].T @ (labels[rest] - base))
        np.testing.assert_allclose(fit.held_out[~rest], x[~rest] @ kernel + base, atol=1e-4)
