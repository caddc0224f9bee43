"""What a bundle makes of labelled films, by the way that the service takes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cxr_triage.errors import FilmError
from cxr_triage.imaging import Film, Grey, decode, square
from cxr_triage.inference.bundle import SHIPPED, Bundle
from cxr_triage.inference.manifest import OPACITY, FindingSpec, Manifest, Thresholds
from cxr_triage.inference.session import Outputs
from cxr_triage.settings import Device
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.findings import Map, finding_probabilities, likeliest, without_covid
from cxr_triage.triage.pipeline import DEFAULT_MODEL, Pipeline
from cxr_triage.triage.priority import Priority, decide, prioritise
from cxr_triage.triage.wording import MIRRORED
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import on_all_cores, read_file, read_mask
from cxr_triage.validation.seen import Digests, digest_features, digests_of

type Alteration = Callable[[Grey], Grey]

_MASK_SIZE = 224
_ADD_ON_THRESHOLDS = Thresholds(stat_from=1, frontal_from=0)
"""An add-on has no opacity, so these stand in for the thresholds that it lacks, and have no effect."""


@dataclass(frozen=True)
class Outline:
    """How the lesions that a catalog outlines lie in a film."""

    of_film: float
    """They cover this share of the film."""
    of_lungs: float | None
    """They cover this share of the lungs, if those have a mask."""
    holds_peak: bool
    """The middle of the hottest cell of the answer's heatmap is in a lesion."""


@dataclass(frozen=True)
class ScoredFilm:
    """A labelled film, and what one bundle makes of it. A refused film has a refusal's code and no answer."""

    record: Record
    refusal: str = ""
    outputs: Outputs = field(default_factory=dict, repr=False, compare=False)
    """The graph's `logits` and `features`, from which `under` answers again without the graph."""
    involved: float = 0.0
    """This share of the lungs shows an opacity."""
    warnings: tuple[str, ...] = ()
    outline: Outline | None = None
    digests: Digests = frozenset()
    classes: Mapping[str, float] = field(default_factory=dict)
    """Each class has this probability."""
    findings: Mapping[str, float] = field(default_factory=dict)
    """Each of the bundle's own findings has this probability."""
    present: frozenset[str] = frozenset()
    priority: Priority | None = None
    """The bundle's own findings give this priority. There is none if it has no findings."""
    urgency: float = 0.0

    @property
    def answer(self) -> str:
        """Return the likeliest class, or nothing for a refused film."""
        return likeliest(self.classes) if self.classes else ""

    @property
    def extensive(self) -> bool:
        """Say whether the catalog outlines over half of the lungs."""
        return self.outline is not None and (self.outline.of_lungs or 0) > 0.5

    @property
    def can_be_routine(self) -> bool:
        """Say whether the film has no warning that makes it urgent whatever it shows."""
        return set(self.warnings) <= {MIRRORED.code}

    def under(self, bundle: Bundle) -> ScoredFilm:
        """Score the film again with the heads, calibration and thresholds of a bundle on the same graph."""
        if self.refusal:
            return self
        manifest = bundle.manifest
        classes = manifest.probabilities(self.outputs["logits"]) if "logits" in self.outputs else {}
        if not manifest.looks_for:
            return replace(self, classes=classes)
        thresholds = thresholds_of(manifest)
        findings = finding_probabilities(bundle, self.outputs)
        present = frozenset(
            spec.name
            for spec in manifest.looks_for
            if decide(spec, findings[spec.name], self.involved, thresholds).present
        )
        priority, urgency = prioritise(
            manifest.looks_for, findings, self.involved, thresholds, can_be_routine=self.can_be_routine
        )
        if classes and manifest.thresholds and OPACITY not in present:
            classes = without_covid(classes)
        return replace(
            self, classes=classes, findings=findings, present=present, priority=priority, urgency=urgency
        )


def thresholds_of(manifest: Manifest) -> Thresholds:
    """Return the thresholds that the priority rules need, for a bundle that triages or for an add-on."""
    return manifest.thresholds or _ADD_ON_THRESHOLDS


def can_be_stat(spec: FindingSpec) -> bool:
    """Say whether a finding's probability alone can make a film stat."""
    return spec.stat_from is not None or spec.priority == "stat"


def assessed(films: Iterable[ScoredFilm]) -> list[ScoredFilm]:
    """Leave out the films that were refused."""
    return [film for film in films if not film.refusal]


class Scorer:
    """Sends films through a pipeline. A bundle that cannot triage stands behind the shipped model's gate."""

    def __init__(self, bundle: Bundle, *, device: Device = "auto") -> None:
        self.bundle = bundle
        name = bundle.manifest.name
        bundles = {name: bundle}
        if bundle.manifest.thresholds is None:
            # No bundle can have this name, so it is free even if the scored one is named as the shipped one.
            bundles["(gate)"] = Bundle.open(SHIPPED / DEFAULT_MODEL)
        self._pipeline = Pipeline(bundles, device=device, default=list(bundles)[-1])

    def score(self, records: Sequence[Record], *, alter: Alteration | None = None) -> list[ScoredFilm]:
        """Assess each film once, on all cores. `alter` changes each decoded picture first."""
        return on_all_cores(lambda record: self._score(record, alter), records, "Assessing films")

    def assess(self, film: Film) -> Assessment:
        """Return the service's whole answer for one film."""
        return self._pipeline.assess(film, model=self.bundle.manifest.name)

    def _score(self, record: Record, alter: Alteration | None) -> ScoredFilm:
        content = read_file(record.path)
        film = None
        try:
            film = decode(content)
            shown = replace(film, pixels=np.ascontiguousarray(alter(film.pixels))) if alter else film
            assessment = self.assess(shown)
        except FilmError as error:
            digests = digests_of(content, film.pixels if film else None)
            return ScoredFilm(record, refusal=error.code, outline=_outline(record, None), digests=digests)
        outputs = assessment.outputs
        digests = digests_of(content, film.pixels)
        if "features" in outputs:
            digests |= digest_features(outputs["features"])
        scored = ScoredFilm(
            record,
            outputs={name: outputs[name].copy() for name in ("logits", "features") if name in outputs},
            involved=assessment.involvement.total,
            warnings=tuple(warning.code for warning in assessment.warnings),
            outline=None if alter else _outline(record, assessment.heatmap),
            digests=digests,
        )
        return scored.under(self.bundle)


def _outline(record: Record, heatmap: Map | None) -> Outline | None:
    if record.lesions is None:
        return None
    lesions = square(read_mask(record.lesions), _MASK_SIZE) > 127
    if not lesions.any():
        return None
    of_lungs = None
    if record.lungs and (lungs := square(read_mask(record.lungs), _MASK_SIZE) > 127).any():
        of_lungs = float(lesions[lungs].mean())
    holds_peak = False
    if heatmap is not None and heatmap.any():
        cell = np.array(np.unravel_index(heatmap.argmax(), heatmap.shape))
        row, column = ((cell + 0.5) / heatmap.shape * _MASK_SIZE).astype(int)
        holds_peak = bool(lesions[row, column])
    return Outline(float(lesions.mean()), of_lungs, holds_peak)
