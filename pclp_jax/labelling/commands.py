"""The training command that the page prints."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pclp_jax import config_files, encoders
from pclp_jax.answers.snapshot import LabelSnapshot
from pclp_jax.config.settings import Settings
from pclp_jax.data.settings import ReadingSettings
from pclp_jax.errors import UserError
from pclp_jax.readers.rules import read_rules
from pclp_jax.runs import identity

# The keys of `data` that still matter once the file of answers stands in for the user's own label files.
_DATA_KEYS = ("data.exclude", "data.tag_lists", "data.blank_cells", "data.encoding")
_TABLE_KEYS = ("data.classes", *(f"data.{each.name}" for each in dataclasses.fields(ReadingSettings)))


def train(settings: Settings, snapshot: LabelSnapshot, changes: Mapping[str, Any]) -> str:
    """Returns the command that fits the page's model, with `changes` to its keys."""
    name = "fast" if settings.method.needs_labels else "tagger"
    name = "text" if encoders.takes_texts(settings.backbone) else name
    # A table of texts is read again as it was, with its own labels.
    kept = _TABLE_KEYS if Path(settings.data.path).expanduser().is_file() else _DATA_KEYS
    defaults = identity.flat_config(config_files.load(name).to_dict())
    own = identity.flat_config(settings.as_dict())
    keys = {key: value for key, value in own.items() if key in kept or not key.startswith("data.")}
    keys |= {"rules": _rules(own["rules"], snapshot, settings.data.encoding), **changes}
    flags = (f"--config.{key}={value}" for key, value in keys.items() if value != defaults.get(key))
    return shlex.join(["pclp", f"--config={name}", *flags])


def _rules(source: str, snapshot: LabelSnapshot, encoding: str) -> str:
    """Returns the key `rules`. A run refuses rules about a tag that was never added, so those are left out."""
    try:
        read_rules(source, snapshot.names, False, encoding, snapshot.former_names)
    except UserError:
        in_force = read_rules(source, snapshot.names, True, encoding, snapshot.former_names)
        quoted = [f"“{name}”" if '"' in name else f'"{name}"' for name in snapshot.names]
        return "; ".join(in_force.describe(quoted))
    return source
