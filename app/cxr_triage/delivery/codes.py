"""The private coding scheme, for what the standard ones have no term. docs/conformance.md lists it."""

import hashlib

from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom.sr.coding import Code

from cxr_triage.delivery.results import MANUFACTURER
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_words

SCHEME = "99CXRTRIAGE"

PRIORITY = Code("priority", SCHEME, "Reading priority")
URGENCY = Code("urgency", SCHEME, "Urgency score")
INVOLVED = {
    "total": Code("involved", SCHEME, "Share of the lungs with opacity"),
    "patient right": Code("involved_r", SCHEME, "Share of the right lung with opacity"),
    "patient left": Code("involved_l", SCHEME, "Share of the left lung with opacity"),
    "image right": Code("involved_img_r", SCHEME, "Share of the lung on image right with opacity"),
    "image left": Code("involved_img_l", SCHEME, "Share of the lung on image left with opacity"),
}


def declaration() -> CodingSchemeIdentificationItem:
    return CodingSchemeIdentificationItem(
        SCHEME, name="cxr-triage terms", responsible_organization=MANUFACTURER
    )


def priority_code(priority: Priority) -> Code:
    return Code(priority.value, SCHEME, priority.capitalize())


def finding_code(label: str) -> Code:
    """A pattern on a film is no diagnosis, so the standard codes for the diseases would claim too much."""
    return Code(_value(label), SCHEME, _meaning(in_words(label)))


def probability_code(label: str) -> Code:
    return Code(f"p_{_value(label)}", SCHEME, _meaning(f"Probability of {in_words(label)}"))


def _value(label: str) -> str:
    """A bundle of a user's own may have any labels."""
    plain = label.isascii() and label.isidentifier()
    return label if plain else hashlib.sha256(label.encode()).hexdigest()[:14]


def _meaning(words: str) -> str:
    """Within what the value representation LO allows."""
    return (words[:1].upper() + words[1:]).replace("\\", "/").encode()[:64].decode(errors="ignore")
