"""`cxr-triage check`, against real and broken connections."""

from cxr_triage.inference.bundle import SHIPPED
from tests.machine import free_port

SECRET = "a webhook secret, long enough"


def lines_of(result):
    """Return each part's verdict and message, by the first word of its name."""
    rows = (line.split(maxsplit=1) for line in result.stdout.splitlines())
    return {text.split()[0].rstrip(":").lower(): (verdict, text) for verdict, text in rows}


def test_a_working_setup_passes_and_nothing_is_created(run, orthanc, receiver, certificate, tmp_path):
    result = run(
        "check",
        TLS_CERT=certificate,
        DICOM_PORT=free_port(),
        DICOM_SENDERS="PACS@127.0.0.1",
        PACS_URL=f"http://127.0.0.1:{orthanc.port}/dicom-web",
        PACS_USERNAME="triage",
        PACS_PASSWORD="p@ss/word",
        WEBHOOK_URL=receiver.url,
        WEBHOOK_SECRET=SECRET,
        SHADOW="true",
        CANDIDATE_DIR=SHIPPED / "ssl-transfer",
        API_KEYS="pacs:sender:first-secret, reader:second-secret",
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    lines = lines_of(result)
    assert list(lines) == ["model", "database", "keys", "https", "c-store", "pacs", "webhook", "shadow"]
    assert "The candidate ssl-transfer" in lines["model"][1]
    assert lines["keys"][1] == "Keys: pacs is sender, reader is operator+reader+sender."
    assert not (tmp_path / "data").exists()


def test_every_fault_is_named_in_one_run_without_a_secret(run, orthanc):
    result = run(
        "check",
        "--host=0.0.0.0",
        DATABASE_URL=f"postgresql://triage:hunter2@127.0.0.1:{free_port()}/none",
        TLS_CERT=__file__,
        PACS_URL=f"http://127.0.0.1:{orthanc.port}/dicom-web",
        PACS_USERNAME="triage",
        PACS_PASSWORD="hunter2",
        HL7_URL=f"mllp://127.0.0.1:{free_port()}",
    )
    lines = lines_of(result)
    assert result.returncode == 1
    assert [part for part, (verdict, _) in lines.items() if verdict == "ok"] == ["model"]
    assert "Connection refused" in lines["database"][1]
    assert "CXR_TRIAGE_TLS_CERT" in lines["https"][1]
    assert "401" in lines["pacs"][1]
    assert "CXR_TRIAGE_API_KEYS" in lines["keys"][1]
    assert len(lines) == 6
    assert "hunter2" not in result.stdout + result.stderr
