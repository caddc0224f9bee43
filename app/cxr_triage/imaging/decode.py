"""The one way from a file's bytes to a film. The format is told by the content, never by a name."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image
from pydicom import Dataset

from cxr_triage.errors import FilmError, UnreadableFilmError
from cxr_triage.imaging import jpeg, png
from cxr_triage.imaging.dicom import DicomFile, decode_dicom, is_dicom
from cxr_triage.imaging.film import Film, Grey
from cxr_triage.imaging.refusals import check_bytes, corrupt, too_large

# Pillow warns of Exif that it cannot read. Like any viewer, we pass over it.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")

_MAX_EXIF_BYTES = 2**16  # A JPEG holds no more. Pillow copies every value, and values may overlap.
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(source: bytes | DicomFile) -> Film:
    """Decode the bytes of a PNG, JPEG or DICOM file, or a DICOM file that `open_dicom` has opened.

    Raises a `FilmError`, and nothing else, for anything that is not one readable film.
    """
    content = source.content if isinstance(source, DicomFile) else source
    with _as_film_errors(content):
        if isinstance(source, DicomFile):
            return decode_dicom(source)
        if is_dicom(content):
            return decode_dicom(DicomFile(content))
        if content.startswith(png.SIGNATURE):
            return Film(_apply_exif(*png.read_png(content)))
        if content.startswith(jpeg.SIGNATURE):
            return Film(_apply_exif(*jpeg.read_jpeg(content)))
        raise UnreadableFilmError("not_an_image", "The file is not a PNG, JPEG or DICOM image.")


def open_dicom(content: bytes) -> DicomFile:
    """Parse a DICOM file's header, whether or not its pixels can be decoded. Raises only `FilmError`."""
    with _as_film_errors(content):
        if not is_dicom(content):
            raise UnreadableFilmError("not_dicom", "The file is not DICOM.")
        return DicomFile(content)


def read_header(content: bytes) -> Dataset:
    """Return the header of a DICOM file whose pixels are not wanted."""
    return open_dicom(content).header


def _apply_exif(pixels: Grey, exif: bytes) -> Grey:
    """Turn or flip a picture as its Exif orientation says that a viewer must."""
    if not exif:
        return pixels
    tags = Image.Exif()
    try:
        tags.load(exif[:_MAX_EXIF_BYTES])
        transpose = _EXIF_TRANSPOSES[tags[ExifTags.Base.Orientation]]
    except KeyError, SyntaxError, ValueError, struct.error:
        return pixels
    return np.array(Image.fromarray(pixels).transpose(transpose))


@contextmanager
def _as_film_errors(content: bytes) -> Iterator[None]:
    """Replace a parser's own errors, which come in any number of types and may quote the file."""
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
