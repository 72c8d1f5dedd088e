"""Finding and loading a config: a shipped name, a Python file, or a run's config.json."""

import inspect
import re
import runpy
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from pclp_jax import _files
from pclp_jax import config as settings
from pclp_jax.errors import UserError
from pclp_jax.store import commits
from pclp_jax.store.migrations.workdirs import upgrade_config

FORMAT = 1
"""The format number of a run's config.json."""

# A variant is one word after the last colon. The name before it has two characters at least, so C:voc.py has none.
_WITH_VARIANT = re.compile(r"(?P<name>.{2,}):(?P<variant>[^:/\\]*)")


class ConfigFile(NamedTuple):
    """The file that a config's name stands for, and the variant that it asks for, or ""."""

    path: Path
    variant: str

    @property
    def is_shipped(self) -> bool:
        """Whether the file is one of ours, whose values an upgrade may change."""
        return self.path.resolve() in (path.resolve() for path in shipped().values())


def shipped() -> dict[str, Path]:
    """The configs that come with the package, by name."""
    here = Path(__file__).parent
    folder = here / "configs" if (here / "configs").is_dir() else here.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def find(name: str) -> ConfigFile:
    """Resolves `voc`, `configs/voc.py`, `mine.py` or `run/config.json`, each with an optional `:variant`.

    Only a path that ends in .py or .json is looked for on disk, so a stray file named `fast` is never run.
    """
    variant = ""
    if not name.lower().endswith((".py", ".json")) and (parts := _WITH_VARIANT.fullmatch(name)):
        name, variant = parts["name"], parts["variant"]
    path = Path(name).expanduser()
    if path.suffix.lower() in (".py", ".json") and path.is_file():
        return ConfigFile(path, variant)
    short = name.replace("\\", "/").removeprefix("./").removeprefix("configs/").removesuffix(".py")
    if short not in shipped():
        raise UserError(f"--config={name} is neither a .py or .json file nor one of {', '.join(shipped())}.")
    return ConfigFile(shipped()[short], variant)


def load(name: str) -> ConfigDict:
    """The config that `find` resolves the name to, laid over the base config.

    A Python file defines `get_config()`, or `get_config(variant)` if it has variants.
    """
    source = find(name)
    if source.path.suffix.lower() == ".py":
        return _run(source)
    if source.variant:
        raise UserError(f"{source.path} has no variants. Leave out ':{source.variant}'.")
    stored = _files.read_versioned(commits.visible(source.path), FORMAT).get("config")
    if not isinstance(stored, dict):
        raise UserError(f"{source.path} is not the config.json of a run.")
    return settings.updated(settings.base(), upgrade_config(stored))


def unknown_variant(variant: str, known: Iterable[str]) -> UserError:
    """The error for a `get_config` to raise when it is asked for a variant that it lacks."""
    return UserError(f"This config has no variant {variant!r}. It has {', '.join(filter(None, known))}.")


def _run(source: ConfigFile) -> ConfigDict:
    path, variant = source
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if variant and not inspect.signature(get_config).parameters:
            raise UserError(f"{path} has no variants: its get_config() takes no argument. Leave out ':{variant}'.")
        return settings.updated(settings.base(), get_config(variant) if variant else get_config())
    except UserError:
        raise
    # The file is the user's own program.
    except Exception as error:
        if variant and isinstance(error, KeyError) and error.args == (variant,):
            raise UserError(f"{path} has no variant {variant!r}.") from error
        raise UserError(f"{path} must define get_config(), which returns a config ({error!r}).") from error
