"""The paper's experiment on NUS-WIDE. It needs a GPU."""

from ml_collections import ConfigDict

from pclp_jax import config, config_files


def get_config() -> ConfigDict:
    return config.updated(config_files.load("configs/coco"), {"data.path": "data/nus", "pclp.latent": 47})
