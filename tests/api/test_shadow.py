"""Shadow mode assesses and records, sends nothing, and leaves nothing to be sent later."""

from datetime import UTC, datetime

from cxr_triage.worklist.events import PatientUpdated
from cxr_triage.worklist.header import PatientId
from tests.sending import film, listed, stow, undelivered
from tests.server import wait_for


def test_films_from_shadow_mode_are_listed_but_never_sent_even_after_it_is_switched_off(
    make_client, receiver
):
    webhook = {"WEBHOOK_URL": receiver.url, "WEBHOOK_SECRET": "a webhook secret, long enough"}
    shadow = make_client(SHADOW="true", PACS_URL=receiver.url, **webhook)
    old = film(PatientID="in-shadow")
    stow(shadow, old).raise_for_status()
    assert shadow.get("/readyz").json()["shadow"] is True
    assert [study["priority"] != "not_assessed" for study in listed(shadow)] == [True]
    assert undelivered(shadow) == []

    live = make_client(**webhook)
    assert live.get("/readyz").json()["shadow"] is False
    renamed = PatientUpdated((PatientId(id="in-shadow"),), datetime.now(UTC), name="Roe^Richard")
    assert live.app.state.services.repository.apply(renamed)
    stow(live, old, film(PatientID="live")).raise_for_status()
    wait_for(lambda: receiver.requests and not undelivered(live))
    (request,) = receiver.requests
    assert b"in-shadow" not in request.body
    assert len(listed(live)) == 2
