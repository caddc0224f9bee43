"""A study's priority to a worklist of the hospital's own, signed as Standard Webhooks specifies."""

import base64
import hmac
import json
import time
from typing import Any

from pydantic import AnyUrl

from cxr_triage.delivery import terms
from cxr_triage.delivery.connection import address_of
from cxr_triage.delivery.http import HttpClient
from cxr_triage.delivery.settings import DeliverySettings, HttpOptions
from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.message import Action, OutboxMessage, Scope, Subscription

_GATEWAY_FAILURES = (502, 503, 504)


class WebhookDestination:
    """A web server that is posted a JSON event for each change of a study."""

    name = "webhook"
    subscriptions = (Subscription("webhook", Scope.STUDY, latest_only=True),)

    def __init__(self, url: AnyUrl, settings: DeliverySettings) -> None:
        self.address = address_of(url)
        self._key = settings.webhook_key
        self._http = HttpClient(
            self.name, url, HttpOptions(settings.delivery_timeout, settings.webhook_ca_file)
        )

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write the event. It has the patient's ID, but not the name."""
        event_type = "study.withdrawn" if message.action is Action.WITHDRAWAL else "study.triaged"
        return json.dumps({"type": event_type, "data": _describe(message)}).encode()

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Sign the event with the present time, and post it. Any 2xx counts as success."""
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{message.id}.{timestamp}.".encode() + content, "sha256")
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": message.id,
            "Webhook-Timestamp": timestamp,
            "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        answer = self._http.request("POST", headers=headers, body=content)
        if not answer.is_success:
            raise self._http.refusal(answer)

    def check(self) -> str:
        """See that a server answers. A test event could end up in the hospital's list, so none is posted."""
        answer = self._http.request("HEAD")
        if answer.status in _GATEWAY_FAILURES or 300 <= answer.status < 400:
            raise self._http.refusal(answer)
        return f"It answered {answer.status} to HEAD. No event was posted, so the secret is untried."

    def close(self) -> None:
        """Release the HTTP client."""
        self._http.close()


def _describe(message: OutboxMessage) -> dict[str, Any]:
    study = message.study
    withdrawn = message.action is Action.WITHDRAWAL
    assessment = terms.standing_assessment(message)
    answer = (
        assessment.model_dump(mode="json", exclude={"findings": {"__all__": {"map"}}}) if assessment else {}
    )
    return {
        "id": study.id,
        "study_uid": message.header.study_uid,
        "patient_id": message.header.patient.id,
        "accession_number": message.header.accession_number,
        "action": message.action,
        "revision": study.revision,
        # A receiver that overlooks the event's type must neither keep the old priority nor see "routine".
        "priority": Priority.NOT_ASSESSED if withdrawn else message.priority,
        "requested_priority": study.requested_priority,
        "reason": message.reason,
        "cause": "withdrawn" if withdrawn else message.cause,
        "prior": study.prior,
        "patient_conflict": study.patient_conflict,
        "label": answer.get("label"),
        "urgency": answer.get("urgency"),
        "findings": answer.get("findings", []),
        "sides": assessment.involvement.sides if assessment else None,
        "warnings": answer.get("warnings", []),
        "limits": answer.get("limits"),
        "model": answer.get("model"),
    }
