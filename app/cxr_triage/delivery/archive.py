"""Results to the PACS, by STOW-RS."""

import uuid

import httpx

from cxr_triage.delivery.endpoint import Endpoint
from cxr_triage.delivery.outbox import Claim, Kind
from cxr_triage.delivery.results import Result, encode
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.ingest.receipt import JSON, Failure, read_failures


class Archive(Endpoint):
    """One instance a request, so that a PACS that knows no SR still gets the overlay."""

    kinds = (Kind.REPORT, Kind.OVERLAY)

    def __init__(self, settings: DeliverySettings) -> None:
        root, username, token = httpx.URL(str(settings.pacs_url)), settings.pacs_username, settings.pacs_token
        super().__init__(
            "The PACS",
            root.copy_with(path=f"{root.path.rstrip('/')}/studies"),
            ca_file=settings.pacs_ca_file,
            auth=(username, settings.pacs_password.get_secret_value()) if username else None,
        )
        self._headers = {"Accept": JSON} | (
            {"Authorization": f"Bearer {token.get_secret_value()}"} if token else {}
        )

    def send(self, claim: Claim) -> None:
        instance = encode(Result.model_validate_json(claim.parcel.payload), claim.parcel.picture)
        boundary = uuid.uuid4().hex
        head, foot = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n", f"\r\n--{boundary}--\r\n"
        content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
        body = b"".join((head.encode(), instance.content, foot.encode()))
        self._check(self.post(body, self._headers | {"Content-Type": content_type}))

    def _check(self, response: httpx.Response) -> None:
        """The status is not enough: a login page is a 200, and some PACS list failures under one."""
        if response.status_code in (200, 201, 204) and not response.content:
            return
        try:
            failures = read_failures(response.content)
        except ValueError:
            raise self.refusal(response, " with no STOW-RS response" if response.is_success else "") from None
        if failures == [Failure.DUPLICATE]:  # An earlier try arrived, and its answer did not.
            return
        if failures or not response.is_success:
            raise self.refusal(response, f" with failure reason {failures[0]:04X}" if failures else "")
