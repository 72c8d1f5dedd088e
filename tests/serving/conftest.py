import contextlib
import dataclasses
import threading

import pytest

import pclp_jax
from pclp_jax import main
from pclp_jax.model import Model
from pclp_jax.serving import server
from pclp_jax.serving.api import Api
from tests import support

COLUMNS = [f"x{number}" for number in range(12)]


@pytest.fixture(scope="session")
def table_model(table):
    """A model with named columns, a rule, and a class that is withheld."""
    named = dataclasses.replace(table, columns=tuple(COLUMNS))
    trained, _ = support.fit(named, method="ridge", rules="a implies b")
    return trained.model.with_thresholds({"d": 1})


@pytest.fixture(scope="session")
def picture_run(scenes, tiny_weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "run"
    backbone = {"name": "tiny", "weights": tiny_weights, "image_size": 40}
    changes = support.flags({"data.path": scenes, "backbone": backbone, "method": "ridge"})
    assert main.main(["--config=fast", f"--workdir={folder}", *changes]) == 0
    return folder


@pytest.fixture(scope="session")
def picture_model(picture_run):
    return pclp_jax.load(picture_run)


@pytest.fixture
def serve():
    """Starts a server of a model on loopback, and gives its address."""
    with contextlib.ExitStack() as servers:
        yield lambda model, token=None: servers.enter_context(
            server.running(Api(model, token), server.bind("127.0.0.1", 0, token))
        )


class Gate:
    """Holds every batch back until it is opened, and records their sizes."""

    def __init__(self):
        self.sizes, self.opened, self.arrived = [], threading.Event(), threading.Semaphore(0)

    def hold(self, inputs):
        self.sizes.append(len(inputs))
        self.arrived.release()
        assert self.opened.wait(30)


@pytest.fixture
def gate(serve, monkeypatch):
    gate, stream = Gate(), Model.stream
    monkeypatch.setattr(Model, "stream", lambda model, inputs: gate.hold(inputs) or stream(model, inputs))
    yield gate
    gate.opened.set()
