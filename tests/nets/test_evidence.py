"""`Model.explain`: against maps worked out by hand, and on every kind of model of pictures."""

import dataclasses
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

import flax.linen as nn
import jax
import numpy as np
import pytest
from PIL import Image

import pclp_jax
from pclp_jax.backbones import catalog
from pclp_jax.backbones.backbone import Backbone
from pclp_jax.backbones.families.custom import CustomArchitecture
from pclp_jax.backbones.pixels import IMAGENET
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.frozen import FrozenEncoder
from pclp_jax.errors import UserError
from pclp_jax.methods.baselines.semi.d2l import Regions
from pclp_jax.methods.closed_form.direct import DirectHead
from pclp_jax.methods.closed_form.tagger.head import TaggerHead
from pclp_jax.nets import evidence
from pclp_jax.nets.heads import GAIN, Head, Linear
from pclp_jax.nets.network import Network
from pclp_jax.numerics.calibration import Calibration
from tests import support
from tests.released.make import write_pictures

RELEASED = Path(__file__).parents[1] / "released"
RNG = np.random.default_rng(0)
COLOURS = RNG.integers(0, 256, (4, 4, 3), np.uint8)
PICTURE = COLOURS.repeat(12, axis=0).repeat(20, axis=1)  # It is wider than it is high.
KERNEL, OTHER = RNG.normal(size=(2, 3, 4)).astype(np.float32)
BIAS, SLOPE, SHIFT = RNG.uniform(0.5, 2, (3, 4)).astype(np.float32)
CELLS = COLOURS / 255


class BlockColours(nn.Module):
    """Its map is the mean colour of each block of `side` x `side`. With 0 it has only a vector."""

    side: int

    def __call__(self, pixels):
        if not self.side:
            return pixels.mean(axis=(1, 2))
        block = pixels.shape[1] // self.side
        return pixels.reshape(len(pixels), self.side, block, self.side, block, 3).mean(axis=(2, 4))


class Flattened(Head):
    """A user's head that needs all 16 patches."""

    stored_as: ClassVar[str] = "flattened"
    parts: ClassVar[tuple[str, ...]] = ("patches",)

    def __call__(self, x, train):
        return {"logits": x.patches.reshape(-1, 48) @ self.variables["params"]["kernel"]}


def colour_encoder(side, second=None):
    architecture = CustomArchitecture(f"colours:{side}", lambda: BlockColours(side))
    backbone = Backbone("colours", architecture, dataclasses.replace(IMAGENET.unnormalized(), resample="nearest"))
    return FrozenEncoder(Extractor(backbone, {}, 16), second)


ENCODER = colour_encoder(4)


def by_hand(head, params, encoder=ENCODER):
    """A model that reads colours, with no scaling."""
    return dataclasses.replace(
        pclp_jax.load(RELEASED / "format1/table_model"),
        encoder=encoder,
        network=Network(head, "none"),
        variables={"params": {"head": params}, "scaling": {"shift": np.zeros(3, "f"), "scale": np.ones(3, "f")}},
        calibration=Calibration(SLOPE, SHIFT, np.full(4, 0.5)),
    )


def assert_map(model, picture, scores):
    """`scores` are (rows, columns, c), before the calibration. The cache's float16 sets the tolerance."""
    np.testing.assert_allclose(model.explain(picture), [(SLOPE * scores + SHIFT).transpose(2, 0, 1)], atol=0.01)


DENSE = {"kernel": KERNEL / GAIN, "bias": BIAS}
BEST_PATCHES = {"linear": KERNEL, "bias": BIAS, "patch_kernel": OTHER, "patch_mix": BIAS, "patch_root": np.float32(0)}
D2L = {f"linear_{part}_{role}": DENSE for part in ("whole", "parts") for role in ("generator", "utiliser")}


@pytest.mark.parametrize(
    ("head", "params", "scores"),
    [
        (Linear(4), {"linear": DENSE}, CELLS @ KERNEL + BIAS),
        (Regions(4), D2L, CELLS @ KERNEL + BIAS),
        (DirectHead(4, top=2, pool=2), BEST_PATCHES, CELLS @ KERNEL + BIAS + CELLS @ OTHER * BIAS),
        (Flattened(4), {"kernel": np.tile(OTHER, (16, 1)) / 16}, CELLS @ OTHER),
    ],
    ids=["vector", "quadrants", "best patches", "all patches"],
)
def test_a_cell_holds_the_logit_of_a_picture_that_is_all_like_it(head, params, scores):
    assert_map(by_hand(head, params), PICTURE, scores)


def test_the_map_is_of_the_upright_picture(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # A viewer turns it a quarter clockwise.
    Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "turned.png", exif=exif)
    assert_map(by_hand(Linear(4), {"linear": DENSE}), tmp_path / "turned.png", CELLS @ KERNEL + BIAS)


def test_two_backbones_add_up_on_the_finer_grid():
    linear = np.vstack([KERNEL, np.zeros_like(KERNEL)]) * 2**0.5
    params = {"linear": linear, "bias": BIAS, "second_shift": np.zeros(3, "f")}
    params |= {"region_kernel": OTHER, "region_mix": np.ones(4, "f")}
    model = by_hand(TaggerHead(4, second="unit"), params, colour_encoder(2, ENCODER))
    quarters = CELLS.reshape(2, 2, 2, 2, 3).mean(axis=(1, 3)) @ KERNEL
    between = np.array([[1, 0], [0.75, 0.25], [0.25, 0.75], [0, 1]])  # From centres at 2 and 6 eighths to 1, 3, 5, 7.
    assert_map(model, PICTURE, np.einsum("ri,cj,ijk->rck", between, between, quarters) + CELLS @ OTHER + BIAS)


def test_a_backbone_with_no_map_has_one_cell():
    model = by_hand(Linear(4), {"linear": DENSE}, colour_encoder(0))
    assert_map(model, PICTURE, CELLS.mean(axis=(0, 1), keepdims=True) @ KERNEL + BIAS)


def test_patches_have_their_places_where_windows_overlap_and_pixels_are_dropped():
    np.testing.assert_allclose(catalog.lookup("siglip2_base").patch_centres(224), np.arange(1, 7) / 7, rtol=1e-6)
    np.testing.assert_allclose(catalog.lookup("dinov2_small").patch_centres(40), [7 / 40, 21 / 40])


def test_a_class_token_stays_with_every_patch():
    vector = catalog.lookup("dinov2_small").architecture.vector_of_patch(jax.numpy.arange(4.0), np.array([7.0, 8.0]))
    assert vector.tolist() == [0, 1, 7, 8]


def test_refits_in_many_threads_read_the_cache_and_compile_once(tmp_path, monkeypatch):
    monkeypatch.setenv("PCLP_CACHE", str(tmp_path))
    model = by_hand(DirectHead(4, top=1), BEST_PATCHES)
    uncached = model.explain(PICTURE)
    assert not list(tmp_path.glob("features*"))
    model.encoder.keep_features(model.encoder.coerce(PICTURE))
    np.testing.assert_array_equal(model.explain([PICTURE[::-1], PICTURE])[1:], uncached)

    def refitted(factor):
        params = BEST_PATCHES | {"linear": factor * KERNEL}
        refit = dataclasses.replace(model, variables=model.variables | {"params": {"head": params}})
        assert_map(refit, PICTURE, factor * CELLS @ KERNEL + BIAS + CELLS @ OTHER * BIAS)

    monkeypatch.setattr(Extractor, "features", None)  # No backbone can run.
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(refitted, np.linspace(-1, 1, 8).tolist()))
    assert evidence.compiled(model.network, (ENCODER.backbone,), 16)._cache_size() == 1


@pytest.mark.parametrize(
    "archive", ["format1/pclp_pixels", "format1/pclp_direct_pictures", "format2/pclp_direct_pictures", "format2/tagger"]
)
def test_released_models_have_evidence(archive, tmp_path):
    shutil.unpack_archive(RELEASED / f"{archive}.zip", tmp_path)
    model, paths = pclp_jax.load(tmp_path / "model"), write_pictures(tmp_path / "pictures")
    maps = model.explain(paths[:2])
    assert (maps.shape[:2], maps.dtype) == ((2, 2), np.float32)
    assert (np.ptp(maps, axis=(2, 3)) > 0).all()
    assert model.explain([]).shape == (0, *maps.shape[1:])
    with pytest.raises(UserError, match=r"gone\.png: it is missing"):
        model.explain([paths[0], tmp_path / "gone.png"])


class FourTimes(nn.Module):
    """Its map is each pixel's colour four times over, which makes the 12 features of the released tables."""

    def __call__(self, pixels):
        return jax.numpy.tile(BlockColours(4, parent=None).apply({}, pixels), 4)


@pytest.mark.parametrize("archive", ["particle_vls", "pard", "dicap", "drml", "pclp_adversarial"])
def test_heads_that_are_not_linear_give_each_cell_their_own_logit(archive, tmp_path):
    shutil.unpack_archive(RELEASED / f"format1/{archive}.zip", tmp_path)
    of_table = pclp_jax.load(tmp_path / "model")
    backbone = dataclasses.replace(ENCODER.backbone, architecture=CustomArchitecture("colours:twelve", FourTimes))
    maps = dataclasses.replace(of_table, encoder=FrozenEncoder(Extractor(backbone, {}, 16))).explain(PICTURE)
    scores = of_table.scores(np.tile(CELLS, 4).reshape(16, 12).astype(np.float16).astype(np.float32))
    logits = of_table.calibration.scale * scores + of_table.calibration.shift
    np.testing.assert_allclose(maps, logits.T.reshape(1, 4, 4, 4), atol=1e-3)


def test_a_trained_backbones_map_averages_to_its_logit(tmp_path):
    """That holds for a linear head on unscaled features, and only with the trunk's own weights."""
    shutil.unpack_archive(RELEASED / "format1/pclp_pixels.zip", tmp_path)
    model = pclp_jax.load(tmp_path / "model")
    width = model.encoder.width
    dense = {"kernel": np.random.default_rng(1).normal(size=(width, 2)).astype("f"), "bias": BIAS[:2]}
    variables = model.variables | {
        "params": {"trunk": model.variables["params"]["trunk"], "head": {"linear": dense}},
        "scaling": {"shift": np.zeros(width, "f"), "scale": np.ones(width, "f")},
    }
    model = dataclasses.replace(model, network=Network(Linear(2), "none", model.network.trunk), variables=variables)
    pictures = [support.photo(0), support.photo(1)]
    logits = model.calibration.scale * model.scores(pictures) + model.calibration.shift
    np.testing.assert_allclose(model.explain(pictures).mean(axis=(2, 3)), logits, rtol=1e-4)


def test_a_model_of_a_table_says_that_it_has_none():
    with pytest.raises(UserError, match="this is a model of a table"):
        pclp_jax.load(RELEASED / "format1/table_model").explain(np.zeros((1, 12)))
