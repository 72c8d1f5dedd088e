"""The best measured method on a frozen backbone: any pictures, any table."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    return config.updated(config.base(), {"method": "pclp_direct"})
