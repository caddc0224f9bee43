"""FHIR transactions, as fhirclient's R4 models and the published JSON schema judge them."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from fhirclient.models.bundle import Bundle

from cxr_triage.delivery.destination import DeliveryError
from cxr_triage.triage.wording import NOTICE
from tests.delivery.messages import deliver, destination, not_assessed, replacement, result, withdrawal

RESULT = result("fhir", TimezoneOffsetFromUTC="+0100", IssuerOfPatientID="St Elsewhere")
MESSAGES = {
    "new": RESULT,
    "not assessed": not_assessed("fhir"),
    "replacement": replacement(RESULT, not_assessed("fhir")),
    "withdrawal": withdrawal(RESULT),
    "no patient": result("fhir", PatientID=None, PatientName=None, AccessionNumber=None, StudyDate=None),
    "odd patient": result("fhir", PatientID='a&b="c"|d', PatientName="<b>^=^", StudyTime="07"),
}
CAPABILITIES = {"resourceType": "CapabilityStatement", "fhirVersion": "4.0.1"}


def bundle_of(message, **options):
    return json.loads(destination(fhir_url="http://127.0.0.1:1", **options).render(message, None))


def code_of(concept):
    return concept["coding"][0]["code"]


def response(*statuses):
    entries = [{"response": {"status": status}} for status in statuses]
    return json.dumps({"resourceType": "Bundle", "type": "transaction-response", "entry": entries}).encode()


@pytest.fixture
def stored(receiver):
    """Make the receiver apply transactions, and return its resources by URL."""
    resources = {}

    def apply(request):
        entries = json.loads(request.body)["entry"]
        assert {entry["request"]["method"] for entry in entries} == {"PUT"}
        resources.update({entry["request"]["url"]: entry["resource"] for entry in entries})
        return 200, response(*["200 OK"] * len(entries))

    receiver.answer = apply
    return resources


def of_type(resources, name):
    return [resource for resource in resources.values() if resource["resourceType"] == name]


@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
def test_a_transaction_is_valid_r4_and_refers_only_to_its_own_resources(message):
    bundle = bundle_of(message)
    parsed = Bundle(bundle, strict=True)
    report = parsed.entry[0].resource
    urls = [entry.request.url for entry in parsed.entry]

    assert parsed.type == "transaction"
    assert urls == [f"{entry.resource.resource_type}/{entry.resource.id}" for entry in parsed.entry]
    assert [entry.fullUrl for entry in parsed.entry] == [f"http://127.0.0.1:1/{url}" for url in urls]
    assert len(set(urls)) == len(urls)
    assert {one.reference for one in report.result} <= set(urls)


def test_every_transaction_meets_the_published_schema():
    path = os.environ.get("CXR_TRIAGE_TEST_FHIR_SCHEMA") or pytest.skip("needs fhir.schema.json of FHIR R4")
    definitions = json.loads(Path(path).read_bytes())["definitions"]

    def errors(resource):
        schema = {"$ref": f"#/definitions/{resource['resourceType']}", "definitions": definitions}
        return [error.message for error in jsonschema.Draft6Validator(schema).iter_errors(resource)]

    for message in MESSAGES.values():
        bundle = bundle_of(message, name_diseases=True)
        # Apart, each is checked against its own type. In the bundle, it would be tried against every type.
        resources = [entry.pop("resource") for entry in bundle["entry"]]
        assert [error for resource in (bundle, *resources) for error in errors(resource)] == []
    assert errors(resources[0] | {"status": "tentative"})


def test_the_server_gets_a_preliminary_report_with_its_observations(receiver, stored):
    systems = {
        "fhir_patient_system": "urn:oid:1.2.3",
        "fhir_accession_system": "http://example.org/accession",
    }
    deliver(destination(fhir_url=f"{receiver.url}/fhir", **systems), RESULT)
    (request,) = receiver.requests
    (report,) = of_type(stored, "DiagnosticReport")
    priority, effusion, pneumothorax = (stored[one["reference"]] for one in report["result"])

    assert (request.path, request.headers["content-type"]) == ("/fhir", "application/fhir+json")
    assert {one["status"] for one in (report, priority, effusion, pneumothorax)} == {"preliminary"}
    assert report["conclusion"] == f"STAT: Pneumothorax on the left, 93% likely. {NOTICE}"
    assert report["subject"]["identifier"] == {
        "system": "urn:oid:1.2.3",
        "value": "P-1",
        "assigner": {"display": "St Elsewhere"},
    }
    accession = report["basedOn"][0]["identifier"]
    assert (accession["system"], accession["value"]) == ("http://example.org/accession", "A-1")
    assert report["effectiveDateTime"] == "2026-01-01T12:00:00+01:00"
    assert code_of(priority["valueCodeableConcept"]) == "stat"
    assert [note["text"] for note in priority["note"]] == [
        "The model is not validated on children.",
        "Fractures are not looked for.",
    ]
    assert pneumothorax["code"]["coding"][0]["system"] == "http://snomed.info/sct"
    assert (code_of(pneumothorax["code"]), code_of(pneumothorax["valueCodeableConcept"])) == (
        "36118008",
        "52101004",
    )
    probability, side = pneumothorax["component"]
    assert (probability["valueQuantity"]["value"], code_of(side["valueCodeableConcept"])) == (0.93, "7771000")
    assert code_of(effusion["valueCodeableConcept"]) == "not_detected"
    assert stored[pneumothorax["device"]["reference"]]["version"] == [{"value": "7"}]


def test_a_repeat_adds_nothing_and_a_correction_retracts_the_findings_that_it_lacks(receiver, stored):
    server = destination(fhir_url=receiver.url)
    deliver(server, RESULT)
    first = dict(stored)
    deliver(server, RESULT)
    assert stored == first

    deliver(server, MESSAGES["replacement"])
    (report,) = of_type(stored, "DiagnosticReport")
    (standing,) = [one for one in of_type(stored, "Observation") if one["status"] != "entered-in-error"]
    assert "This replaces an earlier result." in report["conclusion"]
    assert report["result"] == [{"reference": f"Observation/{standing['id']}"}]
    assert code_of(standing["valueCodeableConcept"]) == "not_assessed"


def test_a_merge_moves_the_result_to_the_survivor_and_leaves_no_copy(receiver, stored):
    server = destination(fhir_url=receiver.url)
    deliver(server, RESULT)
    survivor = RESULT.header.patient.replace(id="P-2")
    deliver(server, RESULT.replace(header=RESULT.header.for_patient(survivor)))
    results = of_type(stored, "DiagnosticReport") + of_type(stored, "Observation")

    assert [one["subject"]["identifier"]["value"] for one in results] == ["P-2"] * 4


def test_a_withdrawal_marks_everything_as_entered_in_error_and_keeps_no_value(receiver, stored):
    server = destination(fhir_url=receiver.url)
    deliver(server, RESULT)
    deliver(server, withdrawal(RESULT))
    results = of_type(stored, "DiagnosticReport") + of_type(stored, "Observation")

    assert [one["status"] for one in results] == ["entered-in-error"] * 4
    assert not any("valueCodeableConcept" in one or "component" in one for one in results)


def test_a_report_is_not_issued_before_its_film():
    message = result("fhir", StudyDate="20260201", StudyTime="1800", TimezoneOffsetFromUTC="+0900")
    report = bundle_of(message)["entry"][0]["resource"]

    assert report["issued"] == report["effectiveDateTime"] == "2026-02-01T18:00:00+09:00"


def test_a_disease_is_named_only_if_the_setting_allows_it():
    assert "covid" not in json.dumps(bundle_of(RESULT)).lower()
    assert '"covid"' in json.dumps(bundle_of(RESULT, name_diseases=True))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, b"<html>Log in</html>"), "200 with no transaction response"),
        ((200, b'{"resourceType": "OperationOutcome"}'), "200 with no transaction response"),
        ((200, b'{"type": "transaction-response", "entry": [7]}'), "200 with no transaction response"),
        ((202, b""), "202 with no transaction response"),
        ((200, response("201 Created", "422")), "422 for one of the resources"),
        ((400, b'{"diagnostics": "Doe^Jane"}'), "400"),
    ],
)
def test_only_a_transaction_response_without_a_failure_is_a_delivery(receiver, answer, cause):
    receiver.answer = lambda _: answer

    with pytest.raises(DeliveryError, match=rf"^The FHIR server answered {cause}\.$"):
        deliver(destination(fhir_url=receiver.url), RESULT)


@pytest.mark.parametrize(
    ("statement", "search", "outcome"),
    [
        (CAPABILITIES, 200, "It speaks FHIR R4, and answered a search."),
        (CAPABILITIES | {"description": "x" * 2**21}, 200, "It speaks FHIR R4, and answered a search."),
        (CAPABILITIES, 403, "It speaks FHIR R4. It answered 403"),
        (CAPABILITIES, 401, "The FHIR server answered 401. Check the credentials"),
        (CAPABILITIES | {"fhirVersion": "5.0.0"}, 200, "The FHIR server does not speak FHIR R4."),
        ({}, 200, "The FHIR server answered 200 with no CapabilityStatement."),
    ],
    ids=["good", "a long statement", "may not search", "wrong login", "R5", "no FHIR"],
)
def test_check_tries_the_version_and_the_login_and_writes_nothing(receiver, statement, search, outcome):
    receiver.answer = lambda r: (
        (200, json.dumps(statement).encode()) if "metadata" in r.path else (search, b"{}")
    )
    try:
        said = destination(fhir_url=receiver.url).check()
    except DeliveryError as error:
        said = str(error)

    assert said.startswith(outcome)
    assert {request.method for request in receiver.requests} == {"GET"}
