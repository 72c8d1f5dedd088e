"""Learns from a few labels in seconds, with no gradient step: any pictures, any table."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    """`pclp_direct` on the default backbone, DINOv2-small."""
    return config.updated(config.base(), {"method": "pclp_direct"})
