"""Data that reads well and would spoil a result; odd but valid files; and the limits."""

import bz2
import gzip
import io
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from PIL import Image, ImageFile

from pclp_jax import pipeline
from pclp_jax.data import decoding, limits, memory, misspellings, splits, table_checks
from pclp_jax.data.dataset import Dataset, Split
from pclp_jax.data.settings import DataSettings
from pclp_jax.data.table import Table, dense
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, broken, read_dataset
from tests.label_writers import draw, ods, put, xlsx
from tests.support import settings

NAN = np.nan


def table(features, labels):
    labels = np.array(labels, np.float32)
    return Dataset(tuple("abcd"[: labels.shape[1]]), Split(list(map(str, range(len(labels)))), Table(features), labels))


def divided(dataset, **data):
    return splits.divide(dataset, DataSettings(**data), seed=1)


def test_only_positives_are_refused_unless_some_entries_are_unknown():
    with pytest.raises(UserError, match="Every row has every class"):
        pipeline.check_trainable(settings(), table(np.eye(3), np.ones((3, 2))))
    dataset = table(np.eye(3), [[1, NAN], [NAN, 1], [NAN, NAN]])
    pipeline.check_trainable(settings(), dataset)
    mended = divided(dataset, unknown_as_absent=True)
    pipeline.check_trainable(settings(), mended)
    np.testing.assert_array_equal(mended.train.labels, [[1, 0], [0, 1], [NAN, NAN]])


def test_no_labels_at_all_suit_only_a_method_that_needs_none():
    dataset = divided(table(np.eye(2), np.eye(2)), labeled_fraction=0)
    assert np.isnan(dataset.train.labels).all()
    pipeline.check_trainable(settings(method="tagger"), dataset)
    with pytest.raises(UserError, match="0 labelled training rows"):
        pipeline.check_trainable(settings(), dataset)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_wild_cell_is_named_and_a_long_tail_is_not(form, caplog):
    features = np.random.default_rng(0).lognormal(size=(300, 4)).astype(np.float32)
    table_checks.warn_of_outliers(table(form(features), np.eye(300, 2)))
    assert not caplog.text
    features[41, 2] = 99999
    table_checks.warn_of_outliers(table(form(features), np.eye(300, 2)))
    assert "99999 in row 41, feature 3." in caplog.text


def test_near_duplicate_classes():
    counts = {"mountain": 1, "mountains": 20, "ice-cream": 5, "Ice cream": 5, "bicycle": 30, "bicylce": 1}
    counts |= {"cat": 30, "car": 1, "dog": 9, "cat dog": 1, "horse": 20, "house": 20, "Class1": 30, "Class2": 1}
    assert misspellings.near_duplicates(list(counts), list(counts.values())) == [
        "mountain (1) and mountains (20)",
        "ice-cream (5) and Ice cream (5)",
        "bicycle (30) and bicylce (1)",
        "cat dog (1) and its parts",
    ]


def test_a_jpeg_that_is_cut_short_is_read_with_a_warning(tmp_path, caplog):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(data := io.BytesIO(), "JPEG")
    whole = data.getvalue()
    for name, content in {"a": whole[:-2], "b": whole[: len(whole) // 2], "c": whole + b"a video \xff\xda"}.items():
        put(tmp_path / f"{name}.jpg", content)
    assert len(read_dataset(tmp_path, Options(needs_labels=False)).train) == 3
    assert [f"{name}.jpg is cut short" in caplog.text for name in "abc"] == [True, True, False]
    np.testing.assert_array_equal(decoding.decode(whole[:-2]), Image.open(data))


def test_pillows_settings_are_neither_changed_nor_in_the_way(monkeypatch):
    assert (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES) == (2**30 // 4 // 3, False)  # Its defaults.
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    Image.new("RGB", (30, 20)).save(data := io.BytesIO(), "JPEG")
    assert decoding.decode(data.getvalue()).size == (30, 20)


def test_pictures_are_checked_again_only_when_one_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(broken, "_WORTH_REMEMBERING", 2)
    draw(tmp_path / "photos", "ab")
    options = Options(needs_labels=False)
    read_dataset(tmp_path / "photos", options)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "decode", pytest.fail)
        read_dataset(tmp_path / "photos", options)
    put(tmp_path / "photos/b.png", "no picture")
    with pytest.raises(UserError, match=r"b\.png: it is not a picture"):
        read_dataset(tmp_path / "photos", options)


@pytest.mark.parametrize(
    ("text", "model", "expected"),
    [
        ("1 4 2\n0 1:5 2:6\n", {}, [0, 5, 6, 0]),
        ("1 2 2\n0 1:5 2:6\n", {}, [5, 6]),
        ("0 1:5 3:6\n", {"width": 4, "index_base": "0"}, [0, 5, 0, 6]),
        ("0 0:4 1:5 3:6\n", {"width": 3, "index_base": "0"}, [4, 5, 0]),
        ("0 0:4 1:5 2:6\n", {"width": 3, "index_base": "zero_last"}, [5, 6, 4]),
        ("0 0:4 1:5 3:6\n", {"width": 3, "index_base": "zero_last"}, [5, 0, 4]),
        ("0 1:5 3:6\n", {"width": 3, "index_base": "zero_last"}, [5, 0, 6]),
    ],
)
def test_libsvm_features_keep_their_places(tmp_path, text, model, expected):
    path = put(tmp_path / "t.svm.bz2", bz2.compress(text.encode()))
    assert dense(read_dataset(path, Options(**model)).train.inputs.matrix).tolist() == [expected]


def test_arff_with_weights_and_comments(tmp_path, caplog):
    head = "@relation 'r: -C 1' % Pets\n@attribute cat {0,1} % it's a {label}\n@attribute 'fat %' real\n@data % rows\n"
    dataset = read_dataset(put(tmp_path / "t.arff", head + "1,2.5,{3} % heavy\n{1 4}, {0.5}\n{0 1}\n"))
    assert (dataset.columns, dense(dataset.train.inputs.matrix).tolist()) == (("fat %",), [[2.5], [4], [0]])
    assert dataset.train.labels.tolist() == [[1], [0], [1]]
    assert "weights" in caplog.text


def test_a_far_row_in_a_workbook_is_refused(tmp_path):
    path = tmp_path / "t.xlsx"
    with zipfile.ZipFile(io.BytesIO(xlsx([["x", "label_a"], [0.5, 1]]))) as book, zipfile.ZipFile(path, "w") as far:
        for name in book.namelist():
            far.writestr(name, book.read(name).replace(b"</sheetData>", b'<row r="2000000000"/></sheetData>'))
    with pytest.raises(UserError, match="1,048,577 or more rows"):
        read_dataset(path)


def write_repeated_cells(path):
    cell = b'<table:table-cell table:number-columns-repeated="90" office:value-type="float" office:value="1"/>'
    row = b'<table:table-row table:number-rows-repeated="1000000">%b</table:table-row></table:table>' % cell
    with zipfile.ZipFile(io.BytesIO(ods([["x"]]))) as book, zipfile.ZipFile(path, "w") as repeated:
        for name in book.namelist():
            repeated.writestr(name, book.read(name).replace(b"</table:table>", row))


def write_hollow_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("X", (2, 10**9), float)


def write_hollow_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("X.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**4)})


OVERSIZED = {
    "repeated.ods": (write_repeated_cells, "cells in a sheet"),
    "hollow.mat": (write_hollow_hdf5, "1,000,000,000 rows"),
    "hollow.npz": (write_hollow_npz, "10,000,000,000 entries"),
    "labels.mat": (
        lambda path: scipy.io.savemat(path, {"X": scipy.sparse.eye(10**5, 2), "Y": scipy.sparse.eye(10**5, 19000)}),
        "label entries",
    ),
    "long.csv.gz": (lambda path: put(path, gzip.compress(b"1\n" * (limits.ROWS + 2000), 1)), "lines"),
    "wide.svm": (lambda path: put(path, "0 2000000000:1\n"), "features"),
    "header.svm": (lambda path: put(path, "1 2000000000 1\n0 1:1\n"), "features"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_past_the_limits_a_file_is_refused_before_it_takes_memory(tmp_path, name):
    write, message = OVERSIZED[name]
    write(tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=f"{message}.*the limit is"):
            read_dataset(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 2e8
    finally:
        tracemalloc.stop()


def test_a_job_that_will_not_fit_is_told_so(monkeypatch):
    rows = Split(range(10**6), Table(scipy.sparse.csr_array((10**6, 10))), np.broadcast_to(np.float32(0), (10**6, 100)))
    dataset = Dataset(tuple(map(str, range(100))), rows)
    assert 0 < memory.available() < 2**50
    monkeypatch.setattr(memory, "available", lambda: 10**9)
    with pytest.raises(UserError, match=r"1,000,000 rows with 100 classes needs at least 1\.6 GB.*1\.0 GB"):
        pipeline.open_sources(settings(), dataset)
    monkeypatch.setattr(memory, "available", lambda: 2 * 10**9)
    pipeline.open_sources(settings(), dataset)
