"""The function `pclp_jax.embed`, which gives a vector for each picture or text."""

import numbers
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from pclp_jax import _imports
from pclp_jax.backbones import catalog
from pclp_jax.backbones.text import published
from pclp_jax.data.pictures import Pictures
from pclp_jax.data.texts import Texts
from pclp_jax.encoders.cache import Cache
from pclp_jax.encoders.extractor import Extractor
from pclp_jax.encoders.texts.cache import TextCache
from pclp_jax.errors import UserError


def embed(
    pictures: Any,
    backbone: str | os.PathLike[str] | Callable[[], Any] = "dinov2_small",
    *,
    weights: str | os.PathLike[str] = "",
    image_size: int | None = None,
    precision: str = "float32",
) -> np.ndarray:
    """Computes the pooled vectors of a frozen backbone, through the feature cache that training uses.

    Args:
      pictures: a list of paths, encoded files, PIL images or (H, W, 3) arrays. For a text backbone, texts.
      backbone: a preset's name, a hub name, a folder, or a function that builds a Flax module.
      weights: a file, a folder or a hub name with other weights for that architecture.
      image_size: the side to which pictures are resized. The default is the one the backbone was published for.
      precision: "float32", or for a transformer the quicker "bfloat16".

    Returns:
      An (n, D) float32 array. That of pictures is not normalised, and that of texts is as their backbone gives it.
    """
    if image_size is not None and not (isinstance(image_size, numbers.Integral) and image_size > 0):
        raise UserError(f"image_size must be a whole number of pixels, not {image_size!r}.")
    if not callable(backbone) and catalog.reads_texts(os.fspath(backbone)):
        text_backbone = published.load(os.fspath(backbone), os.fspath(weights))
        return TextCache(Texts.coerce(pictures).texts, text_backbone, stores=True).vectors
    if callable(backbone):
        chosen = catalog.from_function(backbone, _imports.name_of(backbone))
    else:
        chosen = catalog.lookup(os.fspath(backbone), os.fspath(weights))
    source, size = Pictures.coerce(pictures), int(image_size or chosen.preprocessing.size)
    cache = Cache(source, Extractor(chosen.at_precision(precision), chosen.pretrained_variables(size), size))
    return np.asarray(cache.read(range(len(cache)), "vector"))
