"""Importing a user's own code, named as `package.module:attribute`.

A name that the user types is imported. A name that a model's files hold is imported only if the caller allows it.
"""

import functools
import importlib
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pclp_jax.errors import UserError

# Classes or functions, or the names of those that may be imported.
Allowed = Iterable[Any] | type | str


def is_name(text: str) -> bool:
    """Whether `text` has the form `package.module:attribute`. What cannot be imported has <brackets> in it."""
    return re.fullmatch(r"[\w.<>]+:[\w.<>]+", text) is not None


def name_of(thing: Any) -> str:
    """Returns the `module:attribute` name of a class, a function, or an instance's class."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}:{named.__qualname__}"


def resolve(name: str, key: str) -> Any:
    """Imports what `name` names, from the installed packages or else the working directory.

    `key` is the setting or the flag that gave it, for messages.
    """
    module, _, attribute = name.partition(":")
    sys.path.append(here := str(Path.cwd()))  # Python itself looks there, but the `pclp` script does not.
    try:
        importlib.invalidate_caches()
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))
    # The module is the user's own program.
    except Exception as error:
        raise UserError(f"{key}={name} cannot be imported ({type(error).__name__}: {error}).") from error
    finally:
        sys.path.remove(here)


def permitted(name: str, allow: Allowed, what: str) -> Any:
    """Returns the class or function that a stored file names, if `allow` holds it or its name.

    One that was saved from a script or a notebook may since have moved to a module, so the attribute's name is
    enough to match it. Only a name from `allow` is ever imported. `what` says what it is, for messages.
    """
    given = [allow] if isinstance(allow, str) or callable(allow) else list(allow)
    named = {each if isinstance(each, str) else name_of(each): each for each in given}
    named |= allow if isinstance(allow, dict) else {}  # A pickle gives each object under its stored name.
    moved = [other for other in named if _last_word(other) == _last_word(name)]
    if name not in named and len(moved) != 1:
        raise UserError(
            f"This model's {what} is {name}, which is not part of pclp-jax, and loading it would run that code. "
            f"If you trust it, pass --allow={name}, or in Python load(path, allow=[{name!r}])."
        )
    found = named[name if name in named else moved[0]]
    return resolve(found, "allow") if isinstance(found, str) else found


def _last_word(name: str) -> str:
    return re.split(r"[:.]", name)[-1]
