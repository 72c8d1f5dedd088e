"""A new kind of input needs its two classes and a line in `ENCODERS`, and no other edit."""

import dataclasses
import pickle
import zlib

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import pclp_jax
from pclp_jax import encoders
from pclp_jax.data import fingerprints
from pclp_jax.data.inputs import Inputs
from pclp_jax.data.sources import Vectors
from pclp_jax.encoders.base import Encoder, InputSpec
from pclp_jax.errors import UserError
from tests.support import QUICK

CLASSES = ("cat", "dog", "owl")


@dataclasses.dataclass(frozen=True)
class Sentences(Inputs):
    kind = "sentences"

    texts: list

    @staticmethod
    def recognizes(x):
        return isinstance(x, list) and isinstance(x[0], str) and " " in x[0]

    @staticmethod
    def coerce(x):
        return x if isinstance(x, Sentences) else Sentences(list(x))

    def __len__(self):
        return len(self.texts)

    def take(self, rows):
        return Sentences([self.texts[row] for row in rows])

    def fingerprints(self, names):
        return fingerprints.of_texts(self.texts), np.zeros((len(self), 0), np.float32)


@dataclasses.dataclass(frozen=True)
class HashedWords(Encoder):
    stored_as, takes, scaling = "hashed_words", Sentences, "unit"

    buckets: int

    @classmethod
    def open(cls, dataset, settings):
        return cls(buckets=256)

    @classmethod
    def restore(cls, spec, record, arrays, allow):
        return cls(**record)

    def record(self):
        return {"buckets": self.buckets}

    @property
    def spec(self):
        return InputSpec()

    @property
    def width(self):
        return self.buckets

    def source(self, inputs):
        counts = np.zeros((len(inputs), self.buckets), np.float32)
        for row, text in enumerate(inputs.texts):
            np.add.at(counts[row], [zlib.crc32(word.encode()) % self.buckets for word in text.split()], 1)
        return Vectors(counts)


@pytest.fixture
def registered():
    encoders.ENCODERS.insert(0, HashedWords)
    yield
    encoders.ENCODERS.remove(HashedWords)


def sentences(count=300):
    """Each names its classes, among three words of noise."""
    rng = np.random.default_rng(0)
    truth = rng.random((count, len(CLASSES))) < 0.4
    words = [[*np.array(CLASSES)[row], *(f"w{n}" for n in rng.integers(40, size=3))] for row in truth]
    return [" ".join(each) for each in words], truth.astype(np.float32)


@pytest.mark.parametrize("method", ["pclp_direct", "cap"])
def test_it_trains_scores_saves_and_predicts(method, registered, tmp_path):
    texts, truth = sentences()
    labels = np.where(np.arange(240)[:, None] < 120, truth[:240], np.nan)
    fitted = pclp_jax.MultiLabelClassifier(method, settings=QUICK).fit(texts[:240], labels)
    assert fitted.score(texts[240:], truth[240:]) > 0.9  # Chance is 0.4.
    with pytest.warns(UserWarning, match="5 of the 65 labelled rows are not scored"):
        fitted.score(texts[:5] + texts[240:], np.vstack([truth[:5], truth[240:]]))

    fitted.save(tmp_path / "model")
    for again in (pclp_jax.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_allclose(again.predict_proba(texts[240:]), fitted.predict_proba(texts[240:]), atol=1e-6)


def test_it_is_cross_validated(registered):
    estimator = pclp_jax.MultiLabelClassifier("ridge")
    assert cross_val_score(estimator, *sentences(), cv=pclp_jax.LabeledKFold(2)).min() > 0.9


def test_a_version_without_it_says_so(registered, tmp_path):
    pclp_jax.MultiLabelClassifier("ridge").fit(*sentences()).save(tmp_path / "model")
    record = tmp_path / "model" / "model.json"
    record.write_text(record.read_text().replace("hashed_words", "sounds"))
    with pytest.raises(UserError, match="has no encoder 'sounds'"):
        pclp_jax.load(tmp_path / "model")
