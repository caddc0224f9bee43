"""What labels mean: their spellings, the classes that they allow and the findings that they imply."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cxr_triage.inference.manifest import COVID, FOUR_CLASSES, NORMAL, NOT_COVID, OPACITY

ABNORMAL = "abnormal"
OTHER_ABNORMAL = "other_abnormal"
UNSPECIFIED = "unspecified"
"""The label of a film of which only some absent findings are known."""

RULED_OUT: dict[str, set[str]] = {
    NOT_COVID: {COVID},
    OTHER_ABNORMAL: {COVID, NORMAL},
    ABNORMAL: {NORMAL},
    UNSPECIFIED: set(),
}
"""The partial labels, each with the classes that it rules out."""

TRIAGE_FINDINGS = (OPACITY, "effusion", "cardiomegaly", "pneumothorax")
FINDINGS = (*TRIAGE_FINDINGS, "nodule", "tuberculosis")
"""The findings that any catalog may state. A bundle or an option can add a site's own."""

_WITH_OPACITY = {COVID, "lung_opacity", "viral_pneumonia", "pneumonia"}

_SPELLINGS = (
    (r"(?<=\w)\s*[-−–]$", " negative"),
    (r"(?<=\w)\s*\+$", " positive"),
    (r"[\s_\-−–]+", "_"),
    (r"covid_?(20)?19|sars_?cov_?2", COVID),
    (r"^(healthy|no_findings?)$", NORMAL),
    (r"^(lung_?)?opacit(y|ies)$", "lung_opacity"),
    (r"pleural_?effusion", "effusion"),
    (r"^viral(_?pneumonia)?$", "viral_pneumonia"),
    (r"^(no[nt]?_|no[nt](?=covid))", "not_"),
    (r"^(.+)_negative$", r"not_\1"),
    (r"^(.+)_positive$", r"\1"),
    (r"^not_normal$", ABNORMAL),
    (r"^not_abnormal$", NORMAL),
)


@cache
def normalise(text: str) -> str:
    """Spell a label as the product does, such as `covid` for `COVID-19` and `not_covid` for `non-COVID`."""
    label = unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".")
    for pattern, spelling in _SPELLINGS:
        label = re.sub(pattern, spelling, label)
    return label


def finding_of(label: str) -> str:
    """Return the name of the finding that a label or a column's heading stands for."""
    return OPACITY if label == "lung_opacity" else label


def is_known(label: str, names: Collection[str] = ()) -> bool:
    """Say whether a label has a meaning. `names` are the classes and findings of the bundles in use."""
    known = {*FOUR_CLASSES, *RULED_OUT, *FINDINGS, *_WITH_OPACITY, *names}
    return label in known or label.removeprefix("not_") in known


def is_disease(label: str) -> bool:
    """Say whether a label names a disease or a finding, rather than denying some."""
    return label not in (NORMAL, "other") and not _is_partial(label)


def implied(label: str, finding: str) -> bool | None:
    """Say whether a film with this label shows a finding, or is `abnormal`. None is unknown."""
    if label == NORMAL or finding_of(label.removeprefix("not_")) == finding:
        return label != NORMAL and not label.startswith("not_")
    if finding == ABNORMAL and (label == OTHER_ABNORMAL or is_disease(label)):
        return True
    if finding == OPACITY and label in _WITH_OPACITY:
        return True
    return False if finding in _ruled_out(label) else None


def allowed(label: str, classes: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the classes that would be a right answer for a film with this label. There may be none."""
    if label in classes:
        return np.array([name == label for name in classes])
    if _is_partial(label):
        return np.array([name not in _ruled_out(label) for name in classes])
    return np.array([_is_partial(name) and label not in _ruled_out(name) for name in classes])


@cache
def right_answers(label: str, classes: tuple[str, ...]) -> frozenset[str]:
    """Return the classes that a label allows, or none if it allows them all and so can score no answer."""
    answers = frozenset(name for name, right in zip(classes, allowed(label, classes), strict=True) if right)
    return answers if len(answers) < len(classes) else frozenset()


def positive_classes(classes: Sequence[str]) -> list[str]:
    """Return the classes to score against the rest: COVID alone if it is among them, as in both papers."""
    return [COVID] if COVID in classes else [name for name in classes if is_disease(name)]


def _is_partial(label: str) -> bool:
    return label in RULED_OUT or label.startswith("not_")


def _ruled_out(label: str) -> set[str]:
    return RULED_OUT.get(label, {label.removeprefix("not_")} - {label})
