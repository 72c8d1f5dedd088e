"""PARD: the given labels are read as candidates, some of them false."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    return config.updated(config.base(), {"method": "pard", "train.head_rate": 5e-3, "train.dropout": 0.2})
