"""The audit trail, as an operator reads it."""

from datetime import UTC, datetime, timedelta, timezone

import pytest

from cxr_triage.worklist import audit
from tests import films
from tests.sending import film, key_object, listed, stow

KEYS = "pacs:sender:p, ward:reader:w, it:operator:i"


@pytest.fixture(params=["sqlite", "postgresql"])
def service(request, make_client):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else ""
    return make_client(API_KEYS=KEYS, DATABASE_URL=url)


def using(client, key):
    client.headers["Authorization"] = f"Bearer {key}"
    return client


def trail(client, **query):
    return using(client, "i").get("/v1/audit", params=query).raise_for_status().json()


def test_a_studys_trail_tells_who_did_what_and_holds_no_patient_data(service):
    source = films.dataset(PatientName="Roe^Richard", AccessionNumber="ACC-77")
    stow(using(service, "p"), films.write(source))
    source.AccessionNumber = "ACC-78"
    stow(service, films.write(source))
    (study,) = listed(using(service, "w"))
    service.get(f"/v1/worklist/{study['id']}").raise_for_status()
    service.put(f"/v1/worklist/{study['id']}/reading").raise_for_status()
    service.delete(f"/v1/worklist/{study['id']}/reading").raise_for_status()

    entries = trail(service, study=study["id"])["entries"]
    assert [(entry["actor"], entry["action"]) for entry in reversed(entries)] == [
        ("pacs", "receive"),
        ("pacs", "correct"),
        ("ward", "list"),
        ("ward", "open"),
        ("ward", "mark_read"),
        ("ward", "mark_unread"),
    ]
    assert entries[1]["detail"] == f"{study['priority']}, read"
    everything = str(trail(service))
    assert "read_audit" in everything
    assert not any(text in everything for text in ("Roe", "ACC-7", source.StudyInstanceUID))


def test_each_film_move_and_rejection_is_recorded_under_its_sender(make_client):
    client = make_client(API_KEYS=KEYS)
    source = films.dataset()
    client.app.state.services.receive(films.write(source), sender="CR1")
    source.PatientID = "P-2"
    stow(using(client, "p"), films.write(source)).raise_for_status()
    client.app.state.services.receive(key_object(films.write(source)), sender="QA")

    assert [(entry["actor"], entry["action"]) for entry in reversed(trail(client)["entries"])] == [
        (":dicom:CR1", "receive"),
        ("pacs", "move"),
        ("pacs", "correct"),
        (":dicom:QA", "reject"),
    ]


def test_polling_records_each_study_once_in_a_period(client, monkeypatch):
    def listings():
        return [entry["studies"] for entry in reversed(trail(client, action="list")["entries"])]

    stow(client, film())
    (first,) = (study["id"] for study in listed(client))
    listed(client)
    stow(client, film(PatientID="another"))
    (second,) = {study["id"] for study in listed(client)} - {first}
    assert listings() == [[first], [second]]
    monkeypatch.setattr(audit, "REPEAT_SECONDS", 0)
    listed(client)
    assert sorted(listings()[-1]) == sorted([first, second])


def test_the_trail_is_filtered_and_paged(service):
    for _ in range(5):
        trail(service)
    first = trail(service, actor="it", limit=3)
    rest = trail(service, actor="it", limit=3, before=first["next"])
    assert [entry["id"] for entry in first["entries"] + rest["entries"]] == [5, 4, 3, 2, 1]
    assert rest["next"] is None
    assert trail(service, actor="ward")["entries"] == []

    minute_ago = (datetime.now(UTC) - timedelta(minutes=1)).astimezone(timezone(timedelta(hours=9)))
    assert trail(service, since=minute_ago.isoformat())["entries"]
    assert not trail(service, until=minute_ago.isoformat())["entries"]


def test_an_expiry_is_recorded_and_the_trail_outlives_the_study(make_client):
    client = make_client(RETENTION_DAYS=1e-9)
    stow(client, film())
    (study,) = listed(client)
    client.put(f"/v1/worklist/{study['id']}/reading").raise_for_status()
    client.app.state.services.repository.expire()
    assert client.get(f"/v1/worklist/{study['id']}").status_code == 404
    actions = [entry["action"] for entry in trail(client, study=study["id"])["entries"]]
    assert (actions[0], actions[-1]) == ("expire", "receive")
