"""The labelling page on texts: answers keep to their texts, and a text stays text."""

import csv
import io
import re
import shlex

import pytest

from pclp_jax import config, config_files, pipeline
from pclp_jax.errors import UserError
from pclp_jax.labelling import features, project
from pclp_jax.runs import corrections
from tests import browser_checks, browser_support, support, tiny_texts
from tests import labelling_support as labelling
from tests.labelling.driving import expect, press, visit

MARKUP = "😀𝒳 <img src=x onerror=alert(1)> &amp;"
HEBREW = "הסיסמה שלי לא עובדת"


def save(path, rows):
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    return path


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    backbone = tiny_texts.backbone(tmp_path_factory.mktemp("texts") / "model")
    return {"backbone.name": str(backbone), "data.classes": ", ".join(tiny_texts.CLASSES)}


@pytest.fixture
def without_features(monkeypatch):
    monkeypatch.setattr(features.FeatureFiller, "_run", lambda self: None)


def read_by_a_run(path, keys):
    """The known labels by text, as a run with this folder's answers reads them."""
    settings = config.resolve(config.updated(config_files.load("text"), {"data.path": str(path), **keys}))
    answers = corrections.gather(settings, path.parent)
    dataset = pipeline.read(settings.data, None, answers, pipeline.input_kind(settings))
    rows = zip(dataset.train.inputs.texts, dataset.train.labels.tolist(), strict=True)
    found = {
        text: {tag: int(x) for tag, x in zip(dataset.classes, row, strict=True) if x in (0, 1)} for text, row in rows
    }
    return {text: labels for text, labels in found.items() if labels}


@pytest.mark.parametrize("layout", ["numbered", "one id for all", "folder"])
def test_answers_follow_their_texts_and_no_other(tmp_path, keys, without_features, layout, caplog):
    path, tag = tmp_path / ("letters" if layout == "folder" else "tickets.csv"), tiny_texts.CLASSES[0]
    keys = keys | {"data.group_column": "none"}

    def write(*texts):
        if layout == "folder":
            for number, text in enumerate(texts):
                support.write(path / f"{number}.txt", text)
        elif layout == "numbered":
            save(path, [["text"], *([text] for text in texts)])
        else:
            save(path, [["id", "text"], *(["same", text] for text in texts)])

    def answered(client):
        texts, labels = client.project.collection.inputs.texts, client.project.editor.snapshot.labels[:, 0].tolist()
        return {text: {tag: int(value)} for text, value in zip(texts, labels, strict=True) if value in (0, 1)}

    write("this is the first text", "this is the second text", "this one will be edited")
    with labelling.client(path, keys, "text") as client:
        old_keys = client.project.collection.keys
        marks = [{"picture": key, "tag": 1, "value": value} for key, value in zip(old_keys, (1, 0, 1), strict=True)]
        client.post("answers", kind="review", marks=marks)

    write("a new text comes first", "this one has been edited", "this is the second text", "This is the  FIRST text")
    expected = {"This is the  FIRST text": {tag: 1}, "this is the second text": {tag: 0}}
    assert read_by_a_run(path, keys) == expected and "1 answered texts have changed or gone" in caplog.text
    with labelling.client(path, keys, "text") as client:
        assert answered(client) == expected and client.get("state")["gone"] == 1
        # A tab that stayed open still means the same texts by its keys.
        assert client.get(f"pictures/{old_keys[0]}")["text"] == "This is the  FIRST text"
        client.post("answers", 400, kind="review", marks=marks[2:])

    write("this one will be edited", "a new text comes first", "and another new one", "and then one more")
    assert read_by_a_run(path, keys) == {"this one will be edited": {tag: 1}}


def test_the_copy_of_a_label_file_keeps_to_its_texts(tmp_path, keys, without_features):
    first, second = tiny_texts.CLASSES[:2]
    texts = [["this is the first text"], ["this is the second text"], ["this is kept for the test"]]
    path = save(tmp_path / "tickets.csv", [["text"], *texts])
    rows = [["row", first, second, "split"], [0, 1, 0, "train"], [2, 0, 1, "test"]]
    with labelling.client(path, keys | {"data.labels": str(save(tmp_path / "tags.csv", rows))}, "text"):
        pass
    save(path, [["text"], *texts[::-1]])
    assert read_by_a_run(path, keys) == {"this is the first text": {first: 1, second: 0}}


def test_empty_texts_are_never_asked_about(tmp_path, keys, without_features):
    path = save(tmp_path / "t.csv", [["id", "text"], ["a", " "], ["b", "the only text that is here"], ["c", "\u200b"]])
    with labelling.client(path, keys, "text") as client:
        for screen, query in (("review", {"tag": 1}), ("browse", {}), ("glimpses", {})):
            assert [each["name"] for each in client.get(screen, **query)["pictures"]] == ["b"]
        assert client.get("next")["upcoming"] is None
        client.answer("b", **dict.fromkeys(tiny_texts.CLASSES, 0))
        assert client.get("next") == {"picture": None, "upcoming": None, "skipped": 0, "unreadable": 0}


def test_a_table_is_refused_with_a_backbone_of_pictures(tmp_path):
    path = save(tmp_path / "t.csv", [["text"], ["some words"]])
    settings = config.resolve(config.updated(config_files.load("fast"), {"data.path": str(path)}))
    with pytest.raises(UserError, match="For texts, use --config=text"):
        project.locate_answers(settings, None)


def test_every_screen_shows_texts_with_their_deciding_words(page, tmp_path, keys, capsys):
    texts, tags = tiny_texts.examples(60)
    long = "Hello, can you help me today.\n\n" * 50 + "The parcel delivery courier."
    path = save(tmp_path / "t.csv", [["text"], *([text] for text in [*texts, f"{MARKUP} refund money", HEBREW, long])])
    truth = {str(row): set(each) for row, each in enumerate(tags[:45])}
    slip = next(name for name, each in truth.items() if "login" in each and "login" in texts[int(name)])
    truth[slip] -= {"login"}
    with labelling.client(path, keys, "text") as client, labelling.listening(client.project) as address:
        for name, each in truth.items():
            client.answer(name, **{tag: int(tag in each) for tag in tiny_texts.CLASSES})
        client.settle()

        page.goto(f"{address}#label?picture={client.key('60')}")
        expect(page.locator(".stage mark[data-tags=refund]")).to_have_text(re.compile("^(refund|money|refund money)$"))
        assert page.locator(".stage .words").text_content() == f"{MARKUP} refund money"
        assert not page.locator("#screen img").count()

        visit(page, f"label?picture={client.key('61')}")
        expect(page.locator(".stage .words")).to_have_text(HEBREW)
        expect(page.locator(".stage .words")).to_have_css("direction", "rtl")

        visit(page, f"label?picture={client.key('62')}")
        expect(page.locator(".stage .words")).to_contain_text("courier")
        press(page, "y", "n", "n", "PageDown")
        expect(page.locator(".stage [data-tags]")).to_have_attribute("data-tags", "delivery")
        assert page.locator(".reader").evaluate("box => box.scrollTop") > 0
        expect(page.locator(".stage .strongest")).not_to_be_in_viewport()
        press(page, "m")
        expect(page.locator(".stage .strongest")).to_be_in_viewport()

        visit(page, "review?tag=1")
        tile = page.locator(".tile", has=page.get_by_title("62", exact=True))
        expect(tile.locator(".words")).to_have_text(re.compile(r"^… .*The parcel delivery courier\.$", re.DOTALL))
        tile.get_by_role("button", name="Enlarge").click()
        expect(page.locator("dialog .strongest")).to_be_in_viewport()
        assert page.locator("dialog .words").text_content() == long
        page.keyboard.press("Escape")
        tile.get_by_role("button", name="62: yes").click()
        press(page, "Enter")
        labelling.until(lambda: client.labels().get("62") == {"delivery": 1})

        visit(page, "mistakes")
        expect(page.locator(".tile", has=page.get_by_title(slip, exact=True)).locator("mark").first).to_be_visible()
        visit(page, f"browse?phrase={texts[50]}")
        expect(page.locator(".tile").first).to_contain_text(texts[50])

        page.set_viewport_size(browser_support.PHONE)
        for screen in ("label", "review", "mistakes", "browse", "tags", "progress", "take-away"):
            visit(page, screen)
            assert not re.search("picture|XMP", page.locator("body").inner_text())
            assert not browser_checks.cut_texts(page) and not browser_checks.low_contrast(page)

        client.post("export/xmp", 400, predicted=True)
        exported = list(csv.DictReader(io.StringIO(client.get("export/all_labels.csv").decode("utf-8-sig"))))
        assert [row["text"] for row in exported[:60]] == texts and exported[60]["labels"] == "refund"
        command = shlex.split(client.get("export")["train"])

    support.pclp(capsys, *command[1:], f"--workdir={tmp_path / 'run'}")
    with (tmp_path / "run/all_labels.csv").open(newline="", encoding="utf-8-sig") as stream:
        trained = [(row["text_id"], row["labels"]) for row in csv.DictReader(stream)]
    assert trained == [(row["text_id"], row["labels"]) for row in exported]
