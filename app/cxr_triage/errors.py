"""Everything that the product refuses, each with a stable `code` and a message fit to show a user.

Messages name the cause and never quote the file, so they are safe to log.
"""

import errno
from collections.abc import Iterator
from contextlib import contextmanager


class TriageError(Exception):
    """The base of this package's errors. Programs branch on `code`, and people read `message`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class FilmError(TriageError):
    """This film cannot be assessed. Others may be."""


class UnreadableFilmError(FilmError):
    """The bytes hold no single picture that can be decoded."""


class FilmTooLargeError(FilmError):
    """The file or its picture is past a stated limit."""


class NotFrontalChestError(FilmError):
    """The picture is no upright frontal chest film."""


class ChoiceError(TriageError):
    """The model, task or class that was asked for is not on offer."""


class OverloadedError(TriageError):
    """The service has no room for another film just now. The sender should try again."""


class DeviceError(TriageError):
    """The GPU worked at start-up, and has failed since."""


class SetupError(TriageError):
    """A bundle, a device, a setting or a list of films is unusable."""


@contextmanager
def file_errors() -> Iterator[None]:
    """Turn a failure to read or write a file into a `SetupError` that names the file."""
    try:
        yield
    except OSError as error:
        if not error.filename and error.errno != errno.ENOSPC:  # Sockets raise it too.
            raise
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror}."
        raise SetupError("bad_file", message) from error
