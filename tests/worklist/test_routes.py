"""The routes under /v1/worklist, and those that only the page uses."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests import films
from tests.sending import film, listed, stow
from tests.server import wait_for
from tests.worklist.ward import Ward, outcome

NOBODY = "0" * 32
KEYS = "ann:first-key,bob:second-key"
ANN = ("", "first-key")
BOB = ("", "second-key")


@pytest.fixture
def ward(tmp_path):
    return Ward(data_dir=tmp_path / "data")


def picture(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def names(client, **filters):
    return [study["patient_name"] for study in listed(client, **filters)]


def test_an_opened_study_has_its_films_their_maps_and_the_prediction(client):
    frontal = film(StudyInstanceUID="1.2", StudyTime="140559", SeriesDescription="Erect")
    stow(client, film(films.leg(), StudyInstanceUID="1.2", ViewPosition="LL"), frontal)
    study = client.get(f"/v1/worklist/{listed(client)[0]['id']}").json()
    first, second = sorted(study["films"], key=lambda each: each["status"] != "assessed")

    predicted = client.post("/v1/predict", content=frontal).json()
    assert np.allclose(first["prediction"].pop("heatmap"), predicted["heatmap"], atol=1e-3)
    for finding in predicted["findings"]:  # That route leaves out what is null.
        finding.setdefault("side")
        finding.setdefault("map")
    assert first["prediction"] == {name: predicted[name] for name in first["prediction"]}
    assert (first["view"], first["description"], first["taken_at"]) == ("PA", "Erect", "14:05")
    assert picture(first["picture"]).size == films.chest().shape[::-1]
    assert [layer["label"] for layer in first["layers"]] == list(predicted["probabilities"])
    assert (second["view"], second["prediction"], second["layers"]) == ("LL", None, [])
    assert study["history"][0]["kind"] == "film"


def test_heat_is_as_strong_as_the_model_is_sure(client, ward):
    def strength(url):
        return np.asarray(picture(url))[..., 3].max()

    def opened(name, peak):
        sure = outcome("urgent").assessment.findings[0]
        finding = sure.replace(probability=peak, map=[[0, peak], [0, 0]])
        study = ward.admit(name, outcome("urgent", findings=[finding]))
        return client.get(f"/v1/worklist/{study.id}").json()["films"][0]

    unsure = opened("a", 0.2)
    assert (
        strength(unsure["finding_pictures"]["opacity"])
        < strength(opened("b", 0.9)["finding_pictures"]["opacity"]) / 2
    )
    layers = {layer["label"]: strength(layer["picture"]) for layer in unsure["layers"]}
    assert layers["viral_pneumonia"] < layers["lung_opacity"] * 0.7


def test_the_audit_trail_says_which_key_listed_opened_and_marked_which_study(make_client, ward):
    study = ward.admit("Doe^Jane", "stat")
    client = make_client(API_KEYS=KEYS)
    client.get("/v1/worklist", auth=ANN)
    client.get(f"/v1/worklist/{study.id}", auth=BOB)
    read = client.put(f"/v1/worklist/{study.id}/reading", auth=ANN, json={"agrees": False}).json()

    assert (read["read_by"], read["agrees"]) == ("ann", False)
    entries = client.app.state.services.audit.entries(limit=9, study=study.id)
    assert [(entry.action, entry.actor) for entry in reversed(entries)] == [
        ("list", "ann"),
        ("open", "bob"),
        ("mark_read", "ann"),
    ]


def test_every_route_with_patient_data_needs_a_readers_key(make_client, ward):
    path = f"/v1/worklist/{ward.admit('Doe^Jane', 'stat').id}"
    client = make_client(API_KEYS="pacs:sender:first-key")
    routes = ["GET /v1/worklist", f"GET {path}", f"PUT {path}/reading", f"DELETE {path}/reading"]
    routes += ["GET /page/setup", "PUT /page/presence", "POST /page/next", "POST /page/try"]
    for route in routes:
        assert client.request(*route.split()).status_code == 401, route
        assert client.request(*route.split(), auth=ANN).status_code == 403, route


def test_marking_read_and_unread(client, ward):
    seen = ward.admit("a", "routine")
    ward.admit("a", "stat")
    path = f"/v1/worklist/{seen.id}/reading"

    assert client.put(path, json={"revision": seen.revision}).json()["code"] == "study_changed"
    assert client.put(path).json()["read_by"] == "local"
    assert (names(client), names(client, status="read")) == ([], ["a"])
    assert client.delete(path).json() == listed(client)[0]
    assert client.delete(path).json() == listed(client)[0]
    for method in ("PUT", "DELETE"):
        assert client.request(method, f"/v1/worklist/{NOBODY}/reading").json()["code"] == "unknown_study"


def test_neither_a_late_mark_nor_a_late_undo_erases_an_opinion(client, ward):
    seen = ward.admit("a", "stat")
    path = f"/v1/worklist/{seen.id}/reading"
    first = client.put(path, json={"agrees": False, "revision": seen.revision}).json()

    assert client.put(path, json={"agrees": True, "revision": seen.revision}).status_code == 409
    assert listed(client, status="read")[0]["agrees"] is False
    second = client.put(path, json={"agrees": True, "revision": first["revision"]}).json()
    assert client.delete(path, params={"revision": first["revision"]}).status_code == 409
    assert client.delete(path, params={"revision": second["revision"]}).json()["read_at"] is None


def test_a_reader_may_name_findings_but_write_no_free_text(client, ward):
    path = f"/v1/worklist/{ward.admit('a', 'stat').id}/reading"
    seen = {"opacity": False, "other": True}

    assert "opacity" in client.put(path, json={"findings": {"Jane Doe": True}}).json()["detail"]
    assert client.put(path, json={"agrees": False, "findings": seen}).json()["reader_findings"] == seen


def test_filters_are_applied_and_a_wrong_one_is_refused(client, ward):
    for kind in ("routine", "lateral", "stat"):
        ward.admit(kind, kind)

    assert names(client, priority=["routine", "not_assessed"]) == ["lateral", "routine"]
    assert (names(client, prior=True), names(client, study_uid="stat")) == ([], ["stat"])
    for query in ("priorty=stat", "priority=high", "limit=0", "search=%00"):
        assert client.get(f"/v1/worklist?{query}").status_code == 400


def test_a_withdrawn_study_is_not_listed_but_opens_with_its_history(client, ward):
    study = ward.admit("a", "stat", sop_instance_uid="1.2")
    ward.reject("a", "1.2")
    opened = client.get(f"/v1/worklist/{study.id}").json()

    assert names(client, status="all") == names(client, prior=True) == []
    assert (opened["withdrawn"], opened["films"], opened["history"][-1]["kind"]) == (True, [], "rejection")


def test_the_running_service_expires_studies_and_caps_the_wait(make_client, ward):
    ward.wait(days=-3)
    ward.admit("expired", "routine")
    ward.wait(days=3, hours=-2)
    ward.admit("overdue", "routine")
    client = make_client(RETENTION_DAYS=2, MAX_WAIT_HOURS=1)

    def overdue():
        return [(study["patient_name"], study["overdue"]) for study in listed(client)]

    assert wait_for(lambda: overdue() == [("overdue", True)])
