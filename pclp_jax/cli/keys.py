"""`pclp keys`: the config's keys, from the fields that define them."""

import textwrap
from collections.abc import Mapping
from typing import Any

from pclp_jax import config as settings
from pclp_jax import config_files
from pclp_jax.errors import UserError

_WIDTH = 100


def listing(name: str | None, overrides: Mapping[str, str], prefix: str = "") -> str:
    """Each key that starts with `prefix`, with its default and meaning, and its value if the named config sets one."""
    config = settings.updated(config_files.load(name) if name else settings.base(), overrides)
    values = dict(settings.flatten(config))
    entries = []
    for key in settings.documented(config):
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
