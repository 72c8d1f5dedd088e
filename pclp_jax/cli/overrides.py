"""Turns --config and each --config.KEY=VALUE into what `runs` takes, so that no `ConfigDict` goes further."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from pclp_jax import config, config_files
from pclp_jax.data.settings import ReadingSettings
from pclp_jax.errors import UserError
from pclp_jax.runs.identity import Command


def parse_command(name: str, overrides: Mapping[str, Any]) -> Command:
    """Returns the command that has --config=`name` and these overrides, with its typed settings."""
    settings = config.resolve(config.updated(config_files.load(name), overrides))
    return Command(config_files.find(name), tuple(overrides), settings)


def reading_settings(overrides: Mapping[str, str]) -> dict[str, Any]:
    """Returns the typed values of --config.data.KEY by KEY. Any other key is refused, since a model has its own."""
    chosen = config.updated(config.base(), overrides)
    allowed = {f"data.{field.name}" for field in dataclasses.fields(ReadingSettings)} - {"data.path"}
    if refused := overrides.keys() - allowed:
        raise UserError(f"This command takes its settings from the model, so {min(refused)} cannot be changed.")
    config.validate(chosen)
    return {key.removeprefix("data."): chosen[key] for key in overrides}
