"""What the page promises, in a browser: an answer is what was meant, nothing typed is lost, and the place is kept."""

import threading

import pytest

from pclp_jax.labelling import editor, screens
from tests import labelling_support as labelling
from tests import support
from tests.browser_checks import cut_texts, low_contrast, unreachable_or_unmarked
from tests.browser_support import PHONE
from tests.labelling.driving import (
    at_rest,
    click,
    download_table,
    expect,
    in_both_browsers,
    press,
    second_tab,
    shown,
    tag_row,
    tile,
    tiles,
    visit,
)

LONG_TAG = "a hand-painted wooden fishing boat at low tide"


def test_an_unsure_answer_is_not_overwritten_by_another_tab(page, serve):
    client = serve()
    name, other = shown(page), second_tab(page)
    assert shown(other) == name
    press(page, "u", "Enter")
    shown(page)
    press(other, "y", "Enter")
    expect(other.locator("#toast")).to_contain_text("red is unsure, and you had yes")
    expect(tag_row(other, "red")).to_have_attribute("data-state", "unsure")
    assert client.states() == {name: {"red": "unsure", "green": 0, "blue": 0}}


def test_undo_does_not_take_back_another_tabs_correction(page, serve):
    client = serve()
    name = shown(page)
    press(page, "1", "Enter")
    shown(page)
    client.answer(name, red=0, green=1, blue=0)
    press(page, "z")
    expect(page.locator("#toast")).to_contain_text("Not undone")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "yes")
    press(page, "Enter")
    shown(page)
    assert client.labels() == {name: {"red": 0, "green": 1, "blue": 0}}


def test_unsure_and_skipped_pictures_are_found_again(page, serve):
    serve()
    doubted = shown(page)
    press(page, "u", "Enter")
    skipped = shown(page)
    press(page, "s")
    shown(page)
    visit(page, "browse?source=unsure")
    expect(page.locator(".tile")).to_have_text(["red?"])
    assert tiles(page) == [doubted]
    page.get_by_label("Show", exact=True).select_option(label="Skipped")
    expect(page.locator(".tile img")).to_have_attribute("alt", skipped)


def test_a_folder_that_is_away_is_said_and_the_page_goes_on(page, serve, folder):
    client = serve(taught=8)
    shown(page)
    folder.rename(folder.with_name("unplugged"))
    press(page, "Enter")
    expect(page.locator(".saved")).to_contain_text("Saved")
    page.keyboard.press("s")  # The browser may have fetched one picture ahead.
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    folder.with_name("unplugged").rename(folder)
    expect(page.locator("#trouble")).to_be_hidden()
    assert shown(page) not in client.labels()
    assert client.project.collection.readable.all() and client.get("next")["unreadable"] == 0


def test_a_key_is_not_turned_round_by_a_guess_that_came_too_late_to_be_seen(page, serve):
    client = serve(taught=24, rules="red implies green")
    visit(page, f"label?picture={client.key('24.png')}")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "open")
    # The second key comes in the very moment in which the first makes a guess of its tag.
    page.evaluate("""() => {
        const row = document.querySelector('[data-tag=green]');
        const watcher = new MutationObserver(() => {
            if (row.dataset.state !== 'guess') return;
            watcher.disconnect();
            document.body.dispatchEvent(new KeyboardEvent('keydown', { key: '2', bubbles: true }));
        });
        watcher.observe(row, { attributes: true });
    }""")
    press(page, "1")
    expect(tag_row(page, "green")).to_have_attribute("data-state", "yes")


def test_a_rule_holds_however_soon_enter_follows_the_tick(page, serve):
    client = serve(taught=24, rules="red implies green")
    visit(page, f"label?picture={client.key('24.png')}")
    page.evaluate(
        """['1', 'Enter'].forEach(
            key => document.body.dispatchEvent(new KeyboardEvent('keydown', { key, bubbles: true })))"""
    )
    labelling.until(lambda: "24.png" in client.labels())
    assert client.labels()["24.png"] == {"red": 1, "green": 1, "blue": 0}


@in_both_browsers
def test_a_slash_searches_among_three_tags_and_the_filter_clears(page, serve):
    client = serve()
    name = shown(page)
    page.keyboard.type("/sunset")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No tag has that name")).to_be_visible()
    assert shown(page) == name and client.get("next")["skipped"] == 0 and not client.labels()
    page.get_by_label("Find a tag").fill("gr")
    page.locator(".flip:visible").click()
    click(page, "Confirm")
    expect(page.locator(".saved")).to_contain_text(f"Saved {name}")
    assert shown(page) != name and client.labels() == {name: {"red": 0, "green": 1, "blue": 0}}
    expect(page.locator(".tag-list li:visible")).to_have_count(3)


def test_a_double_enter_confirms_one_picture(page, serve):
    client = serve()
    first = shown(page)
    # Both are stamped at once, and the second arrives when the next picture has.
    page.evaluate("window.enters = [0, 1].map(() => new KeyboardEvent('keydown', { key: 'Enter', bubbles: true }))")
    for _ in range(2):
        page.evaluate("document.body.dispatchEvent(enters.pop())")
        second = shown(page)
    assert second != first and list(client.labels()) == [first]


def test_a_tick_that_another_answer_has_overtaken_is_said_to_be(page, serve):
    client = serve()
    name = shown(page)
    press(page, "1")
    client.answer(name, red=0)
    page.reload()
    expect(page.locator("#toast")).to_contain_text("red is no, and you had ticked yes")


def test_a_double_click_settles_one_mistake(page, serve, truth):
    truth["02.png"], truth["13.png"] = {"red", "green"}, {"red"}
    client = serve("mistakes", taught=40)
    expect(page.locator(".tile")).to_have_count(2)
    before = client.labels()
    page.locator(".tile figcaption button").first.dblclick(delay=200)
    at_rest(page)
    assert sum(client.labels()[name] != labels for name, labels in before.items()) == 1


def test_missing_tags_are_added_a_screen_at_a_time(page, serve, folder, truth):
    truth |= labelling.write_pictures(folder, 96)
    keywords = {
        name: sorted(tags)[number % len(tags)] if tags else "none" for number, (name, tags) in enumerate(truth.items())
    }
    table = support.write(
        folder.parent / "tags.csv", "file,tags\n" + "".join(f"{name},{tag}\n" for name, tag in keywords.items())
    )
    client = serve("tags", **{"data.labels": str(table), "data.tag_lists": "incomplete"})
    client.settle()
    page.set_viewport_size({"width": 1000, "height": 950})
    visit(page, "mistakes")
    before, dashed = client.labels(), page.locator(".tile[data-state=guess]")
    expect(dashed).to_have_count(6)
    click(page.locator(".tile").first, "Leave it off")
    expect(dashed).to_have_count(5)
    wanted = {(each.locator("img").get_attribute("alt"), each.locator("b").inner_text()) for each in dashed.all()}
    press(page, "Enter")
    expect(page.get_by_text("✓ Added")).to_have_count(5)
    assert {
        (name, tag) for name, row in client.labels().items() for tag in row if row[tag] != before[name][tag]
    } == wanted
    expect(page.locator(".tile").nth(6)).to_have_attribute("data-state", "guess")
    visit(page, "tags")
    page.go_back()
    expect(page.locator(".tile").nth(6)).to_have_attribute("data-state", "guess")
    press(page, "z")
    expect(page.get_by_text("✓ Added")).to_have_count(0)
    assert client.labels() == before


def test_a_merge_shows_what_it_would_do_and_by_default_loses_nothing(page, serve):
    client = serve("tags", taught=16)
    client.add("rde")
    client.answer("17.png", "review", rde=1)
    click(tag_row(page, "rde"), "Merge")
    expect(page.locator("dialog")).to_contain_text("9 yes and 8 no; nothing is lost")
    expect(page.locator("dialog")).to_contain_text("8 pictures with a no would become unknown")
    click(page.locator("dialog"), "Merge")
    expect(tag_row(page, "red")).to_contain_text("9 yes · 8 no")


def test_a_tag_with_only_yeses_asks_for_noes(page, serve, truth):
    client = serve("tags", taught=16)
    client.add("bright")
    page.set_viewport_size({"width": 1300, "height": 420})
    visit(page, f"review?tag={client.tag('bright')}")
    expect(page.locator(".bar")).to_contain_text("0 yes, 6 no")
    for picture in page.locator(".tile .picture").all()[:6]:
        picture.click()
    press(page, "Enter")
    expect(page.locator(".notice").first).to_contain_text("“bright” needs some noes")
    expect(page.get_by_label("Order")).to_have_value("random")


def test_a_tag_that_nobody_answered_is_not_checked_on_every_screen(page, serve, truth, tmp_path):
    client = serve("tags", taught=24, name="tagger", **labelling.tiny_siglip(tmp_path / "siglip"))
    client.add("boat")
    estimate = client.settle().estimate
    checked = [estimate["classes"][tag]["AP"]["value"] for tag in labelling.TAGS]
    assert estimate["mAP"] == pytest.approx(sum(checked) / 3, abs=0.02)
    expect(tag_row(page, "boat")).to_contain_text("Not checked")
    visit(page, "progress")
    expect(page.locator("tbody tr", has_text="boat")).to_have_text("boat0Not checked")
    expect(page.locator("section")).to_contain_text("leaves out 1 tag")
    for place in ("label", f"review?tag={client.tag('boat')}", f"browse?tag={client.tag('boat')}"):
        visit(page, place)
        beliefs = page.locator("[data-tag=boat] .belief, .review .belief, .browse .chip:has-text('boat')")
        assert not any("%" in text for text in beliefs.all_inner_texts()), place
    visit(page, "take-away")
    expect(page.locator(".outlook")).to_contain_text("No guesses for boat. Not checked")


@pytest.mark.parametrize(("key", "path"), [("Enter", "answers"), ("z", "undo")])
def test_a_lost_reply_is_asked_for_again_and_counts_once(page, serve, key, path):
    client, lost = serve(), []
    first = shown(page)
    press(page, "1", "Enter")
    second = shown(page)

    def lose_reply(route):
        lost.append(route.fetch().status)
        route.abort()

    page.route(f"**/api/{path}?*", lose_reply, times=2)
    press(page, key)
    expect(page.locator(".saved")).to_have_text("Undone" if key == "z" else f"✓ Saved {second}")
    assert lost == [200, 200] and set(client.labels()) == (set() if key == "z" else {first, second})
    expect(page.locator("#toast")).to_be_empty()
    if key == "Enter":
        press(page, "z")
        assert shown(page) == second and set(client.labels()) == {first}


def test_a_server_that_hangs_is_said_and_nothing_is_called_saved(page, serve, monkeypatch):
    client, gate, answer = serve(), threading.Event(), editor.LabelEditor.answer
    monkeypatch.setattr(editor.LabelEditor, "answer", lambda *values: gate.wait(60) and answer(*values))
    name = shown(page)
    press(page, "1", "Enter")
    expect(page.locator("#trouble")).to_contain_text("may or may not be saved")
    expect(page.locator(".saved")).to_have_text("Saving…")
    gate.set()
    expect(page.locator(".saved")).to_contain_text(f"Saved {name}")
    expect(page.locator("#trouble")).to_be_hidden()
    assert client.labels() == {name: {"red": 1, "green": 0, "blue": 0}}


@in_both_browsers
def test_ticks_outlast_another_order_another_tab_another_screen_and_a_reload(page, serve):
    client = serve("review?tag=1", taught=16)
    at_rest(page)
    name = tiles(page)[3]
    click(tile(page, name), f"{name}: unsure")
    page.get_by_label("Order").select_option("unsure")
    expect(page.locator(".tile img").first).to_have_attribute("alt", name)
    expect(tile(page, name)).to_have_attribute("data-state", "unsure")
    before = tiles(page)
    client.add("boat")
    expect(page.get_by_label("Tag", exact=True)).to_contain_text("boat")
    expect(tile(page, name)).to_have_attribute("data-state", "unsure")
    assert tiles(page) == before

    visit(page, "label")
    picture = shown(page)
    press(page, "4")
    visit(page, "review")
    expect(tile(page, name)).to_have_attribute("data-state", "unsure")
    visit(page, "label")
    page.reload()
    assert shown(page) == picture and len(client.labels()) == 16
    expect(tag_row(page, "boat")).to_have_attribute("data-state", "yes")
    client.post(f"tags/{client.tag('boat')}/merge", into=client.tag("blue"))
    expect(tag_row(page, "boat")).to_have_count(0)
    expect(tag_row(page, "blue")).to_have_attribute("data-state", "yes")


def test_sidecars_that_all_fail_are_said_to(page, serve, folder, truth):
    for name in truth:
        support.write(folder / f"{name}.xmp", "not XML")
    serve("take-away", taught=48)
    click(page, "Write sidecars")
    expect(page.get_by_text("48 sidecars could not be written, and none could")).to_be_visible()
    expect(page.locator(".done")).to_have_count(0)


@in_both_browsers
def test_browse_keeps_its_place(page, serve, monkeypatch):
    monkeypatch.setattr(screens, "BROWSE_PAGE", 12)
    page.set_viewport_size({"width": 700, "height": 600})
    serve("browse", taught=16)
    for count in (24, 36):
        click(page, "Show more")
        expect(page.locator(".tile")).to_have_count(count)
    before = tiles(page)
    tile(page, before[30]).locator("a").click()
    assert shown(page) == before[30]
    press(page, "Enter")
    expect(tile(page, before[30])).to_be_in_viewport()
    assert tiles(page) == before


def test_start_reads_a_described_tag_among_others_and_puts_an_error_beside_the_field(page, serve):
    page.set_viewport_size(PHONE)
    client, field = serve(**{"data.classes": ""}), page.get_by_label("Tags, with commas")
    field.fill("dog, Dog")
    click(page, "Start labelling")
    expect(field).to_have_accessible_description(
        "There is a tag called “Dog” already. Choose another name, or merge the two."
    )
    expect(page.locator("#toast")).to_be_empty()
    field.fill("dog, beach, crane: the bird, or a heron")
    page.reload()
    click(page, "Start labelling")
    shown(page)
    described = [(tag.name, tag.description) for tag in client.project.editor.snapshot.tags]
    assert described == [("dog", ""), ("beach", ""), ("crane", "the bird, or a heron")]


def test_progress_agrees_with_its_advice(page, serve):
    client = serve("tags", taught=24, **{"data.classes": "red, green, blue, a, b, c"})
    for name, (a, b, c) in {"00.png": (1, 1, 1), "01.png": (0, 0, 0), "02.png": (0, 1, 0)}.items():
        client.answer(name, a=a, b=b, c=c)
    estimate = client.settle().estimate
    estimate |= {"mAP": 92.5, "advice": f"Yes, if {92.5:.0f} mAP is enough."}
    visit(page, "progress")
    expect(page.locator(".verdict p")).to_contain_text("if 92 mAP")
    expect(page.locator(".score b")).to_have_text("92")
    assert estimate["scarce"] == ["a", "b", "c"]
    expect(page.locator(".steps a", has_text="“")).to_have_text([f"Find more examples for “{tag}”" for tag in "abc"])


def test_export_takes_a_precision_and_says_what_it_will_write(page, serve, downloads):
    client = serve("tags", taught=32)
    client.add("rare")
    client.answer("00.png", "review", rare=1)
    client.answer("01.png", "review", rare=0)
    visit(page, "take-away")
    page.get_by_label("Precision").select_option("0.8")
    expect(page.locator(".outlook")).to_contain_text("No guesses for rare. Your answers cannot support")
    tags = [tag for row in download_table(page, downloads) for tag in row["labels"].split(";") if tag != "none"]
    assert tags.count("rare") == 1 and len(tags) > 49
    expect(page.locator(".outlook")).to_contain_text(f"{len(tags)} tags will be written: 49 of yours")
    expect(page.locator("code")).to_contain_text("--config.precision=0.8")


@in_both_browsers
def test_the_evidence_and_the_list_of_keys_are_one_key_away(page, serve):
    client = serve("tags", taught=24)
    visit(page, f"label?picture={client.key('26.png')}")
    press(page, "w")
    expect(page.get_by_alt_text("The evidence for green in 26.png")).to_be_visible()
    press(page, "w")
    expect(page.locator("dialog")).to_have_count(0)
    press(page, "?")
    expect(page.locator("dialog")).to_contain_text("Why this tag?")
    press(page, "1", "Escape")
    expect(tag_row(page, "red")).to_have_attribute("data-state", "open")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_screen_is_readable_at_390_px_and_works_by_keyboard(page, serve, folder, truth, scheme, monkeypatch):
    monkeypatch.setattr(screens, "BROWSE_PAGE", 4)
    monkeypatch.setattr(screens, "REVIEW_PAGE", 4)
    truth["02.png"], truth["13.png"] = {"red", "green"}, {"red"}
    (folder / "47.png").rename(folder / "IMG_20240712_153012_HDR.png")
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme=scheme)
    client = serve("tags", taught=40)
    client.add(LONG_TAG)
    client.settle()
    expect(tag_row(page, LONG_TAG)).to_be_visible()
    one_picture = f"label?picture={client.key('IMG_20240712_153012_HDR.png')}"
    for place in (one_picture, "review?tag=1", "mistakes", "browse", "tags", "progress", "take-away"):
        visit(page, place)
        expect(page.locator("section .busy")).to_have_count(0)
        assert (cut_texts(page), low_contrast(page)) == ([], []), place
        assert scheme == "dark" or unreachable_or_unmarked(page) == [], place
