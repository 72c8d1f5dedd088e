"""Finding a backbone, reading its files, and recording it."""

import dataclasses
import json
import pickle

import jax
import numpy as np
import pytest
import safetensors.numpy

import pclp_jax
from pclp_jax.backbones import catalog, families
from pclp_jax.backbones.architecture import ModuleOptions
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.backbones.settings import BackboneSettings
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.encoders.text_tower import TextTower
from pclp_jax.encoders.trainable import TrainableEncoder
from pclp_jax.errors import Unreachable, UserError
from tests import tiny_backbones
from tests.support import assert_trees_close


@pytest.fixture
def siglip(tmp_path):
    return tiny_backbones.write_siglip(tmp_path / "siglip")


def opened(folder, trains=False, **changes):
    kind = TrainableEncoder if trains else FrozenEncoder
    return kind.from_settings(BackboneSettings(name=str(folder), image_size=16, **changes))


def restored(encoder):
    return type(encoder).restore(encoder.spec, json.loads(json.dumps(encoder.record())), encoder.arrays(), ())


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("family", "stages", "moving"), [("resnet", 3, {"stage4"}), ("siglip", 4, set())])
def test_frozen_stages_get_no_gradient_and_remat_changes_none(family, stages, moving, siglip):
    backbone, rng = catalog.lookup("tiny" if family == "resnet" else str(siglip)), np.random.default_rng(0)
    pixels, variables = rng.integers(256, size=(2, 16, 16, 3)), backbone.random_variables(rng, 16)

    def gradient(remat):
        module = backbone.module(ModuleOptions(frozen_stages=stages, remat=remat))

        def loss(params):
            return module.apply({**variables, "params": params}, pixels, True, mutable=["batch_stats"])[0].vector.sum()

        return jax.jit(jax.grad(loss))(variables["params"])

    plain = gradient(remat=False)
    assert {name for name, part in plain.items() if any(leaf.any() for leaf in jax.tree.leaves(part))} == moving
    assert plain.keys() - set(backbone.architecture.frozen_modules(stages)) == moving
    assert_trees_close(gradient(remat=True), plain, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "published"), [("resnet18", 3.6), ("resnet50", 8.2), ("dinov2_small", 12.3), ("siglip2_base", 35.1)]
)
def test_the_count_of_operations_is_near_the_published_one(name, published):
    assert catalog.lookup(name).architecture.gflop(224) == pytest.approx(published, rel=0.15)


@pytest.mark.parametrize(
    ("processor", "expected"),
    [
        ({"do_normalize": False, "size": 32}, Preprocessing((0, 0, 0), (1, 1, 1), "bicubic", 32)),
        (
            {"do_rescale": False, "image_mean": 51, "image_std": [255, 51, 51], "size": {"shortest_edge": 40}},
            Preprocessing((0.2, 0.2, 0.2), (1, 0.2, 0.2), "bicubic", 40),
        ),
        (
            {"do_center_crop": True, "crop_size": {"height": 20, "width": 20}, "size": 99, "resample": 0},
            Preprocessing((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), "nearest", 20),
        ),
    ],
)
def test_preprocessing_is_read_from_either_file(processor, expected, siglip):
    (siglip / "preprocessor_config.json").write_text(json.dumps(processor), encoding="utf-8-sig")
    assert catalog.lookup(str(siglip)).preprocessing == expected
    (siglip / "preprocessor_config.json").unlink()
    (siglip / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    assert catalog.lookup(str(siglip)).preprocessing == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "convnext"}, "convnext, which is not supported.*ResNet, ViT, DINOv2 and SigLIP"),
        ({"vision_config": {"hidden_act": "quick_gelu"}}, "vision_config.hidden_act is 'quick_gelu'"),
        ({"vision_config": {"num_attention_heads": 5}}, "5 heads do not divide"),
        ({"vision_config": {"num_hidden_layers": 1}}, "does not hold .* has the shape"),
    ],
)
def test_a_model_that_we_cannot_compute_is_refused(changes, message, siglip):
    rewrite(siglip / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        opened(siglip)


def test_wrong_names_and_files_are_named(siglip, tiny_weights, tmp_path):
    with pytest.raises(UserError, match="did you mean resnet50"):
        catalog.lookup("resnet-50")
    with pytest.raises(UserError, match="does not hold resnet18"):
        catalog.lookup("resnet18", str(tiny_weights)).pretrained_variables()
    with pytest.raises(UserError, match=r"no config\.json.*backbone\.weights"):
        catalog.lookup(str(tiny_weights))
    with pytest.raises(UserError, match="needs pretrained weights"):
        opened(siglip, weights="random")

    path = siglip / "model.safetensors"
    tensors = {name: value.copy() for name, value in safetensors.numpy.load_file(path).items()}
    for changes, message in [
        ({"vision_model.encoder.layers.1.mlp.fc1.bias": np.zeros(24, "f")}, r"also has encoder\.layers\.1"),
        ({"vision_model.post_layernorm.bias": np.full(16, np.nan, "f")}, "not finite"),
    ]:
        safetensors.numpy.save_file(tensors | changes, path)
        with pytest.raises(UserError, match=message):
            opened(siglip)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match="damaged"):
        opened(siglip)
    path.rename(siglip / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickles"):
        opened(siglip)


def test_the_hub_is_asked_for_a_pinned_commit_and_its_faults_are_named(monkeypatch):
    asked = []

    def unreachable(repository, name, revision, tqdm_class):
        asked.append(revision)
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    shipped = [backbone.source for backbone in catalog.presets().values() if backbone.source]
    for source in [*shipped, "somebody/something@v2"]:
        with pytest.raises(Unreachable, match=r"no route.*backbone\.weights"):
            families.open_checkpoint(source).tensors()
    assert [len(revision) for revision in asked[:-1]] == [40] * len(shipped)
    assert asked[-1] == "v2"


def test_the_cache_is_named_for_what_is_computed_and_not_for_the_place(siglip, tmp_path):
    whole = opened(siglip).extractor.identity
    assert opened(tiny_backbones.write_siglip(tmp_path / "pictures only", text=False)).extractor.identity == whole
    others = [opened(tiny_backbones.write_siglip(tmp_path / "other", seed=1)), opened(siglip, normalize=False)]
    rewrite(siglip / "preprocessor_config.json", resample=3)
    assert len({whole, opened(siglip).extractor.identity, *(other.extractor.identity for other in others)}) == 4


def test_the_first_releases_cache_keeps_its_name():
    assert (
        FrozenEncoder.from_settings(BackboneSettings()).extractor.identity
        == "dinov2_small-0520b8f04754141a39c37266-squash224"
    )


def test_without_normalizing_the_trunk_gets_pixels_in_0_to_1(siglip):
    pixels = np.random.default_rng(0).uniform(0, 255, (1, 16, 16, 3))
    usual, raw = (opened(siglip, trains=True, normalize=normalize) for normalize in (True, False))

    def vector(encoder, pixels):
        module = encoder.backbone.module(encoder.trunk().exact())
        return jax.jit(lambda x: module.apply(usual.extractor.variables, x, False))(pixels).vector

    # The usual preprocessing maps 127.5 ... 255 to 0 ... 1.
    np.testing.assert_allclose(vector(raw, pixels), vector(usual, 127.5 + pixels / 2), atol=1e-5)


@pytest.mark.parametrize("trains", [False, True])
def test_a_record_and_a_pickle_rebuild_the_encoder(trains, siglip):
    encoder = opened(siglip, trains, normalize=False, second=str(siglip))
    for again in (restored(encoder), pickle.loads(pickle.dumps(encoder))):
        assert (again.backbone, again.extractor.size, again.trunk()) == (encoder.backbone, 16, encoder.trunk())
        assert (
            trains or again.second.extractor.identity == encoder.second.extractor.identity != again.extractor.identity
        )


def test_texts_are_computed_once_and_damage_is_mended(siglip, tmp_path, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path / "cache"))
    backbone, texts = catalog.lookup(str(siglip)), ["dog", "Cat", "cat.", "a", "b", "c", "猫"]
    first = TextTower.of(backbone).embed(texts)
    assert (first[1] == first[2]).all()
    assert len(np.unique(first, axis=0)) == 6
    next((tmp_path / "cache").glob("texts-*/*/*/*")).write_bytes(bytes(68))
    np.testing.assert_allclose(TextTower.of(backbone).embed(texts), first, atol=1e-6)

    monkeypatch.setattr(TextTower, "_compute", lambda *_: pytest.fail("the tower ran"))
    np.testing.assert_allclose(TextTower.of(backbone).embed(texts[::-1]), first[::-1], atol=1e-6)
    assert TextTower.of(backbone).embed([]).shape == (0, tiny_backbones.WIDTH)


def test_a_backbone_with_no_text_tower_says_so(siglip, tmp_path):
    pictures_only = catalog.lookup(str(tiny_backbones.write_siglip(tmp_path / "half", text=False)))
    saved = dataclasses.replace(catalog.lookup(str(siglip)), source="")
    for backbone in (catalog.lookup("dinov2_small"), pictures_only, saved):
        assert TextTower.of(backbone) is None


def test_bfloat16_features_are_near_the_exact_ones_and_kept_apart(siglip):
    pictures = np.random.default_rng(0).integers(256, size=(3, 20, 20, 3), dtype=np.uint8)
    exact, quick, again = (
        pclp_jax.embed(pictures, siglip, image_size=16, precision=precision)
        for precision in ("float32", "bfloat16", "float32")
    )
    assert 1e-4 < np.linalg.norm(quick - exact) / np.linalg.norm(exact) < 3e-2
    np.testing.assert_array_equal(again, exact)


def test_a_saved_model_keeps_its_precision(siglip):
    quick = opened(siglip, second=str(siglip), precision="bfloat16")
    again = restored(quick)
    assert (again.extractor.identity, again.second.extractor.identity) == (
        quick.extractor.identity,
        quick.second.extractor.identity,
    )
    assert again.extractor.identity != opened(siglip).extractor.identity


def test_bfloat16_features_are_refused_for_a_resnet(tiny_weights):
    with pytest.raises(UserError, match="is for transformers, and tiny is not one"):
        opened("tiny", weights=str(tiny_weights), precision="bfloat16")
