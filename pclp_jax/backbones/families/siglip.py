"""The two towers of SigLIP and SigLIP 2 (Zhai et al., 2023; Tschannen et al., 2025).

They end in one space, where the cosine of a picture's vector and a text's says how well they match.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pclp_jax.backbones.architecture import STAGES, ModuleOptions
from pclp_jax.backbones.families import vit
from pclp_jax.backbones.features import quarters
from pclp_jax.backbones.pixels import Preprocessing
from pclp_jax.features import Features
from pclp_jax.ops.attention import attend

# At 224 px these are windows of 4 x 4 tokens at a stride of 2. They find small objects that the pooled
# vector misses, in a fifth of the room that the tokens would take.
WINDOWS = 6
WINDOW_SHARE = 2 / 7


@dataclasses.dataclass(frozen=True)
class SiglipConfig(vit.ViTConfig):
    """SigLIP's picture tower: a transformer with no class token, and a pooling head."""

    family = "siglip"

    def module(self, preprocessing: Preprocessing, training: ModuleOptions) -> nn.Module:
        return PictureTower(self, preprocessing, training)

    def frozen_modules(self, frozen_stages: int) -> tuple[str, ...]:
        return super().frozen_modules(frozen_stages) + (("pooling",) if frozen_stages == STAGES else ())


def window_matrix(length: int) -> np.ndarray:
    """(WINDOWS, length). Each row averages one of the evenly spaced windows along a side of `length` tokens."""
    side = max(1, round(WINDOW_SHARE * length))
    starts = np.linspace(0, length - side, WINDOWS).round()[:, None]
    inside = (starts <= np.arange(length)) & (np.arange(length) < starts + side)
    return (inside / side).astype(np.float32)


class PoolingHead(nn.Module):
    """Tokens (n, h, w, width) to `Features`, all in the space of the texts.

    One learned query attends to the whole map for the vector, and to each quarter for the quadrants.
    A window gives its tokens equal weights in place of that attention.
    """

    layout: vit.ViTConfig

    @nn.compact
    def __call__(self, grid: Array) -> Features:
        layout, width = self.layout, self.layout.width
        count, rows, columns, _ = grid.shape
        probe = self.param("token", vit.SMALL_NORMAL, (1, width))
        query = vit.split_heads(nn.Dense(width, name="query")(probe), 1, layout.heads)
        query = jnp.broadcast_to(query * query.shape[-1] ** -0.5, (count, *query.shape[1:]))
        keys, values = (
            nn.Dense(width, name=name)(grid.reshape(-1, width)).reshape(grid.shape) for name in ("key", "value")
        )

        def attended(keys: Array, values: Array) -> Array:
            keys, values = (vit.split_heads(each, count, layout.heads) for each in (keys, values))
            return attend(query, keys, values).reshape(count, 1, width)

        windows = jnp.einsum("ri,nijd,cj->nrcd", window_matrix(rows), values, window_matrix(columns))
        regions = [attended(keys, values), *map(attended, quarters(keys), quarters(values))]
        x = jnp.concatenate([*regions, windows.reshape(count, -1, width)], axis=1)

        x = nn.Dense(width, name="output")(x.reshape(-1, width))
        y = nn.Dense(layout.hidden, name="fc1")(vit.layer_norm(layout, "norm")(x))
        x = (x + nn.Dense(width, name="fc2")(vit.activate(y, layout.activation))).reshape(count, -1, width)
        return Features(vector=x[:, 0], quadrants=x[:, 1 : len(regions)], patches=x[:, len(regions) :])


class PictureTower(nn.Module):
    """Pixels (n, H, W, 3) in 0..255 to `Features`. It has no dropout, so `train` changes no value."""

    layout: SiglipConfig
    preprocessing: Preprocessing
    training: ModuleOptions

    @nn.compact
    def __call__(self, pixels: Array, train: bool) -> Features:
        layout = self.layout
        x = self.preprocessing.normalize(pixels, self.training.dtype)
        tokens = vit.encode(vit.Embeddings(layout, class_token=False, name="stem")(x), layout, self.training, train)
        grid = tokens.reshape(len(x), x.shape[1] // layout.patch, -1, layout.width)
        features = PoolingHead(layout, name="pooling")(grid)
        return jax.lax.stop_gradient(features) if self.training.frozen_stages == STAGES else features


class TextTower(nn.Module):
    """Embedded tokens (n, T, width) to vectors (n, outputs), not yet of unit length.

    The caller looks the tokens up, as SigLIP 2's table of them is twice the size of all the rest.
    Padding is not masked, and the last position is pooled whether it is padding or not.

    Attributes:
      layout: of the blocks. Its `patch` and `grid` mean nothing here.
      outputs: the width of the picture tower.
    """

    layout: vit.ViTConfig
    outputs: int

    @nn.compact
    def __call__(self, embedded: Array) -> Array:
        tokens = vit.encode(embedded, self.layout, ModuleOptions(), train=False)
        return nn.Dense(self.outputs, name="projection")(tokens[:, -1])
