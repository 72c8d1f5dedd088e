"""A backbone of your own: a Flax module, and a function that builds it.

On the command line it is named as it would be imported. With --config.backbone.frozen=False it trains too.

    pclp --config=fast --backbone=examples.own_backbone:small_net --data=...
    pclp predict --model=DIR --allow=examples.own_backbone:small_net --input=... --output=...
"""

import tempfile

import flax.linen as nn
import jax
import numpy as np

import pclp_jax


class SmallNet(nn.Module):
    """Turns pixels (n, H, W, 3) in 0..1 into a map (n, h, w, channels). Vectors (n, D) would do as well."""

    @nn.compact
    def __call__(self, pixels: jax.Array) -> jax.Array:
        x = nn.relu(nn.Conv(32, (3, 3), strides=2)(2 * pixels - 1))
        return nn.relu(nn.Conv(64, (3, 3), strides=2)(x))


def small_net() -> tuple[nn.Module, dict]:
    """The module and its variables. Yours would come from a checkpoint; random ones can tell colours apart."""
    module = SmallNet()
    return module, jax.jit(module.init)(jax.random.key(0), np.zeros((1, 32, 32, 3), np.float32))


if __name__ == "__main__":
    # Each picture is noise, with a red, a green or a blue square for each label that it has.
    rng = np.random.default_rng(0)
    truth = rng.random((160, 3)) < 0.4
    pictures = rng.integers(100, 156, (160, 32, 32, 3), dtype=np.uint8)
    for row, colour in np.argwhere(truth):
        top, left = rng.integers(22, size=2)
        pictures[row, top : top + 10, left : left + 10] = 255 * np.eye(3)[colour]
    labels = np.where(np.arange(120)[:, None] < 40, truth[:120], np.nan)

    settings = {"backbone.name": f"{__name__}:small_net", "backbone.image_size": 32}
    classifier = pclp_jax.MultiLabelClassifier("ridge", settings=settings).fit(pictures[:120], labels)
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(folder)
        model = pclp_jax.load(folder, allow=[small_net])  # Loading runs no code that the caller has not passed.
    score = pclp_jax.metrics.mean_average_precision(truth[120:], model.predict_proba(pictures[120:]))
    print(f"mAP on new pictures: {score:.1f}; vectors: {pclp_jax.embed(pictures, small_net, image_size=32).shape}")
    assert score > 90, "chance is 40"
