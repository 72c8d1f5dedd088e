"""What the page promises where no screen is involved: answers follow names and files, and the exports agree."""

import json
import logging
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import pclp_jax
from pclp_jax import config, pipeline
from pclp_jax.active import stopping
from pclp_jax.labelling import features, trainer
from pclp_jax.readers import Options, read_dataset, xmp
from tests import labelling_support as page
from tests import needs, support
from tests.labelling_support import TAGS


@pytest.fixture
def tiny(tiny_weights):
    return {**page.tiny(tiny_weights), "data.classes": ", ".join(TAGS)}


@pytest.fixture
def no_backbone(monkeypatch, folder):
    monkeypatch.setattr(features.FeatureFiller, "_run", lambda self: None)
    page.write_pictures(folder, 8)


def known(dataset, split="train"):
    rows = getattr(dataset, split)
    found = {
        name: {tag: int(value) for tag, value in zip(dataset.classes, row, strict=True) if not np.isnan(value)}
        for name, row in zip(rows.names, rows.labels, strict=True)
    }
    return {name: labels for name, labels in found.items() if labels}


def tags_of(row):
    return set(row["labels"].split(";")) - {"none"}


def keywords(picture):
    sidecar = picture.with_name(f"{picture.name}.xmp")
    return set(xmp.lists_in(sidecar.read_bytes())[xmp.SUBJECT]) if sidecar.exists() else set()


@pytest.mark.parametrize("noes", [0, 1, 3])
def test_a_new_tags_best_pictures_do_not_put_it_on_everything(folder, tiny, noes):
    truth = page.write_pictures(folder, 96)
    white = [name for name, tags in truth.items() if len(tags) == 3]
    nearly_white = [name for name, tags in truth.items() if len(tags) == 2 and name >= "24"]
    with page.client(folder, tiny) as client:
        client.teach(truth, list(truth)[:24])
        client.add("white")
        for name in white[3:]:
            client.answer(name, "review", white=1)
        for name in nearly_white[:noes]:
            client.answer(name, "review", white=0)
        client.settle()
        tagged = {name for name, row in client.exported(unchecked=True).items() if "white" in tags_of(row)}
        assert set(white[3:]) <= tagged and len(tagged - set(white)) < len(truth) / 4
        assert client.get("state")["tags"][3]["needs_noes"]


@pytest.mark.needs("data")
def test_a_dog_that_fills_its_picture_and_is_left_off_is_listed(folder):
    voc = read_dataset(needs.data_folder() / "VOCdevkit" / "VOC2007", Options(check_pictures=False))
    rows, lines = voc.train.take(np.arange(200, 300)), ["file,tags"]
    folder.mkdir()
    for name, path, labels in zip(rows.names, rows.inputs.paths, rows.labels, strict=True):
        shutil.copy(path, folder / name)
        tags = set(np.array(voc.classes)[labels == 1]) - ({"dog"} if name == "000958.jpg" else set())
        lines.append(f"{name},{';'.join(tags) or 'none'}")
    with page.client(
        folder, {"data.labels": str(support.write(folder.parent / "tags.csv", "\n".join(lines)))}
    ) as client:
        client.settle()
        listed = [(each["name"], each["tag"]) for each in client.get("mistakes")["mistakes"]]
        assert ("000958.jpg", client.tag("dog")) in listed and len(listed) < 25


def test_unsure_stays_unsure_in_every_export(folder, truth, tiny):
    with page.client(folder, tiny) as client:
        client.teach(truth, list(truth)[:24])
        client.post("export/xmp", predicted=True)
        assert keywords(folder / "03.png") == keywords(folder / "27.png") == {"red", "green"}
        client.answer("03.png", red=None)
        client.answer("27.png", "review", red=None)
        client.post("export/xmp", predicted=True)
        rows = client.exported()
        (folder.parent / "tags.csv").write_bytes(client.get("export/all_labels.csv"))
        lines = [json.loads(line) for line in client.get("export/all_labels.jsonl").splitlines()]
    for number in (3, 27):
        name = f"{number:02d}.png"
        assert (tags_of(rows[name]), rows[name]["red"], lines[number]["red"]) == ({"green", "red?"}, "", None)
        assert keywords(folder / name) == {"green"}
    for labels in (str(folder.parent / "tags.csv"), "xmp"):
        assert known(read_dataset(folder, Options(labels=labels)))["03.png"] == {"green": 1, "blue": 0}


def test_a_sidecar_keeps_a_persons_own_keyword_and_follows_a_rename(folder, no_backbone):
    bag = "<dc:subject><rdf:Bag><rdf:li>cat</rdf:li></rdf:Bag></dc:subject>"
    spaces = " ".join(f'xmlns:{prefix}="{xmp.NAMESPACES[prefix]}"' for prefix in ("rdf", "dc"))
    support.write(folder / "00.png.xmp", f"<rdf:RDF {spaces}><rdf:Description>{bag}</rdf:Description></rdf:RDF>")
    with page.client(folder, {"data.classes": "cat, dgo", "data.labels": "none"}) as client:
        client.answer("00.png", cat=1, dgo=1)
        client.post("export/xmp", predicted=True)
        client.answer("00.png", cat=0)
        client.post(f"tags/{client.tag('dgo')}", name="dog")
        client.post("export/xmp", predicted=True)
    assert keywords(folder / "00.png") == {"cat", "dog"}


def test_a_name_too_long_for_a_sidecar_is_named_and_the_rest_are_written(folder, no_backbone):
    fits, too_long = (f"{'x' * (length - 4)}.png" for length in (245, 255))
    for seed, name in enumerate((fits, too_long)):
        support.photo(seed).save(folder / name)
    with page.client(folder, {"data.classes": "cat", "data.labels": "none"}) as client:
        for name in (fits, too_long):
            client.answer(name, cat=1)
        done = client.post("export/xmp", predicted=False)
    assert (done["written"], done["failed"], keywords(folder / fits)) == (1, 1, {"cat"})
    assert done["problems"][0].startswith(f"{too_long}: Its sidecar cannot be written")


@pytest.mark.parametrize("first", ["skip", "answer"])
def test_a_picture_that_is_turned_keeps_its_answer(folder, no_backbone, first):
    support.photo(1).save(folder / "turned.png")
    with page.client(folder, {"data.classes": "a"}) as client:
        client.post("skip", picture=client.key("turned.png")) if first == "skip" else client.answer("turned.png", a=1)
        Image.open(folder / "turned.png").rotate(90, expand=True).save(folder / "turned.png")
        if first == "skip":
            client.answer("turned.png", a=1)
    with page.client(folder, {}) as client:
        assert client.labels() == {"turned.png": {"a": 1}}


def test_a_file_that_is_replaced_gets_its_own_answers_and_the_old_ones_wait(folder, no_backbone):
    with page.client(folder, {"data.classes": "a, b"}) as client:
        client.answer("00.png", a=1, b=1)
        shutil.move(folder / "00.png", folder / "old.png")
        support.photo(1).save(folder / "00.png")
        client.answer("00.png", "review", a=0)
        assert client.labels() == {"00.png": {"a": 0}}
    with page.client(folder, {}) as client:
        assert client.labels() == {"00.png": {"a": 0}, "old.png": {"a": 1, "b": 1}}


def test_pictures_that_are_away_while_features_are_computed_get_them_later(folder, tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "empty cache"))
    page.write_pictures(folder, 4)
    page.write_pictures(folder / "drive", 8)
    run = features.FeatureFiller._run
    monkeypatch.setattr(
        features.FeatureFiller, "_run", lambda self: ((folder / "drive").rename(tmp_path / "away"), run(self))
    )
    with page.client(folder, tiny) as client:
        client.settle()
        assert (client.get("state")["missing"], client.get("next")["unreadable"]) == (8, 8)
        (tmp_path / "away").rename(folder / "drive")
        page.until(lambda: client.project.features.done.all())
        assert (client.get("state")["missing"], client.get("state")["unreadable"]) == (0, 0)


def rename_twice(client):
    for name in ("kitty", "kitten"):
        client.post(f"tags/{client.project.editor.snapshot.tags[0].id}", name=name)


def merge(client):
    client.post(f"tags/{client.tag('cat')}/merge", into=client.tag("dog"))


def remove_and_add_again(client):
    client.post(f"tags/{client.tag('cat')}/remove")
    client.add("cat")


@pytest.mark.parametrize(
    ("change", "new_rows", "expected"),
    [
        (rename_twice, ("cat", "kitty", "kitten"), {"kitten": 1, "dog": 0}),
        (merge, ("cat", "dog", "cat"), {"dog": 1}),
        (remove_and_add_again, ("cat", "cat", "cat"), {"cat": 1, "dog": 0}),
        (lambda client: client.post(f"tags/{client.tag('cat')}/remove"), ("cat", "cat", "cat"), {"dog": 0}),
    ],
)
def test_new_rows_of_the_table_follow_their_tag_on_the_page_and_in_a_run(
    folder, no_backbone, change, new_rows, expected
):
    text = "file,tags,split\n00.png,cat,train\n01.png,dog,train\n02.png,none,train\n07.png,cat,test\n"
    data = {"labels": str(support.write(folder.parent / "tags.csv", text)), "late_tags": "none"}
    with page.client(folder, {"data": data}) as client:
        change(client)
        assert client.labels()["00.png"] == expected
    support.write(
        folder.parent / "tags.csv", text + "".join(f"0{n}.png,{tag},train\n" for n, tag in enumerate(new_rows, 3))
    )
    with page.client(folder, {"data": data}) as client:
        client.answer("01.png", dog=None)
        on_page = client.labels()
    assert [on_page[f"0{n}.png"] for n in (0, 3, 4, 5)] == [expected] * 4
    answers = str(folder.parent / "answers.sqlite")
    with_table = read_dataset(folder, Options(**data, answers=(answers,)))
    assert known(with_table) == on_page and known(with_table, "test") == {"07.png": expected}
    alone = read_dataset(folder, Options(labels=answers))
    assert known(alone) == on_page and "07.png" not in alone.train.names


def test_a_name_that_is_used_again_does_not_take_the_tables_labels(folder, no_backbone):
    changes = {"data.labels": str(support.write(folder.parent / "tags.csv", "file,cat\n00.png,1\n01.png,0\n"))}
    with page.client(folder, changes) as client:
        client.post(f"tags/{client.tag('cat')}", name="kitten")
        client.add("cat")
    with page.client(folder, changes) as client:
        assert client.labels() == {"00.png": {"kitten": 1}, "01.png": {"kitten": 0}}
    support.write(folder.parent / "tags.csv", "file,kitten,cat\n00.png,1,0\n01.png,0,1\n")
    with page.client(folder, changes) as client:
        assert client.labels() == {"00.png": {"kitten": 1, "cat": 0}, "01.png": {"kitten": 0, "cat": 1}}


def test_the_newer_description_wins_whether_it_is_the_pages_or_the_files(folder, no_backbone):
    def description(classes):
        with page.client(folder, {"data.classes": classes}) as client:
            return client.get("state")["tags"][0]["description"]

    with page.client(folder, {"data.classes": "crane: a bird"}) as client:
        client.post("tags/1", name="crane", description="a heron")
        assert "a heron" in client.post("tags/1", 409, name="crane", description="", was=["crane", "a bird"])["error"]
    assert [description(text) for text in ("crane: a bird", "crane: a machine", "crane")] == [
        "a heron",
        "a machine",
        "a machine",
    ]


def test_a_merge_that_the_rules_forbid_is_refused(folder, no_backbone):
    with page.client(folder, {"data.classes": "cat, dog, pet", "rules": "cat excludes dog; pet > cat, dog"}) as client:
        merging = f"tags/{client.tag('cat')}/merge"
        assert "cannot all hold" in client.post(merging, 400, into=client.tag("pet"))["error"]
        client.post(merging, into=client.tag("pet"), rule="either")
        assert client.project.editor.snapshot.names == ("dog", "pet")


def test_a_change_that_is_sent_twice_is_made_once(folder, no_backbone):
    with page.client(folder, {}) as client:
        first = client.post("tags", tags=[{"name": "a"}], request="one")
    with page.client(folder, {}) as client:
        assert client.post("tags", tags=[{"name": "a"}], request="one") == first
        assert client.project.editor.snapshot.names == ("a",)


@pytest.mark.parametrize(
    ("rules", "choices"),
    [("blue implies green", {"unchecked": True}), ("blue implies green; fog excludes red", {"precision": 0.8})],
)
def test_the_command_the_table_the_sidecars_and_the_model_give_the_same_tags(
    folder, truth, tmp_path, monkeypatch, capsys, rules, choices
):
    """The page's own refits see only a part of the folder here, as in a large one."""
    monkeypatch.setattr(trainer, "POOL", 12)
    monkeypatch.setattr(trainer, "_QUICK_ABOVE", 12)
    truth = {name: tags | {"green"} if "blue" in tags else tags for name, tags in truth.items()}
    table = support.write(tmp_path / "tags.csv", "file,red,green,blue,split\n00.png,0,0,0,train\n47.png,1,1,1,test\n")
    changes = page.tiny_siglip(tmp_path / "siglip") | {"rules": rules, "data.labels": str(table)}
    with page.client(folder, changes, "tagger") as client:
        client.teach(truth, list(truth)[:24])
        client.post(f"tags/{client.tag('blue')}", name="sky", description="a clear day")
        client.post("tags", tags=[{"name": "boat", "description": "a ship"}])
        client.answer("30.png", "review", red=1)
        client.answer("01.png", red=None)
        rows, command = client.exported(**choices), client.get("export", **choices)["train"]
        client.post("export/xmp", predicted=True, **choices)
        model = pclp_jax.load(client.post("export/model", **choices)["folder"])

    support.pclp(capsys, *shlex.split(command)[1:], f"--workdir={tmp_path}/run")
    of_run = {row["file"]: row for row in support.read_csv(tmp_path / "run" / "all_labels.csv")}
    tags = {name: tags_of(row) for name, row in rows.items()}
    assert {name: tags_of(row) for name, row in of_run.items()} == tags and "red?" in tags["01.png"]
    assert {name: keywords(folder / name) for name in rows} == {name: each - {"red?"} for name, each in tags.items()}
    guessed = [name for name, row in rows.items() if row["source"] == "predicted"]
    for each in (model, pclp_jax.load(tmp_path / "run")):
        assert each.prior.rules.describe(each.classes) == ["sky implies green"]
        flags = each.predict([folder / name for name in guessed])
        assert [set(np.array(each.classes)[row == 1]) for row in flags] == [tags[name] for name in guessed]
    assert len(guessed) == 22 and any(tags[name] for name in guessed)
    if choices.get("unchecked"):
        np.testing.assert_allclose(
            *([float(each[name]["boat"]) for name in rows] for each in (rows, of_run)), atol=1e-4
        )
        assert all(("boat" in tags[name]) == ("not checked: boat" in row["as_written"]) for name, row in rows.items())
    else:
        assert {row["boat"] for row in rows.values()} == {"not checked"} and "boat" in model.withheld


@pytest.mark.parametrize("ending", ["csv", "xlsx", "jsonl"])
def test_an_export_reads_back_as_the_same_labels(folder, truth, tiny, ending, caplog):
    with page.client(folder, tiny) as client:
        client.teach(truth, list(truth)[:32])
        for old, new in zip(TAGS, ("salt, pepper", "split", "source"), strict=True):
            client.post(f"tags/{client.tag(old)}", name=new)
        client.add("file")
        client.answer("40.png", "review", file=1)
        client.answer("01.png", split=None)
        (path := folder.parent / f"all_labels.{ending}").write_bytes(client.get(f"export/all_labels.{ending}"))
        labels = client.labels()
    caplog.clear()
    data = config.resolve(config.updated(config.base(), {"data.path": str(folder), "data.labels": str(path)})).data
    assert known(pipeline.read(data)) == labels
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []


def test_the_advice_asks_for_no_more_pictures_than_are_left():
    now = {"labeled": 800, "answers": 4000, "mAP": 80, "low": 78, "high": 82}
    assert "about 100 more" in stopping.can_stop(now, [], [], 100).advice


def test_unsure_answers_do_not_keep_a_job_from_finishing(folder, truth, tiny):
    with page.client(folder, tiny) as client:
        client.teach(truth, truth)
        client.answer("00.png", red=None)
        assert client.settle().estimate["reason"] == "finished"
