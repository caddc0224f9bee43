"""The `replicas` profile with real processes: its proxy configuration, PostgreSQL and two replicas."""

import json
import os
import signal
import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
from pydicom.uid import generate_uid

from tests import films
from tests.hospital import c_store, is_accepted, order
from tests.machine import free_port, listening, need
from tests.packaging.containers import ROOT, container, name_server, running
from tests.server import wait_for

HOSTS = ("127.0.0.2", "127.0.0.3")
PACS = "127.0.0.9"


@contextmanager
def proxy(log, hosts, replica_port, *, certificate="", **listeners):
    """Run the proxy on 127.0.0.1, and yield its port for HTTP."""
    port = free_port()
    with name_server(hosts) as names:
        variables = {
            "PROXY_DNS": f"127.0.0.1:{names}",
            "PROXY_LISTEN": f"127.0.0.1:{port}",
            "REPLICA_PORT": str(replica_port),
            "CXR_TRIAGE_TLS_CERT": str(certificate),
            "PROXY_HOST": "127.0.0.1",
            **{f"CXR_TRIAGE_{name}": str(listeners.get(name, "")) for name in ("DICOM_PORT", "HL7_PORT")},
        }
        with running([need("haproxy"), "-db", "-f", ROOT / "docker/haproxy.cfg"], log, variables):
            wait_for(lambda: listening(port))
            yield port


def store(http, study):
    """Send as a PACS does: again, if the answer was lost. Return the number of tries."""
    body = b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n--b--\r\n" % films.write(study)
    headers = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
    for tries in (1, 2):
        try:
            response = http.post(f"/dicomweb/studies/{study.StudyInstanceUID}", content=body, headers=headers)
        except httpx.RemoteProtocolError:  # The replica died between the answer's headers and its body.
            continue
        if response.status_code == 200:
            return tries
        assert response.json()["code"] == "replica_lost"
        time.sleep(int(response.headers["retry-after"]))
    raise AssertionError("A second replica was lost")


def answers_by_replica(log):
    lines = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line.startswith("{")]
    return Counter(line["replica"] for line in lines if line.get("status") == 200)


def test_killing_a_replica_loses_no_study_and_it_can_rejoin(tmp_path, postgres_url):
    port = free_port()
    log = tmp_path / "proxy.log"
    listeners = {"DICOM_PORT": free_port(), "HL7_PORT": free_port()}
    studies = [
        films.dataset(AccessionNumber=f"A-{number}", SOPInstanceUID=generate_uid()) for number in range(30)
    ]

    def replica(host):
        variables = {"DATA_DIR": tmp_path, "DATABASE_URL": postgres_url, **listeners}
        variables |= {
            "DICOM_SENDERS": f"PACS@{PACS}",
            "HL7_SENDERS": "127.0.0.1",
            "LISTENER_PROXIES": "127.0.0.1",
        }
        return container(tmp_path / f"{host}.log", host=host, port=port, **variables)

    with ExitStack() as stack:
        doomed, _ = (stack.enter_context(replica(host)) for host in HOSTS)
        wait_for(lambda: all(listening(port, host) for host in HOSTS), seconds=90)
        url = f"http://127.0.0.1:{stack.enter_context(proxy(log, HOSTS, port, **listeners))}"
        key = {"Authorization": f"Bearer {(tmp_path / 'api-key').read_text().strip()}"}
        http = stack.enter_context(httpx.Client(base_url=url, headers=key, timeout=60, trust_env=False))
        wait_for(lambda: http.get("/readyz") and len(answers_by_replica(log)) == 2)

        with ThreadPoolExecutor(4) as senders:
            sent = [senders.submit(store, http, study) for study in studies]
            sent[8].result()
            os.killpg(doomed.pid, signal.SIGKILL)
            repeated = sum(sending.result() - 1 for sending in sent)

        assert repeated <= 4  # Only what was in flight.
        listed = http.get("/v1/worklist", params={"limit": 100}).json()["studies"]
        assert Counter(row["accession_number"] for row in listed) == Counter(
            s.AccessionNumber for s in studies
        )

        before = answers_by_replica(log)[HOSTS[0]]
        stack.enter_context(replica(HOSTS[0]))
        wait_for(
            lambda: (
                http.get("/v1/worklist").json()["total"] == 30 and answers_by_replica(log)[HOSTS[0]] > before
            ),
            seconds=90,
        )

        # The replicas see each sender's own address, although every connection is the proxy's.
        film = films.dicom(AccessionNumber="BY-C-STORE")
        assert c_store(listeners["DICOM_PORT"], film, source="127.0.0.8") is None
        assert c_store(listeners["DICOM_PORT"], film, source=PACS) == 0
        assert is_accepted(listeners["HL7_PORT"], order(accession="BY-C-STORE"))
        [study] = http.get("/v1/worklist", params={"search": "BY-C-STORE"}).json()["studies"]
        assert study["requested_priority"] == "STAT"

    assert not any(study.StudyInstanceUID in log.read_text() for study in studies)


def test_the_proxy_ends_tls_and_passes_a_large_film_from_the_worklist_page(tmp_path, serve, certificate):
    replica = serve(API_KEYS="key")
    with proxy(tmp_path / "proxy.log", ["127.0.0.1"], replica.port, certificate=certificate) as port:
        url = f"https://127.0.0.1:{port}"
        trust = ssl.create_default_context(cafile=certificate)
        headers = {"Authorization": "Bearer key", "Origin": url}
        with httpx.Client(base_url=url, headers=headers, verify=trust, timeout=60, trust_env=False) as http:
            wait_for(lambda: http.get("/readyz").is_success)
            assert http.post("/v1/predict", files={"file": films.dicom(films.chest(3000))}).status_code == 200

            replica.stop()
            refusal = http.get("/v1/models")
    assert (refusal.status_code, refusal.json()["code"]) == (503, "no_replica")
    assert refusal.headers["retry-after"]
