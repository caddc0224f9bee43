import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from dicomweb_client import DICOMwebClient
from dicomweb_client.session_utils import create_session_from_user_pass
from pydicom import Dataset, uid

from cxr_triage.errors import NotFrontalChestError
from cxr_triage.triage.priority import Priority
from tests import films
from tests.sending import CONTENT_TYPE, film, listed, multipart, parse, stow
from tests.worklist.ward import Ward

FILM = film()


def answer(response):
    assert response.headers["content-type"] == "application/dicom+json"
    return Dataset.from_json(response.json())


def test_a_film_is_acknowledged_and_listed_with_the_priority_that_predict_gives(client):
    response, source = stow(client, FILM), parse(FILM)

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
    other, path = film(), f"/dicomweb/studies/{parse(FILM).StudyInstanceUID}"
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


def test_what_cannot_be_assessed_is_acknowledged_and_listed_with_its_cause(client):
    noise = np.random.default_rng(0).integers(0, 256, (256, 256), np.uint8)
    sent = [film(ViewPosition="LL"), film()[:-9999], film(Modality="CT"), film(PixelData=None), film(noise)]

    assert [stow(client, content).status_code for content in sent] == [200] * 5
    studies = listed(client)
    assert [study["cause"] for study in studies[:4]] == [
        "lateral_view",
        "truncated_file",
        "not_chest",
        "no_pixel_data",
    ]
    assert [study["priority"] for study in studies] == ["not_assessed"] * 5


@pytest.mark.parametrize(
    ("tags", "refusal", "holds_back"),
    [
        ({"ViewPosition": "LL"}, None, False),
        ({"SOPClassUID": uid.XRayRadiationDoseSRStorage, "Modality": "SR", "PixelData": None}, None, False),
        ({"ViewPosition": None}, "lateral_view", False),
        ({"ViewPosition": "AP"}, "lateral_view", True),
        ({}, "not_chest", True),
        ({}, "rotated_film", True),
        ({"PixelData": b"00"}, None, True),
    ],
)
def test_only_a_film_that_may_be_frontal_keeps_its_study_from_being_routine(
    client, pipeline, monkeypatch, tags, refusal, holds_back
):
    def refuse(*_, **__):
        raise NotFrontalChestError(refusal, "Refused.")

    monkeypatch.setattr("cxr_triage.triage.pipeline.prioritise", lambda *_, **__: (Priority.ROUTINE, 0.0))
    stow(client, FILM)
    monkeypatch.setattr(pipeline, "assess", refuse)
    stow(client, film(StudyInstanceUID=parse(FILM).StudyInstanceUID, **tags))

    assert [study["priority"] for study in listed(client)] == ["not_assessed" if holds_back else "routine"]


def test_a_film_on_which_the_service_fails_is_listed_and_asked_for_again(client, pipeline, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "assess", lambda *_, **__: 1 / 0)
        response = stow(client, FILM)

    assert (response.status_code, answer(response).FailedSOPSequence[0].FailureReason) == (409, 0x0110)
    assert [study["cause"] for study in listed(client)] == ["internal_error"]
    assert stow(client, FILM).status_code == 200
    assert [study["cause"] for study in listed(client)] == [None]


def test_nothing_is_acknowledged_while_the_database_cannot_commit(client, tmp_path):
    with Ward(data_dir=tmp_path / "data").engine.begin() as connection:
        connection.exec_driver_sql("DROP TABLE films")
    response = stow(client, FILM, film(), film(), film())

    assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
    assert listed(client) == []


def test_the_order_s_priority_and_the_study_s_age_are_read_from_the_film(client):
    order = Dataset()
    order.RequestedProcedurePriority = "STAT"
    stow(client, film(StudyDate="2004.08.26", RequestedProcedurePriority="STAT", PatientID="prior"))
    stow(
        client,
        film(ViewPosition="LL", RequestedProcedurePriority="high ", PatientID="high", StudyDate="soon"),
    )
    stow(client, film(RequestAttributesSequence=[Dataset(), order], PatientID="stat"))

    found = [(study["patient_id"], study["priority"], study["prior"]) for study in listed(client)]
    assert found == [("stat", "stat", False), ("high", "urgent", False), ("prior", "stat", True)]


def test_control_characters_in_a_name_do_not_trouble_postgresql(make_client, postgres_url):
    client = make_client(DATABASE_URL=postgres_url)

    assert stow(client, film(PatientName="Do\x00e^Jane", PatientID=["A", "B"])).status_code == 200
    assert [(study["patient_name"], study["patient_id"]) for study in listed(client)] == [
        ("Doe^Jane", "A\\B")
    ]


def test_one_request_keeps_every_worker_busy(make_client, pipeline, monkeypatch):
    together, assess = threading.Barrier(3, timeout=20), pipeline.assess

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
