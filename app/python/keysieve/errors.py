"""The two kinds of failure, with the program's exit statuses."""


class KeysieveError(Exception):
    """The machine let us down: a device, the disk or a missing library."""

    status = 1


class BadInputError(KeysieveError):
    """The user can mend it: a flag, a file or a model that is not supported."""

    status = 2
