"""The paper's experiment on VOC 2012, with the settings of its released code. It needs a GPU."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    changes = {
        "data": {"path": "data/VOCdevkit/VOC2012", "labeled_fraction": 0.05},
        "backbone": {"name": "resnet50", "frozen": False, "image_size": 256},
        "train": {"warmup_epochs": 12, "warmup_batch": 16, "epochs": 10, "rate": 1e-4, "head_rate": 1e-4},
        "pclp": {
            "epochs": 10,
            "labeled_batch": 2,
            "unlabeled_batch": 6,
            "loss": "asl",
            "weight": 0.001,
            "rate": 1e-4,
            "latent": 12,
            "head_width": 1024,
        },
    }
    return config.updated(config.base(), changes)
