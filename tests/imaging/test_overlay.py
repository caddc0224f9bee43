import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cxr_triage.imaging import draw_overlay, film_jpeg, heat_png, overlay_jpeg, square
from cxr_triage.imaging.overlay import faded
from tests.films import chest

COLD = np.zeros((7, 7), "f4")


def spot(side, row, column):
    heatmap = np.zeros((side, side), "f4")
    heatmap[row, column] = 1
    return heatmap


def opened(content):
    return Image.open(io.BytesIO(content))


@pytest.mark.parametrize(
    ("shape", "drawn"), [((224, 224), (600, 600)), ((700, 900), (700, 900)), ((3000, 1500), (1024, 512))]
)
def test_the_overlay_has_the_films_aspect_at_a_readable_size(shape, drawn):
    image = opened(overlay_jpeg(np.zeros(shape, "u1"), [COLD], caption=["STAT"]))
    assert (image.format, image.mode, image.width) == ("JPEG", "RGB", drawn[1])
    assert 20 < image.height - drawn[0] < 60


@pytest.mark.parametrize(("side", "row", "column"), [(7, 1, 5), (32, 20, 3)])
def test_the_red_lies_on_the_peak(side, row, column):
    overlay = draw_overlay(np.full((900, 600), 128, "u1"), [spot(side, row, column)], caption=["STAT"])
    red = np.argwhere(overlay[..., 0].astype(int) - overlay[..., 1] > 30)
    assert red.mean(0) / (900, 600) * side == pytest.approx((row + 0.5, column + 0.5), abs=0.15)


def test_cold_places_show_the_film_and_hot_ones_keep_its_anatomy():
    film = chest(700)
    cold, hot = (draw_overlay(film, [heatmap], caption=["STAT"])[:700] for heatmap in (COLD, COLD + 1))
    assert np.array_equal(cold, np.dstack([film] * 3))
    assert hot.mean(2).std() > film.std() / 2


@pytest.mark.parametrize("caption", ["COVID-19 · STAT", "Пневмония, épanchement", "long " * 500, "x" * 500])
def test_the_caption_is_legible_and_covers_none_of_the_film(caption):
    overlay = draw_overlay(np.full((224, 224), 255, "u1"), [COLD], caption=[caption])[..., 0]
    strip = overlay[600:]
    assert overlay[:600].min() == 255
    assert 20 < len(strip) < 310
    assert (strip > 200).sum() > 150
    assert not strip[:, -4:].any()


def test_an_unlikely_class_is_drawn_but_not_in_red():
    def tint(probability):
        red, _, blue = draw_overlay(chest(), [faded(spot(7, 3, 3), probability)], caption=[""]).astype(int).T
        return (red - blue).max(), np.abs(red - blue).max()

    assert tint(0.99)[0] > 60
    assert tint(0.01)[0] < 5 < tint(0.01)[1]


def test_letters_beyond_ascii_are_drawn_as_themselves():
    drawn = {draw_overlay(chest(), [COLD], caption=[letter]).tobytes() for letter in "?eéЖя"}
    assert len(drawn) == 5


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1)])
@pytest.mark.parametrize("caption", ["", "Priority: STAT", "\udce9\0"])
def test_any_shape_can_be_drawn(shape, caption):
    assert opened(overlay_jpeg(np.zeros(shape, "u1"), [COLD], caption=[caption])).format == "JPEG"


def test_threads_do_not_disturb_each_others_captions():
    def draw(number):
        return draw_overlay(chest(), [COLD], caption=[f"Пневмония {number}% · STAT"]).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(draw, range(80))) == [draw(number) for number in range(80)]


def test_the_layers_for_a_browser_add_up_to_the_overlay():
    film = square(chest(), 640)
    heatmap = spot(7, 3, 2)
    heat = opened(heat_png(heatmap)).resize((640, 640), Image.Resampling.BILINEAR)
    page = Image.alpha_composite(opened(film_jpeg(film)).convert("RGBA"), heat).convert("RGB")
    assert np.abs(np.asarray(page, int) - draw_overlay(film, [heatmap], caption=["STAT"])[:640]).max() < 12
