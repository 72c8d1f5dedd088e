"""The error that stands for a mistake the user can mend."""


class UserError(ValueError):
    """Bad input or settings. The message names the file, the place and the remedy.

    The command line prints it without a traceback and exits with status 2.
    """
