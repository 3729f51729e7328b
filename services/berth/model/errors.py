"""Failures that a user can mend. The command line prints them as one line and exits with 2."""


class BerthError(Exception):
    """The message names the cause and, where it can, the fix."""


class InputError(BerthError):
    """A file, record or setting is malformed."""


class UnavailableError(BerthError):
    """A broker, cluster or download cannot be reached."""
