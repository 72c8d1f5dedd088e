"""The paper's experiment on COCO 2014. It needs a GPU."""

from ml_collections import ConfigDict

from pclp_jax import config, config_files


def get_config() -> ConfigDict:
    changes = {"data.path": "data/coco", "train.epochs": 29, "pclp.epochs": 1, "pclp.latent": 48}
    return config.updated(config_files.load("configs/voc"), changes)
