"""Outbox messages with made-up assessments, and destinations to give them to."""

import ssl
from datetime import UTC, datetime

from cxr_triage.delivery.registry import open_destinations
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.imaging import film_jpeg, open_dicom
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import Action, OutboxMessage
from cxr_triage.worklist.outcome import Outcome, StoredAssessment
from cxr_triage.worklist.study import SentResult
from tests import films

PICTURE = film_jpeg(films.chest(128))
MADE_AT = datetime(2026, 2, 1, 8, 30, tzinfo=UTC)
SECRET = "a secret of some length"

PNEUMOTHORAX = {
    "name": "pneumothorax",
    "words": "pneumothorax",
    "code": {"value": "36118008", "scheme": "SCT", "meaning": "Pneumothorax"},
    "probability": 0.93,
    "present": True,
    "priority": "stat",
    "side": "left",
    "map": [[0.0, 0.93], [0.0, 0.0]],
}
EFFUSION = {
    "name": "effusion",
    "words": "pleural effusion",
    "code": {"value": "60046008", "scheme": "SCT", "meaning": "Pleural effusion"},
    "probability": 0.04,
    "present": False,
    "priority": "routine",
}
ASSESSMENT = {
    "priority": "stat",
    "urgency": 0.8,
    "reason": "Pneumothorax on the left, 93% likely.",
    "label": "covid",
    "probabilities": {"covid": 0.5, "lung_opacity": 0.3, "normal": 0.15, "viral_pneumonia": 0.05},
    "findings": [EFFUSION, PNEUMOTHORAX],
    "warnings": [{"code": "child", "message": "The model is not validated on children."}],
    "involvement": {"left": 0.1, "right": 0.3, "total": 0.2, "sides": "patient"},
    "limits": "fractures are not looked for",
    "model": {"name": "made-up", "version": "7"},
}


def small_film(**tags):
    """Return a DICOM file whose pixels do not matter."""
    return films.dicom(films.chest(64), **tags)


def result(kind, content=None, *, assessment=None, **tags):
    """Return a new result for a DICOM file, or for a film with these tags. `assessment` has any changes."""
    stored = StoredAssessment.model_validate(ASSESSMENT | (assessment or {}))
    return _message(kind, content or small_film(**tags), Outcome(reason=stored.reason, assessment=stored))


def not_assessed(kind, **tags):
    """Return the result of a film that could not be read."""
    return _message(kind, small_film(**tags), Outcome(reason="The file is cut short.", cause="truncated"))


def replacement(earlier, later=None, *, kinds=("report", "overlay")):
    """Return `later`, or the same result once more, as the replacement of `earlier`."""
    findings = earlier.assessment.findings if earlier.assessment else ()
    sent = SentResult(
        uid_seed=earlier.uid_seed,
        created_at=earlier.created_at,
        header=earlier.header,
        kinds=kinds,
        findings=[finding.name for finding in findings],
    )
    return (later or earlier).replace(
        action=Action.REPLACEMENT, uid_seed=f"after {earlier.uid_seed}", header=earlier.header, replaces=sent
    )


def withdrawal(earlier):
    """Return the message that takes `earlier` back."""
    return replacement(earlier).replace(action=Action.WITHDRAWAL, reason="The film is another patient's.")


def destination(*, name_diseases=False, **settings):
    """Return the one destination that these settings ask for."""
    (opened,) = open_destinations(DeliverySettings(**settings), name_diseases=name_diseases)
    return opened


def deliver(to, message):
    """Send a message as the worker does, and return the bytes."""
    content = to.render(message, PICTURE if message.kind == "overlay" else None)
    to.send(message, content)
    return content


def server_tls(certificate, *, asks_for_ours=False):
    """Return a server's TLS context."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate)
    context.verify_mode = ssl.CERT_REQUIRED if asks_for_ours else ssl.CERT_NONE
    return context


def _message(kind, content, outcome):
    return OutboxMessage.standalone(kind, InstanceHeader.of(open_dicom(content)), outcome, at=MADE_AT)
