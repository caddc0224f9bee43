"""The running service between a PACS and a RIS that we did not write. Each test has patients of its own."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from tests import films
from tests.hospital import c_store, is_accepted, order, report, run_dcmtk, send_hl7, update
from tests.machine import free_port
from tests.parts import Hl7Receiver, Orthanc
from tests.sending import film, listed, stow
from tests.server import Server, metric, wait_for

NAME = "Quixote^Dulcinea"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Start the service with both listeners. `.ris` keeps the results that it sends."""
    folder = tmp_path_factory.mktemp("site")
    ports = {"DICOM_PORT": free_port(), "HL7_PORT": free_port()}
    settings = {
        "DATA_DIR": folder,
        "DICOM_SENDERS": "PACS@127.0.0.1,ORTHANC@localhost",
        "EXCLUDED_STATIONS": "NICU*",
        "MAX_FILM_MIB": 2,
        "LOG_LEVEL": "debug",
    }
    with Hl7Receiver() as ris, Server(folder / "log", HL7_URL=ris.url, **ports, **settings) as server:
        server.dicom = ports["DICOM_PORT"]
        server.hl7 = ports["HL7_PORT"]
        server.ris = ris
        yield server
        assert server.stop() == 0
    assert not any(secret in server.log.read_text() for secret in ("Quixote", "MRN", "ACC", "1.2.826"))


def film_of(key, pixels=None, **tags):
    return film(
        pixels, **{"PatientID": f"MRN{key}", "AccessionNumber": f"ACC{key}", "PatientName": NAME, **tags}
    )


def study(site, key):
    [found] = [one for one in listed(site.http, status="all") if one["accession_number"] == f"ACC{key}"]
    return found


def results(site, key):
    return [message for message in site.ris.messages if message["OBR.18"] == f"ACC{key}"]


def test_a_film_gets_the_same_entry_by_c_store_as_by_stow_rs_and_is_no_news_the_second_way(site, tmp_path):
    content = film_of("1")
    (tmp_path / "film").write_bytes(content)
    assert (
        run_dcmtk(
            "dcmsend", "-aet", "PACS", "-aec", "CXRTRIAGE", "127.0.0.1", site.dicom, tmp_path / "film"
        ).returncode
        == 0
    )
    by_cstore = study(site, "1")
    assert stow(site.http, content, film_of("2")).status_code == 200

    assert study(site, "1")["revision"] == by_cstore["revision"]
    assert by_cstore["urgency"] is not None
    for field in ("priority", "urgency", "reason", "patient_name"):
        assert by_cstore[field] == study(site, "2")[field]
    assert metric(site.http, "received_total", protocol="dicom", outcome="accepted") >= 1


def test_orthanc_routes_a_whole_study_here(site, tmp_path):
    pacs = Orthanc(tmp_path / "orthanc").start()
    try:
        study_uid = films.dataset().StudyInstanceUID
        for pixels, view in ((films.chest(), "PA"), (films.leg(), "LL")):
            content = film_of("3", pixels, StudyInstanceUID=study_uid, ViewPosition=view)
            parent = pacs.http.post("/instances", content=content).json()["ParentStudy"]
        pacs.http.put(
            "/modalities/triage", json={"AET": "CXRTRIAGE", "Host": "127.0.0.1", "Port": site.dicom}
        )
        pacs.http.post("/modalities/triage/echo", json={}).raise_for_status()
        job = pacs.http.post("/modalities/triage/store", json={"Resources": [parent]}).json()
    finally:
        pacs.http.close()
        pacs.kill()
    assert (job["InstancesCount"], job["FailedInstancesCount"]) == (2, 0)
    assert study(site, "3")["urgency"] is not None


@pytest.mark.parametrize(
    ("key", "tags", "cause"),
    [
        ("4", {"StationName": "nicu 2"}, "ineligible"),
        ("5", {"pixels": np.zeros((1500, 1500), "u1")}, "file_too_large"),
    ],
)
def test_a_film_that_is_not_assessed_is_acknowledged_and_listed_as_such(site, key, tags, cause):
    assert c_store(site.dicom, film_of(key, **tags)) == 0
    assert (study(site, key)["priority"], study(site, key)["cause"]) == ("not_assessed", cause)
    wait_for(lambda: metric(site.http, "buffered_bytes") == 0)


def test_an_order_sets_the_priority_before_or_after_its_film_and_only_for_its_own_patient(site):
    assert is_accepted(site.hl7, order("MRN6", "ACC6"))
    assert is_accepted(site.hl7, order("MRN6", "ACC8"))
    assert [c_store(site.dicom, film_of(key)) for key in "678"] == [0, 0, 0]
    assert is_accepted(site.hl7, order("MRN7", "ACC7", control="XO"))

    assert [study(site, key)["requested_priority"] for key in "678"] == ["STAT", "STAT", None]
    wait_for(lambda: [result["TQ1.9"] for result in results(site, "7")][-1:] == ["S"])
    assert is_accepted(site.hl7, order("MRN7", "ACC7", control="CA"))
    assert study(site, "7")["requested_priority"] is None


def test_a_final_report_marks_its_study_read_at_its_own_time(site):
    assert c_store(site.dicom, film_of("9")) == 0
    time.sleep(1)  # HL7's times are in whole seconds.
    signed = datetime.now(UTC).replace(microsecond=0)
    assert is_accepted(site.hl7, report("MRN9", "ACC9", "P"))
    assert is_accepted(site.hl7, report("MRN-OTHER", "ACC9"))
    assert study(site, "9")["read_at"] is None

    time.sleep(1)
    assert is_accepted(
        site.hl7, report("MRN9", "ACC9", at=f"{signed + timedelta(hours=2):%Y%m%d%H%M%S}+0200")
    )
    assert datetime.fromisoformat(study(site, "9")["read_at"]) == signed
    assert study(site, "9")["read_by"] == "Richard Roe"


def test_our_own_result_marks_nothing_read_however_an_engine_rewrites_it(site):
    assert c_store(site.dicom, film_of("10")) == 0
    [result] = wait_for(lambda: results(site, "10"))
    result["OBR.F25"] = "F"
    for rewritten in ("MSH.F3", "OBR.F3", None):
        assert is_accepted(site.hl7, str(result))
        assert study(site, "10")["read_at"] is None
        if rewritten:
            result.segment(rewritten[:3])(3, "ENGINE")


def test_a08_corrects_a_patient_and_a40_merges_one(site):
    assert c_store(site.dicom, film_of("11", PatientName="Unknown^Male")) == 0
    assert is_accepted(site.hl7, update("MRN11", "Quixote^José"))
    assert study(site, "11")["patient_name"] == "Quixote^José"

    assert is_accepted(site.hl7, update("MRN12", "Quixote^Alonso", merged="MRN11"))
    assert (study(site, "11")["patient_id"], study(site, "11")["patient_name"]) == ("MRN12", "Quixote^Alonso")
    assert is_accepted(site.hl7, report("MRN12", "ACC11"))
    assert study(site, "11")["final_report"]


def test_a_message_with_one_bad_order_changes_nothing_and_says_why(site):
    assert c_store(site.dicom, film_of("13")) == 0
    nak = send_hl7(site.hl7, order("MRN13", "ACC13") + "ORC|NW\r")
    assert (nak["MSA.1"], nak["ERR.3"]) == ("AE", "101")
    assert study(site, "13")["requested_priority"] is None
    assert c_store(site.dicom, film_of("14"), calling="STRANGER") is None
    assert any(line.get("calling_ae_title") == "STRANGER" for line in site.logs())
