"""A study's result to a FHIR R4 server, as one transaction that can be repeated without harm."""

import json
import uuid
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic import AnyUrl

from cxr_triage.delivery import terms
from cxr_triage.delivery.connection import address_of
from cxr_triage.delivery.destination import DeliveryError
from cxr_triage.delivery.http import Answer, HttpClient
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.inference.manifest import PRIVATE_SCHEME, Code
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import NOTICE
from cxr_triage.worklist.header import InstanceHeader
from cxr_triage.worklist.message import MANUFACTURER, Action, OutboxMessage, Scope, Subscription
from cxr_triage.worklist.outcome import StoredAssessment, StoredFinding

type Json = dict[str, Any]

_MEDIA_TYPE = "application/fhir+json"
_NAMESPACE = uuid.UUID("3b1f7c52-8d0e-4c57-9a34-5f2e6d9b0a71")
_HL7 = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {
    "SCT": "http://snomed.info/sct",
    "LN": "http://loinc.org",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "RADLEX": "http://radlex.org",
    PRIVATE_SCHEME: "urn:cxr-triage:codes",
}
_IMAGING_REPORT = Code(value="18748-4", scheme="LN", meaning="Diagnostic imaging study")
_IMAGING = {"coding": [{"system": f"{_HL7}/observation-category", "code": "imaging"}]}
_RADIOLOGY = {"coding": [{"system": f"{_HL7}/v2-0074", "code": "RAD"}]}
_ACCESSION = {"coding": [{"system": f"{_HL7}/v2-0203", "code": "ACSN"}]}
_WITHDRAWN = "entered-in-error"


class FhirDestination:
    """A FHIR R4 server that takes transactions, and lets a client choose the IDs of new resources."""

    name = "FHIR server"
    subscriptions = (Subscription("fhir", Scope.STUDY),)

    def __init__(self, url: AnyUrl, settings: DeliverySettings, *, name_diseases: bool = False) -> None:
        self.address = address_of(url)
        self._url = url
        self._settings = settings
        self._name_diseases = name_diseases
        self._http = HttpClient(self.name, url, settings.http_options("fhir"))

    def render(self, message: OutboxMessage, picture: bytes | None) -> bytes:
        """Write the transaction."""
        return _build_transaction(message, self._url, self._settings, self._name_diseases)

    def send(self, message: OutboxMessage, content: bytes) -> None:
        """Post a transaction. The status is not enough, since a login page is a 200 too."""
        headers = {"Content-Type": _MEDIA_TYPE, "Accept": _MEDIA_TYPE}
        answer = self._http.request("POST", headers=headers, body=content)
        if not answer.is_success:
            raise self._http.refusal(answer)
        if answer.status in (200, 204) and not answer.body:
            return
        response = _resource_in(answer)
        try:
            statuses = [int(str(entry["response"]["status"])[:3]) for entry in response.get("entry", ())]
        except LookupError, TypeError, ValueError:
            response = {}
        if response.get("type") != "transaction-response":
            raise self._http.refusal(answer, " with no transaction response")
        if failed := [status for status in statuses if not 200 <= status < 300]:
            raise DeliveryError("refused", f"The {self.name} answered {failed[0]} for one of the resources.")

    def check(self) -> str:
        """Read the server's version, and then try the login with a search that finds nothing."""
        headers = {"Accept": _MEDIA_TYPE}
        answer = self._http.request("GET", "metadata", query={"_summary": "true"}, headers=headers)
        if not answer.is_success:
            raise self._http.refusal(answer)
        if b'"CapabilityStatement"' not in answer.body:
            raise self._http.refusal(answer, " with no CapabilityStatement")
        # A statement past the limit on size is cut short, and then its version is not known.
        if not str(_resource_in(answer).get("fhirVersion", "4")).startswith("4"):
            raise DeliveryError("wrong_version", f"The {self.name} does not speak FHIR R4.")
        search = self._http.request("GET", "DiagnosticReport", query={"_id": _id("check")}, headers=headers)
        if search.status == 401:
            raise self._http.refusal(search)
        if search.is_success:
            return "It speaks FHIR R4, and answered a search."
        return f"It speaks FHIR R4. It answered {search.status} to a search, so our rights are untried."

    def close(self) -> None:
        """Release the HTTP client."""
        self._http.close()


def _build_transaction(
    message: OutboxMessage, url: AnyUrl, settings: DeliverySettings, name_diseases: bool
) -> bytes:
    """Write a study's DiagnosticReport, its Observations, and the Device that made them.

    Each is put under an ID that follows from the study's `id`. So a retry changes nothing, a
    correction becomes the next version, and a withdrawal marks the same resources as entered in error.
    """
    # Its models are slow to load. These resources are the same in R4B, the nearest that it has, as in R4.
    from fhir.resources.R4B.bundle import Bundle

    device = _device(message)
    common = _common(message, settings)
    observations = [
        {"resourceType": "Observation", "category": [_IMAGING], "device": _reference(device)} | common | own
        for own in _observations(message, name_diseases)
    ]
    report = {
        "resourceType": "DiagnosticReport",
        "id": _id_in_study(message, "report"),
        **common,
        "identifier": [{"system": "urn:dicom:uid", "value": f"urn:oid:{message.header.study_uid}"}],
        "category": [_RADIOLOGY],
        "code": _concept(terms.TRIAGE, _IMAGING_REPORT),
        "result": [_reference(one) for one in observations if one["status"] == common["status"]],
        "conclusion": " ".join([terms.summary(message), NOTICE]),
    }
    base = f"{address_of(url)}{url.path or ''}".rstrip("/")
    entries = [
        {
            "fullUrl": f"{base}/{_path(resource)}",
            "resource": resource,
            "request": {"method": "PUT", "url": _path(resource)},
        }
        for resource in (report, *observations, device)
    ]
    bundle = _without_empty({"resourceType": "Bundle", "type": "transaction", "entry": entries})
    return Bundle.model_validate(bundle).model_dump_json().encode()


def _common(message: OutboxMessage, settings: DeliverySettings) -> Json:
    """Return what the report and its observations share.

    The patient and the order are named by identifier, so that we never create or change either.
    """
    header = message.header
    patient = {
        "system": str(settings.fhir_patient_system or ""),
        "value": header.patient.id,
        "assigner": {"display": header.patient.issuer},
    }
    accession = {
        "type": _ACCESSION,
        "system": str(settings.fhir_accession_system or ""),
        "value": header.accession_number,
    }
    return {
        # FHIR's "corrected" means corrected after being final, which a result of ours never is.
        "status": _WITHDRAWN if message.action is Action.WITHDRAWAL else "preliminary",
        "subject": {
            "type": "Patient" if header.patient.id else None,
            "identifier": patient if header.patient.id else None,
            "display": " ".join(header.patient.name.replace("^", " ").replace("=", " ").split()),
        },
        "basedOn": [{"type": "ServiceRequest", "identifier": accession}] if header.accession_number else None,
        "effectiveDateTime": _taken_at(header),
        "issued": terms.time_of_result(message).isoformat(),
    }


def _observations(message: OutboxMessage, name_diseases: bool) -> Iterator[Json]:
    """Yield the priority, each finding, and a retraction of any earlier finding that is no longer given."""
    assessment = message.assessment
    withdrawn = message.action is Action.WITHDRAWAL
    components = []
    notes = terms.warnings(message)
    if message.cause:
        components.append(_component(terms.CAUSE, terms.cause_code(message.cause)))
    if assessment:
        components.append(_component(terms.URGENCY, assessment.urgency))
        if pattern := terms.named_pattern(assessment, name_diseases=name_diseases):
            components.append(_component(terms.PATTERN, pattern))
        notes.append(terms.limits(assessment))
    priority = _component(terms.PRIORITY, terms.priority_code(message.priority))
    yield {
        "id": _id_in_study(message, "priority"),
        # A careless client might show a withdrawn value, so a withdrawal has none.
        **({"code": priority["code"]} if withdrawn else priority | {"component": components}),
        "note": [{"text": text} for text in ([terms.summary(message)] if withdrawn else notes)],
    }

    given = []
    if assessment and not withdrawn:
        given = [finding.name for finding in assessment.findings]
        for finding in assessment.findings:
            yield {"id": _id_in_study(message, "finding", finding.name)} | _finding(finding, assessment)
    earlier = list(message.replaces.findings) if message.replaces else []
    for name in earlier:
        if name not in given:
            yield {"id": _id_in_study(message, "finding", name), "status": _WITHDRAWN, "code": {"text": name}}


def _finding(finding: StoredFinding, assessment: StoredAssessment) -> Json:
    components = [_component(terms.PROBABILITY, finding.probability)]
    if side := terms.side_code(finding, assessment):
        components.append(_component(terms.LATERALITY, side))
    flag = "AA" if finding.priority is Priority.STAT else "A"
    abnormal = {"coding": [{"system": f"{_HL7}/v3-ObservationInterpretation", "code": flag}]}
    return _component(finding.code, terms.presence_code(finding)) | {
        "interpretation": [abnormal] if finding.present else None,
        "component": components,
        "note": [{"text": warning.message} for warning in assessment.warnings],
    }


def _device(message: OutboxMessage) -> Json:
    name, version = terms.algorithm(message)
    return {
        "resourceType": "Device",
        "id": _id("device", name, version),
        "manufacturer": MANUFACTURER,
        "deviceName": [{"name": name, "type": "model-name"}],
        "version": [{"value": version}],
        "note": [{"text": NOTICE}],
    }


def _component(name: Code, value: Code | float) -> Json:
    if isinstance(value, Code):
        return {"code": _concept(name), "valueCodeableConcept": _concept(value)}
    quantity = {"value": round(value, 4), "system": "http://unitsofmeasure.org", "code": "1"}
    return {"code": _concept(name), "valueQuantity": quantity}


def _concept(*codes: Code) -> Json:
    codings = [
        {
            "system": _SYSTEMS.get(code.scheme, f"urn:cxr-triage:scheme:{quote(code.scheme)}"),
            "code": code.value,
            "display": code.meaning,
        }
        for code in codes
    ]
    return {"coding": codings, "text": codes[0].meaning}


def _taken_at(header: InstanceHeader) -> str:
    """FHIR allows no time without its zone, so a film that names no zone gives only its day."""
    taken_at = header.taken_at
    if taken_at and taken_at.tzinfo and header.taken_time:
        return taken_at.isoformat(timespec="seconds")
    return str(header.taken_on or "")


def _reference(resource: Json) -> Json:
    return {"reference": _path(resource)}


def _path(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource['id']}"


def _id_in_study(message: OutboxMessage, *role: str) -> str:
    """A study keeps its `id` in a merge, so its resources move to the survivor and leave no stale copy."""
    return _id(message.study.id, *role)


def _id(*facts: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, "\n".join(facts)))


def _without_empty(value: Any) -> Any:
    """Drop every empty text, list and object, none of which FHIR allows."""
    empty: tuple[object, ...] = (None, "", [], {})
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _without_empty(item)) not in empty}
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empty(item)) not in empty]
    return value


def _resource_in(answer: Answer) -> Json:
    """Return the JSON object that an answer holds, or an empty one."""
    try:
        resource = json.loads(answer.body)
    except ValueError, RecursionError:
        return {}
    return resource if isinstance(resource, dict) else {}
