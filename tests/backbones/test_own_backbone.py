"""A user's Flax module as a backbone. examples/own_backbone.py shows it frozen."""

import flax.linen as nn
import numpy as np
import pytest

import pclp_jax
from pclp_jax.backbones import catalog
from pclp_jax.errors import UserError
from tests.support import flags, pclp

PIXELS = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
KERNEL = np.arange(6, dtype=np.float32).reshape(3, 2)


class MeanColour(nn.Module):
    power: int = 1

    @nn.compact
    def __call__(self, pixels):
        return nn.Dense(2, use_bias=False, name="mix")((pixels**self.power).mean(axis=(1, 2)))


class Normed(nn.Module):
    @nn.compact
    def __call__(self, pixels, train):
        x = nn.Conv(4, (4, 4), strides=4, name="conv")(pixels)
        return nn.Dropout(0.1, deterministic=not train)(nn.BatchNorm(not train, name="norm")(x))


def mean_colour(power=1, kernel=KERNEL):
    return MeanColour(power), {"params": {"mix": {"kernel": kernel}}}


def untrained():
    return Normed()


def test_its_vectors_are_the_modules_and_follow_its_code():
    for power in (1, 2):  # The same name and the same weights, so only the code tells the caches apart.
        ours = pclp_jax.embed(PIXELS[:3], lambda power=power: mean_colour(power), image_size=16)
        np.testing.assert_allclose(ours, ((PIXELS[:3] / 255) ** power).mean(axis=(1, 2)) @ KERNEL, rtol=1e-5)
    assert catalog.lookup(f"{__name__}:untrained").architecture.gflop(16) == pytest.approx(
        2 * 16 * 48 * 4 / 1e9, rel=0.5
    )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: MeanColour, "must return a flax.linen.Module"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: mean_colour(kernel=KERNEL.T), r"params/mix/kernel must have the shape \(3, 2\), and has \(2, 3\)"),
        (lambda: (nn.Sequential([lambda x: x[..., 0]]), {}), r"must return a map.*\(1, 16, 16\)"),
        (lambda: (nn.Sequential([lambda x: x @ KERNEL.T]), {}), "cannot run on pictures of 16 x 16.*TypeError"),
        (untrained, "no pretrained weights"),
    ],
)
def test_what_is_wrong_with_it_is_named(function, message):
    with pytest.raises(UserError, match=message):
        pclp_jax.embed(PIXELS[:1], function, image_size=16)


def test_it_trains_and_its_model_loads_only_when_allowed(tmp_path):
    settings = {
        "backbone": {"name": f"{__name__}:untrained", "frozen": False, "image_size": 16},
        "train": {"warmup_epochs": 2, "warmup_batch": 8, "folds": 0},
    }
    labels = np.arange(48).reshape(24, 2) % 3 == 0
    classifier = pclp_jax.MultiLabelClassifier("bce", settings=settings).fit(PIXELS, labels)
    assert np.any(classifier.model_.variables["batch_stats"]["trunk"]["own"]["norm"]["mean"])
    assert np.any(classifier.model_.variables["params"]["trunk"]["own"]["norm"]["bias"])
    classifier.save(tmp_path / "model")

    with pytest.raises(UserError, match=f"--allow={__name__}:untrained"):
        pclp_jax.load(tmp_path / "model")
    model = pclp_jax.load(tmp_path / "model", allow=[untrained])
    np.testing.assert_allclose(model.predict_proba(PIXELS), classifier.transduction_, atol=1e-5)


def layers():
    return nn.Sequential([nn.Conv(4, (4, 4), strides=4), nn.relu, nn.Conv(8, (1, 1))])


def test_layers_that_the_function_makes_stay_in_its_module(scenes, tmp_path, capsys):
    backbone = {"name": f"{__name__}:layers", "weights": "random", "frozen": False, "image_size": 16}
    changes = {"method": "bce", "data.path": scenes, "backbone": backbone, "train": {"warmup_epochs": 1, "folds": 0}}
    pclp(capsys, "--config=fast", *flags(changes), f"--workdir={tmp_path}/run")
    trunk = pclp_jax.load(tmp_path / "run/model", allow=[layers]).variables["params"]["trunk"]
    shapes = {name: layer["kernel"].shape for name, layer in trunk["own"].items()}
    assert shapes == {"layers_0": (4, 4, 3, 4), "layers_2": (1, 1, 4, 8)}
