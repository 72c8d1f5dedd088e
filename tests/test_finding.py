"""Which files of a folder are its pictures, and what is said of the others."""

import errno
import logging
import os

import pytest

from pclp_jax.data.readers import names
from pclp_jax.errors import UserError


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
