"""A folder of pictures with a table, as people really save it."""

import io
import unicodedata

import numpy as np
import openpyxl
import pytest
from PIL import Image

from pclp_jax.data import decoding, limits
from pclp_jax.errors import UserError
from pclp_jax.readers import Options, read_dataset
from tests.support import NAN, picture, write

CLEAN = "file,café,dog\na.jpg,1,0\nsub/b.png,0,1\n007.jpg,1,1\n"
EXPECTED = {"a.jpg": [1, 0], "sub/b.png": [0, 1], "007.jpg": [1, 1], "d.jpg": [NAN, NAN]}


@pytest.fixture
def folder(tmp_path):
    for name in EXPECTED:
        picture(tmp_path / "photos" / name)
    write(tmp_path / "photos" / "._a.jpg", "a resource fork")
    return tmp_path / "photos"


def read(folder, text, encoding="utf-8", **options):
    table = write(folder.parent / "labels.csv", text, encoding)
    return read_dataset(folder, Options(labels=str(table), **options))


def rows(dataset):
    return dict(zip(dataset.train.names, dataset.train.labels.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((CLEAN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *((CLEAN.replace(",", separator), "utf-8") for separator in (";", "\t", "|", " , ")),
        *((CLEAN.replace("\n", ending), "utf-8") for ending in ("\r\n", "\r", ",,\n,,\n\n")),
        ("sep=;\n" + CLEAN.replace(",", ";").replace("1", "1,0"), "utf-8"),
        ("My holiday\nExported,2024\n\n" + CLEAN + "Total,2,2\n", "utf-8"),
        (CLEAN.replace("1", "Yes").replace(",0", ",NO"), "utf-8"),
        (CLEAN.replace("1", "x").replace(",0", ","), "utf-8"),
        (CLEAN.replace("a.jpg", "A.JPG").replace("sub/", r"C:\Users\me\photos\sub" + "\\"), "utf-8"),
        (CLEAN.replace(".jpg", "").replace("sub/b.png", "b").replace("007", "7"), "utf-8"),
        (CLEAN + "a.jpg,1,0\n", "utf-8"),
        (CLEAN.replace(",1", ",1.000E+00").replace(",0", ",０"), "utf-8"),
        (",café,picture,dog,notes\n0,1,a.jpg,0,blurred\n1,0,sub/b.png,1,\n2,1,007.jpg,1,\n", "utf-8"),
        ('file,tags\na.jpg,café\nsub/b.png,dog\n007.jpg,"Dog, café"\n', "utf-8"),
        ("file,tags\na.jpg,café\nsub/b.png,dog\n007.jpg,dog,café\n", "utf-8"),
        ("file,tags\na.jpg,café\nsub/b.png,dog\n007.jpg,dog café\n", "utf-8"),
        ("a.jpg,café\nsub/b.png,dog\n007.jpg,dog;" + unicodedata.normalize("NFD", "café"), "utf-8"),
    ],
)
def test_saved_forms_equal_the_clean_file(folder, text, encoding):
    dataset = read(folder, text, encoding)
    assert dataset.classes == ("café", "dog")
    np.testing.assert_equal(rows(dataset), EXPECTED)


def test_a_workbook(folder, tmp_path):
    book = openpyxl.Workbook()
    for row in (["Tags"], [], ["file", "café", "dog"], ["a.jpg", True, False], ["sub/b.png", 0, 1.0], [7, 1, 1]):
        book.active.append(row)
    book.save(tmp_path / "tags.xlsx")
    np.testing.assert_equal(rows(read_dataset(folder, Options(labels=str(tmp_path / "tags.xlsx")))), EXPECTED)


@pytest.mark.parametrize(
    "text", ["file,cat,dog\na.jpg,0,0\nb,1,?\n007,,\n", "file,tags\na.jpg,none\nb,cat;dog?\n007,\n"]
)
def test_no_tags_an_unknown_entry_and_an_unlabelled_picture_differ(folder, text):
    expected = {"a.jpg": [0, 0], "sub/b.png": [1, NAN], "007.jpg": [NAN, NAN], "d.jpg": [NAN, NAN]}
    np.testing.assert_equal(rows(read(folder, text)), expected)


def test_ambiguous_blanks_are_announced_and_can_be_settled(folder, caplog):
    tags, marks = "file,tags\na.jpg,cat\nb,traffic light\n007,\n", "file,cat,dog\na.jpg,1,\nb,0,1\n"
    with pytest.raises(UserError, match=r"data\.empty_rows"):
        read(folder, tags)
    assert read(folder, tags, empty_rows="negative").classes == ("cat", "traffic light")
    assert rows(read(folder, tags, empty_rows="negative"))["007.jpg"] == [0, 0]
    np.testing.assert_equal(rows(read(folder, marks))["a.jpg"], [1, NAN])
    assert "data.blank_cells" in caplog.text
    assert np.isnan(rows(read(folder, tags, empty_rows="unlabeled"))["007.jpg"]).all()
    assert rows(read(folder, marks, blank_cells="negative"))["a.jpg"] == [1, 0]


def test_the_split_column(folder):
    dataset = read(folder, "file,tags,split\na.jpg,cat,Test\nb,dog,val\n007,cat,\n")
    assert (dataset.train.names, dataset.val.names, dataset.test.names) == (
        ["007.jpg", "d.jpg"],
        ["sub/b.png"],
        ["a.jpg"],
    )


def test_all_problems_are_named_at_once_and_can_be_skipped(folder, caplog):
    (folder / "d.jpg").write_bytes((folder / "d.jpg").read_bytes()[:300])
    picture(folder / "other" / "b.png")
    text = CLEAN + "gone.jpg,1,0\na.jpg,0,0\nb.png,1,0\n"
    with pytest.raises(
        UserError, match=r"(?s)4 problem.*line 5.*gone\.jpg.*lines 2 and 6.*could be any.*d\.jpg.*skip_bad"
    ):
        read(folder, text)
    assert list(rows(read(folder, text, skip_bad=True))) == ["007.jpg", "other/b.png", "sub/b.png"]
    assert "Skipped 4" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0,1", "0,maybe"), "line 3, dog: 'maybe'"),
        (CLEAN.replace("café", "Dog"), "more than once"),
        (CLEAN.partition("\n")[2], "no header"),
        ("file,tags\nx.jpg,cat\n", "names none of the pictures"),
        ("file,tags,split\na.jpg,cat,later\n", "line 2: the split 'later'"),
        ("file,cat\na.jpg,0\nb,-1\n007,1\n", "both 0 and -1"),
    ],
)
def test_mistakes_are_explained(folder, text, message):
    with pytest.raises(UserError, match=message):
        read(folder, text)


def encoded(image, kind, **options):
    image.save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def test_every_kind_of_picture_decodes_to_what_a_viewer_shows():
    grey = np.repeat(np.array([[40, 200]], np.uint8), 16, axis=1).repeat(16, axis=0)
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    kinds = [
        encoded(image, "PNG"),
        encoded(image.convert("RGB").convert("CMYK"), "JPEG", quality=95),
        encoded(image.convert("P"), "GIF"),
        encoded(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"),
        encoded(Image.fromarray(np.dstack([0 * grey, 255 - grey])), "PNG"),  # Black, partly transparent.
        encoded(image.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95),
    ]
    for data in kinds:
        np.testing.assert_allclose(np.asarray(decoding.decode(data), int), np.dstack([grey] * 3), atol=2)


def test_limits_are_enforced(folder, monkeypatch):
    monkeypatch.setattr(limits, "PIXELS", 100)
    with pytest.raises(UserError, match="120 pixels, and the limit is 100"):
        read(folder, CLEAN)
    monkeypatch.setattr(limits, "CLASSES", 1)
    with pytest.raises(UserError, match="2 classes"):
        read(folder, CLEAN)


@pytest.mark.parametrize(
    ("cell", "separator", "message"),
    [
        *[(cell, "vector", "the column 'value' would be ignored") for cell in ("1 0", "1 0 0", "['1'")],
        ("['cat'", "auto", "line 3: .* cannot be read, since it is a list that is not closed"),
    ],
)
def test_a_bad_cell_of_tags_beside_a_column_of_values_is_named(folder, cell, separator, message):
    text = f"file,tag,value\na.jpg,0 1 1,1\nd.jpg,{cell},0\n"
    with pytest.raises(UserError, match=message):
        read(folder, text, label_columns="tag", value_column="value", tag_separator=separator)


def test_a_vector_that_is_not_closed_is_named(folder):
    with pytest.raises(UserError, match=r"line 3: .* cannot be read, since it is a list that is not closed"):
        read(folder, "file,tags\na.jpg,0 1 1\nd.jpg,['1'\n", tag_separator="vector")


def test_a_column_of_vectors_with_no_marks_is_refused(folder):
    with pytest.raises(UserError, match="no vector of marks in any row"):
        read(folder, "file,tags\na.jpg,\nd.jpg,\n", tag_separator="vector")
