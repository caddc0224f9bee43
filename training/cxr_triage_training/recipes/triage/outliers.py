"""Pictures for the gate to refuse, made from chest films, from other images and from nothing."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from cxr_triage.imaging import Grey, square
from cxr_triage.triage.gate import View
from cxr_triage_training.data.augmentations import random_crop
from cxr_triage_training.recipes.triage.augmentation import as_grey, smooth_noise

_GRIDS = ((1, 2), (1, 2), (1, 2), (2, 1), (2, 1), (2, 2), (2, 2), (1, 3), (2, 3), (3, 2), (3, 3))
MONTAGE_PICTURES = 9


def spoil(film: Grey, rng: Generator) -> tuple[Grey, View]:
    """Turn a frontal chest film into something that is not an upright one."""
    draw = rng.random()
    if draw < 0.18:
        return 255 - film, View.NEGATIVE
    if draw < 0.46:
        turns = int(rng.integers(1, 4))
        turned = np.rot90(255 - film if rng.random() < 0.15 else film, turns)
        return np.ascontiguousarray(turned), View.UPSIDE_DOWN if turns == 2 else View.SIDEWAYS
    makers = (_edge_of, _edge_of, _edge_of, _one_side, _one_side, _shuffled, _noise, _shapes)
    return makers[rng.integers(len(makers))](film, rng), View.OTHER


def montage(pictures: Sequence[Grey], rng: Generator, size: int) -> Grey:
    """Lay two to nine of the pictures out in a grid, as a figure in a paper or a viewer's screen does."""
    rows, columns = _GRIDS[rng.integers(len(_GRIDS))]
    gutter = int(rng.choice((0, 0, 2, 6)))
    shade = int(rng.choice((0, 255)))
    tiles = [np.pad(square(picture, size // 2), gutter, constant_values=shade) for picture in pictures]
    if rng.random() < 0.3:
        tiles = tiles[:1] * len(tiles)
    return square(np.block([tiles[row * columns : (row + 1) * columns] for row in range(rows)]), size)


def vary(picture: Grey, view: View, rng: Generator) -> Grey:
    """Stretch a few images to refuse into many."""
    picture = random_crop(picture, rng, len(picture), smallest=0.6 if view is View.LATERAL else 0.15)
    if rng.random() < (0.1 if view is View.LATERAL else 0.5):
        picture = np.ascontiguousarray(np.rot90(picture, int(rng.integers(4))))
    return 255 - picture if rng.random() < 0.15 else picture


def _edge_of(film: Grey, rng: Generator) -> Grey:
    """Cut out a shoulder, a neck or an upper abdomen: true radiographs of other parts."""
    size = len(film)
    height, width = (rng.uniform((0.2, 0.3), (0.33, 0.9)) * size).astype(int)
    left = rng.integers(size - width + 1)
    part = film[-height:] if rng.random() < 0.6 else film[:height]
    return square(np.ascontiguousarray(part[:, left : left + width]), size)


def _one_side(film: Grey, rng: Generator) -> Grey:
    """Cut out half a chest. Like a lateral view, it has ribs and lung, but not two lungs."""
    size = len(film)
    half = film[:, : int(size * rng.uniform(0.42, 0.55))]
    padded = np.pad(half, ((0, 0), rng.integers(size // 8, size=2).tolist()))
    return square(np.ascontiguousarray(padded[:, :: rng.choice((-1, 1))]), size)


def _shuffled(film: Grey, rng: Generator) -> Grey:
    tiles = [tile for row in np.vsplit(film, 4) for tile in np.hsplit(row, 4)]
    return np.block([[tiles[index] for index in row] for row in rng.permutation(16).reshape(4, 4)])


def _noise(film: Grey, rng: Generator) -> Grey:
    """Make anything from a blank frame through clouds to white noise."""
    size = len(film)
    cloud = sum(smooth_noise(rng, size, cells=cells) * rng.random() ** 3 for cells in (2, 5, 14, 50, size))
    return as_grey(np.asarray(rng.uniform(0, 255) + cloud * rng.choice((0, 5, 60, 60))))


def _shapes(film: Grey, rng: Generator) -> Grey:
    picture = _noise(film, rng)
    size = len(film)
    for _ in range(rng.integers(1, 12)):
        centre = rng.integers(size, size=2).tolist()
        axes = rng.integers(2, size // 2, size=2).tolist()
        cv2.ellipse(picture, centre, axes, rng.uniform(0, 180), 0, 360, rng.uniform(0, 255), -1)
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 5)))
