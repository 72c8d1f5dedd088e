"""Keywords as labels: where they lie, their levels, and who gave them."""

import struct

import numpy as np
import pytest
from PIL import Image

from pclp_jax.errors import UserError
from pclp_jax.outputs import xmp
from pclp_jax.readers import Options, read_dataset
from tests.label_writers import packet

UTF8, LATIN2 = b"\x1b%G", b"\x1b-B"


def photo(path, iptc=(), character_set=b"", windows="", **lists):
    """A JPEG with these keywords in IPTC, in XPKeywords and in XMP."""
    exif = Image.Exif()
    if windows:
        exif[0x9C9E] = f"{windows}\0".encode("utf-16-le")
    Image.new("RGB", (8, 8)).save(path, exif=exif, xmp=packet(**lists) if lists else b"")
    records = [*([(1, 90, character_set)] if character_set else []), *((2, 25, keyword) for keyword in iptc)]
    block = b"".join(struct.pack(">BBBH", 0x1C, *tag, len(value)) + value for *tag, value in records)
    segment = b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(block)) + block + bytes(len(block) % 2)
    path.write_bytes(b"\xff\xd8\xff\xed" + struct.pack(">H", len(segment) + 2) + segment + path.read_bytes()[2:])
    return path


def with_sidecar(path, **lists):
    photo(path).with_name(f"{path.name}.xmp").write_bytes(packet(**lists))


def add_keywords(picture, tags, predicted=(), rules=None, classes=(), unanswered=()):
    """Writes tags, of which the `predicted` are guesses, and takes back nothing."""
    given = [tag for tag in tags if tag not in predicted]
    return xmp.write(picture, xmp.Update(given, predicted, rules=rules, classes=classes, unanswered=unanswered))


def labels(folder, classes=(), **options):
    """For each picture its present classes, and its unknown ones with a question mark; None if it is unlabelled."""
    dataset = read_dataset(folder, Options(**{"labels": "xmp", "named": dict.fromkeys(classes, ""), **options}))
    return [
        None
        if np.isnan(row).all()
        else {
            name if value == 1 else f"{name}?" for name, value in zip(dataset.classes, row, strict=True) if value != 0
        }
        for row in dataset.train.labels
    ]


def test_each_picture_has_its_own_keywords_wherever_they_lie(tmp_path):
    photo(tmp_path / "a.jpg", iptc=[b"cat", b"dog"])
    photo(tmp_path / "b.jpg", dc_subject=["cat"])
    photo(tmp_path / "c.jpg", windows="dog; 猫")
    photo(tmp_path / "d.jpg", iptc=[b"x" * 64, b"dog"], dc_subject=["x" * 70])
    photo(tmp_path / "e.jpg", iptc=[b"cat"])
    (tmp_path / "e.xmp").write_bytes(packet(dc_subject=["owl"]))
    photo(tmp_path / "f.jpg")
    assert labels(tmp_path, labels="") == [{"cat", "dog"}, {"cat"}, {"dog", "猫"}, {"dog", "x" * 70}, {"owl"}, None]


def test_iptc_gives_its_true_words_or_names_the_key(tmp_path):
    photo(tmp_path / "a.jpg", ["żółw".encode()], UTF8)
    photo(tmp_path / "b.jpg", ["żółw".encode("iso8859-2")], LATIN2)
    photo(tmp_path / "c.jpg", ["żółw".encode()])
    photo(tmp_path / "d.jpg", ["Vögel".encode("cp1252"), "Straße".encode("cp1252")])
    assert labels(tmp_path) == [{"żółw"}, {"żółw"}, {"żółw"}, {"Vögel", "Straße"}]
    photo(tmp_path / "d.jpg", ["собака".encode("cp1251")])
    with pytest.raises(UserError, match=r"data\.encoding"):
        labels(tmp_path)
    assert labels(tmp_path, encoding="cp1251")[3] == {"собака"}


@pytest.mark.parametrize(
    ("name", "divider"), [("digiKam_TagsList", "/"), ("lr_hierarchicalSubject", "|"), ("dc_subject", "|")]
)
def test_every_level_of_a_keyword_is_present(tmp_path, name, divider):
    for stem, path in {"a": "Animals/Dog/Poodle", "b": "Animals/Cat", "c": "Places/Sea"}.items():
        with_sidecar(tmp_path / f"{stem}.jpg", **{name: [path.replace("/", divider)]})
    assert labels(tmp_path) == [{"Poodle"}, {"Cat"}, {"Sea"}]
    assert labels(tmp_path, ["Dog", "Animals"]) == [{"Dog", "Animals"}, {"Animals"}, set()]
    with_sidecar(tmp_path / "d.jpg", dc_subject=["Dog", "AC/DC"], digiKam_TagsList=["Dog", "AC/DC"])
    assert labels(tmp_path) == [{"Dog", "Poodle"}, {"Cat"}, {"Sea"}, {"Dog", "AC/DC"}]


def test_a_path_in_a_flat_keyword_makes_its_parent_present(tmp_path):
    photo(tmp_path / "a.jpg", windows="Animals/Dog/Poodle")
    photo(tmp_path / "b.jpg", windows="Animals/Cat")
    assert labels(tmp_path, ["Dog", "Cat"]) == [{"Dog"}, {"Cat"}]


def test_one_word_below_two_parents_is_two_classes(tmp_path):
    with_sidecar(tmp_path / "a.jpg", dc_subject=["Orange"], lr_hierarchicalSubject=["Food|Fruit|Orange"])
    with_sidecar(tmp_path / "b.jpg", dc_subject=["Orange"], lr_hierarchicalSubject=["Colour|Orange"])
    with_sidecar(tmp_path / "c.jpg", digiKam_TagsList=["Fruit/Orange"])
    with_sidecar(tmp_path / "d.jpg", dc_subject=["Orange", "Sea"])
    expected = [{"Fruit/Orange"}, {"Colour/Orange"}, {"Fruit/Orange"}, {"Sea", "Fruit/Orange?", "Colour/Orange?"}]
    assert labels(tmp_path) == expected
    assert labels(tmp_path, ["Fruit|Orange", "Sea"]) == [
        {"Fruit|Orange"},
        set(),
        {"Fruit|Orange"},
        {"Sea", "Fruit|Orange?"},
    ]
    assert b"predicted" not in add_keywords(tmp_path / "a.jpg", ["Fruit/Orange"], ["Fruit/Orange"]).read_bytes()
    add_keywords(tmp_path / "b.jpg", ["Fruit/Orange"])
    assert labels(tmp_path)[:2] == [{"Fruit/Orange"}, {"Colour/Orange", "Fruit/Orange"}]


def test_darktables_notes_are_no_keywords_and_remove_none(tmp_path):
    notes, copies = (
        ["darktable|style|sunset", "darktable|format|jpg"],
        ["darktable", "style", "sunset", "format", "jpg"],
    )
    with_sidecar(tmp_path / "a.jpg", dc_subject=copies, lr_hierarchicalSubject=[*notes, "Scene|sunset"])
    with_sidecar(tmp_path / "b.jpg", dc_subject=copies, lr_hierarchicalSubject=[*notes, "sunset", "style"])
    with_sidecar(tmp_path / "c.jpg", dc_subject=["sunset"], lr_hierarchicalSubject=notes)
    with_sidecar(tmp_path / "d.jpg", dc_subject=[*copies, "sea"], lr_hierarchicalSubject=notes)
    with_sidecar(tmp_path / "e.jpg", dc_subject=copies, lr_hierarchicalSubject=notes)
    assert labels(tmp_path) == [{"sunset"}, {"sunset", "style"}, {"sunset"}, {"sea", "sunset?"}, None]


@pytest.mark.parametrize("setting", ["", "xmp"])
def test_writing_guesses_changes_no_label(tmp_path, setting):
    photo(tmp_path / "a.jpg", iptc=[b"cat"])
    photo(tmp_path / "b.jpg", windows="dog")
    photo(tmp_path / "c.jpg", lr_hierarchicalSubject=["dog|poodle"])
    photo(tmp_path / "d.jpg")
    for picture in sorted(tmp_path.glob("*.jpg")):
        add_keywords(picture, ["cat", "dog", "owl"], predicted=["cat", "dog", "owl"])
    assert labels(tmp_path, labels=setting) == [{"cat"}, {"dog"}, {"dog", "poodle"}, None]
    assert labels(tmp_path, labels=setting, guesses="confirmed")[3] == {"cat", "dog", "owl"}

    # A person's tag confirms one guess, leaves the others open, and hides nothing that the picture holds.
    for stem in "ad":
        add_keywords(tmp_path / f"{stem}.jpg", ["dog"])
    assert labels(tmp_path, labels=setting) == [{"cat", "dog"}, {"dog"}, {"dog", "poodle"}, {"dog", "cat?"}]


def test_guesses_stay_guesses_when_a_manager_copies_or_files_them(tmp_path):
    photo(tmp_path / "a.jpg", iptc=[b"dog"])
    (tmp_path / "a.jpg.xmp").write_bytes(packet(dc_subject=["dog"], pclp_predicted=["dog"]))
    with_sidecar(tmp_path / "b.jpg", dc_subject=["Pets", "dog"], digiKam_TagsList=["Pets/dog"], pclp_predicted=["dog"])
    with_sidecar(tmp_path / "c.jpg", dc_subject=["dog"], digiKam_TagsList=["auto/dog"])
    with pytest.raises(UserError, match=r"a model's guesses.*data\.guesses=confirmed"):
        labels(tmp_path)
    with_sidecar(tmp_path / "d.jpg", dc_subject=["dog", "BMW"], digiKam_TagsList=["auto/dog", "Auto/BMW"])
    with_sidecar(tmp_path / "e.jpg", dc_subject=["dog"], digiKam_TagsList=["auto/dog", "Pets/dog"])
    assert labels(tmp_path) == [None, None, None, {"BMW", "dog?"}, {"dog"}]
    add_keywords(tmp_path / "c.jpg", ["dog"])
    assert labels(tmp_path)[2] == {"dog"}


def test_a_class_that_nobody_answered_for_is_read_back_as_unknown(tmp_path):
    photo(tmp_path / "a.jpg", dc_subject=["dog", "owl"])
    add_keywords(photo(tmp_path / "b.jpg"), ["cat"], unanswered=["dog"])
    assert labels(tmp_path)[1] == {"cat", "dog?"}
    add_keywords(tmp_path / "b.jpg", ["cat"], classes=["cat", "dog"])
    assert labels(tmp_path)[1] == {"cat"}


def test_guesses_do_not_displace_the_names_of_folders(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        add_keywords(photo(tmp_path / name / f"{name}.jpg"), ["owl"], predicted=["owl"])
    assert labels(tmp_path, labels="") == [{"cat"}, {"dog"}]
