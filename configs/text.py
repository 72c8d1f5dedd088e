"""Tags texts from the class names alone, and improves with every label. docs/texts.md explains it."""

from ml_collections import ConfigDict

from pclp_jax import config


def get_config() -> ConfigDict:
    """MiniLM reads English. `backbone.name=minilm_multilingual` reads some fifty languages."""
    return config.updated(config.base(), {"method": "tagger", "backbone.name": "minilm"})
