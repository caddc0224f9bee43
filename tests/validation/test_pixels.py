import numpy as np
import pytest
from PIL import Image

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.pixels import load_films, load_masks
from tests import films

INSIDE = np.tile(np.arange(32) < 16, (32, 1))


@pytest.mark.parametrize(
    "values",
    [
        INSIDE,
        INSIDE.astype("u1"),
        INSIDE * np.uint8(255),
        INSIDE * np.uint16(65535),
        INSIDE * np.repeat([1, 2], 16).astype("u1")[:, None],
        INSIDE[..., None] * np.array([255, 0, 0], "u1"),
        np.dstack([np.full((32, 32, 3), 255, "u1"), INSIDE * np.uint8(255)]),
    ],
    ids=["1-bit", "0 and 1", "8-bit", "16-bit", "numbered", "red", "transparent"],
)
def test_a_mask_loads_the_same_in_any_form(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "mask.png")
    assert load_masks([tmp_path / "mask.png"], 2).tolist() == [[[255, 0], [255, 0]]]


@pytest.mark.parametrize("shade", [0, 255])
def test_a_mask_may_be_empty_or_full(tmp_path, shade):
    Image.new("L", (32, 32), shade).save(tmp_path / "mask.png")
    assert (load_masks([tmp_path / "mask.png"], 4) == shade).all()


def test_films_load_alike_from_png_and_dicom(tmp_path):
    (tmp_path / "a").write_bytes(films.png())
    (tmp_path / "b").write_bytes(films.dicom())
    png, dicom = load_films([tmp_path / "a", tmp_path / "b"], 64).astype(int)
    assert png.std() > 20
    assert np.abs(png - dicom).max() <= 2


@pytest.mark.parametrize("load", [load_films, load_masks])
@pytest.mark.parametrize("name", ["broken.png", "missing.png"])
def test_an_unreadable_file_is_named(tmp_path, load, name):
    (tmp_path / "broken.png").write_bytes(b"no picture")
    with pytest.raises(SetupError, match=name):
        load([tmp_path / name], 8)
