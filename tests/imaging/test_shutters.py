"""A display shutter blacks out the bright, grainy shadow of the collimator."""

import numpy as np
import pytest
from pydicom import uid

from cxr_triage.imaging import decode
from tests.films import chest, dataset, deepen, dicom
from tests.imaging.forms import FILM, U12, j2k, native
from tests.imaging.writers import encapsulated, item

BORDER = ((10, 25), (30, 15))
ROWS, COLUMNS = np.indices(np.pad(FILM, BORDER).shape) + 1
RECTANGLE = {
    "ShutterShape": "RECTANGULAR",
    "ShutterUpperHorizontalEdge": 11,
    "ShutterLowerHorizontalEdge": 131,
    "ShutterLeftVerticalEdge": 31,
    "ShutterRightVerticalEdge": 144,
}
CIRCLE = {"ShutterShape": "CIRCULAR", "CenterOfCircularShutter": [70, 90], "RadiusOfCircularShutter": 66}
POLYGON = {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [11, 31, 11, 144, 131, 144, 131, 31]}
FROM_CENTRE = np.hypot(ROWS - 70, COLUMNS - 90)


def surrounded(film):
    """Put 8-bit pixels in a grainy white surround."""
    grain = np.random.default_rng(0).integers(220, 256, ROWS.shape, dtype="u1")
    return np.where(np.pad(np.ones_like(film), BORDER), np.pad(film, BORDER), grain)


def opening(**tags):
    """Return where a white picture shows through a shutter."""
    return decode(native(np.full(ROWS.shape, 255, "u1"), 8, **tags)).pixels > 0


@pytest.mark.parametrize(
    "tags",
    [
        RECTANGLE,
        POLYGON,
        {**RECTANGLE, "ShutterPresentationValue": 0xFFFF},
        {"SharedFunctionalGroupsSequence": [item(FrameDisplayShutterSequence=[item(**RECTANGLE)])]},
    ],
)
def test_the_surround_is_black_to_the_pixel(tags):
    assert np.array_equal(decode(dicom(surrounded(FILM), **tags)).pixels, np.pad(FILM, BORDER))


def test_the_surround_is_black_on_a_negative_and_on_a_colour_film():
    film = surrounded(FILM)
    negative = dicom(255 - film, PhotometricInterpretation="MONOCHROME1", **RECTANGLE)
    for content in negative, native(np.dstack([film] * 3), 8, **RECTANGLE):
        assert np.array_equal(decode(content).pixels, np.pad(FILM, BORDER))


def test_the_surround_plays_no_part_in_choosing_a_window():
    content = native(np.pad(U12, BORDER, constant_values=60000), 16, **RECTANGLE)
    assert np.array_equal(decode(content).pixels, np.pad(FILM, BORDER))


def test_a_circle_is_centred_by_row_and_then_column():
    shown = opening(**CIRCLE)
    assert shown[FROM_CENTRE < 65].all()
    assert not shown[FROM_CENTRE > 67].any()


def test_a_circle_stays_round_on_oblong_pixels():
    shown = opening(**{**CIRCLE, "RadiusOfCircularShutter": 40}, PixelAspectRatio=[2, 1])
    assert shown.any(1).sum() == pytest.approx(shown.any(0).sum(), abs=5)


def test_several_shapes_leave_open_only_what_they_share():
    both = opening(**{**RECTANGLE, **CIRCLE, "ShutterShape": ["RECTANGULAR", "CIRCULAR"]})
    assert np.array_equal(both, opening(**RECTANGLE) & opening(**CIRCLE))


@pytest.mark.parametrize(
    "tags",
    [
        {"ShutterShape": ["RECTANGULAR", "CIRCULAR", "POLYGONAL"]},
        {**dict.fromkeys(RECTANGLE, 0), "ShutterShape": "RECTANGULAR"},
        {**CIRCLE, "RadiusOfCircularShutter": 0},
        {**CIRCLE, "RadiusOfCircularShutter": 2**31 - 1},
        {**CIRCLE, "CenterOfCircularShutter": [900, 900]},
        {**POLYGON, "VerticesOfThePolygonalShutter": [1, 1]},
        {**POLYGON, "VerticesOfThePolygonalShutter": [1, 1, 50, 50, 99, 99, 7]},
        {**RECTANGLE, "ShutterShape": None},
    ],
)
def test_an_unused_or_senseless_shutter_hides_nothing(tags):
    assert opening(**tags).all()


def test_the_shutter_shrinks_with_a_jpeg_2000_film_that_stops_early():
    film = np.maximum(chest(1300), 50)
    ds = dataset(film, ShutterShape="RECTANGULAR", ShutterUpperHorizontalEdge=201)
    shown = decode(encapsulated(ds, uid.JPEG2000Lossless, j2k(deepen(film, 12)))).pixels
    assert len(shown) == 650
    assert not shown[:100].any()
    assert shown[100:].all()


def test_the_shutter_turns_with_the_film():
    film = decode(dicom(surrounded(FILM), PatientOrientation=["F", "R"], **RECTANGLE))
    assert np.array_equal(film.pixels, np.rot90(np.pad(FILM, BORDER), -1))
