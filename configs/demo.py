"""PCLP on pixels, on generated scenes with planted label correlations. Nothing is downloaded."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    changes = {
        "data": {"path": "generated:scenes", "labeled_fraction": 0.2, "papers_fraction": 0.2},
        "backbone": {"name": "tiny", "frozen": False, "image_size": 32},
        "train": {
            "warmup_epochs": 30,
            "warmup_batch": 16,
            "epochs": 3,
            "labeled_batch": 8,
            "unlabeled_batch": 24,
            "quick_compile": 300,  # Every stage: optimising would take longer than it saves.
        },
        "pclp": {
            "epochs": 1.5,
            "labeled_batch": 4,
            "unlabeled_batch": 12,
            "width": 4,
            "latent": 10,
            "head_width": 64,
        },
    }
    return config.updated(config.base(), {**changes, "train.rate": 3e-3, "train.head_rate": 3e-3, "train.cutout": 0.15})
