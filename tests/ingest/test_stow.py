"""Films in by STOW-RS, and what the intake makes of each kind of instance."""

import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from dicomweb_client import DICOMwebClient
from dicomweb_client.session_utils import create_session_from_user_pass
from prometheus_client import REGISTRY
from pydicom import Dataset, uid

from cxr_triage.ingest.intake import Intake
from cxr_triage.ingest.settings import EligibilitySettings
from cxr_triage.triage.gate import GateError
from cxr_triage.worklist.events import InstanceReceived
from tests import films
from tests.sending import CONTENT_TYPE, film, item, key_object, listed, multipart, parse, stow
from tests.worklist.ward import Ward, header, outcome

FILM = film()


def answer(response):
    assert response.headers["content-type"] == "application/dicom+json"
    return Dataset.from_json(response.json())


def refusals(code):
    return REGISTRY.get_sample_value("cxr_triage_refusals_total", {"code": code}) or 0


def test_a_film_is_acknowledged_and_listed_with_the_priority_that_predict_gives(client):
    response = stow(client, FILM)
    source = parse(FILM)

    assert response.status_code == 200
    (stored,) = answer(response).ReferencedSOPSequence
    assert (stored.ReferencedSOPClassUID, stored.ReferencedSOPInstanceUID) == (
        source.SOPClassUID,
        source.SOPInstanceUID,
    )
    (study,) = listed(client)
    prediction = client.post("/v1/predict", content=FILM).json()
    assert (study["study_uid"], study["patient_name"], study["prior"]) == (
        source.StudyInstanceUID,
        "Doe^Jane",
        False,
    )
    assert all(study[field] == prediction[field] for field in ("priority", "label", "urgency", "reason"))


def test_parameters_may_be_quoted_or_not_and_the_body_chunked(client):
    long = "0123456789-" * 6 + "abcdefg"
    for content_type, boundary in [
        ("multipart/related; type=application/dicom; boundary=cut", "cut"),
        ('Multipart/Related;Boundary="a b:c";TYPE="Application/DICOM"', "a b:c"),
        ("multipart/related; boundary=cut", "cut"),
        (f'multipart/related; type="application/dicom"; boundary={long}', long),
    ]:
        body = b"\r\n" + multipart(FILM, boundary=boundary)
        chunks = (body[start : start + 9999] for start in range(0, len(body), 9999))
        response = client.post("/dicomweb/studies", content=chunks, headers={"Content-Type": content_type})
        assert response.status_code == 200, content_type
    assert [study["revision"] for study in listed(client)] == [1]


def test_some_failures_give_202_and_only_failures_409(client):
    other = film()
    path = f"/dicomweb/studies/{parse(FILM).StudyInstanceUID}"
    response = stow(client, FILM, other, films.png(), b"", film(StudyInstanceUID=None), path=path)

    assert response.status_code == 202
    receipts = answer(response)
    assert len(receipts.ReferencedSOPSequence) == len(listed(client)) == 1
    assert [item.FailureReason for item in receipts.FailedSOPSequence] == [0xC409, 0xA900]
    assert receipts.FailedSOPSequence[0].ReferencedSOPInstanceUID == parse(other).SOPInstanceUID
    assert [item.FailureReason for item in receipts.OtherFailuresSequence] == [0xC000, 0xC000]
    assert stow(client, other, path=path).status_code == 409


def test_the_response_is_xml_if_asked_for(client):
    response = stow(client, FILM, Accept="application/dicom+xml")

    assert response.headers["content-type"] == "application/dicom+xml"
    stored = ElementTree.fromstring(response.content).findtext("*[@tag='00081199']/*/*[@tag='00081155']/*")
    assert stored == parse(FILM).SOPInstanceUID


def test_a_request_that_is_no_stow_gets_a_problem(client):
    for content_type, body, expected in [
        ("application/dicom", FILM, (415, "unsupported_media_type")),
        (CONTENT_TYPE.replace("dicom", "dicom+json"), multipart(b"{}"), (415, "unsupported_media_type")),
        ("multipart/related", multipart(FILM), (400, "malformed_multipart")),
        (CONTENT_TYPE, multipart(FILM)[:-999], (400, "malformed_multipart")),
        (CONTENT_TYPE, multipart(), (400, "no_instances")),
    ]:
        response = client.post("/dicomweb/studies", content=body, headers={"Content-Type": content_type})
        assert (response.status_code, response.json()["code"]) == expected
    assert listed(client) == []


def test_what_cannot_be_assessed_is_acknowledged_and_listed_with_its_cause(make_client):
    client = make_client(EXCLUDED_STATIONS="WARD-*")
    noise = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    sent = {
        "truncated_file": film()[:-9999],
        "not_chest": film(Modality="CT", SOPClassUID=uid.CTImageStorage),
        "no_pixel_data": film(PixelData=None),
        "for_processing": film(PresentationIntentType="FOR PROCESSING"),
        "ineligible": film(StationName="WARD-3"),
        "noise": film(noise),
    }

    assert [stow(client, content).status_code for content in sent.values()] == [200] * 6
    studies = listed(client)
    assert [study["cause"] for study in studies[:5]] == list(sent)[:5]
    assert [study["priority"] for study in studies] == ["not_assessed"] * 6
    assert "this station" in studies[4]["reason"]


def test_an_instance_over_the_size_limit_is_listed_and_the_rest_of_its_request_is_kept(make_client):
    client = make_client(MAX_FILM_MIB=1)
    large = film(films.chest(1024), PatientID="large")
    before = refusals("file_too_large")
    response = stow(client, large, bytes(len(large)), FILM)

    assert (response.status_code, len(answer(response).ReferencedSOPSequence)) == (202, 2)
    assert {study["patient_id"]: study["cause"] for study in listed(client)} == {
        "large": "file_too_large",
        "P-1": None,
    }
    assert refusals("file_too_large") == before + 2


@pytest.mark.parametrize(
    ("tags", "refusal", "sure", "is_excluded"),
    [
        ({"ViewPosition": "LL"}, "lateral_view", True, True),
        ({"ViewPosition": "LL"}, "lateral_view", False, False),
        ({"BodyPartExamined": "ABDOMEN"}, "not_chest", True, True),
        ({"BodyPartExamined": "ABDOMEN"}, "not_chest", False, False),
        ({"ViewPosition": None}, "lateral_view", True, True),
        ({"ViewPosition": None}, "lateral_view", False, False),
        ({"ViewPosition": None}, "not_chest", True, False),
        ({"ViewPosition": "AP"}, "lateral_view", True, False),
        ({"ViewPosition": "LL", "PixelData": b"00"}, None, None, False),
        ({"Modality": "CT"}, None, None, False),
        ({"Modality": "CT", "SOPClassUID": uid.CTImageStorage}, None, None, True),
        (
            {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "PixelData": None},
            None,
            None,
            True,
        ),
    ],
)
def test_a_radiograph_is_excluded_only_if_its_pixels_leave_no_doubt(tags, refusal, sure, is_excluded):
    def refuse(_):
        error = GateError(refusal, "Refused.")
        error.sure = sure
        raise error

    found = Intake(refuse, None, EligibilitySettings()).examine(film(**tags)).event.outcome

    assert (found.priority, found.excluded) == ("not_assessed", is_excluded)


@pytest.mark.parametrize("tags", [{"ViewPosition": "LL"}, {"BodyPartExamined": "ABDOMEN"}])
def test_a_frontal_film_with_wrong_tags_never_leaves_its_study_routine(client, tags):
    priority = client.post("/v1/predict", content=FILM).json()["priority"]
    study_uid = uid.generate_uid()
    routine = InstanceReceived(header("Doe^Jane", study_uid=study_uid, patient_id="P-1"), outcome("routine"))
    client.app.state.services.repository.apply(routine)
    stow(client, film(StudyInstanceUID=study_uid, **tags))

    assert [study["priority"] for study in listed(client)] == [priority.replace("routine", "not_assessed")]


def test_corrections_count_in_the_order_sent_and_the_last_wins(make_client):
    client = make_client(WORKERS=3)
    source = parse(FILM)
    same = {keyword: source[keyword].value for keyword in ("StudyInstanceUID", "SOPInstanceUID")}
    renamed = film(PatientName="Real^Name", AccessionNumber="A-2", **same)
    moved = film(PatientID="P-2", PatientName="Other^Patient", **same)

    assert stow(client, FILM, renamed).status_code == 200
    assert [study["accession_number"] for study in listed(client, search="real")] == ["A-2"]
    stow(client, renamed, moved, moved[:-9999])
    assert [(study["patient_id"], study["cause"]) for study in listed(client)] == [("P-2", "truncated_file")]


@pytest.mark.parametrize(("title", "is_rejection"), [("113037", True), ("113001", True), ("113000", False)])
def test_a_rejection_note_withdraws_its_film_and_another_key_object_does_not(client, title, is_rejection):
    assert stow(client, FILM, key_object(FILM, title)).status_code == 200
    stow(client, FILM)

    assert len(listed(client, status="all")) == (0 if is_rejection else 1)


def test_a_film_on_which_the_service_fails_is_listed_and_asked_for_again(client, pipeline, monkeypatch):
    before = refusals("internal_error")
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "assess", lambda *_, **__: 1 / 0)
        response = stow(client, FILM)

    assert (response.status_code, answer(response).FailedSOPSequence[0].FailureReason) == (409, 0x0110)
    assert [study["cause"] for study in listed(client)] == ["internal_error"]
    assert refusals("internal_error") == before + 1
    assert stow(client, FILM).status_code == 200
    assert [study["cause"] for study in listed(client)] == [None]


def test_nothing_is_acknowledged_while_the_database_cannot_commit(client, tmp_path):
    with Ward(data_dir=tmp_path / "data").engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE films")
    response = stow(client, FILM, film(), film(), film())

    assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
    assert listed(client) == []


def test_the_order_s_priority_is_read_wherever_the_film_has_it(client):
    step = item(ScheduledProcedureStepSequence=[item(RequestedProcedurePriority="STAT")])
    cases = [
        ({"RequestedProcedurePriority": "high ", "StudyDate": "soon"}, "HIGH"),
        ({"RequestAttributesSequence": [item(), item(RequestedProcedurePriority="STAT")]}, "STAT"),
        ({"RequestAttributesSequence": [step], "StudyDate": "2004.08.26"}, "STAT"),
        ({"RequestAttributesSequence": [item(ReportingPriority="HIGH")]}, "HIGH"),
        ({"StudyPriorityID": "HIGH"}, "HIGH"),
        ({"RequestedProcedurePriority": "MEDIUM"}, None),
    ]
    stow(client, *(film(PatientID=str(number), **tags) for number, (tags, _) in enumerate(cases)))

    studies = sorted(listed(client), key=lambda study: study["patient_id"])
    assert [study["requested_priority"] for study in studies] == [expected for _, expected in cases]
    assert (studies[2]["taken_on"], studies[2]["priority"], studies[2]["prior"]) == (
        "2004-08-26",
        "stat",
        False,
    )


def test_control_characters_in_a_name_do_not_trouble_postgresql(make_client, postgres_url):
    client = make_client(DATABASE_URL=postgres_url)

    assert stow(client, film(PatientName="Do\x00e^Jane", PatientID=["A", "B"])).status_code == 200
    assert [(study["patient_name"], study["patient_id"]) for study in listed(client)] == [
        ("Doe^Jane", "A\\B")
    ]


def test_one_request_keeps_every_worker_busy(make_client, pipeline, monkeypatch):
    together = threading.Barrier(3, timeout=20)
    assess = pipeline.assess

    def assess_together(*arguments, **options):
        together.wait()
        return assess(*arguments, **options)

    monkeypatch.setattr(pipeline, "assess", assess_together)
    sent = [film() for _ in range(6)]
    stored = answer(stow(make_client(WORKERS=3), *sent)).ReferencedSOPSequence

    assert [item.ReferencedSOPInstanceUID for item in stored] == [parse(one).SOPInstanceUID for one in sent]


def test_dicomweb_client_streams_more_than_the_service_may_hold_and_leaves_no_trace_in_the_log(serve):
    server = serve(API_KEYS="pacs:the-key", MAX_FILM_MIB=1, MAX_BUFFERED_MIB=4, WORKERS=2, LOG_LEVEL="debug")
    study = uid.generate_uid()
    sent = [parse(film(StudyInstanceUID=study)) for _ in range(12)]
    session = create_session_from_user_pass("anyone", "the-key")
    client = DICOMwebClient(f"{server.url}/dicomweb", session, chunk_size=100_000)

    assert len(client.store_instances(sent, study).ReferencedSOPSequence) == 12
    assert stow(server.http, FILM, Authorization="Bearer wrong").status_code == 401
    assert server.stop() == 0
    assert not any(secret in server.log.read_text() for secret in (study, sent[0].SOPInstanceUID, "Jane"))
