"""The error that stands for a mistake the user can mend."""

from collections.abc import Sequence


class UserError(ValueError):
    """An error in the input or the settings. The message names the file, the place and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """


class Unreachable(UserError):
    """Data or weights could not be fetched, as on a machine with no network."""


def format_list(names: Sequence[object], count: int = 8) -> str:
    """Joins the first `count` names for a message, and says how many more there are."""
    more = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(map(str, names[:count])) + more
