"""Bytes to a film. The format is told by content."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset

from cxr_triage.errors import FilmError, UnreadableFilmError
from cxr_triage.imaging import jpeg, png
from cxr_triage.imaging.dicom import DicomFile, decode_dicom, is_dicom
from cxr_triage.imaging.film import Film
from cxr_triage.imaging.limits import check_bytes, too_large
from cxr_triage.imaging.refusals import corrupt


def decode(source: bytes | DicomFile) -> Film:
    """Decode the bytes of a PNG, JPEG or DICOM file, or a DICOM file that `open_dicom` has opened.

    Raises a `FilmError`, and nothing else, for anything that is not one readable film.
    """
    content = source.content if isinstance(source, DicomFile) else source
    with _refusing(content):
        if isinstance(source, DicomFile):
            return decode_dicom(source)
        if is_dicom(content):
            return decode_dicom(DicomFile(content))
        if content.startswith(png.SIGNATURE):
            return Film(png.read_png(content))
        if content.startswith(jpeg.SIGNATURE):
            return Film(jpeg.read_jpeg(content))
        raise UnreadableFilmError("not_an_image", "The file is not a PNG, JPEG or DICOM image.")


def open_dicom(content: bytes) -> DicomFile:
    """Parse a DICOM file's header, whether or not its pixels can be decoded. Raises only `FilmError`."""
    with _refusing(content):
        if not is_dicom(content):
            raise UnreadableFilmError("not_dicom", "The file is not DICOM.")
        return DicomFile(content)


def read_header(content: bytes) -> Dataset:
    """Return the header of a DICOM file whose pixels are not wanted."""
    return open_dicom(content).header


@contextmanager
def _refusing(content: bytes) -> Iterator[None]:
    """Parsers fail on bad data in any number of ways, and their messages may quote it."""
    if not content:
        raise UnreadableFilmError("empty_file", "The file is empty.")
    check_bytes(len(content))
    try:
        yield
    except FilmError:
        raise
    except MemoryError:
        raise too_large("there is not enough memory to decode it") from None
    except Exception:
        raise corrupt("its data cannot be decoded") from None
