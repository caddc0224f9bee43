"""Labels that name one class, and partial labels that only rule some out."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from cxr_triage.inference.manifest import COVID, NORMAL, NOT_COVID

OTHER_ABNORMAL = "other_abnormal"
RULED_OUT = {NOT_COVID: {COVID}, OTHER_ABNORMAL: {COVID, NORMAL}}

_SPELLINGS = (
    (r"(?<=\w)\s*[-−–]$", " negative"),
    (r"(?<=\w)\s*\+$", " positive"),
    (r"[\s_\-−–]+", "_"),
    (r"covid_?(20)?19|sars_?cov_?2", COVID),
    (r"^(healthy|no_findings?)$", NORMAL),
    (r"^(lung_?)?opacit(y|ies)$", "lung_opacity"),
    (r"^viral(_?pneumonia)?$", "viral_pneumonia"),
    (r"^(no[nt]?_|no[nt](?=covid))", "not_"),
    (r"^(.+)_negative$", r"not_\1"),
    (r"^(.+)_positive$", r"\1"),
)


def normalise(text: str) -> str:
    """A label as people write it (`COVID-19`, `Viral Pneumonia`, `non-COVID`) as the product spells it."""
    label = unicodedata.normalize("NFKC", text).casefold().strip().removesuffix(".")
    for pattern, spelling in _SPELLINGS:
        label = re.sub(pattern, spelling, label)
    return label


def allowed(label: str, classes: Sequence[str]) -> NDArray[np.bool_]:
    """Which of a model's classes would be a right answer for a film with this label. There may be none."""
    if label in classes:
        return np.array([name == label for name in classes])
    if excluded := _ruled_out(label):
        return np.array([name not in excluded for name in classes])
    return np.array([bool(_ruled_out(name)) and label not in _ruled_out(name) for name in classes])


@cache
def right_answers(label: str, classes: tuple[str, ...]) -> frozenset[str]:
    """Empty if the label allows none of the classes or all of them, and so cannot score an answer."""
    answers = frozenset(name for name, right in zip(classes, allowed(label, classes), strict=True) if right)
    return answers if len(answers) < len(classes) else frozenset()


def is_disease(label: str) -> bool:
    """Whether the label names one, rather than denying some."""
    return label not in (NORMAL, "other") and not _ruled_out(label)


def findings(classes: Sequence[str]) -> list[str]:
    """The classes to hold against the rest: COVID alone if it is among them, as in both papers."""
    return [COVID] if COVID in classes else [name for name in classes if is_disease(name)]


def _ruled_out(label: str) -> set[str]:
    return RULED_OUT.get(label, {label.removeprefix("not_")} - {label})
