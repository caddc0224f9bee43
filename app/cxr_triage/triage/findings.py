"""What a film shows and where, read from a graph's outputs and a bundle's heads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cxr_triage.inference.bundle import Bundle, Heads
from cxr_triage.inference.manifest import COVID, NORMAL, OPACITY, Code, FindingSpec
from cxr_triage.inference.session import Outputs
from cxr_triage.triage.priority import Priority

Side = Literal["left", "right", "both"]
type Map = NDArray[np.float32]

LEAST_OUTLINED = 0.02
"""An opacity over a smaller share of the lungs than this has no outline to speak of."""

_ONE_SIDED = 0.75
"""A finding lies on one side if that side has this share of its map."""
_COVID_WITHOUT_OPACITY = 0.2
"""This is under an even share of four classes, so some other class is always likelier."""


@dataclass(frozen=True)
class Finding:
    """One thing that the model looked for in a film."""

    name: str
    words: str
    code: Code
    probability: float
    present: bool
    priority: Priority
    """The film has at least this priority because of the finding."""
    side: Side | None = None
    """A finding that is present may have one. The film's `Involvement.sides` says whose side it is."""
    map: Map | None = field(default=None, compare=False, repr=False)
    """A finding that is present may have one. It covers the whole film, and peaks at `probability`."""


@dataclass(frozen=True)
class Involvement:
    """The share of each lung, and of both, that shows an opacity."""

    left: float
    right: float
    total: float
    sides: Literal["image", "patient"] = "image"
    """Left and right are the patient's if the film says which way it faces, and otherwise the image's."""


def likeliest(probabilities: Mapping[str, float]) -> str:
    """Return the label with the greatest probability."""
    return max(probabilities, key=probabilities.__getitem__)


def head_probabilities(heads: Heads, features: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return each head's probability for one film's features, or for one film in each row."""
    logits = (features @ heads[:, :-1].T + heads[:, -1]).astype(np.float64)
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def finding_probabilities(bundle: Bundle, outputs: Outputs) -> dict[str, float]:
    """Return the probability of each finding that the bundle looks for, by name."""
    manifest = bundle.manifest
    if manifest.format == 1:
        return {OPACITY: 1 - manifest.probabilities(outputs["logits"])[NORMAL]} if manifest.thresholds else {}
    values = head_probabilities(bundle.heads, outputs["features"]).tolist() if manifest.findings else []
    return {spec.name: value for spec, value in zip(manifest.findings, values, strict=True)}


def without_covid(probabilities: Mapping[str, float]) -> dict[str, float]:
    """Correct the class probabilities of a film with no opacity, so that it is not called COVID.

    Only its source could have made such a film look like COVID. What COVID loses goes to `normal`.
    """
    if likeliest(probabilities) != COVID:
        return dict(probabilities)
    excess = max(probabilities[COVID] - min(_COVID_WITHOUT_OPACITY, 0.8 / len(probabilities)), 0)
    return {**probabilities, COVID: probabilities[COVID] - excess, NORMAL: probabilities[NORMAL] + excess}


def measure_involvement(lungs: Map, lesions: Map) -> Involvement:
    """Measure by the image's sides. `lungs` holds a map for each of them, and `lesions` one for the film."""
    areas = lungs.sum((1, 2)) + 1e-6
    involved = (lungs * lesions).sum((1, 2))
    left, right = (involved / areas).tolist()
    return Involvement(left, right, float(involved.sum() / areas.sum()))


def map_of(bundle: Bundle, spec: FindingSpec, outputs: Outputs) -> Map | None:
    """Return where the finding lies in the model's input, from 0 to 1, if its bundle can say."""
    if spec.map == "lesions" and "lesions" in outputs:
        heat = outputs["lesions"] * outputs["lungs"].sum(0)
    elif spec.map == "activation" and "feature_map" in outputs:
        head = bundle.heads[bundle.manifest.findings.index(spec)]
        heat = np.tensordot(head[:-1], outputs["feature_map"], 1)
        heat = (heat - heat.mean()).clip(min=0)  # Only the cells that raise the probability are evidence.
    else:
        return None
    return np.asarray(heat / (heat.max() + 1e-9), np.float32)


def image_side(heat: Map, lungs: Map) -> Side:
    """Say on which side of the image a map lies. The sides meet half way between the two lungs."""
    places = (np.arange(lungs.shape[2]) + 0.5) / lungs.shape[2]
    columns = lungs.sum(1) + 1e-6
    midline = (columns @ places / columns.sum(1)).mean()
    on_left = (midline * heat.shape[1] - np.arange(heat.shape[1])).clip(0, 1)
    mass = np.square(heat).sum(0) + 1e-9
    share = mass @ on_left / mass.sum()
    return "left" if share >= _ONE_SIDED else "right" if share <= 1 - _ONE_SIDED else "both"
