"""Estimates how long a run on pixels will take on a CPU, and warns before it starts."""

import logging
import time

import numpy as np

from pclp_jax.config.settings import Settings
from pclp_jax.nets import sagan
from pclp_jax.ops import backend

log = logging.getLogger("pclp_jax")

# The GFLOP of one picture's pass through the generator and the discriminator at width 32, by their resolution.
_GAN_GFLOP = {32: 3.0, 64: 5.5, 128: 19.0, 256: 60.0}
_EFFICIENCY = 0.4  # The speed of a training step, as a share of that of one large matrix product.
_PAPER_ROWS = 5717  # The training pictures of VOC 2012.


def gflop(settings: Settings, labeled: int, unlabeled: int) -> float:
    """Returns a rough count of the run's arithmetic, in GFLOP. A backward pass costs two forward ones."""
    backbone, train, pclp = settings.backbone, settings.train, settings.pclp
    forward = backbone.backbone().architecture.gflop(backbone.image_size)
    step = forward * (3 - backbone.frozen_stages / 2)
    total = train.warmup_epochs * labeled * step
    pictures = train.epochs * unlabeled * (1 + train.labeled_batch / train.unlabeled_batch)
    if settings.method_name not in ("bce", "asl"):
        total += pictures * step + train.epochs * unlabeled * forward
    if settings.method_name == "pclp":
        total += pclp.mosaics * pictures * step + (4 * unlabeled * forward if pclp.quarters else 0)
        if pclp.guide:
            total += 2 * (labeled + unlabeled) * forward  # One pass for the guide, and one for the start.
        side = pclp.resolution or sagan.resolution(backbone.image_size)
        gan = 0 if settings.prior == "none" else 3 * _GAN_GFLOP[side] * (pclp.width / 32) ** 2
        views = 2 if pclp.consistency else 1
        total += pclp.epochs * unlabeled * (1 + pclp.labeled_batch / pclp.unlabeled_batch) * (views * step + gan)
    return float(total)


def _gflop_per_second() -> float:
    matrix, times = np.ones((1024, 1024), np.float32), []
    for _ in range(4):
        began = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - began)
    return 2 * 1024**3 / min(times) / 1e9


def warn_if_long(settings: Settings, rows: tuple[int, int] | None) -> None:
    """Warns of a run of hours. `rows` counts the labelled and unlabelled pictures, if they have been read."""
    if not backend.on_cpu() or settings.backbone.frozen:
        return
    labeled = int(_PAPER_ROWS * settings.data.labeled_fraction)
    hours = gflop(settings, *(rows or (labeled, _PAPER_ROWS - labeled))) / _gflop_per_second() / _EFFICIENCY / 3600
    if hours > 2:
        log.warning(
            "No GPU was found. On this CPU, this config will take about %.0f hours%s. For a laptop there is "
            "--config=voc_cpu (the same method, smaller) and --config=fast (a frozen backbone, minutes).",
            *(hours, "" if rows else f" for {_PAPER_ROWS:,} pictures"),
        )
