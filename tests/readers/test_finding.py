"""Which files of a folder are its pictures, and what is said of the others."""

import errno
import logging
import os

import pytest
from PIL import Image

from pclp_jax.errors import UserError
from pclp_jax.readers import Options, names, read_dataset


def touch(folder, *files):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_bins_snapshots_and_thumbnails_are_left_out_and_counted(tmp_path, caplog):
    kept = ["Mine.photoslibrary/originals/0/a.jpg", "cat/b.jpg", "recycle/c.jpg", "trash/d.jpg"]
    unwanted = ["#recycle/cat", "#snapshot/GMT-1/cat", "cat/@eaDir/b.jpg.d", "$Recycle.Bin/S-1", ".Trash-1000/files"]
    unwanted += ["@Recycle", "Mine.photoslibrary/resources/derivatives/0", "Lightroom Previews.lrdata/A"]
    touch(tmp_path, *kept, *(f"{folder}/x.jpg" for folder in unwanted))
    with caplog.at_level(logging.INFO, "pclp_jax"):
        assert names.find_pictures(tmp_path) == kept
    assert "Left out 8 picture(s) in bins" in caplog.text
    assert names.find_pictures(tmp_path / "Mine.photoslibrary") == ["originals/0/a.jpg"]
    assert names.find_pictures(tmp_path / "#recycle") == ["cat/x.jpg"]


def test_a_link_upwards_adds_nothing_and_a_real_folder_keeps_its_name(tmp_path):
    touch(tmp_path, "photos/summer/a.jpg", "private/b.jpg", "disk/shoot/c.jpg", "disk/other/d.jpg")
    links = {"photos/up": "..", "photos/summer/top": "../..", "photos/latest": "summer", "disk/shoot/up": ".."}
    for link, target in (links | {"photos/away": "../disk/shoot", "photos/here": "."}).items():
        (tmp_path / link).symlink_to(target)
    assert names.find_pictures(tmp_path / "photos") == ["away/c.jpg", "summer/a.jpg"]
    assert names.find_pictures(tmp_path / "photos", "summer") == ["away/c.jpg"]
    assert names.find_pictures(tmp_path / "photos", "latest, away") == ["summer/a.jpg"]


@pytest.mark.parametrize(
    ("exclude", "left"),
    [
        ("old", "bde"),
        ("OLD/, *_mask.png", "de"),
        ("./new/old", "abde"),
        ("new/**", "ade"),
        ("**/old/*.jpg", "bde"),
        ("[draft]", "abce"),
        ("cat, dog", "abcd"),
        ("{top}/new", "ade"),
    ],
)
def test_exclude_takes_names_paths_and_patterns(tmp_path, exclude, left):
    files = {"a": "old/a.jpg", "b": "new/b_mask.png", "c": "new/old/c.jpg", "d": "[draft]/d.jpg", "e": "cat, dog/e.jpg"}
    touch(tmp_path, *files.values())
    assert names.find_pictures(tmp_path, exclude.format(top=tmp_path)) == sorted(files[key] for key in left)


def test_raw_files_and_closed_folders_are_counted_with_the_reason(tmp_path, monkeypatch, caplog):
    touch(tmp_path, "a.jpg", "raw/b.CR3", "raw/c.nef", "closed/d.jpg")
    scandir = os.scandir

    def refusing(path):
        if os.fspath(path).endswith("closed"):
            raise PermissionError(errno.EACCES, "Permission denied", os.fspath(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert names.find_pictures(tmp_path) == ["a.jpg"]
    assert "Left out 2 (raw/b.CR3, raw/c.nef): a camera's raw files" in caplog.text
    assert "Left out 1 (closed/): the folder cannot be listed (Permission denied)" in caplog.text
    with pytest.raises(UserError, match=r"no pictures.*raw files"):
        names.find_pictures(tmp_path / "raw")


def drawn(folder, *files):
    for shade, name in enumerate(files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 30 * shade).save(folder / name)


def test_a_row_that_names_a_picture_which_is_left_out_labels_no_other(tmp_path):
    drawn(tmp_path, "a.png", "b.png", "old/a.png", "old/c.png", "#recycle/b.png")
    rows = ["old/a.png,dog", "c.png,dog", "#recycle/b.png,cat", "a.png,cat", "b.png,dog"]
    (tmp_path / "tags.csv").write_text("\n".join(["file,tags", *rows]))
    dataset = read_dataset(tmp_path, Options(exclude="old"))
    assert (dataset.classes, dataset.train.names) == (("cat", "dog"), ["a.png", "b.png"])
    assert dataset.train.labels.tolist() == [[1, 0], [0, 1]]
    (tmp_path / "tags.csv").write_text(
        "\n".join(["file,tags", *["old/a.png,cat", "c.png,dog"] * 200, *rows, "gone.png,cat"])
    )
    with pytest.raises(UserError, match=r"(?s)1 problem.*no picture gone\.png"):
        read_dataset(tmp_path, Options(exclude="old"))


def test_a_row_that_names_a_folder_labels_each_picture_in_it(tmp_path):
    drawn(tmp_path, "p7/s51/a.png", "p7/s51/b.png", "p7/s52/c.png", "p8/s53/d.png")
    (tmp_path / "studies.csv").write_text("subject_id,study_id,Edema,Fracture\n7,51,1,0\n7,52,0,1\n8,53,1,1\n")
    dataset = read_dataset(tmp_path)
    assert dataset.classes == ("Edema", "Fracture")
    assert dataset.train.labels.tolist() == [[1, 0], [1, 0], [0, 1], [1, 1]]
