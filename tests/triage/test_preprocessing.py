import cv2
import numpy as np
import pytest

from cxr_triage.imaging import decode
from cxr_triage.triage.preprocessing import inside_margins, over_whole
from cxr_triage.validation.catalog.pixels import load_films
from tests.films import chest, png


@pytest.mark.parametrize(("width", "cut"), [(0, False), (5, False), (40, True)])
def test_only_wide_margins_are_left_out(width, cut):
    framed = np.pad(chest(), width, constant_values=255)
    assert np.array_equal(framed[inside_margins(framed)], chest() if cut else framed)


@pytest.mark.parametrize("cells", [(7, 7), (32, 20)])
def test_heatmaps_land_where_they_would_if_drawn_inside_the_margins(cells):
    heatmaps = np.random.default_rng(0).random((3, *cells), "f4") ** 4
    box = np.s_[90:501, 0:333]
    for heatmap, moved in zip(heatmaps, over_whole(heatmaps, box, (530, 700)), strict=True):
        drawn = np.zeros((530, 700), "f4")
        drawn[box] = cv2.resize(heatmap, (333, 411))
        expected = cv2.resize(drawn, cells[::-1], interpolation=cv2.INTER_AREA)
        assert moved == pytest.approx(expected / expected.max(), abs=1e-5)


def test_a_cold_heatmap_stays_cold():
    assert not over_whole(np.zeros((1, 7, 7), "f4"), np.s_[50:100, 0:100], (100, 100)).any()


def test_training_and_serving_give_the_model_the_same_pixels(pipeline, tmp_path, monkeypatch):
    file = tmp_path / "framed.png"
    file.write_bytes(png(np.pad(chest(), ((0, 0), (200, 90)), constant_values=255)))
    served = []
    run = pipeline.default.run
    monkeypatch.setattr(pipeline.default, "run", lambda pixels: served.append(pixels) or run(pixels))
    pipeline.assess(decode(file.read_bytes()))
    assert np.array_equal(served, load_films([file], pipeline.default.manifest.input_size))
