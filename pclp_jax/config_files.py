"""Finding and loading a config: a shipped name, a Python file, or a run's config.json."""

import runpy
from pathlib import Path

from ml_collections import ConfigDict

from pclp_jax import config as settings
from pclp_jax import files, workdir
from pclp_jax.errors import UserError


def shipped() -> dict[str, Path]:
    here = Path(__file__).parent
    folder = here / "configs" if (here / "configs").is_dir() else here.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}


def load(name: str) -> ConfigDict:
    path = Path(name).expanduser()
    if not path.is_file():
        short = name.removeprefix("configs/").removesuffix(".py")
        if short not in shipped():
            raise UserError(f"--config={name} is neither a file nor one of {', '.join(shipped())}.")
        path = shipped()[short]
    if path.suffix == ".json":
        stored = files.read_versioned(path, workdir.FORMAT).get("config")
        if not isinstance(stored, dict):
            raise UserError(f"{path} is not the config.json of a run.")
        return settings.updated(settings.base(), stored)
    try:
        config = runpy.run_path(str(path))["get_config"]()
        return settings.updated(settings.base(), config)
    except UserError:
        raise
    # The file is the user's own program.
    except Exception as error:
        raise UserError(f"{path} must define get_config(), which returns a config ({error!r}).") from error
