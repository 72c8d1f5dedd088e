"""The XMP sidecars that `predict --xmp` and the labelling page write, and what photo managers find in them."""

import errno
import json
import os
import subprocess
import types
import xml.etree.ElementTree as ET
from pathlib import Path

import numpy as np
import pytest
from lxml import etree
from PIL import Image

from pclp_jax import _files
from pclp_jax.outputs import predictions, xmp
from pclp_jax.readers.rules import read_rules
from tests.label_writers import packet
from tests.readers.test_keywords import add_keywords, labels, photo, with_sidecar
from tests.support import flags, pclp, picture, write

SIDECAR = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="two&#xA;lines"/>
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:d="http://www.digikam.org/ns/1.0/">
<dc:subject><rdf:Bag><rdf:li>Dog</rdf:li><rdf:li>Anna</rdf:li></rdf:Bag></dc:subject>
<d:TagsList><rdf:Seq><rdf:li>People/Anna</rdf:li></rdf:Seq></d:TagsList>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>"""
ODD = 'é <&"> tag'


def listed(path, name):
    return [item.text for item in ET.parse(path).iterfind(f".//{{*}}{name}/*/{{*}}li")]


def test_keywords_join_a_sidecar_and_all_else_stays(tmp_path):
    sidecar = write(tmp_path / "a.xmp", SIDECAR)
    assert add_keywords(tmp_path / "a.jpg", ["dog", ODD], predicted=["dog", ODD]) == sidecar
    assert listed(sidecar, "subject") == ["Dog", "Anna", ODD]
    assert (listed(sidecar, "TagsList"), listed(sidecar, "predicted")) == (["People/Anna", "Dog", ODD], [ODD])
    assert {"4", "two\nlines"} <= set(ET.parse(sidecar).find(".//{*}Description").attrib.values())
    assert add_keywords(tmp_path / "a.jpg", ["dog", ODD], predicted=[ODD]) is None


def test_a_new_sidecar_does_not_hide_the_pictures_own_keywords(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=SIDECAR.encode())
    sidecar = add_keywords(tmp_path / "a.jpg", ["cat", "dog"], predicted=["cat", "dog"])
    assert (listed(sidecar, "subject"), listed(sidecar, "predicted")) == (["Dog", "Anna", "cat"], ["cat"])


def test_a_predicted_keyword_that_a_person_removed_stays_away_until_it_is_given(tmp_path):
    sidecar = add_keywords(tmp_path / "a.jpg", ["cat", "dog"], predicted=["cat"])
    set_lists(sidecar, dc_subject=["dog"])
    add_keywords(tmp_path / "a.jpg", ["cat"], predicted=["cat"])
    assert (sidecar.name, listed(sidecar, "subject")) == ("a.jpg.xmp", ["dog"])
    add_keywords(tmp_path / "a.jpg", ["cat"])
    assert (listed(sidecar, "subject"), listed(sidecar, "predicted")) == (["dog", "cat"], [])


def test_a_predicted_keyword_breaks_no_rule_beside_those_of_the_sidecar(tmp_path):
    classes = ["Day", "night", "stars", "ship", "water"]
    rules = read_rules("Day excludes night; stars implies night; ship implies water", classes)
    sidecar = add_keywords(tmp_path / "a.jpg", ["day", "water"], predicted=["water"])
    set_lists(sidecar, dc_subject=["day"])
    assert add_keywords(tmp_path / "a.jpg", classes[1:], classes[1:], rules, classes) is None
    fresh = add_keywords(tmp_path / "b.jpg", classes[1:], classes[1:], rules, classes)
    assert (listed(sidecar, "subject"), listed(fresh, "subject")) == (["day"], classes[1:])


@pytest.mark.needs("exiftool")
def test_exiftool_reads_the_keywords(tmp_path):
    write(tmp_path / "old.xmp", SIDECAR)
    sidecars = [add_keywords(tmp_path / name, ["dog", ODD], predicted=[ODD]) for name in ("old.jpg", "new.jpg")]
    old, new = json.loads(subprocess.run(["exiftool", "-j", *sidecars], capture_output=True, check=True).stdout)
    assert (old["Subject"], old["Rating"], new["Subject"]) == (["Dog", "Anna", ODD], 4, ["dog", ODD])
    assert "Warning" not in old | new


def test_predict_writes_sidecars_and_no_picture(tiny_weights, tmp_path, capsys):
    photos = [picture(tmp_path / f"photos/{i}.png", (200 * (i % 2) + i, 3 * i, 0)) for i in range(12)]
    write(tmp_path / "tags.csv", "file,tags\n" + "".join(f"{i}.png,{'red' if i % 2 else 'dark'}\n" for i in range(8)))
    backbone = {"name": "tiny", "weights": tiny_weights, "image_size": 40}
    arguments = ["--config=fast", *flags({"method": "ridge", "data.path": photos[0].parent, "backbone": backbone})]
    pclp(capsys, *arguments, f"--config.data.labels={tmp_path}/tags.csv", f"--workdir={tmp_path}/run")
    longer = write(tmp_path / "longer.csv", (tmp_path / "tags.csv").read_text() + "8.png,dark\n")
    assert (
        pclp(capsys, *arguments, f"--config.data.labels={longer}", f"--workdir={tmp_path}/run")["data"]["labeled"] == 9
    )

    broken, before = write(tmp_path / "photos/0.png.xmp", "<half"), [path.read_bytes() for path in photos]
    done = pclp(capsys, "predict", f"--model={tmp_path}/run", f"--input={photos[0].parent}", "--xmp")
    assert (done["sidecars"], done["sidecars_skipped"], broken.read_text()) == (11, ["0.png"], "<half")
    assert [listed(tmp_path / f"photos/{i}.png.xmp", "subject") for i in (10, 11)] == [["dark"], ["red"]]
    assert [path.read_bytes() for path in photos] == before

    set_lists(sidecar := tmp_path / "photos/11.png.xmp", dc_subject=[], lr_hierarchicalSubject=[])
    for flag, written in (("--xmp", []), ("--xmp-rewrite", ["red"])):
        done = pclp(capsys, "predict", f"--model={tmp_path}/run", f"--input={photos[0].parent}", flag)
        assert (done["sidecars"], listed(sidecar, "subject")) == (len(written), written)
    confirmed = ["--xmp", "--labels=xmp", "--config.data.guesses=confirmed"]
    broken.unlink()
    pclp(capsys, "predict", f"--model={tmp_path}/run", f"--input={photos[0].parent}", *confirmed)
    assert (listed(sidecar, "predicted"), listed(sidecar, "added")) == ([], ["red"])


def three_lists(path):
    return [listed(path, name) for name in ("subject", "hierarchicalSubject", "TagsList")]


def set_lists(sidecar, **lists):
    """Replaces some lists as a photo manager does, and keeps the keys that it does not know."""
    tree = etree.parse(sidecar)
    for name, entries in lists.items():
        for holder in tree.findall(f".//{{*}}{name.partition('_')[2]}"):
            holder.getparent().remove(holder)
        if entries:
            tree.find(".//{*}Description").append(etree.fromstring(packet(**{name: entries}))[0][0][0])
    tree.write(sidecar)


def predict(path, tags, classes=("cat", "dog", "owl"), known=None, rewrite=False):
    """Writes one picture's sidecar as `pclp predict` does, for a model of these classes. Gives the summary."""
    model = types.SimpleNamespace(classes=classes, prior=types.SimpleNamespace(rules=None))
    given = np.array([(known or {}).get(name, np.nan) for name in classes])
    tagged = np.isin(classes, tags)
    example = predictions.example(classes, path.name, np.where(np.isnan(given), 0.5, given), tagged, given, given)
    writer = xmp.SidecarWriter(model, rewrite)
    assert writer.add(path, example) is example
    return writer.summary()


def sidecar_of(path):
    return Path(f"{path}.xmp")


def immich_tags(path):
    """The first of the lists that Immich's manual names, where a sidecar's keys replace the picture's."""
    done = subprocess.run(["exiftool", "-j", "-struct", path, sidecar_of(path)], capture_output=True, check=True)
    own, beside = json.loads(done.stdout)
    merged = own | beside
    assert "Warning" not in beside
    return next(merged[name] for name in ("TagsList", "HierarchicalSubject", "Keywords") if name in merged)


RATING = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4"/></rdf:RDF></x:xmpmeta>"""
COMPLETE = [
    ["sea", "Anna", "AC/DC", "dog"],
    ["sea", "People|Anna", "Music|AC/DC", "dog"],
    ["sea", "People/Anna", "Music/AC/DC", "dog"],
]


def with_own_keywords(path):
    hierarchy = ["People|Anna", "Music|AC/DC", "darktable|format|jpg"]
    return photo(path, iptc=[b"sea"], dc_subject=["People", "Anna"], lr_hierarchicalSubject=hierarchy)


@pytest.mark.parametrize("before", [None, RATING])
def test_all_three_lists_start_with_the_pictures_own_keywords(tmp_path, before):
    path = with_own_keywords(tmp_path / "a.jpg")
    if before:
        write(sidecar_of(path), before)
    assert [predict(path, ["dog"])["sidecars"] for _ in range(2)] == [1, 0]
    assert three_lists(sidecar_of(path)) == COMPLETE
    assert ('Rating="4"' in sidecar_of(path).read_text()) == bool(before)
    assert labels(tmp_path) == [{"sea", "Anna", "AC/DC"}]


@pytest.mark.needs("exiv2")
def test_exiv2_reads_all_three_lists(tmp_path):
    predict(path := with_own_keywords(tmp_path / "a.jpg"), ["dog"])
    done = subprocess.run(["exiv2", "-PXkyv", sidecar_of(path)], capture_output=True, check=True, text=True)
    found = {key: rest for key, *rest in (line.split(maxsplit=2) for line in done.stdout.splitlines())}
    keys = {"Xmp.dc.subject": "XmpBag", "Xmp.lr.hierarchicalSubject": "XmpBag", "Xmp.digiKam.TagsList": "XmpSeq"}
    assert [found[key] for key in keys] == [
        [kind, ", ".join(entries)] for kind, entries in zip(keys.values(), COMPLETE, strict=True)
    ]
    assert not done.stderr


@pytest.mark.needs("exiftool")
def test_immich_finds_the_guesses_and_loses_nothing_that_it_showed(tmp_path):
    predict(path := with_own_keywords(tmp_path / "a.jpg"), ["dog"])
    assert immich_tags(path) == COMPLETE[2]
    other = photo(tmp_path / "b.jpg", iptc=[b"sea", b"Anna"])
    sidecar_of(other).write_bytes(packet(dc_subject=["owl"]))
    before = immich_tags(other), labels(tmp_path)
    predict(other, ["dog"])
    assert (before[0], immich_tags(other)) == (["sea", "Anna"], ["owl", "sea", "Anna", "dog"])
    assert labels(tmp_path) == before[1]


def test_broken_xmp_in_a_picture_does_not_hide_its_iptc_keywords(tmp_path):
    path = photo(tmp_path / "a.jpg", iptc=[b"sea"], dc_subject=["x"])
    path.write_bytes(path.read_bytes().replace(b"</rdf:Bag>", b"</rdf:Bug>"))
    predict(path, ["dog"])
    assert three_lists(sidecar_of(path)) == [["sea", "dog"]] * 3


@pytest.mark.parametrize(
    ("name", "entries", "as_a_manager_writes"),
    [
        ("AC/DC", ["AC/DC", "AC/DC", "AC/DC"], ["DC"]),
        ("in / out", ["in / out", "in / out", "in / out"], ["in", "out"]),
        ("Fruit|Orange", ["Orange", "Fruit|Orange", "Fruit/Orange"], ["Fruit", "Orange"]),
    ],
)
def test_a_class_with_a_divider_in_its_name_stays_a_guess(tmp_path, name, entries, as_a_manager_writes):
    path = photo(tmp_path / "a.jpg", iptc=[b"sea"])
    assert [predict(path, [name], [name])["sidecars"] for _ in range(2)] == [1, 0]
    assert three_lists(sidecar_of(path)) == [["sea", entry] for entry in entries]
    assert labels(tmp_path) == [{"sea"}]
    barred = name.replace(" ", "").replace("/", "|")
    set_lists(sidecar_of(path), dc_subject=["sea", *as_a_manager_writes], lr_hierarchicalSubject=["sea", barred])
    assert labels(tmp_path) == [{"sea"}]
    predict(path, [], [name])
    assert three_lists(sidecar_of(path)) == [["sea"]] * 3


def test_a_label_is_written_beside_a_guess_that_ends_with_it(tmp_path):
    predict(path := photo(tmp_path / "a.jpg"), ["Fruit|Orange"], ["Fruit|Orange"])
    predict(path, ["Orange"], ["Orange"], known={"Orange": 1})
    assert labels(tmp_path) == [{"Orange"}]


def test_a_persons_keyword_outlasts_a_guess_that_ends_with_it(tmp_path):
    path = photo(tmp_path / "a.jpg", iptc=[b"Orange"])
    predict(path, ["Fruit|Orange"], ["Fruit|Orange"])
    assert labels(tmp_path) == [{"Orange"}]
    predict(path, [], ["Fruit|Orange"])
    assert three_lists(sidecar_of(path)) == [["Orange"]] * 3


@pytest.mark.parametrize("name", ["dc_subject", "lr_hierarchicalSubject", "digiKam_TagsList"])
def test_a_guess_is_no_label_in_any_one_list(tmp_path, name):
    predict(path := photo(tmp_path / "a.jpg", iptc=[b"sea"]), ["dog"])
    others = {"dc_subject", "lr_hierarchicalSubject", "digiKam_TagsList"} - {name}
    set_lists(sidecar_of(path), **{other: ["sea"] for other in others})
    assert labels(tmp_path) == labels(tmp_path, guesses="confirmed") == [{"sea"}]


@pytest.mark.parametrize("owner", ["IMG_1.CR2", "IMG_1.dng", "IMG_1.HEIC"])
def test_the_sidecar_of_a_raw_or_heic_file_is_not_the_jpegs(tmp_path, owner):
    path, theirs = photo(tmp_path / "IMG_1.JPG", iptc=[b"sea"]), packet(dc_subject=["raw"])
    (tmp_path / "IMG_1.xmp").write_bytes(theirs)
    assert labels(tmp_path) == [{"raw"}]
    write(tmp_path / owner, "")
    assert labels(tmp_path, exclude=owner) == [{"sea"}]
    predict(path, ["dog"])
    assert ((tmp_path / "IMG_1.xmp").read_bytes(), listed(sidecar_of(path), "subject")) == (theirs, ["sea", "dog"])
    if owner.endswith("HEIC"):
        predict(tmp_path / owner, ["cat"])
        assert listed(tmp_path / "IMG_1.xmp", "subject") == ["raw", "cat"]


def test_pictures_that_share_a_sidecar_each_get_a_copy(tmp_path):
    shared = write(tmp_path / "a.xmp", SIDECAR)
    for name in ("a.jpg", "a.png"):
        picture(tmp_path / name)
    for name, tag in (("a.jpg", "cat"), ("a.png", "owl")):
        predict(tmp_path / name, [tag])
        assert listed(sidecar_of(tmp_path / name), "subject") == ["Dog", "Anna", tag]
    predict(picture(tmp_path / "a.jpg.png"), ["owl"])
    assert (shared.read_text(), listed(tmp_path / "a.jpg.png.xmp", "subject")) == (SIDECAR, ["owl"])


def test_a_model_takes_back_only_guesses_of_its_own_classes(tmp_path):
    path = photo(tmp_path / "a.jpg", iptc=[b"cat"])
    predict(path, ["cat", "dog"])
    predict(path, ["beach"], ["beach", "city"])
    assert three_lists(sidecar_of(path)) == [["cat", "dog", "beach"]] * 3
    predict(path, ["owl"])
    assert three_lists(sidecar_of(path)) == [["cat", "beach", "owl"]] * 3
    predict(path, ["dog"])
    assert three_lists(sidecar_of(path)) == [["cat", "beach", "dog"]] * 3
    assert [predict(path, ["hound"], ["cat", "hound"], rewrite=True)["sidecars"] for _ in range(2)] == [1, 0]
    assert (three_lists(sidecar_of(path)), labels(tmp_path)) == ([["cat", "hound"]] * 3, [{"cat"}])


def test_a_no_takes_back_what_we_wrote_and_nothing_of_a_persons(tmp_path):
    path = photo(tmp_path / "a.jpg", iptc=[b"cat"])
    predict(path, ["cat", "dog", "owl"], known={"cat": 1, "dog": 1})
    predict(path, [])
    assert three_lists(sidecar_of(path)) == [["cat", "dog"]] * 3
    predict(path, [], known={"cat": 0, "dog": 0, "owl": 0})
    assert three_lists(sidecar_of(path)) == [["cat"]] * 3


def test_a_guess_that_a_person_filed_is_not_taken_back(tmp_path):
    predict(path := photo(tmp_path / "a.jpg"), ["dog"])
    set_lists(sidecar_of(path), lr_hierarchicalSubject=["Pets|dog"], digiKam_TagsList=["Pets/dog"])
    predict(path, [])
    assert three_lists(sidecar_of(path)) == [["dog"], ["Pets|dog"], ["Pets/dog"]]


def test_a_guess_goes_once_a_rule_forbids_it_beside_a_persons_keyword(tmp_path):
    classes = ["day", "night"]
    update = xmp.Update(
        guessed=["night"], judged=classes, rules=read_rules("day excludes night", classes), classes=classes
    )
    sidecar = xmp.write(tmp_path / "a.jpg", update)
    set_lists(sidecar, digiKam_TagsList=["night", "day"])
    xmp.write(tmp_path / "a.jpg", update)
    assert three_lists(sidecar) == [["day"]] * 3


def test_a_guess_that_a_manager_restores_is_no_label_and_is_not_taken_twice(tmp_path):
    path = photo(tmp_path / "a.jpg", iptc=[b"sea"])
    photo(tmp_path / "b.jpg", iptc=[b"dog"])
    predict(path, ["dog"])
    predict(path, [])
    set_lists(sidecar_of(path), dc_subject=["sea", "dog"], lr_hierarchicalSubject=["sea", "dog"])
    assert predict(path, [], rewrite=True)["sidecars"] == 0
    assert labels(tmp_path)[0] == {"sea", "dog?"}
    predict(path, ["dog"], known={"dog": 1})
    assert labels(tmp_path)[0] == {"sea", "dog"}


@pytest.mark.parametrize("edited", [["dc_subject", "lr_hierarchicalSubject"], ["digiKam_TagsList"]])
def test_a_removed_guess_stays_away_until_a_rewrite(tmp_path, edited):
    """darktable edits the first two lists, and Immich the third."""
    predict(path := photo(tmp_path / "a.jpg"), ["dog"])
    set_lists(sidecar_of(path), **{name: [] for name in edited})
    assert predict(path, ["dog"])["sidecars"] == 0
    predict(path, [])
    predict(path, ["dog"])
    assert three_lists(sidecar_of(path)) == [[], [], []]
    predict(path, ["dog"], rewrite=True)
    assert three_lists(sidecar_of(path)) == [["dog"]] * 3


def test_what_a_person_adds_in_one_list_reaches_the_others_and_what_they_remove_is_no_label(tmp_path):
    predict(path := photo(tmp_path / "a.jpg", iptc=[b"sea", b"cat"]), ["dog"])
    photo(tmp_path / "b.jpg", iptc=[b"cat"])
    set_lists(sidecar_of(path), digiKam_TagsList=["sea", "dog", "People/Anna"])
    predict(path, ["cat", "dog"])
    assert listed(sidecar_of(path), "hierarchicalSubject") == ["sea", "cat", "dog", "People|Anna"]
    assert listed(sidecar_of(path), "TagsList") == ["sea", "dog", "People/Anna"]
    assert labels(tmp_path)[0] == {"sea", "Anna", "cat?"}


def test_a_sidecar_of_an_earlier_release_gains_the_missing_lists(tmp_path):
    guesses = ["dog", "Fruit|Orange", "owl"]  # A person has removed the last.
    with_sidecar(path := tmp_path / "a.jpg", dc_subject=["Fruit", *guesses[:2]], pclp_predicted=guesses)
    assert labels(tmp_path) == [{"Fruit"}]
    assert [predict(path, guesses, guesses)["sidecars"] for _ in range(2)] == [1, 0]
    assert three_lists(sidecar_of(path))[1:] == [["Fruit", "dog", "Fruit|Orange"], ["Fruit", "dog", "Fruit/Orange"]]
    assert labels(tmp_path) == [{"Fruit"}]
    predict(path, [], guesses)
    assert three_lists(sidecar_of(path)) == [["Fruit"]] * 3


def test_a_long_name_gets_its_sidecar_or_is_named(tmp_path, caplog):
    fits, too_long = (photo(tmp_path / f"{'x' * (length - 4)}.jpg", iptc=[b"sea"]) for length in (245, 255))
    assert predict(fits, ["dog"]) == {"sidecars": 1, "sidecars_failed": 0, "sidecars_skipped": []}
    assert predict(too_long, ["dog"]) == {"sidecars": 0, "sidecars_failed": 1, "sidecars_skipped": [too_long.name]}
    assert f"{too_long.name} gets no keywords" in caplog.text and os.strerror(errno.ENAMETOOLONG) in caplog.text
    assert (len(list(tmp_path.iterdir())), labels(tmp_path)) == (3, [{"sea"}, {"sea"}])


def test_on_a_read_only_mount_every_failure_is_counted_and_few_are_kept(tmp_path, monkeypatch, caplog):
    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    model = types.SimpleNamespace(classes=["dog"], prior=types.SimpleNamespace(rules=None))
    writer, names = xmp.SidecarWriter(model), [f"{number}.jpg" for number in range(120)]
    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", refuse)
        patched.setattr(Path, "unlink", refuse)
        for name in names:
            writer.add(tmp_path / name, predictions.example(["dog"], name, np.array([0.9]), np.array([1])))
    assert writer.summary() == {"sidecars": 0, "sidecars_failed": 120, "sidecars_skipped": names[:100]}
    assert "119.jpg gets no keywords: Its sidecar cannot be written (Read-only file system)." in caplog.text


def test_no_folder_is_listed(tmp_path, monkeypatch):
    path, sidecar = photo(tmp_path / "a.jpg"), write(tmp_path / "a.xmp", RATING)
    with monkeypatch.context() as patched:
        patched.delattr(os, "scandir")
        patched.delattr(os, "listdir")
        predict(path, ["dog"])
    assert listed(sidecar, "TagsList") == ["dog"]


@pytest.mark.parametrize("name", ["x" * 251 + ".csv", "猫" * 83 + ".csv", "[a].csv"], ids=["long", "bytes", "pattern"])
def test_any_name_is_written_atomically_and_its_leftovers_are_found(tmp_path, name):
    path = tmp_path / "ab" / name
    with _files.atomic(path) as outer, _files.atomic(outer) as inner:
        inner.write_text("whole")
    assert (inner.suffix, path.read_text()) == (".csv", "whole")
    outer.write_text("half")
    _files.remove_leftovers(path)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("seed", range(8))
def test_any_run_of_models_leaves_the_labels_as_they_were(tmp_path, seed):
    rng, classes = np.random.default_rng(seed), ["sea", "Anna", "dog", "AC/DC", "Fruit|Orange", "Orange", "a/b|c"]
    path = with_own_keywords(tmp_path / "a.jpg")
    for _ in range(6):
        asked = [name for name in classes if rng.random() < 0.7]
        tags, rewrite = [name for name in asked if rng.random() < 0.5], rng.random() < 0.3
        predict(path, tags, asked, rewrite=rewrite)
        assert predict(path, tags, asked, rewrite=rewrite) == {
            "sidecars": 0,
            "sidecars_failed": 0,
            "sidecars_skipped": [],
        }
        assert labels(tmp_path) == [{"sea", "Anna", "AC/DC"}]
    predict(path, ["dog"], rewrite=True)
    assert three_lists(sidecar_of(path)) == COMPLETE
