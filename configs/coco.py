"""The paper's experiment on COCO 2014, for a GPU. It has the variants of `voc`."""

from ml_collections import ConfigDict

from pclp_jax import config, config_files


def get_config(variant: str = "") -> ConfigDict:
    voc = config_files.load(f"configs/voc:{variant}")
    changes = {"data.path": "data/coco", "train.epochs": 29, "pclp.epochs": min(voc.pclp.epochs, 1), "pclp.latent": 48}
    return config.updated(voc, changes)
