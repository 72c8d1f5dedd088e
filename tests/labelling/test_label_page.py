"""The labelling page in real browsers: each screen, a phone's width, two tabs, and a restart after kill -9."""

import threading

import numpy as np

from pclp_jax import pipeline
from pclp_jax.labelling import features
from tests import labelling_support as labelling
from tests import support
from tests.labelling.driving import (
    click,
    download_table,
    expect,
    in_both_browsers,
    press,
    servers,
    shown,
    tag_row,
    tile,
)

MARKUP = "<img src=x onerror=alert(1)>"


@in_both_browsers
def test_start_and_label_by_keyboard_while_features_are_computed(page, serve, monkeypatch, tmp_path):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "empty cache"))
    gate, count = threading.Event(), features.FeatureFiller._on_progress
    monkeypatch.setattr(features.FeatureFiller, "_on_progress", lambda *values: (count(*values), gate.wait(60)))
    client = serve(**{"data.classes": ""})
    page.get_by_label("Tags, with commas").fill("red, Red")
    click(page, "Start labelling")
    expect(page.locator("form")).to_contain_text("already")
    page.get_by_label("Tags, with commas").fill("red, green\nblue: like the sky, or the sea")
    click(page, "Start labelling")
    first = shown(page)
    expect(page.locator("#status")).to_contain_text("Features: 1 of 48")
    assert [tag.description for tag in client.project.editor.snapshot.tags] == ["", "", "like the sky, or the sea"]

    press(page, "1", "ArrowDown", "ArrowDown", "u", "Enter")
    second = shown(page)
    expect(page.locator(".saved")).to_contain_text(f"Saved {first}")
    assert client.labels() == {first: {"red": 1, "blue": 0}}
    press(page, "s")
    assert shown(page) not in (first, second)
    press(page, "z", "z")
    assert shown(page) == first and client.labels() == {}
    expect(tag_row(page, "green")).to_have_attribute("data-state", "unsure")
    press(page, "n", "y", "Enter")
    shown(page)
    assert client.labels() == {first: {"red": 0, "green": 1, "blue": 0}}
    gate.set()
    expect(page.locator("#features")).to_be_hidden()


def test_guesses_are_marked_follow_a_tick_and_are_confirmed_during_a_refit(page, serve, monkeypatch):
    client = serve(taught=24, rules="blue implies green")
    page.goto(f"{page.url.partition('#')[0]}#label?picture={client.key('25.png')}")
    expect(page.locator(".stage img")).to_have_attribute("alt", "25.png")
    expect(tag_row(page, "red")).to_have_attribute("data-state", "guess")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "open")
    assert "25.png" not in client.labels()
    press(page, "3")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "guess")

    gate, fit = threading.Event(), pipeline.Session.fit
    monkeypatch.setattr(pipeline.Session, "fit", lambda *values: gate.wait(60) and fit(*values))
    press(page, "Enter")
    expect(page.locator("#status")).to_contain_text("Learning")
    assert client.labels()["25.png"] == {"red": 1, "green": 1, "blue": 1}
    following = shown(page)
    press(page, "Enter")
    assert shown(page) != following and following in client.labels() and client.project.trainer.fitting
    gate.set()


@in_both_browsers
def test_review_answers_one_tag_and_only_for_pictures_that_were_seen(page, serve, truth):
    client = serve("review?tag=2", taught=16)
    expect(page.locator(".bar")).to_contain_text("16 yes, 8 no")
    names = [image.get_attribute("alt") for image in page.locator(".tile img").all()]
    page.locator(".tile .picture").first.click()
    press(page, "ArrowRight", "ArrowRight", "u", "Enter")
    expect(page.locator(".tile")).to_have_count(8)
    expected = {name: {"green": int("green" in truth[name])} for name in names[2:]} | {names[0]: {"green": 0}}
    assert {name: row for name, row in client.labels().items() if name >= "16"} == expected

    page.set_viewport_size({"width": 390, "height": 700})
    press(page, "z")
    expect(page.locator(".tile")).to_have_count(24)
    assert len(client.labels()) == 16
    press(page, "Enter")
    expect(page.locator("#toast")).to_contain_text("Saved")
    assert 16 < len(client.labels()) < 16 + 8


@in_both_browsers
def test_a_mistake_is_corrected_or_checked_and_stays_away(page, serve, truth):
    truth["02.png"], truth["13.png"] = {"red", "green"}, {"red"}
    client = serve("mistakes", taught=40)
    expect(page.locator(".tile")).to_have_count(2)
    click(page.locator(".tile", has=page.get_by_alt_text("02.png")), "Remove the tag")
    expect(tile(page, "02.png")).to_contain_text("Removed")
    expect(tile(page, "13.png")).to_contain_text("Not tagged blue")
    click(tile(page, "13.png"), "Leave it off")
    expect(page.get_by_text("No label looks wrong")).to_be_visible()
    assert client.labels()["02.png"]["red"] == 0 and client.labels()["13.png"]["blue"] == 0
    assert [entry.row for entry in client.settle().mistakes] == [13] and client.get("mistakes") == {"mistakes": []}


@in_both_browsers
def test_browse_by_tag_given_or_predicted_and_open_a_picture(page, serve, truth):
    client = serve("browse", taught=16)
    expect(page.locator(".tile")).to_have_count(48)
    expect(page.get_by_label("Phrase")).to_have_count(0)
    page.get_by_label("Tag", exact=True).select_option(label="blue")
    expect(page.locator(".tile")).to_have_count(24)
    page.get_by_label("Show", exact=True).select_option("predicted")
    expect(page.locator(".tile")).to_have_count(16)
    names = {image.get_attribute("alt") for image in page.locator(".tile img").all()}
    assert names == {name for name in truth if name >= "16" and "blue" in truth[name]}
    page.get_by_alt_text("20.png").click()
    assert shown(page) == "20.png"
    press(page, "Enter")
    expect(page.locator(".tile")).to_have_count(15)
    assert client.labels()["20.png"] == {"red": 0, "green": 0, "blue": 1}


def test_the_tagger_guesses_with_no_label_and_browses_by_phrase(page, serve, tmp_path):
    client = serve(name="tagger", **labelling.tiny_siglip(tmp_path / "siglip"))
    expect(tag_row(page, "red").locator(".belief")).to_contain_text("not checked")
    page.get_by_role("link", name="Progress").click()
    expect(page.locator(".empty")).to_contain_text("nothing has checked it")
    page.get_by_role("link", name="Browse").click()
    page.get_by_label("Phrase", exact=True).fill("a sunset")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Nearest to “a sunset” first.")).to_be_visible()
    filler = client.project.features
    vectors, phrase = filler.cache.source(np.arange(48)).vectors(), filler.encoder.text_tower().embed(["a sunset"])
    cosines = vectors @ phrase[0] / (vectors**2).sum(axis=1) ** 0.5
    expect(page.locator(".tile img").first).to_have_attribute("alt", f"{cosines.argmax():02d}.png")


@in_both_browsers
def test_tags_are_added_renamed_merged_and_removed_and_names_stay_text(page, serve, folder, truth):
    (folder / "47.png").rename(folder / f"{MARKUP}.png")
    client = serve("tags", taught=8)
    page.get_by_label("New tags").fill(MARKUP)
    click(page, "Add")
    expect(tag_row(page, MARKUP)).to_contain_text("0 yes · 0 no · 48 unknown")
    click(tag_row(page, "red"), "Rename")
    page.get_by_label("Name", exact=True).fill("green")
    click(page, "Save")
    expect(page.locator("dialog")).to_contain_text("already")
    page.get_by_label("Name", exact=True).fill("warm")
    click(page, "Save")
    click(tag_row(page, "green"), "Merge")
    page.get_by_label("Into").select_option(label="warm")
    click(page.locator("dialog"), "Merge")
    expect(tag_row(page, "warm")).to_contain_text("6 yes · 2 no")
    click(tag_row(page, "blue"), "Remove")
    click(page.locator("dialog"), "Remove")
    expect(tag_row(page, "blue")).to_contain_text("Bring back")
    assert client.project.editor.snapshot.names == ("warm", MARKUP)
    click(tag_row(page, "blue"), "Bring back")
    expect(tag_row(page, "blue")).to_contain_text("4 yes · 4 no")

    page.goto(f"{page.url.partition('#')[0]}#label?picture={client.key(f'{MARKUP}.png')}")
    expect(page.locator(".file-name")).to_have_text(f"{MARKUP}.png")
    expect(tag_row(page, MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_count(1)


@in_both_browsers
def test_progress_take_away_and_every_screen_at_a_phones_width(page, serve, folder, truth, downloads):
    client = serve("progress", taught=20)
    expect(page.locator(".verdict")).to_contain_text("Not yet")
    client.teach(truth, list(truth)[20:])
    expect(page.locator(".verdict")).to_contain_text("Everything is labelled")
    expect(page.locator(".score b")).to_have_text("100")
    assert page.locator(".chart circle").count() >= 2
    expect(page.locator("tbody tr", has_text="green")).to_contain_text("24")

    page.get_by_role("link", name="Take away the model").click()
    assert download_table(page, downloads)[3]["labels"] == "red;green"
    click(page, "Write sidecars")
    expect(page.get_by_text("Wrote 42 sidecars")).to_be_visible()
    click(page, "Save the model")
    expect(page.get_by_text("pclp predict --model=")).to_be_visible()
    assert (folder.parent / "answers-model" / "model.json").exists()

    client.add("a-tag-whose-name-is-very-long-" * 3)
    client.settle()
    page.evaluate("scrollTo(0, 0)")  # The last button lay below the window.
    page.set_viewport_size({"width": 360, "height": 700})
    for screen in ("Label", "Review", "Mistakes", "Browse", "Tags", "Progress", "Take away"):
        link = page.locator("nav").get_by_role("link", name=screen)
        expect(link).to_be_in_viewport(ratio=0.95)
        link.click()
        expect(page.locator(f"section.{screen.lower().replace(' ', '-')}:not([aria-busy=true])")).not_to_be_empty()
        assert page.locator("html").evaluate("root => root.scrollWidth - root.clientWidth") == 0, screen


@in_both_browsers
def test_two_tabs_a_missing_picture_and_a_backbone_that_fails(page, serve, folder):
    client = serve(**{"backbone.weights": str(folder / "absent.safetensors")})
    expect(page.locator("#trouble")).to_contain_text("absent.safetensors")
    name, other = shown(page), page.context.new_page()
    other.goto(page.url)
    assert shown(other) == name
    press(other, "2", "Enter")
    shown(other)
    press(page, "1", "Enter")
    expect(page.locator("#toast")).to_contain_text("Not saved")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "yes")
    assert client.labels() == {name: {"red": 0, "green": 1, "blue": 0}}

    collection = client.project.collection
    for row in collection.shuffled[3:6]:
        collection.paths[row].unlink()
    press(page, "Enter", "s", "s")
    assert shown(page) == collection.names[collection.shuffled[6]]


def test_answers_survive_kill_9(page, folder, truth, tiny_weights):
    with servers(folder, {**labelling.tiny(tiny_weights), "data.classes": "red, green"}) as start:
        server, address = start()
        page.goto(address)
        name = shown(page)
        press(page, "2", "Enter")
        expect(page.locator(".saved")).to_contain_text(f"Saved {name}")
        server.kill()
        server.wait()
        expect(page.locator("#trouble")).to_contain_text("does not answer")

        (folder / name).rename(folder / "moved.png")
        server, address = start()
        page.goto(address)
        expect(page.locator("#status")).to_contain_text("1 of 48 labelled")
        page.get_by_role("link", name="Browse").click()
        expect(page.locator(".tile", has=page.get_by_alt_text("moved.png"))).to_have_text("green")
        server.terminate()
        assert '"labeled": 1' in support.finish(server)
