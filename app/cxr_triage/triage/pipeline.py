"""The one way through the product: a decoded film is gated, classified and triaged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from cxr_triage.errors import ChoiceError, SetupError
from cxr_triage.imaging import Film
from cxr_triage.imaging.margins import Box, inside_margins, over_whole
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import COVID, FOUR_CLASSES, NORMAL, NOT_COVID, Manifest
from cxr_triage.inference.session import Outputs, Session
from cxr_triage.settings import Device
from cxr_triage.triage.gate import View, judge_view, refusal
from cxr_triage.triage.priority import Involvement, Triage, in_words, likeliest, measure_involvement, triage

DEFAULT_MODEL = "ssl-transfer"


class Task(StrEnum):
    FOUR_CLASS = "four-class"
    BINARY = "binary"


@dataclass(frozen=True)
class Assessment:
    film: Film
    """The film as it was assessed: a negative has been turned back."""
    inverted: bool
    model: Manifest
    probabilities: dict[str, float]
    heatmaps: dict[str, NDArray[np.float32]]
    """Grad-CAM++ for each label in `probabilities`, from 0 to 1, covering the whole film."""
    triage: Triage
    triaged_by: Manifest
    """The default model, whichever answered."""
    outputs: Outputs
    """What the answering model's graph gave, before calibration."""

    @property
    def label(self) -> str:
        return likeliest(self.probabilities)


def tasks_of(manifest: Manifest) -> list[Task]:
    able = {Task.FOUR_CLASS: set(manifest.labels) == set(FOUR_CLASSES), Task.BINARY: COVID in manifest.labels}
    return [task for task in Task if able[task]]


class Pipeline:
    """Safe to call from many threads. The `default` bundle gates and triages, whichever model answers."""

    def __init__(
        self, bundles: Mapping[str, Bundle], *, device: Device = "auto", default: str = DEFAULT_MODEL
    ) -> None:
        thresholds = bundles[default].manifest.thresholds
        if thresholds is None:
            raise SetupError("cannot_triage", f"The default model, {default}, has no triage thresholds.")
        self.sessions = {name: Session(bundle, device=device) for name, bundle in bundles.items()}
        self.default, self._thresholds = self.sessions[default], thresholds

    def choose(self, *, task: Task | None = None, model: str | None = None) -> Session:
        """The model that would answer. Without a task it answers over its own labels."""
        session = self.default if model is None else self.sessions.get(model)
        if session is None:
            raise ChoiceError("unknown_model", f"There is no such model. Choose: {', '.join(self.sessions)}.")
        if task and task not in tasks_of(session.manifest):
            name, labels = session.manifest.name, ", ".join(session.manifest.labels)
            raise ChoiceError("unsupported_task", f"{name} cannot do the {task} task. It knows: {labels}.")
        return session

    def assess(self, film: Film, *, task: Task | None = None, model: str | None = None) -> Assessment:
        session = self.choose(task=task, model=model)
        box = inside_margins(film.pixels)
        shown, seen = self._gate(film, box)
        findings = self.default.manifest.probabilities(seen["logits"])
        outputs = seen if session is self.default else session.run(shown.pixels[box])
        probabilities = session.manifest.probabilities(outputs["logits"])
        maps = over_whole(outputs["heatmaps"], box, film.pixels.shape)
        heatmaps = dict(zip(session.manifest.labels, maps, strict=True))
        aside = _disagreement(session.manifest, likeliest(probabilities), findings)
        if task is Task.BINARY:
            likeliest_other = likeliest({k: p for k, p in probabilities.items() if k != COVID})
            heatmaps = {COVID: heatmaps[COVID], NOT_COVID: heatmaps[likeliest_other]}
            probabilities = {COVID: probabilities[COVID], NOT_COVID: 1 - probabilities[COVID]}
        verdict = triage(findings, _involvement(shown, seen), self._thresholds, aside=aside)
        return Assessment(
            film=shown,
            inverted=shown is not film,
            model=session.manifest,
            probabilities=probabilities,
            heatmaps=heatmaps,
            triage=verdict,
            triaged_by=self.default.manifest,
            outputs=outputs,
        )

    def _gate(self, film: Film, box: Box) -> tuple[Film, Outputs]:
        """The film, turned back if it is a negative, and the default model's outputs for it."""
        view, outputs = self._look(film, box)
        if view is View.NEGATIVE:
            film = replace(film, pixels=255 - film.pixels)
            view, outputs = self._look(film, box)
        if view is not View.FRONTAL:
            raise refusal(view)
        return film, outputs

    def _look(self, film: Film, box: Box) -> tuple[View, Outputs]:
        outputs = self.default.run(film.pixels[box])
        view = judge_view(outputs["view"], outputs["lungs"], frontal_from=self._thresholds.frontal_from)
        return view, outputs


def _involvement(film: Film, outputs: Outputs) -> Involvement:
    """By the patient's sides if Patient Orientation says where the rows run (PS3.3 C.7.6.1.1.1)."""
    involvement = measure_involvement(outputs["lungs"], outputs["lesions"])
    orientation = film.header.get("PatientOrientation") if film.header else None
    towards = str(orientation[0])[:1].upper() if orientation else ""
    return (
        involvement.of_patient(left_on_image_right=towards == "L") if towards in ("L", "R") else involvement
    )


def _disagreement(model: Manifest, label: str, findings: dict[str, float]) -> str:
    """A clause for the reason, if `model` gave a label that the default model's findings contradict."""
    found = likeliest(findings)
    if label in findings:
        agrees = label == found
    else:  # A label of the model's own is taken for a disease, unless it denies one.
        agrees = found != COVID if label == NOT_COVID else found != NORMAL or label.startswith("not_")
    if agrees:
        return ""
    other = f"the default model, which sets priority, says {in_words(found)}"
    return f"{model.name} says {in_words(label)}, but {other}"
