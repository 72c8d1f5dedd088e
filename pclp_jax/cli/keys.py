"""The command `pclp keys`, which lists the config's keys from the fields that define them."""

import textwrap
from collections.abc import Mapping
from typing import Any

from pclp_jax import config, config_files
from pclp_jax.errors import UserError

_WIDTH = 100


def listing(name: str | None, overrides: Mapping[str, str], prefix: str = "") -> str:
    """Lists each key that starts with `prefix`, with its default, its meaning and any value that the config sets."""
    chosen = config.updated(config_files.load(name) if name else config.base(), overrides)
    values = dict(config.flatten(chosen))
    entries = []
    for key in config.documented(chosen):
        if not key.name.startswith(prefix):
            continue
        heading = f"{key.name} = {_shown(key.default)}"
        if values.get(key.name, key.default) != key.default:
            heading = f"{key.name} = {_shown(values[key.name])}  (default {_shown(key.default)})"
        meaning = f"{key.meaning} [{key.allowed}]" if key.allowed else key.meaning
        entries += [heading, textwrap.fill(meaning, _WIDTH, initial_indent="    ", subsequent_indent="    ")]
    if not entries:
        raise UserError(f"No key starts with {prefix!r}. `pclp keys` lists them all.")
    return "\n".join(entries)


def _shown(value: Any) -> str:
    return '""' if value == "" else str(value)
