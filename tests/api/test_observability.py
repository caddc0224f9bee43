"""Metrics and logs."""

import json
import logging
import re
from pathlib import Path

from cxr_triage.runtime.logs import JsonFormatter
from tests import films
from tests.server import metric

NAME = "Roe^Richard"
UID = "1.2.826.0.1.3680043.9.77"


def test_metrics_count_stages_priorities_and_refusals(client):
    def counts():
        stages = [
            metric(client, "stage_seconds_count", stage=s) for s in ("queue", "decode", "infer", "present")
        ]
        refused = metric(client, "refusals_total", code="not_an_image")
        return [*stages, metric(client, "films_total"), refused]

    before = counts()
    priority = client.post("/v1/predict", content=films.png()).json()["priority"]
    client.post("/v1/predict", content=b"no film")
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 2, 1, 1, 1, 1]
    assert metric(client, "films_total", priority=priority) > 0
    assert metric(client, "requests_total", route="/v1/predict", status="415") > 0


def test_the_manual_lists_every_metric(client):
    manual = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
    documented = re.findall(r"^\| `(\w+)` \|", manual.partition("## Metrics")[2], re.MULTILINE)
    served = re.findall(r"^# TYPE cxr_triage_(\w+) ", client.get("/metrics").text, re.MULTILINE)
    assert set(documented) == {name for name in served if not name.endswith("_created")}


def test_a_failure_is_a_problem_and_its_text_stays_out_of_the_log(client, pipeline, monkeypatch, caplog):
    def fail(*_, **__):
        logging.getLogger("some_library").warning("Invalid value %s", NAME)
        raise ValueError(NAME)

    monkeypatch.setattr(pipeline, "assess", fail)
    caplog.handler.setFormatter(JsonFormatter())
    response = client.post("/v1/predict", content=films.png())
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    warning, failure = map(json.loads, caplog.text.splitlines()[-2:])
    assert warning["request_id"] == failure["request_id"] == response.headers["x-request-id"]
    assert failure["error"] == "ValueError"
    assert "test_observability.py" in failure["traceback"][-1]
    assert NAME not in caplog.text + response.text


def test_a_real_log_is_json_with_ids_and_without_patient_data(serve):
    server = serve(API_KEYS="ward:hunter2", LOG_LEVEL="debug")
    film = films.dicom(PatientName=NAME, StudyInstanceUID=UID, StudyDate="Roe's day")
    server.http.post(
        "/v1/predict?dicom=true", files={"file": ("Roe.dcm", film)}, headers={"X-Request-ID": "ris-7"}
    )
    server.http.post(f"/dicomweb/studies/{UID}", content=film, headers={"X-Request-ID": UID})
    server.http.get(f"/Roe/{UID}?name=Roe")
    seen = server.http.get("/metrics").text
    assert server.stop() == 0

    seen += server.log.read_text()
    assert not [secret for secret in ("Roe", UID, "hunter2") if secret in seen]
    assert len(server.logs()) == len(server.log.read_text().splitlines())
    first, second, third, _ = (line for line in server.logs() if "route" in line)
    assert (
        first.items() >= {"request_id": "ris-7", "route": "/v1/predict", "status": 200, "key": "ward"}.items()
    )
    assert second["route"].startswith("/dicomweb/studies/{")
    assert (third["route"], third["code"]) == ("unmatched", "not_found")


def test_start_up_logs_the_model_and_the_destinations_without_secrets(
    make_client, receiver, pipeline, caplog
):
    caplog.set_level(logging.INFO, "cxr_triage")
    caplog.handler.setFormatter(JsonFormatter())
    url = receiver.url.replace("://", "://user:hunter2@")
    make_client(WEBHOOK_URL=f"{url}/hook?token=hunter2", WEBHOOK_SECRET="hunter2" * 3)
    lines = [json.loads(line) for line in caplog.text.splitlines()]
    (default,) = (line for line in lines if line.get("default"))
    (destination,) = (line for line in lines if "destination" in line)
    assert default["version"] == pipeline.default.manifest.version
    assert destination["address"].startswith(receiver.url)
    assert "hunter2" not in caplog.text
