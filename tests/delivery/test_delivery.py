import base64
import hmac
import json
import ssl
import time

import pytest

from cxr_triage.delivery.outbox import Kind, Parcel
from cxr_triage.errors import SetupError
from cxr_triage.ingest.receipt import JSON, XML, Failure, Receipt, write_response
from tests.machine import free_port
from tests.parts import Receiver
from tests.sending import file_in, film, listed, parse, stow, undelivered
from tests.server import metric, wait_for
from tests.worklist.ward import Ward

SECRET = "a secret of some length"
FILM = film()


def response(failure, media_type=JSON):
    return write_response([Receipt("1.2", "1.2.3", failure)], media_type)


def settled(client):
    """The results that still wait, once each has been tried."""
    wait_for(lambda: all(result["attempts"] for result in undelivered(client)))
    return undelivered(client)


def test_a_film_sent_twice_gives_one_report_and_one_overlay_which_start_no_loop(make_client, receiver):
    client = make_client(PACS_URL=f"{receiver.url}/dicom-web/", PACS_TOKEN="token")
    stow(client, FILM, FILM, film(ViewPosition="LL"))
    assert settled(client) == []
    results = [file_in(request) for request in receiver.requests]
    before = listed(client)

    assert stow(client, FILM, *results).status_code == 200
    assert (settled(client), listed(client)) == ([], before)
    assert [parse(file_in(request)).Modality for request in receiver.requests] == ["SR", "OT"]
    assert {(r.path, r.headers["authorization"]) for r in receiver.requests} == {
        ("/dicom-web/studies", "Bearer token")
    }


def test_the_results_of_a_film_ordered_as_stat_say_stat(make_client, receiver):
    client = make_client(PACS_URL=receiver.url)
    stow(client, film(RequestedProcedurePriority="STAT"))

    assert settled(client) == []
    assert [parse(file_in(request)).SeriesDescription[-4:] for request in receiver.requests] == ["STAT"] * 2


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ((202, response(None)), None),
        ((200, response(None, XML)), None),
        ((409, response(Failure.DUPLICATE)), None),
        ((200, response(Failure.PROCESSING)), "200 with failure reason 0110"),
        ((202, response(Failure.NOT_AS_ITS_CLASS, XML)), "202 with failure reason A900"),
        ((200, b'[{"0008119a": {"vr": "SQ", "Value": [{}]}}]'), "200 with failure reason 0110"),
        ((202, b""), "202 with no STOW-RS response"),
        ((200, b"<html>Log in</html>"), "200 with no STOW-RS response"),
        ((200, b'{"error": "Doe^Jane"}'), "200 with no STOW-RS response"),
        ((307, b"", ("Location", "/elsewhere")), "307"),
        ((500, b"{}"), "500"),
    ],
)
def test_only_an_answer_that_lists_no_failure_is_a_delivery(make_client, receiver, answer, error):
    receiver.answer = lambda _: answer
    client = make_client(PACS_URL=receiver.url)
    stow(client, FILM)

    assert [result["last_error"] for result in settled(client)] == (
        [f"The PACS answered {error}."] * 2 if error else []
    )
    assert {request.path for request in receiver.requests} == {"/studies"}


def test_a_result_that_is_refused_or_damaged_is_shown_and_holds_up_no_other(make_client, receiver, tmp_path):
    receiver.answer = lambda request: (400 if b"Poison" in request.body else 200, b"")
    Ward(data_dir=tmp_path / "data").admit("Damaged", "stat", parcels=[Parcel(Kind.REPORT, "{")])
    client = make_client(PACS_URL=receiver.url)
    stow(client, film(PatientName="Poison", RequestedProcedurePriority="STAT"))
    stow(client, FILM)

    waiting = settled(client)
    assert {study["patient_name"]: study["undelivered"] for study in listed(client)} == {
        "Damaged": 1,
        "Poison": 2,
        "Doe^Jane": 0,
    }
    assert client.get("/v1/worklist").json()["undelivered"] == {"total": 3, "failing": 3}
    assert metric(client, "undelivered_results") == 3
    assert [client.delete(f"/v1/deliveries/{result['id']}").status_code for result in waiting * 2] == [
        204
    ] * 3 + [404] * 3


def test_tries_grow_further_apart_during_an_outage_and_all_arrives_after_it(make_client, receiver):
    times = []
    receiver.answer = lambda _: (times.append(time.monotonic()), (503 if len(times) < 3 else 200, b""))[1]
    client = make_client(PACS_URL=receiver.url)
    stow(client, FILM)

    wait_for(lambda: not undelivered(client))
    assert len(times) == 4
    assert times[2] - times[1] >= 2


def test_what_is_undelivered_is_tried_at_once_on_start_up(make_client, receiver, tmp_path):
    ward = Ward(data_dir=tmp_path / "data")
    ward.admit("a", "stat", parcels=[Parcel(Kind.WEBHOOK)])
    with ward.outbox.claim([Kind.WEBHOOK]) as claim:
        claim.failed("Down.", retry_in=300)
    make_client(WEBHOOK_URL=receiver.url, WEBHOOK_SECRET=SECRET)

    assert wait_for(lambda: receiver.requests)


def test_the_webhook_is_signed_follows_the_study_and_does_not_wait_for_the_pacs(make_client, receiver):
    down = f"http://triage:hunter2@127.0.0.1:{free_port()}"
    client = make_client(WEBHOOK_URL=f"{receiver.url}/hook", WEBHOOK_SECRET=SECRET, PACS_URL=down)
    stow(client, film(StudyInstanceUID="1.2", ViewPosition="LL"))
    wait_for(lambda: receiver.requests)
    stow(client, film(StudyInstanceUID="1.2", RequestedProcedurePriority="STAT"))
    wait_for(lambda: len(receiver.requests) == 2)

    events = [json.loads(request.body)["data"] for request in receiver.requests]
    assert [(e["study_uid"], e["accession_number"], e["priority"], e["revision"]) for e in events] == [
        ("1.2", "A-1", "not_assessed", 1),
        ("1.2", "A-1", "stat", 2),
    ]
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 2
    for request in receiver.requests:
        signed = (
            f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
        )
        signature = base64.b64encode(hmac.digest(SECRET.encode(), signed, "sha256")).decode()
        assert request.headers["webhook-signature"] == f"v1,{signature}"
        assert b"Jane" not in request.body
    assert all(r["last_error"].startswith("The PACS cannot be reached") for r in settled(client))
    assert "hunter2" not in client.get("/v1/deliveries").text


def test_results_do_not_go_through_the_machine_s_proxy(make_client, receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        client = make_client(PACS_URL=receiver.url)
        stow(client, FILM)
        assert settled(client) == []

    assert (len(proxy.requests), len(receiver.requests)) == (0, 2)


def test_a_private_ca_is_trusted_only_where_it_is_named(make_client, certificate):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate)

    with Receiver(tls=tls) as receiver:
        client = make_client(
            PACS_URL=receiver.url, PACS_CA_FILE=certificate, WEBHOOK_URL=receiver.url, WEBHOOK_SECRET=SECRET
        )
        stow(client, FILM)
        (waiting,) = settled(client)
    assert (waiting["kind"], len(receiver.requests)) == ("webhook", 2)
    assert "CERTIFICATE_VERIFY_FAILED" in waiting["last_error"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PACS_URL": "127.0.0.1:1/dicom-web"}, "CXR_TRIAGE_PACS_URL"),
        ({"PACS_URL": "https://127.0.0.1:1", "PACS_CA_FILE": __file__}, "no certificate"),
        ({"PACS_PASSWORD": "hunter2"}, "PACS_USERNAME"),
        ({"WEBHOOK_URL": "http://127.0.0.1:1"}, "WEBHOOK_SECRET"),
    ],
)
def test_a_bad_setting_stops_start_up(make_client, variables, cause):
    with pytest.raises(SetupError, match=cause):
        make_client(**variables)
