"""The whole way through the service, from a film or its correction to every destination."""

import json
from types import SimpleNamespace

import pytest

from cxr_triage.delivery import worker
from tests import films
from tests.delivery.messages import SECRET
from tests.machine import free_port
from tests.parts import Hl7Receiver, Receiver, Storescp
from tests.sending import file_in, film, listed, parse, stow, undelivered
from tests.server import metric, wait_for

KEY = "a-key-for-the-pacs"
UIDS = {"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4", "SOPInstanceUID": "1.2.3.4.5"}


@pytest.fixture
def hospital(make_client, tmp_path):
    """Run the service with all four destinations. `news(film)` sends a film, and gives what each then got."""
    pacs = Storescp(tmp_path / "inbox").start()
    with Hl7Receiver() as ris, Receiver() as fhir, Receiver() as hook:
        client = make_client(
            PACS_URL=pacs.url, HL7_URL=ris.url, FHIR_URL=fhir.url, WEBHOOK_URL=hook.url, WEBHOOK_SECRET=SECRET
        )
        seen = set()

        def news(content):
            for kept in (ris.messages, fhir.requests, hook.requests):
                kept.clear()
            assert stow(client, content).status_code == 200
            wait_for(lambda: not undelivered(client))
            files = set(pacs.files()) - seen
            seen.update(files)
            reports = [json.loads(request.body)["entry"][0]["resource"] for request in fhir.requests]
            events = [json.loads(request.body)["data"] for request in hook.requests]
            return SimpleNamespace(
                files=files,
                pacs=sorted((one.PatientID, one.Modality) for one in map(parse, files)),
                ris=sorted((one["PID.3"], one["OBR.25"]) for one in ris.messages),
                fhir=sorted((one["subject"]["identifier"]["value"], one["status"]) for one in reports),
                hook=sorted((one["patient_id"], one["action"]) for one in events),
            )

        yield SimpleNamespace(news=news, ris=ris)
    pacs.kill()


def heard(news):
    return news.pacs, news.ris, news.fhir, news.hook


def report_in(news, patient="P-1"):
    (report,) = [one for one in map(parse, news.files) if (one.PatientID, one.Modality) == (patient, "SR")]
    return report


def test_every_destination_hears_of_a_film_once_and_of_each_correction(hospital):
    first = hospital.news(film(**UIDS))
    assert heard(first) == (
        [("P-1", "OT"), ("P-1", "SR")],
        [("P-1", "P")],
        [("P-1", "preliminary")],
        [("P-1", "new")],
    )
    for again in (film(**UIDS), *first.files):
        assert heard(hospital.news(again)) == ([], [], [], [])

    raised = hospital.news(film(**UIDS, PatientName="Roe^Jane", RequestedProcedurePriority="STAT"))
    assert heard(raised) == (
        [("P-1", "KO"), ("P-1", "OT"), ("P-1", "SR")],
        [("P-1", "C")],
        [("P-1", "preliminary")],
        [("P-1", "replacement")],
    )
    assert (hospital.ris.messages[0]["TQ1.9"], hospital.ris.messages[0]["PID.5"]) == ("S", "Roe")
    assert report_in(raised).SeriesDescription == "AI triage report: STAT"
    (series,) = report_in(raised).PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == report_in(first).SOPInstanceUID

    moved = hospital.news(film(**UIDS, PatientID="P-2", PatientName="Poe^Ann"))
    assert heard(moved) == (
        [("P-1", "KO"), ("P-1", "SR"), ("P-2", "OT"), ("P-2", "SR")],
        [("P-1", "X"), ("P-2", "P")],
        [("P-1", "entered-in-error"), ("P-2", "preliminary")],
        [("P-1", "withdrawal"), ("P-2", "new")],
    )
    assert report_in(moved).SeriesDescription == "AI triage report: WITHDRAWN"
    for ours in moved.files:
        assert heard(hospital.news(ours)) == ([], [], [], [])


def test_every_destination_hears_of_a_film_that_cannot_be_assessed(hospital):
    news = hospital.news(film(**UIDS)[:-1000])

    assert heard(news) == ([("P-1", "SR")], [("P-1", "P")], [("P-1", "preliminary")], [("P-1", "new")])
    assert report_in(news).SeriesDescription == "AI triage report: NOT ASSESSED"
    assert hospital.ris.messages[0]["TQ1.9"] == "A"


def test_the_oru_waits_neither_for_a_poll_nor_for_a_pacs_that_is_down(make_client, monkeypatch):
    monkeypatch.setattr(worker, "_POLL_SECONDS", 600)
    with Hl7Receiver() as ris:
        client = make_client(HL7_URL=ris.url, PACS_URL=f"http://triage:hunter2@127.0.0.1:{free_port()}")
        for count in (1, 2):
            stow(client, film())
            wait_for(lambda: len(ris.messages) == count)  # noqa: B023

    assert wait_for(lambda: undelivered(client)[0]["last_error"]).startswith("The PACS cannot be reached")
    assert "hunter2" not in client.get("/v1/deliveries").text


def test_a_pacs_that_fails_on_reports_still_gets_overlays_and_a_result_can_be_given_up(make_client, receiver):
    receiver.answer = lambda request: (500 if parse(file_in(request)).Modality == "SR" else 200, b"")
    client = make_client(PACS_URL=receiver.url, API_KEYS=f"operator:{KEY}")
    client.headers["Authorization"] = f"Bearer {KEY}"
    stow(client, film())
    wait_for(lambda: len(undelivered(client)) == 1)
    page = client.get("/v1/deliveries").json()
    (waiting,) = page["results"]

    assert (page["total"], page["failing"], metric(client, "undelivered_results")) == (1, 1, 1)
    assert (waiting["kind"], waiting["last_error"]) == ("report", "The PACS answered 500.")
    assert [client.delete(f"/v1/deliveries/{waiting['id']}").status_code for _ in range(2)] == [204, 404]


def test_orthanc_sends_a_study_gets_the_results_and_may_send_it_all_again(serve, orthanc):
    server = serve(API_KEYS=f"pacs:{KEY}", **orthanc.variables)
    frontal = (films.SAMPLES / "RG1_UNCR.dcm").read_bytes()
    header = parse(frontal)
    study = orthanc.http.post("/instances", content=frontal).json()["ParentStudy"]
    triage = {"Url": f"{server.url}/dicomweb/", "Username": "pacs", "Password": KEY}
    orthanc.http.put("/dicom-web/servers/triage", json=triage).raise_for_status()

    for _ in range(2):
        orthanc.http.post("/dicom-web/servers/triage/stow", json={"Resources": [study]}).raise_for_status()
        wait_for(lambda: not undelivered(server.http))
        assert sorted(parse(content).Modality for content in orthanc.files()) == ["CR", "OT", "SR"]
        assert orthanc.http.get("/studies").json() == [study]
    assert [one["cause"] for one in listed(server.http)] == [None]
    assert not any(text in server.log.read_text() for text in (header.StudyInstanceUID, "Samples", "p@ss"))
