import cv2
import numpy as np
import pytest

from cxr_triage.imaging.margins import inside_margins, over_whole
from tests.films import chest


@pytest.mark.parametrize(("width", "cut"), [(0, False), (5, False), (40, True)])
def test_only_wide_margins_are_left_out(width, cut):
    framed = np.pad(chest(), width, constant_values=255)
    assert np.array_equal(framed[inside_margins(framed)], chest() if cut else framed)


@pytest.mark.parametrize("cells", [(7, 7), (32, 20)])
def test_heatmaps_land_where_they_would_if_drawn_inside_the_margins(cells):
    heatmaps, box = np.random.default_rng(0).random((3, *cells), "f4") ** 4, np.s_[90:501, 0:333]
    for heatmap, moved in zip(heatmaps, over_whole(heatmaps, box, (530, 700)), strict=True):
        drawn = np.zeros((530, 700), "f4")
        drawn[box] = cv2.resize(heatmap, (333, 411))
        expected = cv2.resize(drawn, cells[::-1], interpolation=cv2.INTER_AREA)
        assert moved == pytest.approx(expected / expected.max(), abs=1e-5)


def test_a_cold_heatmap_stays_cold():
    assert not over_whole(np.zeros((1, 7, 7), "f4"), np.s_[50:100, 0:100], (100, 100)).any()
