"""Every encoding of a film decodes to the same picture."""

import subprocess
import sys

import imagecodecs as codecs
import numpy as np
import pytest
from pydicom import uid

from cxr_triage.imaging import TaggedView, decode, square, tagged_view
from tests.films import SAMPLES, chest, dataset, deepen, dicom, picture, png, stored_dataset
from tests.imaging.forms import FILM, FORMS, NEGATIVE, SIGNED, U12, j2k, native
from tests.imaging.writers import encapsulated, grey_png

LARGE = chest(1301)


def difference(first, second):
    """Return how far two pictures of one shape differ at each pixel."""
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second)


def seen(content):
    """Decode a file to the size at which a model sees it."""
    return square(decode(content).pixels, 224)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_shows_the_film(name):
    content = bytes(FORMS[name]())
    film = decode(content)
    is_lossy = name.startswith(("jpeg", "baseline", "extended"))
    assert film.pixels.dtype == np.uint8
    assert difference(film.pixels, FILM).max() <= (5 if is_lossy else 1)
    assert (film.header is None) == content.startswith((b"\x89PNG", b"\xff\xd8"))


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_shallow_png_reaches_white(bits):
    levels = FILM >> (8 - bits)
    assert np.array_equal(decode(grey_png(levels, bits=bits)).pixels, levels * (255 // (2**bits - 1)))


@pytest.mark.parametrize("encode", [png, lambda pixels: native(pixels, 8)])
def test_eight_bits_are_never_stretched(encode):
    assert np.array_equal(decode(encode(FILM // 2 + 30)).pixels, FILM // 2 + 30)


def test_a_narrow_window_is_obeyed():
    shown = decode(dicom(FILM, WindowCenter=3072, WindowWidth=2048)).pixels
    assert difference(shown, np.clip(2 * FILM.astype(int) - 255, 0, 255)).max() <= 1


def test_a_burnt_in_marker_does_not_darken_the_film():
    marked = U12.copy()
    marked[:5, :5] = 65535
    assert difference(decode(png(marked)).pixels, FILM)[5:].mean() < 3


@pytest.mark.parametrize(
    ("stored", "value", "tags"),
    [(U12, 65535, {}), (SIGNED, -30000, {}), (5095 - U12, 7, {**NEGATIVE, "PixelPaddingRangeLimit": 0})],
)
def test_padding_is_black_and_leaves_the_contrast_alone(stored, value, tags):
    content = native(np.pad(stored, 20, constant_values=value), 16, PixelPaddingValue=value, **tags)
    assert difference(decode(content).pixels, np.pad(FILM, 20)).max() <= 1


def test_a_padding_value_inside_the_anatomy_makes_no_holes():
    assert np.array_equal(decode(dicom(FILM, PixelPaddingValue=int(U12[60, 57]))).pixels, FILM)


@pytest.mark.parametrize("tags", [{"PixelAspectRatio": [1, 2]}, {"ImagerPixelSpacing": [0.1, 0.2]}])
def test_oblong_pixels_are_made_square(tags):
    shown = decode(dicom(FILM.repeat(2, axis=0), **tags)).pixels
    assert shown.shape == (2 * FILM.shape[0], 2 * FILM.shape[1])
    assert difference(square(shown, 56), square(FILM, 56)).mean() < 1


@pytest.mark.parametrize("spacing", [[0, 0], [0.1, 50], [-1, 1], [0.2]])
def test_absurd_spacing_is_ignored(spacing):
    assert decode(dicom(FILM, PixelSpacing=spacing)).pixels.shape == FILM.shape


def test_a_large_film_is_reduced_without_moving():
    film = chest(2301)
    reduced = decode(dicom(film)).pixels
    assert reduced.shape == (1024, 964)
    assert difference(square(reduced, 224), square(film, 224)).mean() < 0.4


def pillow_j2k(**options):
    """Encode the large film with Pillow, which has options that imagecodecs lacks."""
    return picture(LARGE, "JPEG2000", no_jp2=True, **options)


@pytest.mark.parametrize(
    ("encode", "rows"),
    [
        (lambda: j2k(LARGE, 8), 651),
        (lambda: codecs.htj2k_encode(LARGE, reversible=True), 651),
        (lambda: pillow_j2k(irreversible=True, progression="RLCP", quality_layers=[80, 20]), 651),
        (lambda: pillow_j2k(tile_size=(512, 512), precinct_size=(128, 128), progression="RPCL"), 651),
        (lambda: pillow_j2k(progression="LRCP", quality_layers=[80, 20]), 1024),
        (lambda: pillow_j2k(tile_size=(701, 701), quality_layers=[20]), 1024),
    ],
    ids=["plain", "htj2k", "layers by resolution", "tiles and precincts", "layers first", "odd tiles"],
)
def test_jpeg_2000_stops_early_where_it_can_and_the_model_sees_the_same(encode, rows):
    film = decode(encapsulated(stored_dataset(LARGE, 8), uid.JPEG2000, encode())).pixels
    error = difference(square(film, 224), seen(png(LARGE)))
    assert len(film) == rows
    assert error.mean() < 0.5
    assert np.percentile(error, 99) <= 2


@pytest.mark.parametrize("bit", [12, 15])
def test_a_large_jpeg_2000_film_loses_the_overlay_in_its_high_bits(bit):
    stored = deepen(LARGE, 12)
    stored[::40] |= 2**bit
    content = encapsulated(dataset(LARGE), uid.JPEG2000, j2k(stored, 16))
    assert np.array_equal(decode(content).pixels, decode(dicom(LARGE)).pixels)


def test_jpeg_2000_with_empty_high_bits_still_stops_early():
    content = encapsulated(dataset(LARGE), uid.JPEG2000Lossless, j2k(deepen(LARGE, 12), 16))
    assert len(decode(content).pixels) == 651


def test_lossy_jpeg_2000_does_not_wrap_white_round_to_black():
    lettered = FILM.copy()
    lettered[10:20, 10:20] = 255
    frame = j2k(deepen(lettered, 12), 16, level=75, reversible=False)
    assert codecs.jpeg2k_decode(frame).max() > 4095
    assert decode(encapsulated(dataset(FILM), uid.JPEG2000, frame)).pixels[10:20, 10:20].min() > 240


def test_reduced_jpeg_2000_keeps_its_sign():
    stored = LARGE.astype("i2") * 16 - 2048
    compressed = encapsulated(stored_dataset(stored, 12), uid.JPEG2000Lossless, j2k(stored))
    assert difference(seen(compressed), seen(native(stored, 12))).mean() < 2


@pytest.mark.parametrize("name", ["RG1_J2KR.dcm", "RG1_J2KI.dcm"])
def test_a_real_film_is_the_same_compressed(name):
    error = difference(seen((SAMPLES / name).read_bytes()), seen((SAMPLES / "RG1_UNCR.dcm").read_bytes()))
    assert error.mean() < 0.3


def test_square_is_the_identity_at_its_size_and_averages_fine_detail():
    small = square(FILM, 224)
    grid = (np.indices((1000, 900)).sum(0) % 2 * 255).astype("u1")
    assert np.array_equal(square(small, 224), small)
    assert np.ptp(square(grid, 224)) < 16


@pytest.mark.parametrize("name", ["fuji-no-header", "philips-jpeg2000", "rsna-jpeg"])
def test_real_chests_have_lungs_darker_than_the_mediastinum(public_films, name):
    film = seen((public_films / "dicom" / f"chest-{name}.dcm").read_bytes())
    assert film[60:100, 50:80].mean() + 30 < film[100:160, 105:125].mean()


@pytest.mark.parametrize("name", ["hip-fuji-jpeg12", "leg-fuji-jpeg2000"])
def test_real_limbs_are_decoded_and_their_tags_name_another_part(public_films, name):
    film = decode((public_films / "dicom" / f"{name}.dcm").read_bytes())
    assert np.ptp(film.pixels) > 200
    assert tagged_view(film.header) is TaggedView.OTHER_PART


def test_forms_from_an_independent_writer_agree(public_films, tmp_path):
    writer = public_films.parent / "tools" / "write_forms.py"
    if not writer.exists():
        pytest.skip("no form writer lies beside the data folder")
    (tmp_path / "film.png").write_bytes(png(FILM))
    subprocess.run([sys.executable, writer, tmp_path / "film.png", tmp_path / "forms"], check=True)
    errors = [difference(decode(f.read_bytes()).pixels, FILM).max() for f in (tmp_path / "forms").iterdir()]
    assert len(errors) >= 31
    assert max(errors) <= 5
