"""The one way through the product: a decoded film is gated, classified and triaged."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from cxr_triage.errors import ChoiceError, SetupError
from cxr_triage.imaging import Film, patient_age, tagged_view
from cxr_triage.inference.bundle import WEIGHTS, Bundle, find_bundles
from cxr_triage.inference.manifest import (
    COVID,
    FOUR_CLASSES,
    NORMAL,
    NOT_COVID,
    OPACITY,
    FindingSpec,
    Manifest,
)
from cxr_triage.inference.session import Outputs, Session
from cxr_triage.settings import PREFIX, Device, Settings
from cxr_triage.triage import wording
from cxr_triage.triage.assessment import Assessment, check_class
from cxr_triage.triage.findings import (
    LEAST_OUTLINED,
    Finding,
    Involvement,
    Map,
    Side,
    finding_probabilities,
    image_side,
    likeliest,
    map_of,
    measure_involvement,
    without_covid,
)
from cxr_triage.triage.gate import View, judge_view, refusal
from cxr_triage.triage.preprocessing import Crop, inside_margins, over_whole, preprocess
from cxr_triage.triage.priority import Priority, decide, prioritise

DEFAULT_MODEL = "ssl-transfer"
ADULT_AGE = 18

_INCOMPLETE_FROM = 0.5
_MIRRORED_FROM = 0.3
"""A film gets its warning from this probability. A needless one costs less than a wrong side."""

_TURNS = {View.SIDEWAYS: (90, 270), View.UPSIDE_DOWN: (180,)}
_OTHER_SIDE: dict[Side, Side] = {"left": "right", "right": "left", "both": "both"}


class Task(StrEnum):
    """The classes to answer over."""

    FOUR_CLASS = "four-class"
    BINARY = "binary"


def tasks_of(manifest: Manifest) -> list[Task]:
    """Return the tasks that a model's labels allow."""
    able = {Task.FOUR_CLASS: set(manifest.labels) == set(FOUR_CLASSES), Task.BINARY: COVID in manifest.labels}
    return [task for task in Task if able[task]]


@dataclass(frozen=True)
class _Look:
    """One forward pass of the default model over a film."""

    film: Film
    crop: Crop
    outputs: Outputs
    view: View
    inverted: bool


class Pipeline:
    """Assesses films, from any number of threads.

    The `default` bundle gates and triages, whichever model answers. Add-on bundles bring more findings.
    """

    def __init__(
        self,
        bundles: Mapping[str, Bundle],
        *,
        device: Device = "auto",
        default: str = DEFAULT_MODEL,
        name_diseases: bool = False,
        adult_age: float = ADULT_AGE,
    ) -> None:
        self.bundle = bundles[default]
        thresholds = self.bundle.manifest.thresholds
        if thresholds is None:
            raise SetupError("cannot_triage", f"The default model, {default}, has no triage thresholds.")
        self._add_ons = [bundle for bundle in bundles.values() if bundle.manifest.is_add_on]
        manifests = [bundle.manifest for bundle in (self.bundle, *self._add_ons)]
        self.findings = tuple(spec for manifest in manifests for spec in manifest.looks_for)
        """Every assessment reports these."""
        _check_distinct([spec.name for spec in self.findings])
        self.limits = wording.limits_of(*manifests)
        self.name_diseases = name_diseases
        self.sessions = {name: Session(bundle, device=device) for name, bundle in bundles.items()}
        self.default = self.sessions[default]
        self._thresholds = thresholds
        self._adult_age = adult_age

    def choose(
        self, *, task: Task | None = None, model: str | None = None, explain: str | None = None
    ) -> Session:
        """Return the model that would answer. Refuse a model, a task or a class that is not on offer."""
        session = self.default if model is None else self.sessions.get(model)
        if session is None:
            raise ChoiceError("unknown_model", f"There is no such model. Choose: {', '.join(self.sessions)}.")
        manifest = session.manifest
        if task and task not in tasks_of(manifest):
            message = f"{manifest.name} cannot do the {task} task. It knows: {', '.join(manifest.labels)}."
            raise ChoiceError("unsupported_task", message)
        if explain:
            check_class(explain, self.labels(task=task, model=model))
        return session

    def labels(self, *, task: Task | None = None, model: str | None = None) -> tuple[str, ...]:
        """Return the classes that an answer would have. Without a task they are the model's own."""
        labels = self.choose(task=task, model=model).manifest.labels
        return (COVID, NOT_COVID) if task is Task.BINARY else labels

    def assess(self, film: Film, *, task: Task | None = None, model: str | None = None) -> Assessment:
        """Assess a film, or raise `NotFrontalChestError` if it is no frontal chest film."""
        session = self.choose(task=task, model=model)
        by_tags = tagged_view(film.header).refusal()
        look = self._upright(film)
        if look.view is not View.FRONTAL:
            raise refusal(look.view, look.outputs, by_tags)

        involvement = _involvement(look)
        findings = tuple(self._find(look, involvement))
        warnings = tuple(self._warn(look))
        priority, urgency = prioritise(
            self.findings,
            {finding.name: finding.probability for finding in findings},
            involvement.total,
            self._thresholds,
            can_be_routine=all(warning is wording.MIRRORED for warning in warnings),
        )
        # Wrong tags must not hide a sick chest, but nor may a film that they rule out be called routine.
        if by_tags and all(finding.priority is Priority.ROUTINE for finding in findings):
            raise refusal(look.view, look.outputs, by_tags)

        classes = self.default.manifest.probabilities(look.outputs["logits"])
        if not any(finding.present for finding in findings if finding.name == OPACITY):
            classes = without_covid(classes)
        is_default = session is self.default
        outputs = look.outputs if is_default else _run(session, look.film, look.crop)
        probabilities = classes if is_default else session.manifest.probabilities(outputs["logits"])
        remarks = [
            "the DICOM tags say that this is no frontal chest film, but it looks like one" if by_tags else "",
            self._name_disease(classes),
            "" if is_default else self._disagreement(session.manifest, likeliest(probabilities), classes),
            self.limits,
        ]
        maps = over_whole(outputs["heatmaps"], look.crop, look.film.pixels.shape)
        heatmaps = dict(zip(session.manifest.labels, maps, strict=True))
        if task is Task.BINARY:
            likeliest_other = likeliest({label: p for label, p in probabilities.items() if label != COVID})
            heatmaps = {COVID: heatmaps[COVID], NOT_COVID: heatmaps[likeliest_other]}
            probabilities = {COVID: probabilities[COVID], NOT_COVID: 1 - probabilities[COVID]}
        return Assessment(
            priority=priority,
            urgency=urgency,
            reason=wording.reason_of(findings, involvement, warnings, remarks),
            findings=findings,
            warnings=warnings,
            involvement=involvement,
            limits=self.limits,
            probabilities=probabilities,
            inverted=look.inverted,
            rotation=look.film.rotation,
            film=look.film,
            heatmaps=heatmaps,
            model=session.manifest,
            triaged_by=self.default.manifest,
            outputs=outputs,
        )

    def _upright(self, film: Film) -> _Look:
        """Return a look that passes the gate, after turning the film if it must be, or else the first."""
        first = self._positive(film)
        turned = (self._positive(film.turned(degrees)) for degrees in _TURNS.get(first.view, ()))
        return next((look for look in turned if look.view is View.FRONTAL), first)

    def _positive(self, film: Film) -> _Look:
        look = self._look(film, inverted=False)
        if look.view is View.NEGATIVE:
            return self._look(replace(film, pixels=255 - film.pixels), inverted=True)
        return look

    def _look(self, film: Film, *, inverted: bool) -> _Look:
        crop = inside_margins(film.pixels)
        outputs = _run(self.default, film, crop)
        view = judge_view(outputs, frontal_from=self._thresholds.frontal_from)
        return _Look(film, crop, outputs, view, inverted)

    def _find(self, look: _Look, involvement: Involvement) -> Iterator[Finding]:
        for bundle in (self.bundle, *self._add_ons):
            outputs = look.outputs
            if (
                bundle is not self.bundle
                and bundle.manifest.encoder != self.bundle.manifest.checksums[WEIGHTS]
            ):
                outputs = _run(self.sessions[bundle.manifest.name], look.film, look.crop)
            probabilities = finding_probabilities(bundle, outputs)
            for spec in bundle.manifest.looks_for:
                probability = probabilities[spec.name]
                present, priority, _ = decide(spec, probability, involvement.total, self._thresholds)
                finding = Finding(spec.name, spec.words, spec.code, probability, present, priority)
                heat = map_of(bundle, spec, outputs) if present else None
                if heat is None:
                    yield finding
                    continue
                side = _side(spec, heat, look, involvement)
                whole = over_whole(heat[None], look.crop, look.film.pixels.shape)[0]
                yield replace(finding, side=side, map=whole * np.float32(probability))

    def _warn(self, look: _Look) -> Iterator[wording.FilmWarning]:
        if "framing" in look.outputs:
            incomplete, heart_on_left = look.outputs["framing"]
            if incomplete >= _INCOMPLETE_FROM:
                yield wording.INCOMPLETE
            # A film that does not say how it faces will be read as if it were hung the usual way.
            if (1 - heart_on_left if look.film.side_on_right == "R" else heart_on_left) >= _MIRRORED_FROM:
                yield wording.MIRRORED
        age = patient_age(look.film.header)
        if age is not None and age < self._adult_age:
            yield wording.CHILD

    def _name_disease(self, classes: Mapping[str, float]) -> str:
        label = likeliest(classes)
        if not self.name_diseases or label == NORMAL:
            return ""
        return f"the likeliest class is {wording.in_words(label)} ({wording.in_percent(classes[label])})"

    def _disagreement(self, model: Manifest, label: str, classes: Mapping[str, float]) -> str:
        """Return a clause for the reason if `model` gave a label that the default's `classes` contradict."""
        found = likeliest(classes)
        if label in classes:
            agrees = label == found
        else:  # A label of the model's own is taken for a disease, unless it denies one.
            agrees = found != COVID if label == NOT_COVID else found != NORMAL or label.startswith("not_")
        if agrees or model.is_add_on:  # An add-on has its say among the findings.
            return ""
        default = "the default model, which sets priority"
        if not self.name_diseases:
            return f"{model.name} disagrees with {default}"
        return f"{model.name} says {wording.in_words(label)}, but {default}, says {wording.in_words(found)}"


def open_pipeline(settings: Settings) -> Pipeline:
    """Load the shipped models and those that the settings name."""
    bundles = find_bundles(settings.models_dir)
    default = settings.default_model or DEFAULT_MODEL
    if default not in bundles:
        raise SetupError("bad_setting", f"{PREFIX}DEFAULT_MODEL: choose one of {', '.join(bundles)}.")
    return Pipeline(
        bundles,
        device=settings.device,
        default=default,
        name_diseases=settings.name_diseases,
        adult_age=settings.adult_age,
    )


def _run(session: Session, film: Film, crop: Crop) -> Outputs:
    return session.run(preprocess(film.pixels, session.manifest.input_size, crop))


def _involvement(look: _Look) -> Involvement:
    """Measure by the patient's sides if the film says which of them is on the image's right."""
    seen = measure_involvement(look.outputs["lungs"], look.outputs["lesions"])
    if look.film.side_on_right == "L":
        return replace(seen, left=seen.right, right=seen.left, sides="patient")
    return replace(seen, sides="patient") if look.film.side_on_right == "R" else seen


def _side(spec: FindingSpec, heat: Map, look: _Look, involvement: Involvement) -> Side | None:
    """Name a finding's side in the terms of `involvement`, if its map is good evidence of one."""
    side = image_side(heat, look.outputs["lungs"])
    # An activation map is spread out when the model is unsure, so only an outline can show both sides.
    is_clear = involvement.total >= LEAST_OUTLINED if spec.map == "lesions" else side != "both"
    if not (spec.sided and is_clear):
        return None
    return _OTHER_SIDE[side] if look.film.side_on_right == "L" else side


def _check_distinct(names: list[str]) -> None:
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        message = f"Two of the served bundles look for {', '.join(repeated)}. Serve only one of them."
        raise SetupError("duplicate_finding", message)
