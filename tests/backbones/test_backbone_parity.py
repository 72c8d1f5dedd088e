"""Small random models, written by transformers and timm, give the same features here.

benchmarks/backbones.py checks the published ones, which are too large for a test to download.
"""

import importlib

import numpy as np
import pytest
from PIL import Image

from pclp_jax.backbones import catalog
from pclp_jax.encoders import extractor, text_tower
from pclp_jax.encoders.embedding import embed
from pclp_jax.errors import UserError
from tests import tiny_backbones

pytestmark = pytest.mark.needs("torch")

TOLERANCE = 1e-4
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8, "image_size": 40}


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number in range(2):
        Image.fromarray(rng.integers(256, size=(45, 70, 3), dtype=np.uint8)).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def reference():
    """Imported late, as PyTorch takes seconds."""
    return importlib.import_module("benchmarks.torch_backbones")


@pytest.fixture(scope="module")
def write():
    return importlib.import_module("tests.torch_models")


RESNET = {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 1]}
TRANSFORMERS = {
    "bottleneck": ("ResNet", {**RESNET, "model": "ForImageClassification", "downsample_in_bottleneck": True}),
    "basic": ("ResNet", {**RESNET, "layer_type": "basic", "downsample_in_first_stage": True}),
    "vit of five blocks": (
        "ViT",
        {**SMALL, "model": "ForImageClassification", "intermediate_size": 20, "num_hidden_layers": 5},
    ),
    "dinov2 in bfloat16 parts": ("Dinov2", {**SMALL, "qkv_bias": False, "dtype": "bfloat16", "shard": "8KB"}),
    "dinov2 with registers and swiglu": ("Dinov2WithRegisters", {**SMALL, "use_swiglu_ffn": True}),
    "siglip's picture tower": ("SiglipVision", {**SMALL, "intermediate_size": 20}),
}


@pytest.mark.parametrize("case", TRANSFORMERS)
def test_a_folder_of_transformers_gives_its_vectors(case, paths, tmp_path, write, reference):
    kind, options = TRANSFORMERS[case]
    folder = write.from_transformers(tmp_path, kind, **options)
    np.testing.assert_allclose(embed(paths, folder), reference.vectors(folder, paths, 24), atol=TOLERANCE)


BLOCK = {"embed_dim": 48, "depth": 1, "patch_size": 8, "img_size": 40}
TIMM = {
    "wide_resnet50_2": {"layers": (1, 1, 1, 1), "channels": (4, 4, 8, 8)},
    "vit_tiny_patch16_224": BLOCK,
    "vit_giant_patch14_reg4_dinov2": BLOCK,
    "vit_base_patch16_siglip_224": {**BLOCK, "num_heads": 2},
    "vit_so400m_patch16_siglip_256": BLOCK,
}


@pytest.mark.parametrize("name", TIMM)
def test_a_folder_of_timm_gives_its_vectors(name, paths, tmp_path, write, reference):
    folder = write.from_timm(tmp_path, name, **TIMM[name])
    ours = embed(paths, folder, image_size=24)
    np.testing.assert_allclose(ours, reference.vectors(folder, paths, 24), atol=TOLERANCE)


def test_a_variant_with_the_tensors_of_a_plain_resnet_is_refused(tmp_path, write):
    with pytest.raises(UserError, match=r"resnetblur18.*ResNet, ViT, DINOv2 and SigLIP"):
        catalog.lookup(str(write.from_timm(tmp_path, "resnetblur18", layers=(1, 1, 1, 1), channels=(4, 4, 4, 4))))


def test_siglip_gives_its_regions_and_texts(paths, tmp_path, reference):
    folder = tiny_backbones.write_siglip(tmp_path)
    backbone = catalog.lookup(str(folder))
    size = tiny_backbones.SIZE
    pixels = np.array([Image.open(path).resize((size, size), Image.Resampling.BILINEAR) for path in paths])
    ours = extractor.compiled(backbone)(backbone.pretrained_variables(), pixels)
    quadrants, windows = reference.siglip_regions(folder, paths, size)
    np.testing.assert_allclose(ours.quadrants, quadrants, atol=TOLERANCE)
    np.testing.assert_allclose(ours.patches, windows, atol=TOLERANCE)

    def tokens(text):
        numbers = [tiny_backbones.VOCABULARY.index(letter) for letter in text[:63]] + [1]
        return numbers + [0] * (64 - len(numbers))

    text = text_tower.TextTower.of(backbone)
    expected = reference.text_vectors(folder, [tokens(each) for each in ("a dogs bed", "potted plant", "z" * 99)])
    np.testing.assert_allclose(text.embed([" A  Dog's bed!", "potted_plant", "Z" * 99]), expected, atol=TOLERANCE)
    assert (text.logit_scale, text.logit_bias) == pytest.approx((10, -2))
