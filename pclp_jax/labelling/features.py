"""The examples' features, computed in the background while a person already labels."""

import functools
import logging
import threading
from typing import Any

import numpy as np

from pclp_jax import pipeline
from pclp_jax.config.settings import Settings
from pclp_jax.data.dataset import Dataset, is_labeled
from pclp_jax.encoders.base import Encoder
from pclp_jax.encoders.gradual import GradualFeatures
from pclp_jax.errors import UserError
from pclp_jax.labelling.editor import LabelEditor
from pclp_jax.numerics import scaling

_WAIT = 0.5  # The seconds between two looks for pictures that are missing.

log = logging.getLogger("pclp_jax")


def report_error(error: Exception) -> str:
    """Logs an error of a background thread, with a traceback if it is our bug, and returns a sentence for the page."""
    if isinstance(error, UserError | OSError | MemoryError):
        log.warning("%s", error)
    else:
        log.error("This is a fault of pclp-jax.", exc_info=error)
    return f"{str(error).rstrip('.') or type(error).__name__}."


class FeatureFiller:
    """Fills the cache in a thread of its own: answered examples first, then the others in a fixed random order.

    Attributes:
      stage: loading, computing, ready or failed.
      error: why it failed.
      done: (n,), the rows whose features can be read from `cache`.
      encoder, cache: the encoder and its features, which are set before any row is done.
    """

    encoder: Encoder
    cache: GradualFeatures

    def __init__(self, settings: Settings, dataset: Dataset, editor: LabelEditor) -> None:
        self.stage = "loading"
        self.error: str | None = None
        self.done = np.zeros(len(editor.collection), bool)
        self._settings, self._dataset, self._editor, self._stop = settings, dataset, editor, threading.Event()
        self._thread = threading.Thread()
        self._in_chunk = 0
        self._failed_once: set[int] = set()
        self._phrase_lock = threading.Lock()
        self._unit_vectors = np.zeros((0, 0), np.float32)

    def start(self) -> None:
        """Starts the thread, or starts it again after a failure."""
        if not self._thread.is_alive() and self.stage != "ready":
            self.stage, self.error = "loading", None
            self._thread = threading.Thread(target=self._run, name="features", daemon=True)
            self._thread.start()

    def stop(self, timeout: float) -> None:
        """Stops the thread, and waits up to `timeout` seconds for the pictures in hand."""
        self._stop.set()
        self._thread.join(timeout)

    def status(self) -> dict[str, Any]:
        """Returns the progress that the page shows."""
        done = int(self.done.sum()) + self._in_chunk
        return {"stage": self.stage, "done": done, "total": len(self.done), "error": self.error}

    def _run(self) -> None:
        try:
            self.encoder = pipeline.open_encoder(self._settings, self._dataset)
            self.cache = self.encoder.gradually(self._dataset.train.inputs)
            self._fill()
        except Exception as error:  # Labelling goes on without guesses.
            self.stage, self.error = "failed", report_error(error)
        self._editor.changed.set()

    def _fill(self) -> None:
        """Computes all that can be. It goes on for as long as a picture that has no features is missing."""
        collection = self._editor.collection
        while not self._stop.is_set():
            if collection.is_away:
                self._stop.wait(_WAIT)
            elif len(chunk := self._update_pending()[: self.cache.chunk]):
                self._enter("computing")
                progress = functools.partial(self._on_progress, len(chunk))
                self.cache.fill(chunk, progress, self._stop)
            else:
                self._enter("ready")
                if not (absent := self.cache.broken.keys() - collection.errors.keys()):
                    return
                while not any(map(collection.is_there, absent)) and not self._stop.wait(_WAIT):
                    pass

    def _enter(self, stage: str) -> None:
        self.stage = stage
        self._editor.changed.set()

    def _on_progress(self, pictures: int, entries_done: int, entries: int) -> None:
        self._in_chunk = pictures * entries_done // entries

    def _update_pending(self) -> np.ndarray:
        """Updates `done`, and returns the rows that are still to do, in order."""
        collection, broken, again = self._editor.collection, self.cache.broken, []
        for row in broken.keys() - collection.errors.keys():
            if not collection.is_there(row):
                collection.missing.add(row)
                self._failed_once.discard(row)
            elif row in self._failed_once:
                log.warning("%s is left out: %s.", collection.names[row], broken[row])
                collection.errors[row] = broken[row]
            else:  # It may have been away just then.
                self._failed_once.add(row)
                again.append(row)
        self.cache.retry(again)
        self._in_chunk, self.done = 0, self.cache.done
        settled = self.done.copy()
        settled[list(broken.keys() - again)] = True
        pending = collection.shuffled[~settled[collection.shuffled]]
        return pending[np.argsort(~is_labeled(self._editor.snapshot.labels)[pending], kind="stable")]

    @property
    def reads_text(self) -> bool:
        """Whether examples can be searched by a phrase, with `nearest`."""
        return bool(self.done.any() and self.cache.reads_phrases)

    def nearest(self, phrase: str) -> np.ndarray:
        """Returns the rows that are done, by falling cosine similarity between their vectors and the phrase's."""
        if not self.reads_text:
            raise UserError("Browsing by phrase needs --config=tagger or text, and the first features.")
        with self._phrase_lock:
            rows = np.flatnonzero(self.done)
            if len(self._unit_vectors) != len(rows):
                self._unit_vectors = scaling.unit(self.cache.vectors(rows))
            cosines = self._unit_vectors @ self.cache.phrase_vector(phrase)
        return rows[np.argsort(-cosines, kind="stable")]
