"""What the triage stage sees: two renderings of one film, with all that is still known of it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey, square
from cxr_triage.inference.manifest import COVID, FOUR_CLASSES, LUNG_OPACITY, NORMAL, OPACITY
from cxr_triage.triage.gate import View
from cxr_triage.triage.preprocessing import inside_margins, preprocess
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import allowed
from cxr_triage.validation.catalog.pixels import on_all_cores, read_film, read_mask
from cxr_triage_training.export.findings import KNOWN_FINDINGS
from cxr_triage_training.recipes.triage import augmentation, outliers
from cxr_triage_training.recipes.triage.config import AugmentationConfig

STRIDE = 16
"""A cell of the lung and lesion maps is this many pixels wide."""

UNKNOWN = -1.0
"""This stands for a yes-or-no target that is not known."""

_LARGEST_SIDE = 256
_RARE_FINDING_BOOST = 2.5
_PRESUMED_ABSENT = "pneumothorax"
"""It is so rare that a site which names none is taken to have none. Otherwise cavities are called one."""
_OTHERS = 0.04
"""Pictures to refuse are drawn this often for each chest film."""
_LEAST_LOST = 0.1
_MOST_LOST_UNSEEN = 0.03
"""A film is incomplete from the first share of its lungs out of the picture, and whole up to the second."""

Floats = NDArray[np.float32]
Frame = NDArray[np.float64]


class Example(NamedTuple):
    """One rendering of a film and its targets."""

    film: Grey
    view: int
    classes: NDArray[np.bool_]
    """The classes that would be a right answer."""
    findings: Floats
    """Whether the film shows each finding: 1, 0 or `UNKNOWN`."""
    site_priors: Floats
    """The log-odds of each finding that the film's site alone explains."""
    framing: Floats
    """Whether a lung is partly out of the picture, and whether the film is mirrored: 1, 0 or `UNKNOWN`."""
    maps: Floats
    """The share of each cell that is image-left lung, image-right lung, and lesion."""
    regions: Floats
    """The share of each cell that lies in each finding's boxes."""
    has_lungs: bool
    has_lesions: bool


class _Annotated(NamedTuple):
    """A film as the service would crop it, with masks of the same shape."""

    pixels: Grey
    lungs: Grey | None
    lesions: Grey | None
    regions: dict[str, Grey]


class Examples:
    """Draws pairs of examples from chest `films`, and from `others` that the gate must refuse."""

    def __init__(self, films: Sequence[Record], others: Sequence[Record], config: AugmentationConfig) -> None:
        films = _presume_absent(films, _PRESUMED_ABSENT)
        self.records = [*films, *others]
        self.config = config
        self.findings = learnable_findings(films)
        self._chests = len(films)
        self._films = on_all_cores(_load, self.records, "Reading films")
        self._sites = _by_site(films, range(len(films)))
        self._hosts = _by_site(films, (i for i in range(len(films)) if self._films[i].lungs is not None))
        self._site_priors = _site_priors(
            films, self.findings, self.weights()[: len(films)], config.site_prior
        )

    def weights(self) -> NDArray[np.float64]:
        """Say how often to draw each film. Small groups and rare findings are drawn more than their share."""
        keys = [(record.label, record.collection) for record in self.records]
        counts = Counter(keys)
        chests = np.array([counts[key] ** -0.4 for key in keys[: self._chests]])
        chests[[_has_rare_finding(record) for record in self.records[: self._chests]]] *= _RARE_FINDING_BOOST
        others = np.array([(2 if key[0] == "lateral" else 1) / counts[key] for key in keys[self._chests :]])
        return np.concatenate([chests, others * _OTHERS * chests.sum() / (others.sum() or 1)])

    def draw(self, index: int, rng: Generator, size: int) -> tuple[Example, Example]:
        """Render one film twice. A pair that is not a chest film is two unrelated pictures to refuse."""
        if index >= self._chests or rng.random() < self.config.spoiled:
            return self._refusable(index, rng, size), self._refusable(index, rng, size)
        side = len(self._films[index].pixels)
        cut = rng.random() < self.config.incomplete
        frame = augmentation.cut_off(rng, side) if cut else _usual_frame(rng, side)
        foreign = rng.random() < self.config.foreign
        film = self._restyle(index, frame, rng, foreign=foreign)
        first = self._example(index, augmentation.resave(film, rng, size), frame, foreign=foreign, cut=cut)
        if rng.random() < 0.5:
            foreign = rng.random() < self.config.foreign or not foreign
            film = self._restyle(index, frame, rng, foreign=foreign)
        film = augmentation.resave(augmentation.nudge(film, rng), rng, size)
        return first, self._example(index, film, frame, foreign=foreign, cut=cut)

    def unchanged(self, index: int, size: int) -> Example:
        """Render a chest film as the service would see it."""
        film = square(self._films[index].pixels, size)
        return self._example(index, film, np.eye(2, 3), foreign=False, cut=False)

    def _example(self, index: int, film: Grey, frame: Frame, *, foreign: bool, cut: bool) -> Example:
        record = self.records[index]
        source = self._films[index]
        cells = len(film) // STRIDE
        lungs = _reframe(source.lungs, frame, source.pixels.shape)
        lesions = _reframe(source.lesions, frame, source.pixels.shape)
        regions = [_reframe(source.regions.get(name), frame, source.pixels.shape) for name in self.findings]
        findings = {name: shown for name in self.findings if (shown := record.shows(name)) is not None}
        # Many COVID films without an outline look clear, and only their source gives them away.
        if foreign and record.label == COVID and source.lesions is None:
            findings.pop(OPACITY, None)
        if cut:  # What was there may have been cut off.
            findings = {name: present for name, present in findings.items() if not present}
        answers = self._answers(record, findings, foreign=foreign)
        return Example(
            film=film,
            view=int(View.FRONTAL),
            classes=np.isin(FOUR_CLASSES, list(answers)),
            findings=np.array([findings.get(name, UNKNOWN) for name in self.findings], np.float32),
            site_priors=self._site_priors[record.site],
            framing=np.array([_incomplete(source.lungs, lungs, frame, cut=cut), frame[0, 0] < 0], np.float32),
            maps=_cells([*_sides(source.lungs, frame, source.pixels.shape), lesions], cells),
            regions=_cells(regions, cells),
            has_lungs=source.lungs is not None,
            has_lesions=source.lesions is not None or record.label == NORMAL,
        )

    def _answers(self, record: Record, findings: dict[str, bool], *, foreign: bool) -> set[str]:
        """Return the right classes. A label that goes with a hospital is changed, so as not to teach that."""
        answers = set(compress(FOUR_CLASSES, allowed(record.label, FOUR_CLASSES)))
        if len(answers) > 1:
            if not self.config.recast:
                return answers
            answers = {LUNG_OPACITY}
        elif record.label == COVID and foreign and self.config.foreign_covid != COVID:
            answers = {LUNG_OPACITY, COVID} if self.config.foreign_covid == "either" else {LUNG_OPACITY}
        return answers if findings.get(OPACITY) else answers | {NORMAL}

    def _restyle(self, index: int, frame: Frame, rng: Generator, *, foreign: bool) -> Grey:
        """Frames, leads and markers are drawn alike for all films, or they would give foreign ones away."""
        source = self._films[index]
        film = source.pixels
        side = len(film)
        if foreign and source.lungs is not None and rng.random() < self.config.transplants:
            host = self._films[_pick(self._hosts, rng)]
            assert host.lungs is not None
            film = augmentation.transplant(
                film, source.lungs, square(host.pixels, side), square(host.lungs, side)
            )
        if foreign:
            film = augmentation.estrange(film, square(self._films[_pick(self._sites, rng)].pixels, side), rng)
        border = cv2.BORDER_CONSTANT if rng.random() < 0.5 else cv2.BORDER_REPLICATE
        film = np.asarray(cv2.warpAffine(film, frame, film.shape, flags=cv2.INTER_CUBIC, borderMode=border))
        film = augmentation.reprocess(film, rng, strength=0.8 if foreign else 0.15)
        film = augmentation.wire_up(film, rng) if rng.random() < 0.25 else film
        return augmentation.annotate(film, rng) if rng.random() < 0.5 else film

    def _refusable(self, index: int, rng: Generator, size: int) -> Example:
        frame = augmentation.framing(rng, len(self._films[index].pixels), strength=rng.uniform(0.2, 1))
        picture = self._restyle(index, frame, rng, foreign=rng.random() < 0.5)
        if index >= self._chests:
            view = View.LATERAL if self.records[index].label == "lateral" else View.OTHER
            picture = outliers.vary(picture, view, rng)
        elif rng.random() < 0.25:
            more = [self._films[_pick(self._sites, rng)].pixels for _ in range(outliers.MONTAGE_PICTURES - 1)]
            picture = outliers.montage([picture, *more], rng, size)
            view = View.OTHER
        else:
            picture, view = outliers.spoil(picture, rng)
        cells = size // STRIDE
        return Example(
            film=augmentation.resave(picture, rng, size),
            view=int(view),
            classes=np.ones(len(FOUR_CLASSES), bool),
            findings=np.full(len(self.findings), UNKNOWN, np.float32),
            site_priors=np.zeros(len(self.findings), np.float32),
            framing=np.full(2, UNKNOWN, np.float32),
            maps=np.zeros((3, cells, cells), np.float32),
            regions=np.zeros((len(self.findings), cells, cells), np.float32),
            has_lungs=view is View.OTHER,
            has_lesions=False,
        )


def learnable_findings(films: Sequence[Record]) -> list[str]:
    """Return the known findings that some of the films show and others do not."""
    return [name for name in KNOWN_FINDINGS if {True, False} <= {film.shows(name) for film in films}]


def check_films(films: Sequence[Record]) -> None:
    """Refuse films from which triage cannot be learned."""
    for label in {film.label for film in films}:
        if not allowed(label, FOUR_CLASSES).any():
            raise SetupError("unknown_label", f"The label {label} is none of {', '.join(FOUR_CLASSES)}.")
    if not any(film.lungs for film in films) or not any(film.lesions for film in films):
        raise SetupError("no_masks", "Triage is learned from masks: some films need lungs, and some lesions.")
    if OPACITY not in learnable_findings(films):
        raise SetupError("one_class", "Triage needs films with an opacity, and films without one.")


def _presume_absent(films: Sequence[Record], finding: str) -> list[Record]:
    """Mark a finding as absent from every film of the sites where no film is known to show it."""
    sites = {film.site for film in films if film.shows(finding)}
    return [
        film if film.site in sites else replace(film, findings={**film.findings, finding: False})
        for film in films
    ]


def _load(record: Record) -> _Annotated:
    """Keep the film near its own size, so that it is resampled no more often than in the service."""
    whole = read_film(record.path).pixels
    crop = inside_margins(whole)
    side = min(max(whole.shape), _LARGEST_SIDE) // 4 * 4

    def fitted(mask: Grey) -> Grey:
        like_film = np.asarray(cv2.resize(mask, whole.shape[::-1], interpolation=cv2.INTER_AREA), np.uint8)
        return preprocess(like_film, side, crop)

    lungs, lesions = (fitted(read_mask(path)) if path else None for path in (record.lungs, record.lesions))
    regions: dict[str, Grey] = {}
    for finding, x, y, width, height in record.boxes:
        start, end = (np.array([[x, y], [x + width, y + height]]) * side).astype(int).tolist()
        cv2.rectangle(regions.setdefault(finding, np.zeros((side, side), np.uint8)), start, end, 255, -1)
    regions = {finding: fitted(mask) for finding, mask in regions.items()}
    lungs, lesions = (mask if mask is not None and mask.any() else None for mask in (lungs, lesions))
    if lesions is not None:
        regions[OPACITY] = lesions
    return _Annotated(preprocess(whole, side, crop), lungs, lesions, regions)


def _has_rare_finding(record: Record) -> bool:
    return any(record.shows(name) for name in KNOWN_FINDINGS if name != OPACITY)


def _site_priors(
    films: Sequence[Record], findings: Sequence[str], weights: NDArray[np.float64], most: float
) -> dict[str, Floats]:
    """Measure how much commoner each finding is at each site than overall, in log-odds up to `most`.

    The loss adds this to the logit, so that recognising a site that sent only sick films earns little.
    """
    targets = np.array([[film.shows(name) for name in findings] for film in films], float)
    sites = np.array([film.site for film in films])

    def log_odds(chosen: NDArray[np.bool_]) -> NDArray[np.float64]:
        present, absent = (weights[chosen] @ (targets[chosen] == value) + 1e-6 for value in (1, 0))
        return np.asarray(np.log(present / absent))

    overall = log_odds(np.ones(len(films), bool))
    return {site: (log_odds(sites == site) - overall).clip(0, most).astype(np.float32) for site in set(sites)}


def _usual_frame(rng: Generator, side: int) -> Frame:
    return augmentation.framing(rng, side, strength=0 if rng.random() < 0.2 else rng.uniform(0.2, 1))


def _incomplete(lungs: Grey | None, reframed: Grey, frame: Frame, *, cut: bool) -> float:
    """Say whether `frame` loses a part of a lung. Without a mask, that is known only for gentle frames."""
    magnification = abs(np.linalg.det(frame[:, :2]))
    if lungs is None:
        return 1.0 if cut else 0.0 if magnification < 1.15 else UNKNOWN
    lost = 1 - reframed.sum() / magnification / lungs.sum()
    return 1.0 if lost > _LEAST_LOST else 0.0 if lost < _MOST_LOST_UNSEEN else UNKNOWN


def _by_site(films: Sequence[Record], indices: Iterable[int]) -> list[list[int]]:
    sites: dict[str, list[int]] = {}
    for index in indices:
        sites.setdefault(films[index].site, []).append(index)
    return list(sites.values())


def _pick(sites: list[list[int]], rng: Generator) -> int:
    site = sites[rng.integers(len(sites))]
    return site[rng.integers(len(site))]


def _reframe(mask: Grey | None, frame: Frame, shape: tuple[int, ...]) -> Grey:
    return np.zeros(shape, np.uint8) if mask is None else np.asarray(cv2.warpAffine(mask, frame, shape))


def _cells(masks: Sequence[Grey], cells: int) -> Floats:
    small = [square(mask, cells) if mask.any() else mask[:cells, :cells] for mask in masks]
    return (np.stack(small) / 255).astype(np.float32)


def _sides(lungs: Grey | None, frame: Frame, shape: tuple[int, ...]) -> list[Grey]:
    """Split a mask of both lungs at the emptiest column near its middle: image left, then image right."""
    if lungs is None:
        return [np.zeros(shape, np.uint8)] * 2
    left, _, width, _ = cv2.boundingRect(lungs)
    start = left + width // 3
    split = start + lungs[:, start : start + width // 3 + 1].sum(0).argmin()
    on_left = np.arange(len(lungs)) < split
    sides = [_reframe(lungs * side, frame, shape) for side in (on_left, ~on_left)]
    return sides[::-1] if frame[0, 0] < 0 else sides
