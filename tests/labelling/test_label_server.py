"""The labelling page's server: who is let in, the model behind it, and what is taken away."""

import csv
import io
import json
import shlex
import socket

import numpy as np
import pytest
from PIL import Image

import pclp_jax
from pclp_jax import pipeline
from pclp_jax.labelling import trainer
from tests import labelling_support as page
from tests import support
from tests.labelling_support import TAGS, TOKEN


@pytest.fixture
def client(folder, truth, tiny_weights):
    with page.client(folder, {**page.tiny(tiny_weights), "data.classes": ", ".join(TAGS)}) as client:
        yield client


def test_every_route_wants_the_token_and_its_own_host_and_origin(client):
    app, tried = client.http.application, 0
    places = {"token": TOKEN, "name": "js/app.js", "key": client.key("00.png"), "tag": 1, "ending": "csv"}
    for rule in app.url_map.iter_rules():
        path = rule.build({name: places[name] for name in rule.arguments})[1]
        method, right = "POST" if "POST" in rule.methods else "GET", f"{path}?token={TOKEN}"
        for address, headers in (
            (path.replace(TOKEN, "x"), {}),
            (right.replace(TOKEN, "sécret"), {}),
            (right, {"Host": "localhost.example.test"}),
            (right, {"Origin": "http://example.test"}),
            (right, {"Origin": "http://localhost:1"}),
            (right, {"Origin": "null"}),
        ):
            assert client.http.open(address, method=method, headers=headers, json={}).status_code == 403, address
        tried += 1
    assert tried > 20 and client.project.editor.snapshot.names == TAGS
    response = client.http.get(f"/?token={TOKEN}", headers={"Origin": "http://localhost"})
    assert response.status_code == 200 and "default-src 'self'" in response.headers["Content-Security-Policy"]


def test_only_the_folders_pictures_are_served(client, folder):
    support.picture(folder.parent / "private.png")
    for path in (
        "pictures/00.png",
        "pictures/../private.png",
        "pictures/..%2Fprivate.png",
        f"static/{TOKEN}/../api.py",
    ):
        assert client.http.get(f"/{path}?token={TOKEN}").status_code in (400, 404)
    shown = Image.open(io.BytesIO(client.http.get(f"/pictures/{client.key('01.png')}?token={TOKEN}").data))
    np.testing.assert_allclose(np.mean(shown, axis=(0, 1)), np.mean(Image.open(folder / "01.png"), axis=(0, 1)), atol=2)
    assert "value" in client.answer("00.png", status=400, red=2)["error"]


def test_the_server_listens_on_loopback_alone(client):
    listener, address = page.server.listen(client.project, 0)
    assert listener.socket.getsockname()[0] == "127.0.0.1" and address.startswith("http://127.0.0.1:")
    listener.task_dispatcher.shutdown()
    listener.close()


def test_the_command_names_what_is_wrong(capsys, folder, truth, tiny_weights):
    def refusal(*arguments):
        return support.pclp(capsys, "label", "--no-browser", f"--workdir={folder.parent}/run", *arguments, status=2)

    assert "needs a folder" in refusal("--config=fast", f"--config.data.path={folder}/00.png")
    assert "tagger or fast" in refusal("--config=pard", f"--config.data.path={folder}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port, flags = taken.getsockname()[1], support.flags({**page.tiny(tiny_weights), "data.path": folder})
        assert f"Port {port}" in refusal("--config=fast", f"--port={port}", *flags)


def test_suggestions_cover_the_folder_before_any_label(client, truth):
    client.settle()
    seen = []
    for _ in range(8):
        picture = client.get("next")["picture"]
        seen.append(frozenset(truth[picture["name"]]))
        client.post("skip", picture=picture["key"])
    assert len(set(seen)) == 8


def test_a_failed_refit_keeps_the_last_model_and_the_answers(client, truth, monkeypatch):
    number = client.teach(truth, list(truth)[:16]).number
    with monkeypatch.context() as broken:
        broken.setattr(pipeline.Session, "fit", lambda *_: 1 / 0)
        client.answer("16.png", red=0)
        page.until(lambda: client.get("state")["model"]["error"])
        assert client.get("state")["model"]["number"] == number and client.labels()["16.png"] == {"red": 0}
    client.post("retry")
    page.until(lambda: client.get("state")["model"]["current"] and not client.get("state")["model"]["error"])


def test_what_is_taken_away_has_the_answers_and_the_guesses(folder, truth, tiny_weights, monkeypatch, capsys):
    """Most pictures lie outside the trainer's pool here, as in a large folder."""
    monkeypatch.setattr(trainer, "POOL", 12)
    (folder / "47.png").rename(folder / "=1+1.png")
    truth["=1+1.png"] = truth.pop("47.png")
    (folder / "broken.png").write_text("not a picture")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with page.client(folder, {**page.tiny(tiny_weights), "data.classes": ", ".join(TAGS)}) as client:
        client.teach(truth, list(truth)[:24])
        client.answer("24.png", "review", red=1)
        table = csv.DictReader(io.StringIO(client.get("export/all_labels.csv").decode("utf-8-sig")))
        rows = {row["file"]: row for row in table}
        assert client.post("export/xmp", predicted=False) == {"written": 22, "failed": 0, "problems": []}
        saved, command = client.post("export/model")["folder"], client.get("export")["train"]
        assert client.get("state")["unreadable"] == 1

    assert rows.pop("broken.png")["source"] == "" and rows.pop("'=1+1.png")["labels"] == "red;green;blue"
    assert [rows[name]["source"] for name in ("23.png", "24.png", "25.png")] == ["given", "completed", "predicted"]
    expected = truth | {"24.png": {"red"}}
    assert all(set(row["labels"].split(";")) == (expected[name] or {"none"}) for name, row in rows.items())
    assert "green" in (folder / "02.png.xmp").read_text() and not (folder / "25.png.xmp").exists()
    assert all(path.read_bytes() == data for path, data in before.items())
    probabilities = pclp_jax.load(saved).predict_proba([folder / "30.png"])[0]
    np.testing.assert_allclose(probabilities, [float(rows["30.png"][tag]) for tag in TAGS], atol=1e-3)

    results = support.pclp(capsys, *shlex.split(command)[1:], f"--workdir={folder.parent}/run")
    assert results["data"]["labeled"] == 25 and results["data"]["positives"] == {"red": 13, "green": 12, "blue": 12}


@pytest.mark.parametrize("name", ["fast", "tagger"])
@pytest.mark.parametrize(("pictures", "tags"), [(1, "a"), (3, "a"), (8, "a, b, c")])
def test_any_first_answers_give_every_screen_something_to_show(folder, tiny_weights, tmp_path, name, pictures, tags):
    """One picture, one tag, only yeses, a single known entry: none of them may stop the refits."""
    names, changes = list(page.write_pictures(folder, pictures)), page.tiny(tiny_weights)
    if name == "tagger":
        changes = page.tiny_siglip(tmp_path / "siglip")
    rng = np.random.default_rng(pictures)
    with page.client(folder, {**changes, "data.classes": tags}, name) as client:
        for value in (1, 1, 0, None, 0, 1, 0, 1, 0):
            client.answer(rng.choice(names), "review", **{rng.choice(tags.split(", ")): value})
            fit = client.settle()
            assert client.get("state")["model"]["error"] is None
            assert fit.trained is None or np.isfinite(fit.probabilities).all()
            for screen in ("next", "review", "mistakes", "browse", "progress"):
                json.dumps(client.get(screen, tag=1), allow_nan=False)
        assert (fit.trained is not None) == (name == "tagger" or pictures > 1)
