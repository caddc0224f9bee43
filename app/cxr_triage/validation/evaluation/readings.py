"""What a bundle makes of labelled films, by the way that the service takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from cxr_triage.errors import FilmError
from cxr_triage.imaging import Film, Grey, square
from cxr_triage.inference.bundle import SHIPPED, Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.settings import Device
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.findings import likeliest
from cxr_triage.triage.pipeline import DEFAULT_MODEL, Pipeline
from cxr_triage.triage.priority import Priority, prioritise
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import right_answers
from cxr_triage.validation.catalog.pixels import on_all_cores, read_film, read_mask

Alteration = Callable[[Grey], Grey]

_MASK_SIZE = 224


@dataclass(frozen=True)
class Outline:
    """The shares of the film and, if they have a mask, of the lungs that a film's lesions cover."""

    of_film: float
    of_lungs: float | None
    holds_peak: bool
    """Whether the middle of the hottest cell of the heatmap that the service shows is in a lesion."""


@dataclass(frozen=True)
class Reading:
    """A refused film has the refusal's code, and no answer."""

    record: Record
    refusal: str = ""
    logits: tuple[float, ...] = ()
    probabilities: Mapping[str, float] = field(default_factory=dict)
    involved: float = 0.0
    urgency: float = 0.0
    priority: Priority | None = None
    outline: Outline | None = None

    @property
    def answer(self) -> str:
        return "" if self.refusal else likeliest(self.probabilities)

    @property
    def extensive(self) -> bool:
        """Over half of the lungs is outlined."""
        return self.outline is not None and (self.outline.of_lungs or 0) > 0.5

    def under(self, manifest: Manifest) -> "Reading":
        """The reading that the same graph gives with this manifest's calibration and thresholds."""
        if self.refusal:
            return self
        probabilities = manifest.probabilities(np.array(self.logits))
        if manifest.thresholds is None:
            return replace(self, probabilities=probabilities)
        opacity = {"opacity": 1 - probabilities["normal"]}
        priority, urgency = prioritise(manifest.looks_for, opacity, self.involved, manifest.thresholds)
        return replace(self, probabilities=probabilities, urgency=urgency, priority=priority)


def of_class(readings: Iterable[Reading], classes: tuple[str, ...], label: str) -> list[Reading]:
    """Those for which `label` is the one right answer."""
    return [r for r in readings if right_answers(r.record.label, classes) == {label}]


def assessed(readings: Iterable[Reading]) -> list[Reading]:
    return [r for r in readings if not r.refusal]


class Reader:
    """A bundle with thresholds gates and triages for itself. For any other, the shipped default does."""

    def __init__(self, bundle: Bundle, *, device: Device = "auto") -> None:
        self.manifest = bundle.manifest
        bundles = {"scored": bundle}  # Not by name, which it may share with the shipped one.
        if bundle.manifest.thresholds is None:
            bundles["shipped"] = Bundle.open(SHIPPED / DEFAULT_MODEL)
        self._pipeline = Pipeline(bundles, device=device, default=list(bundles)[-1])

    def read(self, records: Sequence[Record], *, alter: Alteration | None = None) -> list[Reading]:
        """One reading a film. `alter` changes each decoded picture first."""
        return on_all_cores(lambda record: self._read(record, alter), records, "Assessing films")

    def assess(self, film: Film) -> Assessment:
        return self._pipeline.assess(film, model="scored")

    def _read(self, record: Record, alter: Alteration | None) -> Reading:
        try:
            film = read_film(record.path)
            seen = self.assess(
                replace(film, pixels=np.ascontiguousarray(alter(film.pixels))) if alter else film
            )
        except FilmError as error:
            return Reading(record, refusal=error.code, outline=_outline(record, None))
        return Reading(
            record,
            logits=tuple(seen.outputs["logits"].tolist()),
            probabilities=seen.probabilities,
            involved=seen.involvement.total,
            urgency=seen.urgency,
            priority=seen.priority,
            outline=_outline(record, seen.heatmaps[seen.label]),
        )


def _outline(record: Record, heatmap: NDArray[np.float32] | None) -> Outline | None:
    if record.lesions is None or not (lesions := square(read_mask(record.lesions), _MASK_SIZE) > 127).any():
        return None
    of_lungs, holds_peak = None, False
    if record.lungs and (lungs := square(read_mask(record.lungs), _MASK_SIZE) > 127).any():
        of_lungs = float(lesions[lungs].mean())
    if heatmap is not None and heatmap.any():
        cell = np.array(np.unravel_index(heatmap.argmax(), heatmap.shape))
        row, column = ((cell + 0.5) / heatmap.shape * _MASK_SIZE).astype(int)
        holds_peak = bool(lesions[row, column])
    return Outline(float(lesions.mean()), of_lungs, holds_peak)
