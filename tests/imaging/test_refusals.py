"""What cannot be assessed is refused with its cause."""

import subprocess
import sys

import imagecodecs as codecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from cxr_triage.errors import FilmError, NotFrontalChestError, UnreadableFilmError
from cxr_triage.imaging import decode, read_header
from tests.films import dataset, dicom, picture, png
from tests.imaging.forms import FILM, FORMS, RGB, U12, j2k, lossless, twelve
from tests.imaging.writers import animated_png, encapsulated, with_pixel_data


def code_of(content, read=decode):
    """Return the code with which a file is refused."""
    with pytest.raises(FilmError) as refusal:
        read(bytes(content))
    return refusal.value.code


def flipped(content, at):
    """Flip one bit."""
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


REFUSED = {
    "empty_file": [lambda: b""],
    "not_an_image": [lambda: b"%PDF-1.7" * 99, lambda: bytes(4096), lambda: picture(FILM, "TIFF")],
    "no_pixel_data": [lambda: dicom(FILM, PixelData=None), lambda: dicom(FILM, PixelData=b"")],
    "multi_frame": [
        lambda: with_pixel_data(dataset(FILM, NumberOfFrames=2), np.stack([U12, U12])),
        lambda: encapsulated(dataset(FILM), uid.JPEGLossless, lossless(U12), lossless(U12)),
        lambda: animated_png(FILM, 255 - FILM),
    ],
    "unsupported_encoding": [
        lambda: twelve(uid.MPEG4HP41, b"video!"),
        lambda: dicom(FILM, BitsAllocated=12),
        lambda: dicom(FILM, PhotometricInterpretation="PALETTE COLOR"),
    ],
    "corrupt_file": [
        lambda: dicom(FILM, Rows=None),
        lambda: dicom(FILM, Rows=30),
        lambda: twelve(uid.JPEGLossless, lossless(U12[:60])),
        lambda: twelve(uid.JPEG2000, b"no codestream"),
        lambda: flipped(png(FILM), 19),
        lambda: flipped(png(FILM), 2000),
    ],
    "for_processing": [
        lambda: dicom(FILM, PresentationIntentType="FOR PROCESSING"),
        lambda: dicom(FILM, SOPClassUID=uid.DigitalXRayImageStorageForProcessing),
    ],
    "truncated_file": [lambda: dicom(FILM, Rows=200)],
}


@pytest.mark.parametrize(("code", "build"), [(code, b) for code, builds in REFUSED.items() for b in builds])
def test_the_code_names_the_cause(code, build):
    assert code_of(build()) == code


@pytest.mark.parametrize("name", FORMS)
def test_a_cut_file_is_refused(name):
    content = FORMS[name]()
    assert {code_of(content[: int(len(content) * share)]) for share in (0.3, 0.7, 0.98)} == {"truncated_file"}


def test_a_cut_anywhere_in_the_header_is_refused():
    content = FORMS["icon and private tags"]()
    codes = [code_of(content[:end]) for end in range(132, 900, 3)]
    assert set(codes) <= {"truncated_file", "no_pixel_data"}  # A cut between two elements leaves no trace.
    assert codes.count("truncated_file") > 0.9 * len(codes)


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["open", "closed again"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda: picture(FILM, "JPEG"),
        lambda: picture(RGB, "JPEG"),
        lambda: picture(Image.fromarray(RGB).convert("CMYK"), "JPEG"),
        lambda: codecs.jpeg8_encode(U12, 90, bitspersample=12),
        lambda: lossless(U12),
        lambda: codecs.jpegls_encode(U12),
        lambda: j2k(U12),
        lambda: codecs.htj2k_encode(U12, reversible=True),
    ],
)
def test_a_cut_codestream_in_a_whole_file_is_not_filled_with_grey(encode, ending):
    frame = encode()
    with pytest.raises(UnreadableFilmError):
        decode(twelve(uid.JPEGLossless, frame[: len(frame) * 3 // 4] + ending))


def test_a_jpeg_that_really_ends_in_mid_grey_is_read():
    padded = np.pad(FILM, (0, 40), constant_values=128)
    assert decode(picture(padded, "JPEG")).pixels[-1, -1] == 128


@pytest.mark.parametrize("modality", ["CT", "MR", "US", "MG"])
def test_another_modality_is_refused_before_its_pixels_are_read(modality):
    with pytest.raises(NotFrontalChestError) as refusal:
        decode(dicom(FILM, Modality=modality)[:-5000])
    assert refusal.value.code == "not_chest"


def test_only_dicom_has_a_header():
    assert code_of(png(FILM), read_header) == "not_dicom"


def test_faulty_values_are_neither_fatal_nor_logged():
    content = dicom(FILM, SpecificCharacterSet="ISO_IR 192", StudyID="SECRET", SeriesNumber=123456)
    for good, bad in (b"ISO_IR 192", b"SECRET_SET"), (b"123456", b"SECRET"), (b"1.2.826.", b"SECRET.."):
        content = content.replace(good, bad)
    program = (
        "import logging, sys; logging.basicConfig(level='DEBUG'); from cxr_triage.imaging import decode;"
        "film = decode(sys.stdin.buffer.read()); str(film.header); print(len(film.pixels))"
    )
    run = subprocess.run([sys.executable, "-c", program], input=content, capture_output=True, check=True)
    assert int(run.stdout) == len(FILM)
    assert b"SECRET" not in run.stderr
