"""The sentences that people read about a film."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from cxr_triage.inference.manifest import OPACITY, Manifest
from cxr_triage.triage.findings import LEAST_OUTLINED, Finding, Involvement
from cxr_triage.triage.priority import Priority

NOTICE = "Research software, not a cleared medical device."

_WORDS = {
    "covid": "COVID-19 pattern",
    "not_covid": "no COVID-19 pattern",
    "normal": "no opacity detected",
    "viral_pneumonia": "viral pneumonia pattern",
}


@dataclass(frozen=True)
class FilmWarning:
    """A reason to trust the assessment of one film less."""

    code: Literal["incomplete", "mirrored", "child"]
    message: str


INCOMPLETE = FilmWarning("incomplete", "The film is incomplete: part of a lung may be outside the picture.")
MIRRORED = FilmWarning(
    "mirrored", "The heart may be on the unexpected side, so left and right may be swapped."
)
CHILD = FilmWarning("child", "The model is not validated on children.")


def in_words(label: str) -> str:
    """Return a class label as text for people."""
    return _WORDS.get(label, label.replace("_", " "))


def in_percent(probability: float) -> str:
    """Write a probability as at most 99%, since 100% would claim a certainty that no model has."""
    return f"{min(probability, 0.99):.0%}"


def limits_of(*manifests: Manifest) -> str:
    """Say what a bundle that triages, with any add-ons after it, does not look for or cannot rule out."""
    specs = [spec for manifest in manifests for spec in manifest.looks_for]
    looked_for = {spec.words.casefold() for spec in specs}
    ignored = [words for words in manifests[0].ignores if not {words, words.removesuffix("s")} & looked_for]
    unsure = [words for manifest in manifests for words in manifest.not_ruled_out]
    unsure += [spec.words for spec in specs if not spec.raises_priority and spec.words not in unsure]
    clauses = [
        f"{_listed(unsure, 'and')} cannot be ruled out" if unsure else "",
        f"{_listed(ignored, 'and')} {'are' if _is_plural(ignored) else 'is'} not looked for"
        if ignored
        else "",
    ]
    return "; ".join(filter(None, clauses)) or "nothing but the listed findings is looked for"


def reason_of(
    findings: Sequence[Finding],
    involvement: Involvement,
    warnings: Sequence[FilmWarning],
    remarks: Sequence[str],
) -> str:
    """Explain a priority in one sentence: the findings, most urgent first, the warnings, then `remarks`."""
    present = [finding for finding in findings if finding.present]
    present.sort(key=lambda finding: (finding.priority.rank, -finding.probability))
    clauses = [_describe(finding, involvement) for finding in present]
    if not clauses:
        clauses = [f"no {_listed([finding.words for finding in findings], 'or')} detected"]
    clauses += [warning.message[0].lower() + warning.message[1:-1] for warning in warnings]
    sentence = "; ".join(filter(None, [*clauses, *remarks]))
    return f"{sentence[0].upper()}{sentence[1:]}."


def _describe(finding: Finding, involvement: Involvement) -> str:
    likely = f"{in_percent(finding.probability)} likely"
    words = finding.words if finding.probability >= 0.5 else f"possible {finding.words}"
    image = "image " if involvement.sides == "image" else ""
    if finding.name == OPACITY and involvement.total >= LEAST_OUTLINED:
        words = f"extensive {words}" if finding.priority is Priority.STAT else words
        lungs = f"{image}right {involvement.right:.0%}, {image}left {involvement.left:.0%}"
        return f"{words} over about {involvement.total:.0%} of the lungs ({lungs}), {likely}"
    side = {None: "", "both": " on both sides"}.get(finding.side, f" on the {image}{finding.side}")
    effect = ", which raises no priority" if finding.priority is Priority.ROUTINE else ""
    return f"{words}{side}, {likely}{effect}"


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _is_plural(words: Sequence[str]) -> bool:
    return len(words) > 1 or words[0].endswith("s")
