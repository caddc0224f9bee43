"""The whole loop, with Orthanc as the PACS and as the gateway."""

import os
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests import films
from tests.machine import free_port, need
from tests.parts import Program
from tests.sending import film, listed, parse, undelivered
from tests.server import wait_for

RELAY = Path(__file__).parents[2] / "docker/gateway/relay.py"
KEY = "a-key-for-the-pacs"


def gateway_in(folder, **settings):
    need("Orthanc")
    defaults = {
        "KEY": KEY,
        "TRIAGE_URL": f"http://127.0.0.1:{free_port()}/dicomweb",
        "PACS_HOST": "127.0.0.1",
        "PACS_PORT": free_port(),
        "PACS_AET": "PACS",
        "DICOM_PORT": (port := free_port()),
        "HTTP_PORT": free_port(),
        "DATA_DIR": folder / "gateway",
    }
    variables = {f"GATEWAY_{name}": str(value) for name, value in (defaults | settings).items()}
    return Program([sys.executable, RELAY], port=port, log=folder / "gateway.log", env=os.environ | variables)


def call(program, gateway, *arguments):
    command = [need(program), "-aec", "CXRTRIAGE", "127.0.0.1", str(gateway.port), *arguments]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def test_orthanc_sends_a_study_gets_the_results_and_may_send_it_all_again(serve, orthanc):
    server = serve(API_KEYS=f"pacs:{KEY}", **orthanc.variables)
    frontal = (films.SAMPLES / "RG1_UNCR.dcm").read_bytes()
    header = parse(frontal)
    lateral = film(ViewPosition="LL", StudyInstanceUID=header.StudyInstanceUID, PatientID=header.PatientID)
    (study,) = {
        orthanc.http.post("/instances", content=one).json()["ParentStudy"] for one in (frontal, lateral)
    }
    triage = {"Url": f"{server.url}/dicomweb/", "Username": "pacs", "Password": KEY}
    orthanc.http.put("/dicom-web/servers/triage", json=triage).raise_for_status()

    for _ in range(2):
        orthanc.http.post("/dicom-web/servers/triage/stow", json={"Resources": [study]}).raise_for_status()
        wait_for(lambda: not undelivered(server.http))
        assert sorted(parse(content).Modality for content in orthanc.files()) == ["CR", "CR", "OT", "SR"]
        assert orthanc.http.get("/studies").json() == [study]
    assert [one["cause"] for one in listed(server.http)] == [None]
    assert not any(text in server.log.read_text() for text in (header.StudyInstanceUID, "Samples", "p@ss"))


def test_the_gateway_carries_films_in_and_results_back_through_outages_and_a_kill(serve, tmp_path):
    http_port, pacs_port, service_port = (free_port() for _ in range(3))
    (inbox := tmp_path / "inbox").mkdir()
    triage = f"http://127.0.0.1:{service_port}/dicomweb"
    gateway = gateway_in(tmp_path, TRIAGE_URL=triage, PACS_PORT=pacs_port, HTTP_PORT=http_port)
    pacs = Program(
        [need("storescp"), "-od", inbox, str(pacs_port)], port=pacs_port, log=tmp_path / "pacs.log"
    )
    url, sent = f"http://127.0.0.1:{http_port}", [tmp_path / "frontal.dcm", tmp_path / "lateral.dcm"]
    sent[0].write_bytes(film(StudyInstanceUID="1.2.3"))
    sent[1].write_bytes(film(StudyInstanceUID="1.2.3", ViewPosition="LL"))

    def store(*paths):
        call("storescu", gateway, "-R", *paths).check_returncode()

    def held():
        return httpx.get(f"{url}/instances", auth=("gateway", KEY), trust_env=False).json()

    try:
        gateway.start()
        store(*sent)
        wait_for(lambda: "The service did not take" in gateway.log.read_text())
        gateway.kill()
        results = {"PACS_URL": f"{url}/dicom-web", "PACS_USERNAME": "gateway", "PACS_PASSWORD": KEY}
        server = serve(port=service_port, API_KEYS=f"gateway:{KEY}", **results)
        gateway.start()
        wait_for(lambda: "The PACS did not take" in gateway.log.read_text())
        pacs.start()
        wait_for(lambda: not undelivered(server.http) and not held())

        received = [parse(path.read_bytes()) for path in inbox.iterdir()]
        assert sorted((one.Modality, one.StudyInstanceUID) for one in received) == [
            ("OT", "1.2.3"),
            ("SR", "1.2.3"),
        ]
        before = listed(server.http)
        assert len(server.http.get(f"/v1/worklist/{before[0]['id']}").json()["films"]) == 2

        pacs.kill()
        store(*inbox.iterdir())
        wait_for(lambda: not held())
        assert (listed(server.http), undelivered(server.http)) == (before, [])
        assert httpx.get(f"{url}/instances", trust_env=False).status_code == 401
    finally:
        gateway.kill()
        pacs.kill()


@pytest.mark.parametrize(
    ("settings", "senders"),
    [
        ({}, ["PACS", "OTHER"]),
        ({"ANY_SENDER": "false"}, ["PACS"]),
        ({"ANY_SENDER": "false", "PACS_HOST": "127.0.0.2"}, []),
    ],
)
def test_the_gateway_can_be_kept_to_the_pacs_and_answers_no_query(tmp_path, settings, senders):
    (path := tmp_path / "film.dcm").write_bytes(film(PatientName="Secret^Sue"))
    query = ["-S", "-k", "QueryRetrieveLevel=STUDY", "-k", "PatientName"]
    gateway = gateway_in(tmp_path, **settings)
    try:
        gateway.start()
        for title in ("PACS", "OTHER"):
            stored = call("storescu", gateway, "-R", "-aet", title, path).returncode == 0
            assert stored == (title in senders), title
            assert "Secret" not in call("findscu", gateway, "-aet", title, *query).stderr
    finally:
        gateway.kill()
