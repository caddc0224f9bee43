"""Nothing lost, nothing doubled. CXR_TRIAGE_TEST_STUDIES=200 gives the run in docs/integration.md."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests import films
from tests.machine import free_port
from tests.sending import file_in, film, listed, parse, stow, undelivered
from tests.server import wait_for

STUDIES = int(os.environ.get("CXR_TRIAGE_TEST_STUDIES", 16))
KILLS = max(2, STUDIES // 20)


def send_each_once(url, contents, acknowledged):
    """As a PACS does: again and again until it is acknowledged, and then never more."""
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:

        def taken(content):
            try:
                return stow(http, content).status_code == 200
            except httpx.TransportError:
                return False

        for content in contents:
            wait_for(lambda content=content: taken(content), seconds=120)
            acknowledged.append(content)


def test_no_study_is_lost_or_doubled_across_kills_and_a_pacs_outage(serve, orthanc):
    rng, port, acknowledged = random.Random(0), free_port(), []
    contents = [film(films.chest(256), PatientID=f"P-{number}") for number in range(STUDIES)]
    server = serve(port=port, **orthanc.variables)

    with ThreadPoolExecutor(2) as pool:
        senders = [pool.submit(send_each_once, server.url, contents[i::2], acknowledged) for i in range(2)]
        for kill, count in enumerate(sorted(rng.sample(range(1, STUDIES - 3), KILLS))):
            wait_for(lambda count=count: len(acknowledged) >= count, seconds=120)
            waiting = server.http.get("/v1/deliveries").json()["total"]
            time.sleep(rng.uniform(0, 0.05))
            server.kill()
            if kill == KILLS // 3:
                orthanc.kill()
            if kill == KILLS * 2 // 3:
                orthanc.start()
            print(
                f"kill {kill + 1}: {len(acknowledged)} of {STUDIES} acknowledged, {waiting} results waiting"
            )
            server = serve(port=port, **orthanc.variables)
        for sender in senders:
            sender.result()
    wait_for(lambda: not undelivered(server.http), seconds=300)

    uids = [parse(content).StudyInstanceUID for content in contents]
    assert sorted(study["study_uid"] for study in listed(server.http, limit=1000)) == sorted(uids)
    results = Counter((one.StudyInstanceUID, one.Modality) for one in map(parse, orthanc.files()))
    assert results == {(uid, modality): 1 for uid in uids for modality in ("SR", "OT")}


def test_two_replicas_on_postgresql_deliver_each_result_once(make_client, postgres_url, receiver):
    replicas = [make_client(DATABASE_URL=postgres_url, PACS_URL=receiver.url) for _ in range(2)]
    contents = [film(films.chest(256)) for _ in range(6)]

    with ThreadPoolExecutor(2) as pool:
        assert [
            response.status_code for response in pool.map(lambda http: stow(http, *contents), replicas)
        ] == [200, 200]
    wait_for(lambda: not undelivered(replicas[0]))

    delivered = [parse(file_in(request)).SOPInstanceUID for request in receiver.requests]
    assert len(delivered) == len(set(delivered)) == 12
    assert listed(replicas[0]) == listed(replicas[1])
    assert len(listed(replicas[0])) == 6
