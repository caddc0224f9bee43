"""How the gate does: with images that it should refuse, and with films that are the wrong way round."""

from collections.abc import Sequence

import numpy as np

from cxr_triage.validation.catalog import Record
from cxr_triage.validation.evaluation.figures import Figures
from cxr_triage.validation.evaluation.readings import Alteration, Reader, Reading, assessed
from cxr_triage.validation.statistics import proportion

_COPIES: dict[str, tuple[Alteration, str]] = {
    "negative": (lambda pixels: 255 - pixels, "negative_film"),
    "turned left": (lambda pixels: np.rot90(pixels, 1), "rotated_film"),
    "turned right": (lambda pixels: np.rot90(pixels, -1), "rotated_film"),
    "upside down": (lambda pixels: np.rot90(pixels, 2), "rotated_film"),
}
"""How each is made, and the refusal that names its cause."""
_OUTCOMES = ("same_answer", "refused_for_it", "refused_otherwise", "other_answer")


def refusals_by_kind(reader: Reader, images: Sequence[Record]) -> dict[str, Figures]:
    """An image's label is its kind."""
    readings = reader.read(images)
    kinds = {
        kind: [r for r in readings if r.record.label == kind] for kind in sorted({i.label for i in images})
    }
    return {
        kind: {"refused": proportion([bool(r.refusal) for r in some])}
        for kind, some in {"all kinds": readings, **kinds}.items()
    }


def fates_of_copies(reader: Reader, readings: Sequence[Reading], *, films: int) -> dict[str, Figures]:
    """Copies are made of this many of the assessed films, taken evenly from the list."""
    originals = assessed(readings)
    count = min(films, len(originals))
    originals = [originals[index * len(originals) // count] for index in range(count)]
    figures = {}
    for kind, (alter, cause) in _COPIES.items() if originals else ():
        copies = reader.read([original.record for original in originals], alter=alter)
        fates = [_fate(original, copy, cause) for original, copy in zip(originals, copies, strict=True)]
        figures[kind] = {outcome: proportion([fate == outcome for fate in fates]) for outcome in _OUTCOMES}
    return figures


def _fate(original: Reading, copy: Reading, cause: str) -> str:
    if copy.refusal:
        return "refused_for_it" if copy.refusal == cause else "refused_otherwise"
    same = (copy.answer, copy.priority) == (original.answer, original.priority)
    return "same_answer" if same else "other_answer"
