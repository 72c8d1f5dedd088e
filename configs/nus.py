"""The paper's experiment on NUS-WIDE, for a GPU. It has the variants of `voc`."""

from ml_collections import ConfigDict

from pclp_jax import config, config_files


def get_config(variant: str = "") -> ConfigDict:
    return config.updated(config_files.load(f"configs/coco:{variant}"), {"data.path": "data/nus", "pclp.latent": 47})
