"""The labelling page's file of answers: nothing in it is lost, and it says what the person said."""

import contextlib
import shutil
import sqlite3
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pclp_jax.answers import reader
from pclp_jax.errors import UserError
from pclp_jax.labelling import features
from tests import labelling_support as page
from tests import support

NAN = np.nan
FORMAT_1 = Path(__file__).parents[1] / "stored" / "answers_format1.sqlite"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Eight pictures. No feature is computed, as if the backbone were still loading."""
    monkeypatch.setattr(features.FeatureFiller, "_run", lambda self: None)
    page.write_pictures(tmp_path / "photos", 8)
    return tmp_path / "photos"


def test_format_1_opens(tmp_path):
    """It holds a table's copy, a rename, a merge, a removal, an unsure answer, a skip and an undo."""
    tags, names, labels, _ = reader.read_answers(Path(shutil.copy(FORMAT_1, tmp_path)))
    assert (tags, names) == (("pet", "Straße"), ["00.png", "01.png", "02.png", "sub/é.png"])
    np.testing.assert_array_equal(labels, [[1, NAN], [0, 1], [1, NAN], [0, 0]])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("PRAGMA user_version = 4", "Upgrade"),
        ("PRAGMA application_id = 0", "not written by"),
        (None, "cannot be opened"),
    ],
)
def test_another_file_is_refused_and_left_alone(folder, spoil, cause):
    path = Path(shutil.copy(FORMAT_1, folder.parent / "answers.sqlite"))
    if spoil:
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute(spoil)
    else:
        path.write_bytes(path.read_bytes()[:9000])
    before = path.read_bytes()
    with pytest.raises(UserError, match=cause), page.client(folder, {}):
        pass
    assert path.read_bytes() == before


def test_answers_follow_pictures_that_are_moved_swapped_edited_or_removed(folder):
    with page.client(folder, {"data.classes": "a, b, c"}) as client:
        for number in range(6):
            client.answer(f"0{number}.png", a=number & 1, b=number >> 1 & 1, c=number >> 2)
        before = client.labels()
    (folder / "sub").mkdir()
    for old, new in (("00", "sub/moved"), ("01", "spare"), ("02", "01"), ("spare", "02")):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    Image.open(folder / "03.png").resize((24, 24)).save(folder / "03.png")
    support.picture(folder / "04.png", (9, 99, 9))
    (folder / "05.png").rename(folder.parent / "away.png")
    support.picture(folder / "000-new.png")
    renamed = {"sub/moved.png": "00.png", "02.png": "01.png", "01.png": "02.png", "03.png": "03.png"}
    assert set(reader.read_answers(folder.parent / "answers.sqlite", folder)[1]) == set(renamed)
    with page.client(folder, {}) as client:
        assert client.labels() == {new: before[old] for new, old in renamed.items()}
        assert client.get("state")["gone"] == 2
    (folder.parent / "away.png").rename(folder / "back.png")
    with page.client(folder, {}) as client:
        assert client.labels()["back.png"] == before["05.png"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_unicode_keeps_its_answer(folder):
    (folder / "00.png").rename(folder / "caf\udce9.png")
    with page.client(folder, {"data.classes": "a"}) as client:
        client.answer("caf\udce9.png", a=1)
        assert client.get("browse", source="given")["total"] == 1
    assert reader.read_answers(folder.parent / "answers.sqlite")[1] == ["caf\udce9.png"]


def test_answers_lie_over_the_users_table_which_is_never_written(folder):
    text = "file,cat,dog,split\n00.png,1,0,train\n01.png,0,1,train\n02.png,1,1,test\nlost.png,1,1,train\n"
    table = support.write(folder.parent / "tags.csv", text)
    with page.client(folder, {"data.labels": str(table)}) as client:
        client.answer("00.png", cat=None, dog=1)
        client.post(f"tags/{client.tag('cat')}", name="kitten")
        client.add("bird")
        assert client.labels() == {"00.png": {"dog": 1}, "01.png": {"kitten": 0, "dog": 1}}
        assert (client.get("state")["pictures"], client.get("state")["set_aside"]) == (7, 1)
    assert table.read_text() == text
    support.write(table, text.replace("01.png,0,1", "01.png,1,0"))
    for changes in ({"data.labels": str(table)}, {}):
        with page.client(folder, changes) as client:
            assert client.project.editor.snapshot.names == ("kitten", "dog", "bird")
            assert client.labels() == {"00.png": {"dog": 1}, "01.png": {"kitten": 1, "dog": 0}}


@pytest.mark.parametrize(("rule", "merged"), [("either", [1, 1, 0, None, None, 1]), ("same", [1, 1, 0, 0, 0, 1])])
def test_a_merge_is_yes_where_either_is_and_can_be_undone(folder, rule, merged):
    with page.client(folder, {"data.classes": "cat, pet"}) as client:
        for number, (cat, pet) in enumerate([(1, 0), (0, 1), (0, 0), (0, None), (None, 0), (1, None)]):
            client.answer(f"0{number}.png", cat=cat, pet=pet)
        before = client.labels()
        action = client.post(f"tags/{client.tag('cat')}/merge", into=client.tag("pet"), rule=rule)["action"]
    with page.client(folder, {"data.classes": "cat, pet"}) as client:
        assert client.labels() == {f"0{n}.png": {"pet": value} for n, value in enumerate(merged) if value is not None}
        client.post("undo", action=action)
        assert client.labels() == before


def test_bad_tag_names_change_nothing(folder):
    with page.client(folder, {"data.classes": "cat, dog"}) as client:
        for name, cause in ((" CAT ", "already"), (" ", "needs a name"), ("a;b", "separates"), ("None", "meaning")):
            assert cause in client.post("tags", 400, tags=[{"name": "fine"}, {"name": name}])["error"]
            assert cause in client.post(f"tags/{client.tag('dog')}", 400, name=name)["error"]
        action = client.post(f"tags/{client.tag('dog')}/remove")["action"]
        client.add("Dog")
        assert "already" in client.post("undo", 400, action=action)["error"]
        assert client.project.editor.snapshot.names == ("cat", "Dog")


def test_a_stale_tab_overwrites_nothing_and_undo_spares_later_answers(folder):
    with page.client(folder, {"data.classes": "a, b"}) as client:
        first = client.answer("00.png", a=1, b=1)["action"]
        stale = {"picture": client.key("00.png"), "tag": client.tag("a"), "value": 0, "was": None}
        assert "another tab" in client.post("answers", 409, kind="label", marks=[stale])["error"]
        client.answer("00.png", "review", b=0)
        assert "answered again" in client.post("undo", 409, action=first)["error"]
        assert client.labels() == {"00.png": {"a": 1, "b": 0}}
        client.post(f"tags/{stale['tag']}/remove")
        assert "removed" in client.post("answers", 409, kind="label", marks=[stale])["error"]
        with pytest.raises(UserError, match="Another `pclp label`"), page.client(folder, {}):
            pass


def test_an_answer_that_the_disk_refuses_is_not_shown_as_saved(folder):
    with page.client(folder, {"data.classes": "a"}) as client:
        database = client.project.editor._store._db
        database.execute("CREATE TEMP TRIGGER full BEFORE INSERT ON answers BEGIN SELECT RAISE(FAIL, 'full'); END")
        assert "full" in client.answer("00.png", status=507, a=1)["error"]
        assert client.labels() == {}
        database.execute("DROP TRIGGER full")
        client.answer("01.png", a=0)
        client.answer("00.png", a=1)
        tags, names, labels, _ = reader.read_answers(client.project.editor.path)
    assert (tags, names, labels.tolist()) == (("a",), ["00.png", "01.png"], [[1], [0]])


def test_every_picture_comes_once_then_those_that_lack_a_new_tag_then_the_skipped(folder):
    def go_through(**values):
        names = []
        while picture := client.get("next")["picture"]:
            names.append(picture["name"])
            client.answer(picture["name"], **values)
        return sorted(names)

    with page.client(folder, {"data.classes": "a"}) as client:
        for name in ("03.png", "01.png", "03.png"):
            client.post("skip", picture=client.key(name))
        unskipped = [f"0{number}.png" for number in (0, 2, 4, 5, 6, 7)]
        assert go_through(a=None) == unskipped
        client.add("b")
        assert go_through(b=1) == unskipped
        assert client.get("next")["skipped"] == 2
        assert client.get("next", revisit=True)["picture"]["name"] == "01.png"
