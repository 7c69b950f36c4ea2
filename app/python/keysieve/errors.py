"""The two kinds of failure, with the program's exit statuses."""


class KeysieveError(Exception):
    """The machine let us down: a device, the disk or a missing library."""

    status = 1


class BadInputError(KeysieveError):
    """The user can mend it: a flag, a file or a model that is not supported."""

    status = 2


def one_line(error: BaseException) -> str:
    """The error's message without line breaks or control characters."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in str(error)).split())
