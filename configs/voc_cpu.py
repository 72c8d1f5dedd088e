"""The code of `voc`, sized for a laptop: smaller pictures, G and D, and only ResNet-50's last stage trains."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    changes = {
        "data": {"path": "data/VOCdevkit/VOC2012", "labeled_fraction": 0.1, "papers_fraction": 0.1},
        "backbone": {
            "name": "resnet50",
            "frozen": False,
            "image_size": 160,
            "frozen_stages": 3,
            "train_norm": False,
        },
        "train": {
            "warmup_epochs": 2,
            "warmup_batch": 16,
            "epochs": 1,
            "labeled_batch": 4,
            "unlabeled_batch": 12,
            "rate": 5e-5,
            "head_rate": 3e-4,
            "cutout": 0.25,
        },
        "pclp": {
            "epochs": 0.4,
            "labeled_batch": 4,
            "unlabeled_batch": 12,
            "consistency": 0,
            "width": 8,
            "resolution": 32,
        },
    }
    return config.updated(config.base(), changes)
