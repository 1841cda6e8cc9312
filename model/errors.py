"""The errors that users see. Their message is one line that names the cause."""


class TinywatchError(Exception):
    """Something failed for a reason that the message gives. Commands exit with 1."""


class UsageError(TinywatchError):
    """The request itself is wrong, and nothing was done. Commands exit with 2."""
