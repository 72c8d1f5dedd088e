"""A hub that hangs or refuses, played by a server on this machine."""

import http.server
import threading

import pytest
from huggingface_hub import constants

from pclp_jax.backbones.checkpoint import Checkpoint
from pclp_jax.errors import UserError


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The models that the hub was asked about. The first request for `silent` gets no answer, and all else a 401."""
    models, over = [], threading.Event()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            models.append(self.path.split("/")[2])
            if models == ["silent"]:
                over.wait()
                return
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in models else "RepoNotFound")
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_ETAG_TIMEOUT": 1,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    yield models
    over.set()
    server.shutdown()
    server.server_close()


def test_a_silent_hub_is_asked_once_for_as_long_as_the_user_allows(asked):
    with pytest.raises(UserError, match=r"no answer in 1 s; HF_HUB_ETAG_TIMEOUT.*backbone\.weights"):
        Checkpoint("somebody/silent").tensors()
    assert asked == ["silent"]


@pytest.mark.parametrize(("model", "cause"), [("gated", "is gated. Ask for access"), ("private", "is private")])
def test_a_model_that_needs_a_login_says_so(asked, model, cause):
    with pytest.raises(UserError, match=f"{cause}.*hf auth login"):
        Checkpoint(f"somebody/{model}").tensors()
