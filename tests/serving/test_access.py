"""Who is let in. No test listens beyond loopback."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.serving.client import ROW, begin, health, outcome, post
from tests.support import pclp

TOKEN = "sixteen-letters!"


def test_without_a_token_no_web_page_gets_in(serve, table_model):
    address = serve(table_model)
    for headers in ({"Host": "localhost.example.test"}, {"Origin": "http://localhost:1"}, {"Origin": "null"}):
        assert post(address, json=[ROW], headers=headers).status_code == 403
        assert health(address, **headers).json() == {"status": "ok"}
    for host in ("localhost:8000", "[::1]:8000"):
        assert post(address, json=[ROW], headers={"Host": host}).status_code == 200


def test_a_token_is_needed_on_loopback_too_and_a_probe_learns_nothing(serve, table_model):
    address = serve(table_model, TOKEN)
    for offered in (None, "Bearer", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer \xff"):
        response = post(address, json=[ROW], headers={"Authorization": offered})
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert health(address, Authorization=offered).json() == {"status": "ok"}
    assert outcome(begin(address, b"[]", sent=0))[0] == 401  # Before the body is sent.
    right = {"Authorization": f"Bearer {TOKEN}", "Host": "tags.example.test"}
    assert post(address, json=[ROW], headers=right).status_code == 200
    assert health(address, **right).json()["width"] == 12


def test_a_malformed_request_does_not_bring_the_token_into_the_log(serve, table_model, caplog, capfd):
    with socket.create_connection(("127.0.0.1", urlsplit(serve(table_model, TOKEN)).port), 30) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\0\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert TOKEN not in caplog.text + capfd.readouterr().err


@pytest.mark.parametrize(
    ("host", "token", "cause"),
    [
        ("0.0.0.0", None, "needs a token"),
        ("::", None, "needs a token"),
        ("0", None, "needs a token"),
        ("127.0.0.1", "", "16 or more"),
        ("0.0.0.0", "guessable", "16 or more"),
    ],
)
def test_it_refuses_to_start_open_to_all(host, token, cause, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", lambda *given, **_: pytest.fail(f"It would listen on {given}."))
    monkeypatch.delenv("PCLP_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("PCLP_TOKEN", token)
    message = pclp(capsys, "serve", "--model=none", f"--host={host}", status=2)
    assert cause in message
    assert "guessable" not in message


def test_a_port_in_use_is_named_before_the_model_is_loaded(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} of 127.0.0.1 cannot" in pclp(capsys, "serve", "--model=none", f"--port={port}", status=2)
