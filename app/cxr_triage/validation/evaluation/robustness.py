"""How a bundle does with what it should refuse, and with altered copies of films that it assesses."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageFilter

from cxr_triage.imaging import Grey
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import INCOMPLETE, MIRRORED
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import ABNORMAL, is_disease
from cxr_triage.validation.evaluation.metrics import Metrics
from cxr_triage.validation.scoring import Alteration, ScoredFilm, Scorer, assessed
from cxr_triage.validation.statistics import proportion

type Breakdown = dict[str, Metrics]
type _Test = Callable[[ScoredFilm, ScoredFilm], bool]
"""A test says whether something holds of an original and its copy."""

_STABLE_WITHIN = 0.1
_KEPT = 0.6
"""A film that is cut off keeps this share of its height."""
_KEPT_ACROSS = 0.7


def _as_jpeg(pixels: Grey) -> Grey:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def _resampled(pixels: Grey) -> Grey:
    size = [round(side * 0.8) for side in pixels.shape[::-1]]
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _sharpened(pixels: Grey) -> Grey:
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.UnsharpMask(1, 100, threshold=0)))


_TURNED: dict[str, tuple[Alteration, str]] = {
    "negative": (lambda pixels: 255 - pixels, "negative_film"),
    "turned left": (lambda pixels: np.rot90(pixels, 1), "rotated_film"),
    "turned right": (lambda pixels: np.rot90(pixels, -1), "rotated_film"),
    "upside down": (lambda pixels: np.rot90(pixels, 2), "rotated_film"),
}
"""How each copy is made, and the refusal that names its cause."""
_HARMLESS: dict[str, Alteration] = {
    "JPEG": _as_jpeg,
    "resampled": _resampled,
    "shifted": lambda pixels: np.pad(pixels, ((0, 1), (0, 1)), "edge")[1:, 1:],
    "sharpened": _sharpened,
}
_CUT_OFF: dict[str, Alteration] = {
    "bottom": lambda pixels: pixels[: round(len(pixels) * _KEPT)],
    "top": lambda pixels: pixels[-round(len(pixels) * _KEPT) :],
    "image left": lambda pixels: pixels[:, -round(pixels.shape[1] * _KEPT_ACROSS) :],
    "image right": lambda pixels: pixels[:, : round(pixels.shape[1] * _KEPT_ACROSS)],
}
_MONTAGES: dict[str, Alteration] = {
    "two side by side": lambda pixels: np.tile(pixels, (1, 2)),
    "two stacked": lambda pixels: np.tile(pixels, (2, 1)),
    "four": lambda pixels: np.tile(pixels, (2, 2)),
}


def refusals_by_kind(scorer: Scorer, images: Sequence[Record]) -> Breakdown:
    """Measure how many of these images, which are labelled by kind, are refused."""
    scored = scorer.score(images)
    kinds = {"all kinds": scored}
    for kind in sorted({image.label for image in images}):
        kinds[kind] = [image for image in scored if image.record.label == kind]
    return {kind: {"refused": proportion([bool(i.refusal) for i in some])} for kind, some in kinds.items()}


def turned_copies(scorer: Scorer, films: Sequence[ScoredFilm], count: int) -> Breakdown:
    """Measure what becomes of `count` of the films as negatives, and turned each way."""
    originals = _evenly(assessed(films), count)
    breakdown: Breakdown = {}
    for kind, (alter, cause) in _TURNED.items():
        breakdown |= _measure(scorer, originals, {kind: alter}, _fates(cause))
    return breakdown


def robustness(scorer: Scorer, films: Sequence[ScoredFilm], count: int) -> dict[str, Breakdown]:
    """Alter `count` sick films harmlessly and cut them off, and mirror and tile as many of any kind."""
    sick = [f for f in assessed(films) if is_disease(f.record.label) or _shows_finding(f)]
    sick = _evenly(sick, count)
    some = _evenly(assessed(films), count)
    cut_off: dict[str, _Test] = {
        "routine": lambda _, copy: copy.priority is Priority.ROUTINE,
        "warned": lambda _, copy: INCOMPLETE.code in copy.warnings,
        "refused": lambda _, copy: bool(copy.refusal),
    }
    mirrored: dict[str, _Test] = {
        "unwarned": lambda _, copy: not copy.refusal and MIRRORED.code not in copy.warnings,
        "original_warned": lambda original, _: MIRRORED.code in original.warnings,
    }
    breakdowns = {
        "harmless change to a sick film": _measure(scorer, sick, _HARMLESS, {"stable": _is_stable}),
        "side cut off a sick film": _measure(scorer, sick, _CUT_OFF, cut_off),
        "mirrored copy": _measure(scorer, some, {"mirrored": np.fliplr}, mirrored),
        "montage": _measure(scorer, some, _MONTAGES, {"refused": cut_off["refused"]}),
    }
    return {title: breakdown for title, breakdown in breakdowns.items() if breakdown}


def _shows_finding(film: ScoredFilm) -> bool:
    return film.record.label == ABNORMAL or any(film.record.shows(name) for name in film.findings)


def _is_stable(original: ScoredFilm, copy: ScoredFilm) -> bool:
    return copy.priority is original.priority and abs(copy.urgency - original.urgency) <= _STABLE_WITHIN


def _fates(cause: str) -> dict[str, _Test]:
    def is_same(original: ScoredFilm, copy: ScoredFilm) -> bool:
        return (copy.answer, copy.priority) == (original.answer, original.priority)

    return {
        "same_answer": is_same,
        "refused_for_it": lambda _, copy: copy.refusal == cause,
        "refused_otherwise": lambda _, copy: copy.refusal not in ("", cause),
        "other_answer": lambda original, copy: not copy.refusal and not is_same(original, copy),
    }


def _measure(
    scorer: Scorer, originals: Sequence[ScoredFilm], kinds: dict[str, Alteration], tests: dict[str, _Test]
) -> Breakdown:
    breakdown = {}
    for kind, alter in kinds.items() if originals else ():
        copies = scorer.score([original.record for original in originals], alter=alter)
        breakdown[kind] = {
            key: proportion(list(map(test, originals, copies, strict=True))) for key, test in tests.items()
        }
    return breakdown


def _evenly(films: Sequence[ScoredFilm], count: int) -> list[ScoredFilm]:
    count = min(count, len(films))
    return [films[index * len(films) // count] for index in range(count)]
