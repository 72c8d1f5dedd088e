"""Which labels are lists that may leave tags out: in files, in Python, and on the labelling page."""

import contextlib
import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pclp_jax.answers import reader
from pclp_jax.answers.store import AnswerStore, TableLabels
from pclp_jax.data import coerce
from pclp_jax.readers import Options, read_dataset
from pclp_jax.runs import workdir
from tests import label_writers, support
from tests import labelling_support as page
from tests.support import picture, write

FORMAT_1 = Path(__file__).parents[1] / "stored" / "answers_format1.sqlite"
TASKS = [
    {"data": {"image": f"{name}.png"}, "annotations": [{"result": [{"type": "choices", "value": {"choices": [tag]}}]}]}
    for name, tag in (("a", "cat"), ("b", "dog"))
]


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate("abc"):
        picture(tmp_path / f"photos/{name}.png", (number, 0, 0))
    return tmp_path / "photos"


def left_out(folder, **options):
    """The entries that are absent only because a list does not name them."""
    dataset = read_dataset(folder, Options(**options))
    rows, columns = np.nonzero(dataset.train.is_from_list & (dataset.train.labels == 0))
    return {f"{dataset.train.names[i][0]} {dataset.classes[j]}" for i, j in zip(rows, columns, strict=True)}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", "file,tags\na.png,cat\nb.png,dog\nc.png,none\n", {"a dog", "b cat"}),
        ("t.csv", "file,tags\na.png,cat;dog?\nb.png,dog\n", {"b cat"}),
        ("t.csv", "file,tag\na.png,cat\nb.png,dog\nb.png,cat\n", {"a dog"}),
        ("t.csv", "file,cat,dog\na.png,x,\nb.png,,x\n", {"a dog", "b cat"}),
        ("t.csv", "file,cat,dog\na.png,1,0\nb.png,0,1\n", set()),
        ("t.json", json.dumps({"a.png": ["cat"], "b.png": ["dog"], "c.png": []}), {"a dog", "b cat"}),
        ("t.json", json.dumps(TASKS), set()),
    ],
)
def test_lists_may_leave_out_and_zeros_none_and_exports_do_not(folder, name, text, expected):
    assert left_out(folder, labels=str(write(folder.parent / name, text))) == expected


def test_an_export_may_be_declared_incomplete(folder):
    export = write(folder.parent / "t.json", json.dumps(TASKS))
    assert left_out(folder, labels=str(export), tag_lists="incomplete") == {"a dog", "b cat"}


def test_an_answer_is_a_no_and_leaves_the_rest_of_the_list_open(folder):
    tags = write(folder.parent / "t.csv", "file,tags\na.png,cat\nb.png,dog\nc.png,owl\n")
    lines = "file,class,probability,answer\na.png,dog,0.9,no\nb.png,cat,0.8,yes\nc.png,cat,0.7,\n"
    answers = write(folder.parent / "missing_tags.csv", lines)
    assert left_out(folder, labels=f"{tags},{answers}") == {"a owl", "b owl", "c cat", "c dog"}


def test_keywords_that_name_no_class_are_a_list_too(folder):
    for name, keyword in zip("abc", ("cat", "dog", "Paris"), strict=True):
        (folder / f"{name}.png.xmp").write_bytes(label_writers.packet(dc_subject=[keyword]))
    assert left_out(folder, named={"cat": "", "dog": ""}) == {"a dog", "b cat", "c cat", "c dog"}


def test_an_archive_in_the_order_of_its_shoots_needs_no_setting(tmp_path):
    rng, rows = np.random.default_rng(0), range(480)
    tags = [[f"{kind}{row // 60}" for kind in ("place", "thing", "mood") if rng.random() < 0.5] for row in rows]
    tags = [[*each, rng.choice(["sky", "tree"])] for each in tags]
    table = write(tmp_path / "t.csv", "x,tags\n" + "".join(f"{rng.random()},{';'.join(each)}\n" for each in tags))
    assert read_dataset(table, Options()).train.is_from_list.all()


def test_in_python_a_dict_states_its_noes():
    y = [["cat"], {"cat": True, "dog": False}, [], None, ["dog"]]
    assert coerce.from_list(y, coerce.labels(y, None)[1]).all(axis=1).tolist() == [True, False, False, False, True]


def test_steps_of_an_earlier_release_resume_on_complete_lists(tmp_path):
    record = {"format": 1, "config": {}, "versions": {"pclp-jax": "0"}}
    write(tmp_path / "config.json", json.dumps(record))
    assert not workdir.legacy_reading(tmp_path).complete_lists
    (tmp_path / "checkpoints").mkdir()
    assert workdir.legacy_reading(tmp_path).complete_lists
    write(tmp_path / "config.json", json.dumps(record | {"lists_may_omit": True}))
    assert not workdir.legacy_reading(tmp_path).complete_lists


def test_the_page_takes_answers_of_format_1_on_whole(tmp_path):
    path = Path(shutil.copy(FORMAT_1, tmp_path))
    before = reader.read_answers(path)
    assert path.read_bytes() == FORMAT_1.read_bytes()
    with contextlib.closing(AnswerStore(path, create=True)) as store:
        np.testing.assert_equal(reader.read_answers(path), before)
        store.set_given([TableLabels("00.png", [1], [2], [1, 2])])
        assert store.given() == [TableLabels("00.png", [1], [2], [1, 2])]


def test_the_page_shows_missing_tags_and_exports_them_as_guesses(tmp_path):
    truth, rng = page.write_pictures(tmp_path / "photos", 96), np.random.default_rng(0)
    keyword = {name: rng.choice(sorted(tags)) if tags else "none" for name, tags in truth.items()}
    table = write(tmp_path / "tags.csv", "file,tags\n" + "".join(f"{name},{tag}\n" for name, tag in keyword.items()))
    changes = page.tiny(support.write_tiny_weights(tmp_path / "tiny.safetensors")) | {"data.labels": str(table)}
    with page.client(tmp_path / "photos", changes) as client:
        client.settle()
        tag_names = {client.tag(name): name for name in page.TAGS}
        shown = [(each["name"], tag_names[each["tag"]]) for each in client.get("mistakes")["mistakes"]]
        missing = {(name, tag) for name, tags in truth.items() for tag in tags - {keyword[name]}}
        assert len(missing.intersection(shown)) > 0.7 * max(len(missing), len(shown))

        (refused, its_tag), (guessed, other_tag) = shown[0], shown[-1]
        entry = client.get(f"pictures/{client.key(guessed)}")["entries"][str(client.tag(other_tag))]
        assert (entry["value"], entry["guess"]) == (None, True)
        client.answer(refused, "check", **{its_tag: 0})
        client.settle()
        export = client.get("export/all_labels.csv").decode("utf-8-sig")
        rows = {row["file"]: row for row in csv.DictReader(io.StringIO(export))}
        assert rows[refused][its_tag] == "0" and 0 < float(rows[guessed][other_tag]) < 1
