"""A small folder that the tiny backbone can learn, and ways to work the labelling page on it."""

import contextlib
import csv
import io
import threading
import time

import numpy as np
from PIL import Image

from pclp_jax import config, config_files
from pclp_jax.labelling import project, server
from tests import tiny_backbones

TAGS = ("red", "green", "blue")
TOKEN = "secret"
PATIENCE = 60_000  # The milliseconds that a browser waits. Only a failing test waits that long.


def write_pictures(folder, count=48):
    """A picture has a tag where that channel is bright. Gives the tags of each file's name."""
    rng, truth = np.random.default_rng(0), {}
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        bright = np.array([number & 1, number & 2, number & 4], bool)
        pixels = np.where(bright, 200, 50) + rng.normal(0, 4, 3) + rng.normal(0, 6, (32, 32, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number:02d}.png")
        truth[f"{number:02d}.png"] = {tag for tag, on in zip(TAGS, bright, strict=True) if on}
    return truth


def tiny(weights):
    return {"backbone.name": "tiny", "backbone.weights": str(weights), "backbone.image_size": 32}


def tiny_siglip(folder):
    backbone = {"name": str(tiny_backbones.write_siglip(folder)), "weights": "", "second": ""}
    return {f"backbone.{key}": value for key, value in backbone.items()} | {"backbone.image_size": tiny_backbones.SIZE}


def opened(folder, changes, name="fast"):
    """The project of `folder`, with its answers beside that."""
    settings = config.resolve(config.updated(config_files.load(name), {"data.path": str(folder), **changes}))
    return project.opened(settings, project.read(settings), folder.parent / "answers.sqlite")


class Client:
    """The page's API, with pictures and tags by name."""

    def __init__(self, project):
        self.project, self.http = project, server.application(project, TOKEN).test_client()

    def get(self, path, status=200, **query):
        return self._checked(self.http.get(f"/api/{path}", query_string={"token": TOKEN, **query}), status)

    def post(self, path, status=200, **body):
        return self._checked(self.http.post(f"/api/{path}?token={TOKEN}", json=body), status)

    @staticmethod
    def _checked(response, status):
        assert response.status_code == status, response.text
        return response.json if response.is_json else response.data

    def key(self, name):
        collection = self.project.collection
        return collection.keys[collection.names.index(name)]

    def tag(self, name):
        return next(tag.id for tag in self.project.editor.snapshot.tags if tag.name == name)

    def add(self, *names):
        self.post("tags", tags=[{"name": name} for name in names])

    def answer(self, name, kind="label", status=200, **values):
        """As a page that shows the present labels."""
        shown = self.states().get(name, {})
        marks = [
            {"picture": self.key(name), "tag": self.tag(tag), "value": value, "was": shown.get(tag)}
            for tag, value in values.items()
        ]
        return self.post("answers", status, kind=kind, marks=marks)

    def teach(self, truth, names):
        """Labels these pictures truly, and waits for the model."""
        for name in names:
            self.answer(name, **{tag: int(tag in truth[name]) for tag in TAGS})
        return self.settle()

    def settle(self):
        until(lambda: self.project.features.stage in ("ready", "failed"))
        return self.project.trainer.complete()

    def states(self):
        """The entries that are known or unsure, by picture and tag."""
        snapshot, found = self.project.editor.snapshot, self.labels()
        for row, column in np.argwhere(snapshot.unsure):
            found.setdefault(self.project.collection.names[row], {})[snapshot.names[column]] = "unsure"
        return found

    def exported(self, **choices):
        """The rows of the exported table, by picture."""
        text = self.get("export/all_labels.csv", **choices).decode("utf-8-sig")
        return {row["file"]: row for row in csv.DictReader(io.StringIO(text))}

    def labels(self):
        """The known entries, by picture and tag."""
        snapshot = self.project.editor.snapshot
        rows = (
            {tag: int(value) for tag, value in zip(snapshot.names, row, strict=True) if not np.isnan(value)}
            for row in snapshot.labels
        )
        return {name: row for name, row in zip(self.project.collection.names, rows, strict=True) if row}


@contextlib.contextmanager
def client(folder, changes, name="fast"):
    with opened(folder, changes, name) as project:
        yield Client(project)


@contextlib.contextmanager
def listening(project):
    """The real server in a thread. Gives the page's address."""
    listener, address = server.listen(project, 0)
    thread = threading.Thread(target=listener.run, daemon=True)
    thread.start()
    pulled = threading.Event()

    def close():
        pulled.wait()  # A request may wake the loop first, before the trigger has written to its pipe.
        listener.asyncore.close_all(listener._map)

    try:
        yield address
    finally:
        listener.task_dispatcher.shutdown()
        # Its loop ends when nothing is left open, and only its own thread may close the sockets.
        listener.trigger.pull_trigger(close)
        pulled.set()
        thread.join()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
