"""The limits on a film's size, and the refusals that every decoder shares.

Each limit is checked before the memory that it guards is taken. No message quotes the file.
"""

from cxr_triage.errors import FilmTooLargeError, UnreadableFilmError

MAX_FILE_BYTES = 256 * 2**20
"""The most bytes in a file, and again in its picture once that is inflated or decoded."""

MAX_PIXELS = 64_000_000
"""The most pixels in a picture."""

MAX_PARTS = 200_000
"""The most PNG chunks, JPEG segments or DICOM fragments in a file."""


def check_bytes(count: int) -> None:
    """Refuse a file, or an unpacked picture, of more bytes than the limit."""
    if count > MAX_FILE_BYTES:
        raise too_large(f"the limit is {MAX_FILE_BYTES >> 20} MiB, packed or unpacked")


def check_size(height: int, width: int, *, samples: int, bits: int) -> None:
    """Refuse a picture whose header declares no size, or one past a limit."""
    if min(height, width, samples, bits) < 1:
        raise corrupt("its picture has no size")
    if height * width > MAX_PIXELS:
        message = f"The picture is too large: the limit is {MAX_PIXELS // 10**6} million pixels."
        raise FilmTooLargeError("too_many_pixels", message)
    check_bytes(height * width * samples * -(-bits // 8))


def too_large(cause: str) -> FilmTooLargeError:
    """Build the error for a file that is past a limit."""
    return FilmTooLargeError("file_too_large", f"The file is too large: {cause}.")


def too_many_parts() -> FilmTooLargeError:
    """Build the error for a file whose many small parts would take too long to read."""
    return too_large("it is cut into too many parts")


def truncated() -> UnreadableFilmError:
    """Build the error for a file that lacks part of its picture."""
    return UnreadableFilmError("truncated_file", "The file is truncated: it ends before its picture does.")


def corrupt(cause: str) -> UnreadableFilmError:
    """Build the error for data that cannot be decoded or that contradicts its header."""
    return UnreadableFilmError("corrupt_file", f"The file is corrupt: {cause}.")


def unsupported(what: str) -> UnreadableFilmError:
    """Build the error for a valid encoding that we do not read."""
    return UnreadableFilmError("unsupported_encoding", f"The file uses an unsupported {what}.")


def multi_frame() -> UnreadableFilmError:
    """Build the error for a file that holds several pictures."""
    return UnreadableFilmError("multi_frame", "The file is multi-frame. Send one film in each file.")
