"""A study's priority to the hospital's own worklist, signed as Standard Webhooks specifies."""

import base64
import hmac
import json
import time

import httpx

from cxr_triage.delivery.endpoint import Endpoint
from cxr_triage.delivery.outbox import Claim, Kind
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.worklist.listing import Listing

_FIELDS = {
    *("id", "study_uid", "patient_id", "accession_number", "patient_conflict", "prior", "revision"),
    *("priority", "requested_priority", "urgency", "label", "reason", "cause"),
}


class Webhook(Endpoint):
    """Sends the study as it is now, so a late retry cannot take back a newer priority."""

    kinds = (Kind.WEBHOOK,)

    def __init__(self, settings: DeliverySettings, listing: Listing) -> None:
        super().__init__(
            "The webhook", httpx.URL(str(settings.webhook_url)), ca_file=settings.webhook_ca_file
        )
        self._key, self._listing = settings.webhook_secret.get_secret_value().encode(), listing

    def send(self, claim: Claim) -> None:
        study = self._listing.study(claim.study_id)
        assert study, "A study does not expire before its results are delivered."
        body = json.dumps({"type": "study.triaged", "data": study.model_dump(mode="json", include=_FIELDS)})
        event = f"{study.id}-{study.waiting_since:%Y%m%d%H%M%S}-{study.revision}"
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._key, f"{event}.{timestamp}.{body}".encode(), "sha256")
        headers = {
            "Content-Type": "application/json",
            "Webhook-Id": event,
            "Webhook-Timestamp": timestamp,
            "Webhook-Signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        if not (response := self.post(body.encode(), headers)).is_success:
            raise self.refusal(response)
