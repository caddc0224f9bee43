"""A whole picture is read however its file ends, and one that was cut short never is."""

import imagecodecs as codecs
import numpy as np
import pytest
from pydicom import uid

from cxr_triage.errors import UnreadableFilmError
from cxr_triage.imaging import decode
from tests.films import deepen, picture, png, stored_dataset
from tests.imaging.forms import FILM, j2k, lossless
from tests.imaging.writers import END_OF_ITEM, END_OF_SEQUENCE, ITEM, chunk, encapsulated

ENCODERS = {
    "baseline": lambda film: picture(film, "JPEG"),
    "colour": lambda film: picture(np.dstack([film] * 3), "JPEG"),
    "restarts": lambda film: picture(film, "JPEG", restart_marker_rows=1),
    "progressive": lambda film: picture(film, "JPEG", progressive=True, quality=90),
    "12-bit": lambda film: codecs.jpeg8_encode(deepen(film, 12), 100, bitspersample=12),
    "lossless": lambda film: lossless(deepen(film, 12)),
    "jpeg-ls": lambda film: codecs.jpegls_encode(deepen(film, 12)),
    "jpeg 2000": lambda film: j2k(deepen(film, 12)),
    "jpeg 2000 tiles": lambda film: picture(film, "JPEG2000", no_jp2=True, tile_size=(64, 64)),
    "htj2k": lambda film: codecs.htj2k_encode(deepen(film, 12), reversible=True),
}
DELIMITERS = {
    "none": b"",
    "half": END_OF_SEQUENCE[:3],
    "with a length": END_OF_SEQUENCE[:4] + b"\xff" * 4,
    "big endian": bytes.fromhex("fffee0dd 00000000"),
    "of an item": END_OF_ITEM,
    "zeros": bytes(64),
    "an empty item": ITEM + bytes(4),
}


def wrap(frame, film=FILM, **options):
    """Put a codestream in a DICOM file. The codec is told by content, so any syntax will do."""
    return encapsulated(stored_dataset(deepen(film, 12), 12), uid.JPEGLossless, frame, **options)


def assert_truncated(content):
    """Check that a file is refused as cut short."""
    with pytest.raises(UnreadableFilmError) as refusal:
        decode(content)
    assert refusal.value.code == "truncated_file"


@pytest.mark.parametrize("ending", [b"", b"\xff", b"\xff\xff\xd9", b"\xff\xd9\0\0\0", b"\xff\xd8"])
@pytest.mark.parametrize("name", ENCODERS)
def test_a_codestream_is_read_with_a_missing_or_odd_end_marker(name, ending):
    # Black rows at the foot are coded as zeros, and each count of them leaves other padding bits.
    for black_rows in 0, 31, 32, 33, 40, 48, 57, 64:
        film = np.pad(FILM, ((0, black_rows), (0, 0)))
        frame = bytes(ENCODERS[name](film))
        expected = decode(wrap(frame, film)).pixels
        assert np.array_equal(decode(wrap(frame[:-2] + ending, film)).pixels, expected)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_codestream_is_refused_wherever_it_is_cut(name):
    frame = bytes(ENCODERS[name](FILM))
    markers = [at for at in range(400, len(frame) - 20) if frame[at] == 0xFF and frame[at + 1] >= 0x90]
    for end in [*markers, *range(400, len(frame) - 20, len(frame) // 25)]:
        assert_truncated(wrap(frame[:end]))


@pytest.mark.parametrize("name", ENCODERS)
def test_a_codestream_whose_end_was_filled_with_zeros_is_refused(name):
    frame = bytes(ENCODERS[name](FILM))
    for share in 0.5, 0.8:
        assert_truncated(wrap(frame[: int(len(frame) * share)].ljust(len(frame), b"\0")))


def test_a_jpeg_that_was_closed_at_a_restart_marker_is_refused():
    frame = ENCODERS["restarts"](FILM)
    for marker in range(0xD0, 0xD8):
        assert_truncated(frame[: frame.rindex(bytes([0xFF, marker]))] + b"\xff\xd9")


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_fragments_are_read_with_a_missing_or_odd_delimiter(delimiter):
    content = wrap(ENCODERS["lossless"](FILM), fragments=3).removesuffix(END_OF_SEQUENCE)
    assert np.array_equal(decode(content + DELIMITERS[delimiter]).pixels, FILM)


@pytest.mark.parametrize("name", ENCODERS)
def test_a_file_that_ends_between_two_fragments_is_refused(name):
    content = wrap(ENCODERS[name](FILM), fragments=3)
    assert_truncated(content[: content.rindex(ITEM)])


def test_a_file_that_ends_at_the_start_of_its_fragments_is_refused():
    content = wrap(ENCODERS["jpeg 2000"](FILM))
    start = content.index(ITEM)
    for end in range(start, start + 120):
        assert_truncated(content[:end])


@pytest.mark.parametrize("ending", [b"", bytes(5), bytes(4) + b"IEND", bytes(64)])
def test_a_png_is_read_without_its_end_chunk(ending):
    assert np.array_equal(decode(png(FILM)[:-12] + ending).pixels, FILM)


def test_a_png_that_ends_between_two_chunks_is_refused():
    content = png(FILM)
    start = content.index(b"IDAT")
    assert_truncated(content[: start - 4] + chunk(b"IDAT", content[start + 4 : start + 3000]))
