"""Results to a PACS by STOW-RS (PS3.18 10.5)."""

import json
import uuid
from http import HTTPStatus
from typing import Any
from xml.etree import ElementTree

from pydantic import AnyUrl

from cxr_triage.delivery.connection import address_of
from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.delivery.dicom import objects
from cxr_triage.delivery.http import HttpClient
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.worklist.message import OutboxMessage, derive_uid

_ACCEPT = {"Accept": "application/dicom+json"}

_FAILURE_SEQUENCES = ("00081198", "0008119A")
_FAILURE_REASON = "00081197"
_PROCESSING_FAILURE = 0x0110
_DUPLICATE = (0x0111, 45070)
"""These are the standard's reason and Azure's. Either means that an earlier try arrived."""

_CANNOT_SEARCH = (400, 405, 406, 501)
"""A server that only stores may give these to a search."""


class StowDestination:
    """A PACS that speaks DICOMweb. Each request carries one object."""

    name = "PACS"
    subscriptions = objects.SUBSCRIPTIONS

    def __init__(self, url: AnyUrl, settings: DeliverySettings, *, name_diseases: bool = False) -> None:
        self.address = address_of(url)
        self._name_diseases = name_diseases
        self._http = HttpClient(self.name, url, settings.http_options("pacs"))

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write a DICOM file."""
        return objects.render(message, picture, name_diseases=self._name_diseases)

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Store a file. The status is not enough: a login page is a 200, and some list failures under one."""
        boundary = uuid.uuid4().hex
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        foot = f"\r\n--{boundary}--\r\n".encode()
        content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
        answer = self._http.request(
            "POST", "studies", headers=_ACCEPT | {"Content-Type": content_type}, body=head + content + foot
        )
        if answer.status in (200, 201, 204) and not answer.body:
            return
        try:
            failures = _read_failures(answer.body)
        except ValueError:
            raise self._http.refusal(
                answer, " with no STOW-RS response" if answer.is_success else ""
            ) from None
        if len(failures) == 1 and failures[0] in _DUPLICATE:
            return
        if failures:
            cause = f"The PACS answered {answer.status} with failure reason {failures[0]:04X}."
            out_of_resources = failures[0] >> 8 == 0xA7
            raise OutageError("unavailable", cause) if out_of_resources else DeliveryError("refused", cause)
        if not answer.is_success:
            raise self._http.refusal(answer)

    def check(self) -> str:
        """Search for a study that does not exist, which tries the address and the login."""
        query = {"StudyInstanceUID": derive_uid("check"), "limit": "1"}
        answer = self._http.request("GET", "studies", query=query, headers=_ACCEPT)
        if answer.status in _CANNOT_SEARCH:
            return f"It can be reached. It answered {answer.status} to a search, so the login is untried."
        if not answer.is_success:
            raise self._http.refusal(answer, " to a search")
        if answer.status != HTTPStatus.NO_CONTENT and answer.body.lstrip()[:1] not in (b"", b"["):
            raise self._http.refusal(answer, " with something other than DICOMweb")
        return "It answered a DICOMweb search."

    def close(self) -> None:
        """Release the HTTP client."""
        self._http.close()


def _read_failures(body: bytes) -> list[int]:
    """Return each Failure Reason in a Store Instances Response. Raise ValueError if it is no such thing."""
    try:
        if body.lstrip().startswith(b"<"):
            return _failures_in_xml(ElementTree.fromstring(body.lstrip()))
        response = json.loads(body)
        parts = response if isinstance(response, list) else [response]
        return [reason for part in parts for reason in _failures_in_json(part)]
    except (AttributeError, LookupError, TypeError, RecursionError, ElementTree.ParseError) as error:
        raise ValueError from error


def _failures_in_json(response: dict[str, Any]) -> list[int]:
    response = {f"{int(tag, 16):08X}": attribute for tag, attribute in response.items()}
    items = [item for tag in _FAILURE_SEQUENCES for item in response.get(tag, {}).get("Value") or ()]
    return [int((item.get(_FAILURE_REASON, {}).get("Value") or [_PROCESSING_FAILURE])[0]) for item in items]


def _failures_in_xml(root: ElementTree.Element) -> list[int]:
    if not root.tag.endswith("NativeDicomModel"):
        raise ValueError
    items = [item for tag in _FAILURE_SEQUENCES for item in root.findall(f"*[@tag='{tag}']/*")]
    return [int(item.findtext(f"*[@tag='{_FAILURE_REASON}']/*") or _PROCESSING_FAILURE) for item in items]
