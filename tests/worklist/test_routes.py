import base64
import io
import logging

import pytest
from PIL import Image

from tests import films
from tests.sending import film, listed, stow
from tests.server import wait_for
from tests.worklist.ward import Ward

NOBODY = "0" * 32


@pytest.fixture
def ward(tmp_path):
    return Ward(data_dir=tmp_path / "data")


def picture(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_an_opened_study_has_its_film_a_heatmap_for_each_class_and_the_prediction(client):
    stow(client, film(StudyInstanceUID="1.2", ViewPosition="LL"), frontal := film(StudyInstanceUID="1.2"))
    first, second = client.get(f"/v1/worklist/{listed(client)[0]['id']}").json()["films"]

    assert first["prediction"].items() <= client.post("/v1/predict", content=frontal).json().items()
    assert picture(first["picture"]).size == films.chest().shape[::-1]
    assert [layer["label"] for layer in first["layers"]] == list(first["prediction"]["probabilities"])
    assert picture(first["layers"][0]["picture"]).mode == "RGBA"
    assert (second["cause"], second["prediction"], second["picture"]) == ("lateral_view", None, None)


def test_the_log_says_which_key_opened_and_marked_which_study(make_client, ward, caplog):
    study, client = ward.admit("Doe^Jane", "stat"), make_client(API_KEYS="ann:first-key,bob:second-key")
    caplog.set_level(logging.ERROR, "cxr_triage")
    caplog.handler.setLevel(logging.INFO)
    client.get(f"/v1/worklist/{study.id}", auth=("", "second-key"))
    read = client.put(
        f"/v1/worklist/{study.id}/reading", auth=("", "first-key"), json={"agrees": False}
    ).json()

    assert (read["read_by"], read["agrees"]) == ("ann", False)
    assert [(r.message, r.key, r.study) for r in caplog.records if r.name == "cxr_triage.audit"] == [
        ("Study opened", "bob", study.id),
        ("Study marked read", "ann", study.id),
    ]


def test_every_route_with_patient_data_needs_a_key(make_client, ward):
    study, client = ward.admit("Doe^Jane", "stat"), make_client(API_KEYS="first-key")
    for route in (
        *(
            "GET /v1/worklist",
            f"GET /v1/worklist/{study.id}",
            "GET /v1/deliveries",
            "DELETE /v1/deliveries/1",
        ),
        *(f"PUT /v1/worklist/{study.id}/reading", f"DELETE /v1/worklist/{study.id}/reading"),
        *("POST /dicomweb/studies", "POST /dicomweb/studies/1.2", "POST /page/try"),
    ):
        assert client.request(*route.split()).status_code == 401, route


def test_marking_read_and_unread(client, ward):
    seen = ward.admit("a", "routine")
    ward.admit("a", "stat")
    path = f"/v1/worklist/{seen.id}/reading"

    assert client.put(path, json={"revision": seen.revision}).json()["code"] == "study_changed"
    assert client.put(path).json()["read_by"] == "local"
    assert (listed(client), len(listed(client, status="read"))) == ([], 1)
    assert client.delete(path).json() == listed(client)[0]
    assert {client.request(m, f"/v1/worklist/{NOBODY}/reading").status_code for m in ("PUT", "DELETE")} == {
        404
    }


def test_filters_are_applied_and_a_misspelt_one_is_refused(client, ward):
    for kind in ("routine", "lateral", "stat"):
        ward.admit(kind, kind)

    assert [s["patient_name"] for s in listed(client, priority=["routine", "not_assessed"])] == [
        "lateral",
        "routine",
    ]
    for query in ("priorty=stat", "priority=high", "limit=0", "search=%00"):
        assert client.get(f"/v1/worklist?{query}").json()["code"] == "invalid_request"


def test_the_running_service_expires_studies_and_caps_the_wait(make_client, ward):
    ward.age(ward.admit("expired", "stat"), days=3)
    ward.age(ward.admit("overdue", "routine"), hours=2)
    ward.admit("urgent", "urgent")
    client = make_client(RETENTION_DAYS=2, MAX_WAIT_HOURS=1)

    assert wait_for(lambda: [study["patient_name"] for study in listed(client)] == ["overdue", "urgent"])
