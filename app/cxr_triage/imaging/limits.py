"""How large a film may be. Each limit is checked before the memory that it guards is taken."""

from cxr_triage.errors import FilmTooLargeError
from cxr_triage.imaging.refusals import corrupt

MAX_FILE_BYTES = 256 * 2**20
"""For a file, and again for its picture once inflated or decoded."""

MAX_PIXELS = 64_000_000

MAX_PARTS = 200_000
"""PNG chunks, JPEG segments or DICOM fragments."""


def too_large(cause: str) -> FilmTooLargeError:
    return FilmTooLargeError("file_too_large", f"The file is too large: {cause}.")


def too_many_parts() -> FilmTooLargeError:
    return too_large("it is cut into too many parts")


def check_bytes(count: int) -> None:
    if count > MAX_FILE_BYTES:
        raise too_large(f"the limit is {MAX_FILE_BYTES >> 20} MiB, packed or unpacked")


def check_size(height: int, width: int, *, samples: int, bits: int) -> None:
    if min(height, width, samples, bits) < 1:
        raise corrupt("its picture has no size")
    if height * width > MAX_PIXELS:
        message = f"The picture is too large: the limit is {MAX_PIXELS // 10**6} million pixels."
        raise FilmTooLargeError("too_many_pixels", message)
    check_bytes(height * width * samples * -(-bits // 8))
