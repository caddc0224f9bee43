"""Nothing lost, nothing doubled. CXR_TRIAGE_TEST_STUDIES=200 gives the run in docs/integration.md."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests import films
from tests.machine import free_port
from tests.sending import file_in, film, key_object, listed, parse, stow, undelivered
from tests.server import wait_for

STUDIES = int(os.environ.get("CXR_TRIAGE_TEST_STUDIES", 6))
KILLS = max(2, STUDIES // 20)


def story(number):
    """Return what a PACS sends for one study, in order, and the film that should stand in the end, if any."""
    first = film(films.chest(256), PatientID=f"P-{number}", AccessionNumber=f"A-{number}")
    final = parse(first)
    match number % 6:
        case 0:
            return [first, first], final
        case 1:
            final.PatientName = "Roe^Richard"
        case 2:
            final.AccessionNumber = f"B-{number}"
        case 3:
            final.PatientID = f"Q-{number}"
        case 4:
            final.PixelData = final.PixelData[:1000]  # The film is now cut short, and cannot be assessed.
        case 5:
            return [first, key_object(first, as_evidence=False)], None
    return [first, films.write(final)], final


def send_each_once(url, contents, acknowledged):
    """Send as a PACS does: again and again until it is acknowledged, and then never more."""
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:

        def taken(content):
            try:
                return stow(http, content).status_code == 200
            except httpx.TransportError:
                return False

        for content in contents:
            wait_for(lambda content=content: taken(content), seconds=120)
            acknowledged.append(content)


def in_sending_order(stories, rng):
    """Mix the studies' instances, so that a correction finds its first result waiting, in flight or sent."""
    timed = [
        (number + step * rng.uniform(0.1, 8), content)
        for number, (contents, _) in enumerate(stories)
        for step, content in enumerate(contents)
    ]
    return [content for _, content in sorted(timed)]


def identity(dataset):
    return dataset.StudyInstanceUID, dataset.PatientID, str(dataset.PatientName), dataset.AccessionNumber


def kind_of(result):
    return "withdrawal" if result.SeriesDescription.endswith("WITHDRAWN") else result.Modality


def is_assessable(dataset):
    return len(dataset.PixelData) == 2 * dataset.Rows * dataset.Columns


def test_no_study_or_correction_is_lost_or_doubled_across_kills_and_a_pacs_outage(serve, orthanc):
    rng = random.Random(0)
    port = free_port()
    acknowledged = []
    stories = [story(number) for number in range(STUDIES)]
    server = serve(port=port, **orthanc.variables)

    with ThreadPoolExecutor(2) as pool:
        shares = [in_sending_order(stories[first::2], rng) for first in range(2)]
        senders = [pool.submit(send_each_once, server.url, share, acknowledged) for share in shares]
        for kill, count in enumerate(sorted(rng.sample(range(1, 2 * STUDIES - 3), KILLS))):
            wait_for(lambda count=count: len(acknowledged) >= count, seconds=120)
            waiting = server.http.get("/v1/deliveries").json()["total"]
            time.sleep(rng.uniform(0, 0.05))
            server.kill()
            if kill == KILLS // 3:
                orthanc.kill()
            if kill == KILLS * 2 // 3:
                orthanc.start()
            print(f"kill {kill + 1}: {len(acknowledged)} instances acknowledged, {waiting} results waiting")
            server = serve(port=port, **orthanc.variables)
        for sender in senders:
            sender.result()
    wait_for(lambda: not undelivered(server.http), seconds=300)

    finals = [final for _, final in stories if final]
    fields = ("study_uid", "patient_id", "patient_name", "accession_number")
    entries = [(*map(study.get, fields), study["cause"] is None) for study in listed(server.http, limit=1000)]
    assert sorted(entries) == sorted((*identity(final), is_assessable(final)) for final in finals)

    objects = [parse(content) for content in orthanc.files()]
    notes = [one for one in objects if one.Modality == "KO"]
    rejected = {
        reference.ReferencedSOPInstanceUID
        for note in notes
        for item in note.ContentSequence
        for reference in item.get("ReferencedSOPSequence", [])
    }
    standing = [one for one in objects if one.Modality != "KO" and one.SOPInstanceUID not in rejected]
    print(f"{len(entries)} studies listed, {len(standing)} objects standing, {len(notes)} rejection notes")
    expected = [(*identity(final), "SR") for final in finals]
    expected += [(*identity(final), "OT") for final in finals if is_assessable(final)]
    for (first, _), final in stories:
        if final is None or final.PatientID != parse(first).PatientID:
            expected.append((*identity(parse(first)), "withdrawal"))
    assert Counter((*identity(one), kind_of(one)) for one in standing) == Counter(expected)


def test_two_replicas_on_postgresql_deliver_each_result_once(make_client, postgres_url, receiver):
    replicas = [make_client(DATABASE_URL=postgres_url, PACS_URL=receiver.url) for _ in range(2)]
    contents = [film(films.chest(256)) for _ in range(6)]

    with ThreadPoolExecutor(2) as pool:
        responses = list(pool.map(lambda http: stow(http, *contents), replicas))
    assert [response.status_code for response in responses] == [200, 200]
    wait_for(lambda: not undelivered(replicas[0]))

    delivered = [parse(file_in(request)).SOPInstanceUID for request in receiver.requests]
    assert len(delivered) == len(set(delivered)) == 12
    assert listed(replicas[0]) == listed(replicas[1])
    assert len(listed(replicas[0])) == 6
