"""Tags pictures from the class names alone, and improves with every label. docs/tagger.md explains it."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    """SigLIP 2 reads the names. DINOv2 adds a third to the cost of the features; `backbone.second=` leaves it out."""
    changes = {"method": "tagger", "backbone.name": "siglip2_base", "backbone.second": "dinov2_small"}
    return config.updated(config.base(), changes)
