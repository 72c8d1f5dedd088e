"""A family of backbones that the package does not know works everywhere once it is in `FAMILIES`."""

import dataclasses
import json

import flax.linen as nn
import numpy as np
import pytest
import safetensors.numpy

import pclp_jax
from pclp_jax.backbones import catalog
from pclp_jax.backbones.architecture import Architecture, ModuleOptions, Preset
from pclp_jax.backbones.families import FAMILIES
from pclp_jax.backbones.features import pool
from pclp_jax.backbones.pixels import SYMMETRIC, Preprocessing
from pclp_jax.errors import UserError

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
LABELS = PIXELS.mean(axis=(1, 2))[:, :2] > 127.5
KERNEL = RNG.standard_normal((3, 5), np.float32)


@dataclasses.dataclass(frozen=True)
class ToyConfig(Architecture):
    family = "toy"
    published_as = ("Toy",)
    model_types = ("toy",)

    width: int

    def module(self, preprocessing, options):
        return Toy(self, preprocessing, options)

    @classmethod
    def presets(cls):
        return {"toy_5": Preset(cls(width=5), preprocessing=SYMMETRIC)}

    @classmethod
    def from_transformers(cls, config):
        return cls(config["hidden_size"]), dataclasses.replace(SYMMETRIC, size=16)


class Toy(nn.Module):
    config: ToyConfig
    preprocessing: Preprocessing
    options: ModuleOptions

    @nn.compact
    def __call__(self, pixels, train):
        x = self.preprocessing.normalize(pixels, self.options.dtype)
        return pool(nn.Dense(self.config.width, use_bias=False, name="mix")(x))


@pytest.fixture
def folder(tmp_path):
    """A published model of the family, which is registered for as long as the test runs."""
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "toy", "hidden_size": 5}))
    safetensors.numpy.save_file({"mix.kernel": KERNEL}, tmp_path / "model.safetensors")
    FAMILIES.append(ToyConfig)
    yield tmp_path
    FAMILIES.remove(ToyConfig)


def test_it_embeds(folder):
    expected = (PIXELS / 127.5 - 1).mean(axis=(1, 2)) @ KERNEL
    np.testing.assert_allclose(pclp_jax.embed(PIXELS, folder), expected, atol=1e-5)
    assert catalog.lookup(str(folder)).architecture.gflop(16) > 0


def test_its_preset_takes_weights_from_a_file(folder):
    expected = (PIXELS / 127.5 - 1).mean(axis=(1, 2)) @ KERNEL
    vectors = pclp_jax.embed(PIXELS, "toy_5", weights=folder / "model.safetensors", image_size=16)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)

    safetensors.numpy.save_file({"params.mix.kernel": KERNEL}, folder / "other.safetensors")
    with pytest.raises(UserError, match=r"lacks mix\.kernel, and has params\.mix\.kernel"):
        pclp_jax.embed(PIXELS, "toy_5", weights=folder / "other.safetensors")


@pytest.mark.parametrize(("frozen", "weights"), [(True, ""), (False, "random")])
def test_it_trains_and_its_model_stands_alone(folder, frozen, weights):
    settings = {
        "backbone": {"name": str(folder), "image_size": 16, "frozen": frozen, "weights": weights},
        "train": {"warmup_epochs": 2, "warmup_batch": 8, "folds": 0},
    }
    classifier = pclp_jax.MultiLabelClassifier("bce", settings=settings).fit(PIXELS, LABELS)
    assert not frozen or np.mean(classifier.predict(PIXELS) == LABELS) > 0.8
    classifier.save(folder / "model")
    (folder / "model.safetensors").unlink()
    record = json.loads((folder / "model/model.json").read_text())["encoder"]
    assert (record["family"], record["layout"]) == ("toy", {"width": 5})
    loaded = pclp_jax.load(folder / "model")
    np.testing.assert_allclose(loaded.predict_proba(PIXELS), classifier.transduction_, atol=1e-5)


def test_messages_list_it_and_say_what_it_cannot_do(folder):
    with pytest.raises(UserError, match=r"precision=bfloat16"):
        pclp_jax.embed(PIXELS, folder, precision="bfloat16")
    with pytest.raises(UserError, match="no stages to freeze"):
        ToyConfig(5).frozen_modules(2)
    (folder / "config.json").write_text(json.dumps({"model_type": "convnext"}))
    with pytest.raises(UserError, match=r"supported families are ResNet, ViT, .* and Toy,"):
        catalog.lookup(str(folder))
