"""What the commands share."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from cxr_triage.errors import SetupError


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not error.filename and error.errno != errno.ENOSPC:  # Sockets raise it too.
            raise
        message = f"Cannot use {error.filename or 'a file'}: {error.strerror}."
        raise SetupError("bad_file", message) from error
