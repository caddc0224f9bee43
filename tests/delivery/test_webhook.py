"""The webhook's events and signatures."""

import base64
import json
import re
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from cxr_triage.delivery.destination import OutageError
from tests.delivery.messages import EFFUSION, PNEUMOTHORAX, SECRET, deliver, destination, result, withdrawal

RESULT = result("webhook")
KEY = base64.b64encode(bytes(range(200, 232))).decode()


def posted(receiver, message, secret=SECRET):
    deliver(destination(webhook_url=f"{receiver.url}/hook?key=1", webhook_secret=secret), message)
    return receiver.requests[-1]


@pytest.mark.parametrize(
    ("secret", "for_the_library"),
    [
        (f"whsec_{KEY}", f"whsec_{KEY}"),
        (f"whsec_{KEY.rstrip('=')}", f"whsec_{KEY.rstrip('=')}"),
        (SECRET, base64.b64encode(SECRET.encode()).decode()),
    ],
    ids=["whsec", "unpadded", "plain"],
)
def test_the_standard_webhooks_library_verifies_an_event(receiver, secret, for_the_library):
    request = posted(receiver, RESULT, secret)

    assert request.path == "/hook?key=1"
    assert Webhook(for_the_library).verify(request.body, dict(request.headers))["type"] == "study.triaged"


def test_the_documented_function_verifies_an_event(receiver):
    page = (Path(__file__).parents[2] / "docs/destinations.md").read_text()
    (code,) = [
        block for block in re.findall("```python\n(.*?)```", page, re.DOTALL) if "is_authentic" in block
    ]
    exec(code, names := {})
    request = posted(receiver, RESULT)

    assert names["is_authentic"](SECRET, request.headers, request.body)
    assert not names["is_authentic"](SECRET, request.headers, request.body + b" ")


def test_an_event_has_the_findings_and_the_model_but_not_the_patient_s_name(receiver):
    request = posted(receiver, RESULT)
    data = json.loads(request.body)["data"]

    assert (data["patient_id"], data["accession_number"], data["priority"]) == ("P-1", "A-1", "stat")
    assert (data["action"], data["label"], data["urgency"], data["sides"]) == ("new", "covid", 0.8, "patient")
    assert data["findings"] == [
        EFFUSION | {"side": None},
        {k: v for k, v in PNEUMOTHORAX.items() if k != "map"},
    ]
    assert data["model"] == {"name": "made-up", "version": "7"}
    assert (data["warnings"][0]["code"], data["limits"]) == ("child", "fractures are not looked for")
    assert b"Jane" not in request.body


def test_a_withdrawal_is_another_event_with_the_same_fields_and_no_finding(receiver):
    first, second = (posted(receiver, message) for message in (RESULT, withdrawal(RESULT)))
    event = json.loads(second.body)

    assert second.headers["webhook-id"] != first.headers["webhook-id"]
    assert (event["type"], event["data"].keys()) == ("study.withdrawn", json.loads(first.body)["data"].keys())
    assert [event["data"][name] for name in ("priority", "cause", "findings")] == [
        "not_assessed",
        "withdrawn",
        [],
    ]


def test_check_posts_no_event(receiver):
    webhook = destination(webhook_url=receiver.url, webhook_secret=SECRET)
    receiver.answer = lambda _: (405, b"")
    assert "405 to HEAD" in webhook.check()

    receiver.answer = lambda _: (502, b"")
    with pytest.raises(OutageError, match="502"):
        webhook.check()
    assert {(request.method, request.body) for request in receiver.requests} == {("HEAD", b"")}
