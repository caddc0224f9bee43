"""What the robust stage sees: a film in a random guise, with all that is still known of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxr_triage.imaging import Grey, square
from cxr_triage.inference.manifest import COVID, FOUR_CLASSES, NORMAL
from cxr_triage.triage.gate import View
from cxr_triage.validation.catalog.labels import allowed
from cxr_triage.validation.catalog.loading import Record
from cxr_triage.validation.catalog.pixels import load_films, load_masks
from cxr_triage_training.recipes.triage import outliers, styles
from cxr_triage_training.recipes.triage.options import Remedies
from cxr_triage_training.recipes.triage.transplant import transplant

STRIDE = 16
"""Pixels to a cell of the lung and lesion maps."""

_OPACITY, _VIRAL = "lung_opacity", "viral_pneumonia"


class Example(NamedTuple):
    film: Grey
    view: int
    classes: NDArray[np.bool_]
    """The classes that would be a right answer."""
    maps: NDArray[np.float32]
    """The share of each cell that is image-left lung, image-right lung, and lesion."""
    has_lungs: bool
    has_lesions: bool


class Examples:
    def __init__(
        self, films: Sequence[Record], others: Sequence[Record], size: int, remedies: Remedies
    ) -> None:
        self.records, self.chests, self.remedies = [*films, *others], len(films), remedies
        self.pixels = load_films([record.path for record in self.records], size)
        self.lungs = _masks({i: record.lungs for i, record in enumerate(films) if record.lungs}, size)
        self.lesions = _masks({i: record.lesions for i, record in enumerate(films) if record.lesions}, size)
        self._sites = _by_site(films, range(len(films)))
        self._hosts = _by_site(films, self.lungs)
        self._with_normals = {record.site for record in films if record.label == NORMAL}

    def weights(self) -> NDArray[np.float64]:
        """Small groups of one label and collection are drawn more often, but not so often as large ones."""
        keys = [(record.label, record.collection) for record in self.records]
        counts = Counter(keys)
        weights = np.array([counts[key] ** -0.4 for key in keys])
        weights[self.chests :] = [1 / counts[key] for key in keys[self.chests :]]
        weights[self.chests :] *= [2 if label == "lateral" else 1 for label, _ in keys[self.chests :]]
        weights[self.chests :] *= 0.07 * weights[: self.chests].sum() / weights[self.chests :].sum()
        return weights

    def draw(self, index: int, rng: Generator, size: int) -> Example:
        label, film = self.records[index].label, self.pixels[index]
        if index >= self.chests:
            view = View.LATERAL if label == "lateral" else View.OTHER
            picture, _ = self._restyle(outliers.vary(film, view, rng), rng, size, foreign=rng.random() < 0.6)
            return _refusable(picture, view)

        foreign = rng.random() < self.remedies.foreign
        if foreign and index in self.lungs and rng.random() < self.remedies.transplants:
            host = _pick(self._hosts, rng)
            film = transplant(film, self.lungs[index], self.pixels[host], self.lungs[host])
        film, frame = self._restyle(film, rng, size, foreign=foreign)
        if rng.random() < self.remedies.spoiled:
            return _refusable(*outliers.spoil(film, rng))

        classes = np.isin(FOUR_CLASSES, list(self._answers(index, foreign=foreign)))
        lungs, lesions = (_reframe(masks.get(index), frame, size) for masks in (self.lungs, self.lesions))
        cells = np.stack([square(mask, size // STRIDE) for mask in (*_sides(lungs), lesions)])
        maps = (cells / 255).astype(np.float32)
        has_lesions = index in self.lesions or label == NORMAL
        return Example(film, int(View.FRONTAL), classes, maps, index in self.lungs, has_lesions)

    def _answers(self, index: int, *, foreign: bool) -> set[str]:
        """Where a label and a hospital go together, it is changed so as not to teach the hospital."""
        record, remedies = self.records[index], self.remedies
        if record.label == COVID and foreign and remedies.foreign_covid != COVID:
            answers = {_OPACITY, COVID} if remedies.foreign_covid == "either" else {_OPACITY}
            return answers if index in self.lesions else answers | {NORMAL}  # Many of the rest look clear.
        answers = set(compress(FOUR_CLASSES, allowed(record.label, FOUR_CLASSES)))
        if len(answers) > 1 and remedies.recast:
            return answers - {_VIRAL} if record.site in self._with_normals else answers - {_VIRAL} | {NORMAL}
        return answers

    def _restyle(
        self, film: Grey, rng: Generator, size: int, *, foreign: bool
    ) -> tuple[Grey, NDArray[np.float64]]:
        """The film at `size` in a new guise, and the affine map that was applied to it.

        Framing, leads and markers are drawn alike for all films, or they would give the foreign ones away.
        """
        film = square(film, size)
        if foreign:
            film = styles.estrange(film, square(self.pixels[_pick(self._sites, rng)], size), rng)
        frame = styles.framing(rng, size, strength=rng.uniform(0.2, 1))
        border = cv2.BORDER_CONSTANT if rng.random() < 0.5 else cv2.BORDER_REPLICATE
        film = np.asarray(cv2.warpAffine(film, frame, (size, size), flags=cv2.INTER_CUBIC, borderMode=border))
        film = styles.reprocess(film, rng, strength=0.8 if foreign else 0.2)
        film = styles.wire_up(film, rng) if rng.random() < 0.3 else film
        return styles.annotate(film, rng) if rng.random() < 0.6 else film, frame


def _refusable(picture: Grey, view: View) -> Example:
    cells = len(picture) // STRIDE
    any_class, blank = np.ones(len(FOUR_CLASSES), bool), np.zeros((3, cells, cells), np.float32)
    return Example(picture, int(view), any_class, blank, has_lungs=view is View.OTHER, has_lesions=False)


def _masks(paths: dict[int, Path], size: int) -> dict[int, Grey]:
    masks = dict(zip(paths, load_masks(list(paths.values()), size), strict=True))
    return {index: mask for index, mask in masks.items() if mask.any()}


def _by_site(films: Sequence[Record], indices: Iterable[int]) -> list[list[int]]:
    sites: dict[str, list[int]] = {}
    for index in indices:
        sites.setdefault(films[index].site, []).append(index)
    return list(sites.values())


def _pick(sites: list[list[int]], rng: Generator) -> int:
    site = sites[rng.integers(len(sites))]
    return site[rng.integers(len(site))]


def _reframe(mask: Grey | None, frame: NDArray[np.float64], size: int) -> Grey:
    if mask is None:
        return np.zeros((size, size), np.uint8)
    return np.asarray(cv2.warpAffine(square(mask, size), frame, (size, size)))


def _sides(lungs: Grey) -> tuple[Grey, Grey]:
    """Split a mask of both lungs at the emptiest column near its middle."""
    left, _, width, _ = cv2.boundingRect(lungs)
    start = left + width // 3
    split = start + lungs[:, start : start + width // 3 + 1].sum(0).argmin()
    on_left = np.arange(len(lungs)) < split
    return lungs * on_left, lungs * ~on_left
