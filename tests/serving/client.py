"""A client's side of the server's tests."""

import http.client
import io
import json
import time
from urllib.parse import urlsplit

import requests

from tests import support

ROW = [0.5] * 12


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def photo(seed):
    return encoded(support.photo(seed))


def post(address, data=None, **options):
    return requests.post(f"{address}/predict", data, timeout=30, **options)


def health(address, **headers):
    return requests.get(f"{address}/health", headers=headers, timeout=30)


def probabilities(response):
    assert response.status_code == 200, response.text
    return [list(each["probabilities"].values()) for each in response.json()["predictions"] if "error" not in each]


def begin(address, body, sent=None, **headers):
    """Sends a request's header and the first `sent` bytes of its body, and returns once the server has seen those."""
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=30)
    connection.request("POST", "/predict", body[:sent], {"Content-Length": len(body), **headers})
    health(address)
    return connection


def outcome(connection):
    """Returns the status and the JSON that a connection from `begin` gets."""
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    return response.status, answer


def wait_until_closed(address):
    """Waits until the server takes no new connection."""
    for _ in range(3000):
        try:
            health(address)
        except requests.ConnectionError:
            return
        time.sleep(0.01)
    raise AssertionError("The server still listens.")
