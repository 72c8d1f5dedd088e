"""The commands on texts: check, train, predict, evaluate, compare and serve."""

import csv
import json

import numpy as np
import pytest

import pclp_jax
from pclp_jax import main
from pclp_jax.model import Model
from pclp_jax.readers.tables import features
from pclp_jax.serving import server
from pclp_jax.serving.api import Api
from tests import support, tiny_texts
from tests.serving.client import health, post, probabilities
from tests.support import pclp, read_csv, write

CLASSES = list(tiny_texts.CLASSES)
NEW = tiny_texts.examples(12, seed=5)[0]
EMPTY = {"t3", "t70"}


def save(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def scores(rows):
    return np.array([[float(row[name]) for name in CLASSES] for row in rows])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A table whose texts are cut into a subject and a body. 60 rows are labelled, 20 are not, and 30 are the test."""
    home, rows = tmp_path_factory.mktemp("texts"), [["id", "subject", "body", "tags", "split"]]
    for n, (text, tags) in enumerate(zip(*tiny_texts.examples(110, seed=0), strict=True)):
        subject, _, body = ("" if f"t{n}" in EMPTY else text).partition(" ")
        cell = "" if 60 <= n < 80 else "; ".join(tags) or "none"
        rows.append([f"t{n}", subject, body, cell, "test" if n >= 80 else "train"])
    save(home / "t.csv", rows)
    return home


@pytest.fixture(scope="module")
def keys(home):
    data = {"text_column": "subject,body", "classes": ",".join(CLASSES), "empty_rows": "unlabeled"}
    return support.flags({"data": data, "backbone.name": tiny_texts.backbone(home / "backbone")})


@pytest.fixture(scope="module")
def run(home, keys):
    command = ["--config=text", f"--config.data.path={home / 't.csv'}", "--config.method=ridge", *keys]
    assert main.main([*command, f"--workdir={home / 'run'}"]) == 0
    return home / "run"


@pytest.fixture(scope="module")
def model(run):
    return pclp_jax.load(run)


def test_empty_texts_are_counted_and_listed_with_no_tags(home, keys, run, capsys):
    checked = pclp(capsys, "check", "--config=text", f"--config.data.path={home / 't.csv'}", *keys)
    assert {"labeled": 59, "unlabeled": 19, "test": 30, "empty": 2}.items() <= checked.items()
    assert json.loads((run / "results.json").read_text())["data"] == checked
    guessed, everything = read_csv(run / "pseudo_labels.csv"), read_csv(run / "all_labels.csv")
    assert {row["row"] for row in guessed} == {f"t{n}" for n in range(60, 80)} | EMPTY
    assert sorted(row["row"] for row in everything) == sorted(f"t{n}" for n in range(110))
    assert [row["labels"] for row in guessed if row["row"] in EMPTY] == ["", ""]
    assert scores([row for row in everything if row["row"] in EMPTY]).max() < 1e-6


def test_a_run_that_stored_no_text_column_resumes(tmp_path, capsys):
    command = [
        "--config=fast",
        f"--config.data.path={support.write_table(tmp_path / 't.npz')}",
        "--config.method=ridge",
    ]
    first = pclp(capsys, *command, f"--workdir={tmp_path / 'run'}")
    record = json.loads((tmp_path / "run" / "config.json").read_text())
    del record["config"]["data"]["text_column"]
    (tmp_path / "run" / "config.json").write_text(json.dumps(record))
    assert pclp(capsys, *command, f"--workdir={tmp_path / 'run'}")["test"] == first["test"]


def test_every_form_of_input_gets_the_models_probabilities(run, model, tmp_path, capsys):
    halves = [text.partition(" ")[::2] for text in NEW]
    for n, text in enumerate(NEW):
        write(tmp_path / "files" / f"{n:02}.txt", text)
    inputs = {
        save(tmp_path / "own.csv", [["body", "note", "subject"], *([b, NEW[0], a] for a, b in halves)]): [
            f"{a}\n\n{b}".strip() for a, b in halves
        ],
        write(tmp_path / "t.jsonl", "\n".join(json.dumps({"text": text}) for text in [*NEW, None])): [*NEW, ""],
        write(tmp_path / "lines.txt", "\n".join(NEW)): NEW,
        tmp_path / "files": NEW,
    }
    for path, texts in inputs.items():
        output = tmp_path / f"{path.stem}_tags.csv"
        assert pclp(capsys, "predict", f"--model={run}", f"--input={path}", f"--output={output}")["rows"] == len(texts)
        np.testing.assert_allclose(scores(read_csv(output)), model.predict_proba(texts), atol=1e-4)
    assert read_csv(tmp_path / "t_tags.csv")[-1]["labels"] == ""


def test_a_stopped_prediction_goes_on_and_keeps_known_labels(run, model, tmp_path, capsys, monkeypatch):
    path, output = (
        save(tmp_path / "t.csv", [["id", "text"], *((f"n{n}", t) for n, t in enumerate(NEW))]),
        tmp_path / "o.csv",
    )
    command, stream, seen = ["predict", f"--model={run}", f"--input={path}", f"--output={output}"], Model.stream, []

    def stop_at_the_second(model, inputs, distributed):
        seen.append(len(inputs))
        if len(seen) == 2:
            raise pclp_jax.errors.UserError("stopped")
        return stream(model, inputs, distributed)

    monkeypatch.setattr(features, "BLOCK_TEXTS", 5)
    monkeypatch.setattr(Model, "stream", stop_at_the_second)
    assert "stopped" in pclp(capsys, *command, status=2)
    known = write(tmp_path / "known.csv", f"id,{CLASSES[0]}\nn1,1\nn7,0\n")
    assert pclp(capsys, *command, f"--labels={known}")["resumed"] == 5
    assert seen == [5, 5, 5, 2]
    got, others = scores(read_csv(output)), [n for n in range(12) if n not in (1, 7)]
    assert got[[1, 7], 0].tolist() == [1, 0]
    np.testing.assert_allclose(got[others], model.predict_proba(NEW)[others], atol=1e-4)


def test_evaluate_gives_the_runs_own_score(home, run, capsys):
    found = pclp(
        capsys, "evaluate", f"--model={run}", f"--input={home / 't.csv'}", "--config.data.empty_rows=unlabeled"
    )
    assert found["mAP"] == pytest.approx(json.loads((run / "results.json").read_text())["test"]["mAP"], abs=0.01)


def test_compare_reads_texts(home, keys, run, tmp_path, capsys):
    pclp(
        capsys,
        "compare",
        "--config=text",
        f"--data={home / 't.csv'}",
        "--methods=ridge",
        "--shares=1",
        "--seeds=1",
        f"--output={tmp_path}",
        *keys,
    )
    assert float(read_csv(tmp_path / "results.csv")[0]["mAP"]) > 70


def test_what_is_for_pictures_is_refused(home, run, tmp_path, capsys):
    given = [f"--model={run}", f"--input={home / 't.csv'}"]
    assert "a model of texts" in pclp(capsys, "predict", *given, "--xmp", status=2)
    assert "one of texts" in pclp(capsys, "distill", *given, f"--output={tmp_path / 's'}", status=2)
    photo = support.picture(tmp_path / "photos" / "a.png")
    for path, cause in ((photo, "takes texts"), (photo.parent, "holds pictures")):
        command = ["predict", f"--model={run}", f"--input={path}", f"--output={tmp_path / 'o.csv'}"]
        assert cause in pclp(capsys, *command, status=2)


@pytest.fixture(scope="module")
def address(model):
    with server.running(Api(model, None), server.bind("127.0.0.1", 0, None)) as address:
        yield address


def test_the_server_takes_every_form_of_body(address, model):
    first, second = NEW[:2]
    bodies = [
        ({"text": first}, [first]),
        ({"texts": [first, "", None]}, [first, "", ""]),
        ([first, second], [first, second]),
        ({"subject": first, "body": second, "id": 3}, [f"{first}\n\n{second}"]),
        ({"rows": [{"body": second, "subject": None}, {"text": f"{first} \ud83d"}]}, [second, f"{first} \ufffd"]),
    ]
    for body, texts in bodies:
        np.testing.assert_allclose(probabilities(post(address, json=body)), model.predict_proba(texts), atol=1e-4)
    plain = post(address, first.encode("utf-16"), headers={"Content-Type": "text/plain; charset=utf-16"})
    np.testing.assert_allclose(probabilities(plain), model.predict_proba([first]), atol=1e-4)
    assert post(address, json=[""]).json()["predictions"][0]["tags"] == []
    assert {"takes": "texts", "columns": ["subject", "body"]}.items() <= health(address).json().items()


@pytest.mark.parametrize(
    ("body", "kind", "status", "cause"),
    [
        (b"my parcel is late", "application/x-www-form-urlencoded", 422, "text/plain"),
        (b'{"text": "late"}', "text/plain", 422, "application/json"),
        (b"caf\xe9", "text/plain", 422, "not text in utf-8"),
        (b"late", "text/plain; charset=rot13", 422, "not text in rot13"),
        (b'{"subject": "late", "bdoy": "very"}', "application/json", 422, "lacks body"),
        (b'["late", 3]', "application/json", 422, "row 1 is not a string"),
        (b'{"text": ["a", "b"]}', "application/json", 422, "not a string"),
        (b'{"texts": []}', "application/json", 422, "one or more"),
        (json.dumps([""] * 257).encode(), "application/json", 413, "256 texts"),
    ],
    ids=range(9),
)
def test_the_server_says_what_is_wrong_with_a_body(address, body, kind, status, cause):
    answer = post(address, body, headers={"Content-Type": kind})
    assert answer.status_code == status
    assert cause in answer.json()["error"]
