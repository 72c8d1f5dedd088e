"""The paper's experiment on VOC 2012, for a GPU.

`configs/voc.py` is our recipe, `configs/voc.py:authors` that of the authors' code, and `configs/voc.py:paper` the
paper as printed. docs/equations.md sets the three side by side. `configs/voc.py:names` is ours with the tagger as its
guide, which knows the class names: that is more than the paper's protocol allows.
"""

from typing import Any

from ml_collections import ConfigDict

from pclp_jax import config, config_files

SHARED = {
    "data": {"path": "data/VOCdevkit/VOC2012", "labeled_fraction": 0.05, "papers_fraction": 0.05},
    "backbone": {"name": "resnet50", "frozen": False, "image_size": 256},
    "train": {"epochs": 10, "rate": 1e-4, "head_rate": 1e-4},
    "pclp": {"epochs": 10, "rate": 1e-4, "latent": 12, "head_width": 1024},
}

OURS = {
    "backbone": {"train_norm": False, "frozen_stages": 3},
    "train": {"warmup_epochs": 12, "warmup_batch": 16, "labeled_batch": 2, "unlabeled_batch": 14, "cutout": 0.25},
    "pclp": {
        "epochs": 1,
        "labeled_batch": 2,
        "unlabeled_batch": 6,
        "consistency": 0,
        "guide": "pclp_direct",
        "guide_size": 224,  # What the weights were trained at. It matters only where backbone.image_size is smaller.
        "guided_start": "pclp_direct",
        "guide_share": 0,  # The classifier S starts as the guide, and sees the quarters too.
        "quarters": True,
        "sharpness": 1.5,
        "mosaics": 0.75,
        "predictor_rate": 4e-4,
    },
}

# The tagger's soft labels are better than any that the classifier S could make, so they are the predictor's.
NAMES = {"pclp": {"guide": "tagger", "guide_share": 1, "epochs": 0}}

# What the paper and its code agree on, and we do otherwise.
UNGUARDED = {
    "backbone.weights": "timm/resnet50.tv_in1k",  # torchvision's first weights.
    "train.warmup_epochs": 0,
    "pclp": {"hold": 0, "bound": 0, "order": "alternating", "prior_start": "random", "beta1": 0.9},
}

AUTHORS = {
    "alpha": 0,  # The second stage has no soft labels but the network's own, through `pclp.consistency`.
    "backbone.normalize": False,
    "train": {"labeled_view": "weak", "ema_ramp": False, "cycle_beta1": True, "weight_decay": 0, "best_on_test": True},
    "pclp": {
        "labeled_batch": 2,
        "unlabeled_batch": 6,
        "loss": "asl",
        "weight": 0.001,
        "reduction": "mean",
        "head": "authors",
        "pieces": 1,
        "learn_h": False,
        "predictor": "same",
        "passes": "authors",
    },
}

PAPER = {
    "train.ema": 1e-9,  # The paper has no average of the weights.
    "pclp": {
        "consistency": 0,
        "codes": "probabilities",
        "head": "paper",
        "rows": "unlabeled",
        "clip": False,
        "targets": "plain",
        "predictor": "fresh",
    },
}

VARIANTS: dict[str, list[dict[str, Any]]] = {
    "": [OURS],
    "names": [OURS, NAMES],
    "authors": [UNGUARDED, AUTHORS],
    "paper": [UNGUARDED, PAPER],
}


def get_config(variant: str = "") -> ConfigDict:
    if variant not in VARIANTS:
        raise config_files.unknown_variant(variant, [name for name in VARIANTS if name])
    chosen = config.base()
    for changes in (SHARED, *VARIANTS[variant]):
        chosen = config.updated(chosen, changes)
    return chosen
