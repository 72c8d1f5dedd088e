"""Many clients, slow ones and large requests, and stopping in the midst of them."""

import functools
import json
import signal
import socket
import threading
from urllib.parse import urlsplit

import jax
import numpy as np
import pytest
from PIL import Image

from pclp_jax.encoders import extractor
from pclp_jax.nets import inference
from pclp_jax.serving import api, bodies, server
from tests.serving.client import ROW, begin, encoded, health, outcome, photo, post, probabilities, wait_until_closed
from tests.support import finish, spawn

BODY = json.dumps([ROW]).encode()


def occupy(address, gate, body):
    """Gives the model all the batches that it takes at once, and returns their connections."""
    connections = []
    for _ in range(2):
        connections.append(begin(address, body))
        assert gate.arrived.acquire(timeout=30)
    return connections


def test_requests_that_wait_together_are_one_batch_and_each_gets_its_own_answer(serve, gate, picture_model):
    address = serve(picture_model)
    busy = occupy(address, gate, photo(0))
    waiting = [begin(address, data) for data in (photo(1), photo(2)[:200], photo(3))]
    begin(address, photo(4)).close()  # A client that gives up costs nothing.
    assert post(address, b"").status_code == 422  # Bodies are read in turn, so all of those are now waiting.
    gate.opened.set()
    statuses, answers = zip(*map(outcome, busy + waiting), strict=True)
    assert (statuses, gate.sizes) == ((200, 200, 200, 422, 200), [1, 1, 3])
    got = [list(answers[place]["predictions"][0]["probabilities"].values()) for place in (2, 4)]
    np.testing.assert_allclose(got, picture_model.predict_proba([photo(1), photo(3)]), rtol=1e-5)


def test_large_pictures_share_no_batch(serve, gate, picture_model, monkeypatch):
    monkeypatch.setattr(bodies, "_PIXELS", 100 * 100)
    gate.opened.set()
    large = encoded(Image.new("RGB", (90, 90)))
    assert len(probabilities(post(serve(picture_model), files=[("file", large)] * 3))) == 3
    assert gate.sizes == [1, 1, 1]


def test_a_full_queue_refuses_at_once_while_health_answers(serve, gate, picture_model, monkeypatch):
    monkeypatch.setattr(bodies.PictureReader, "max_waiting", 2)
    address = serve(picture_model)
    accepted = [*occupy(address, gate, photo(0)), begin(address, photo(1))]
    refused = post(address, files=[("file", photo(2))] * 2)
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    accepted.append(begin(address, photo(1)))
    assert post(address, photo(3)).status_code == 503
    assert outcome(begin(address, photo(3), sent=0))[0] == 503
    assert health(address).status_code == 200
    gate.opened.set()
    assert [outcome(each)[0] for each in accepted] == [200] * 4
    assert post(address, photo(3)).status_code == 200


def test_too_many_bytes_are_refused_declared_sent_or_chunked(serve, table_model):
    address, large = serve(table_model), b" " * 2**23 + BODY
    assert outcome(begin(address, large, sent=0))[0] == 413
    for response in (post(address, large), post(address, iter([large]))):
        assert (response.status_code, "8,388,608 bytes" in response.json()["error"]) == (413, True)


def test_the_bytes_of_all_requests_are_bounded_and_given_back(serve, table_model, monkeypatch):
    monkeypatch.setattr(api, "_HELD_BYTES", 1000)
    address, body = serve(table_model), BODY.ljust(600)
    first = begin(address, body, sent=590)
    assert [post(address, data).status_code for data in (body, iter([body]))] == [503, 503]
    first.close()
    health(address)
    assert [post(address, body).status_code for _ in range(3)] == [200] * 3


def test_slow_clients_keep_nobody_out_and_are_dropped_in_the_end(serve, table_model, monkeypatch):
    address = serve(table_model)
    slow = [begin(address, BODY, sent=5) for _ in range(40)]
    assert post(address, BODY).status_code == 200
    for connection in slow:
        connection.close()
    monkeypatch.setattr(api, "_TRANSFER_SECONDS", 0.1)
    assert outcome(begin(address, BODY, sent=5))[0] == 408
    monkeypatch.setattr(server, "_IDLE_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", urlsplit(serve(table_model)).port), 30) as silent:
        assert silent.recv(1) == b""


def test_stopping_answers_what_is_scored_waits_or_still_arrives(gate, table_model):
    running = server.running(api.Api(table_model, None), server.bind("127.0.0.1", 0, None))
    address = running.__enter__()
    accepted = [*occupy(address, gate, BODY), begin(address, BODY), begin(address, BODY, sent=5)]
    kept_alive = begin(address, b"")
    kept_alive.getresponse().read()
    stopping = threading.Thread(target=running.__exit__, args=(None, None, None))
    stopping.start()
    wait_until_closed(address)
    kept_alive.request("POST", "/predict", BODY)
    assert outcome(kept_alive) == (503, {"error": "The server is stopping."})
    gate.opened.set()
    accepted[-1].send(BODY[5:])
    assert [outcome(each)[0] for each in accepted] == [200] * 4
    stopping.join(30)
    assert not stopping.is_alive()


@pytest.mark.parametrize("kind", ["picture", "table"])
def test_a_warm_server_compiles_nothing(kind, request, caplog, monkeypatch):
    warm = api.Api(request.getfixturevalue(f"{kind}_model"), None)
    for each in (extractor, inference):
        monkeypatch.setattr(each, "compiled", functools.cache(each.compiled.__wrapped__))
    jax.config.update("jax_log_compiles", True)
    try:
        warm.warm_up()
        assert "Compiling" in caplog.text
        caplog.clear()
        with server.running(warm, server.bind("127.0.0.1", 0, None)) as address:
            many = {"json": [[0] * 12] * 7} if kind == "table" else {"files": [("file", photo(5))] * 7}
            assert len(probabilities(post(address, **many))) == 7
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_the_command_finishes_a_request_after_sigterm_and_exits_with_0(picture_run, picture_model):
    token, data = "a-token-of-this-test", photo(1)
    arguments = ("serve", f"--model={picture_run}", "--port=0", "--precision=0.9")
    with spawn("-m", "pclp_jax.main", *arguments, PCLP_TOKEN=f"{token}\n") as process:
        try:
            address = process.stdout.readline().strip()
            thresholds = health(address, Authorization=f"Bearer {token}").json()["thresholds"]
            assert list(thresholds.values()) == picture_model.at_precision(0.9).thresholds.tolist()
            arriving = begin(address, data, sent=100, Authorization=f"Bearer {token}")
            process.send_signal(signal.SIGTERM)
            wait_until_closed(address)
            process.send_signal(signal.SIGINT)
            arriving.send(data[100:])
            assert outcome(arriving)[0] == 200
            assert json.loads(finish(process)) == {"answered": 1}
        finally:
            process.kill()
