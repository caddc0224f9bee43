"""What holds for every destination: the limits on an attempt, logins, TLS and settings."""

import base64
import itertools
import json
import struct
import time
from urllib.parse import parse_qs

import pytest

from cxr_triage.delivery.destination import OutageError
from cxr_triage.delivery.registry import open_destinations
from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.errors import SetupError
from cxr_triage.settings import MIB
from tests.delivery.messages import SECRET, deliver, destination, result, server_tls
from tests.machine import free_port
from tests.parts import RawServer, Receiver

HUGE = 800 * MIB
HTTP_HEAD = f"HTTP/1.1 200 OK\r\nContent-Length: {HUGE}\r\n\r\n".encode()
PROTOCOLS = {
    "STOW-RS": ("report", "pacs_url", "http://127.0.0.1:{}", HTTP_HEAD),
    "STOW-RS, with no length": ("report", "pacs_url", "http://127.0.0.1:{}", b"HTTP/1.1 200 OK\r\n\r\n"),
    "C-STORE": ("report", "pacs_url", "dicom://PACS@127.0.0.1:{}", struct.pack(">BBL", 2, 0, HUGE)),
    "HL7": ("hl7", "hl7_url", "mllp://127.0.0.1:{}", b"\x0b"),
    "FHIR": ("fhir", "fhir_url", "http://127.0.0.1:{}", HTTP_HEAD),
}
DRIPS = PROTOCOLS | {
    "C-STORE": (*PROTOCOLS["C-STORE"][:3], struct.pack(">BBL", 2, 0, 5000)),
    "the webhook, in its headers": (
        "webhook",
        "webhook_url",
        "http://127.0.0.1:{}",
        b"HTTP/1.1 200 OK\r\nA: ",
    ),
}
OAUTH = {"oauth_client_id": "triage", "oauth_client_secret": "p@ss word", "oauth_scope": "write read"}


@pytest.mark.parametrize(("kind", "setting", "url", "head"), DRIPS.values(), ids=DRIPS)
def test_an_answer_that_drips_is_cut_off(kind, setting, url, head):
    def drip(connection):
        connection.recv(MIB)
        connection.sendall(head)
        for _ in range(600):
            time.sleep(0.05)
            connection.sendall(b" ")

    with RawServer(drip) as peer:
        slow = destination(**{setting: url.format(peer.port)}, webhook_secret=SECRET, delivery_timeout=0.5)
        content = slow.render(message := result(kind), None)
        started = time.monotonic()
        with pytest.raises(OutageError, match=r"gave no whole answer within 0\.5 s"):
            slow.send(message, content)
        assert time.monotonic() - started < 10


@pytest.mark.parametrize(("kind", "setting", "url", "head"), PROTOCOLS.values(), ids=PROTOCOLS)
def test_a_huge_answer_is_not_read(kind, setting, url, head):
    sent = []

    def flood(connection):
        connection.recv(MIB)
        connection.sendall(head)
        for _ in range(HUGE // MIB):
            connection.sendall(b"x" * MIB)
            sent.append(MIB)

    with RawServer(flood) as peer, pytest.raises(OutageError, match="answered with over 1 MiB"):
        deliver(destination(**{setting: url.format(peer.port)}), result(kind))
    assert sum(sent) < 64 * MIB


@pytest.mark.parametrize(("kind", "setting", "url", "head"), DRIPS.values(), ids=DRIPS)
def test_check_says_when_nothing_listens(kind, setting, url, head):
    with pytest.raises(OutageError, match=r"cannot be reached: .*refused"):
        destination(**{setting: url.format(free_port())}, webhook_secret=SECRET).check()


def test_results_do_not_go_through_the_machine_s_proxy(receiver, monkeypatch):
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        deliver(destination(fhir_url=receiver.url), result("fhir"))

    assert (len(proxy.requests), len(receiver.requests)) == (0, 1)


def test_a_private_ca_is_trusted_only_where_it_is_named(certificate):
    with Receiver(tls=server_tls(certificate, asks_for_ours=True)) as receiver:
        settings = DeliverySettings(
            **{"fhir_url": receiver.url, "fhir_ca_file": certificate, "fhir_client_cert": certificate},
            **{"webhook_url": receiver.url, "webhook_secret": SECRET},
        )
        fhir, webhook = open_destinations(settings)
        deliver(fhir, result("fhir"))
        with pytest.raises(OutageError, match="CERTIFICATE_VERIFY_FAILED"):
            deliver(webhook, result("webhook"))

    assert len(receiver.requests) == 1


def test_a_login_in_the_url_is_used_and_never_shown(receiver):
    server = destination(fhir_url=receiver.url.replace("//", "//triage:hunter2@") + "/secret?key=secret")
    deliver(server, result("fhir"))

    assert (
        receiver.requests[0].headers["authorization"]
        == f"Basic {base64.b64encode(b'triage:hunter2').decode()}"
    )
    assert server.address == receiver.url


@pytest.fixture
def issuer():
    """Run a token endpoint that numbers its tokens. `lifetime` is their `expires_in`."""
    numbers = itertools.count(1)

    def issue(request):
        token = {
            "access_token": f"token-{next(numbers)}",
            "token_type": "Bearer",
            "expires_in": server.lifetime,
        }
        return 200, json.dumps(token).encode()

    with Receiver() as server:
        server.lifetime = 3600
        server.answer = issue
        yield server


def with_oauth(prefix, receiver, issuer):
    settings = OAUTH | {"url": receiver.url, "oauth_token_url": f"{issuer.url}/token"}
    return destination(**{f"{prefix}_{name}": value for name, value in settings.items()})


def tokens_seen(receiver):
    return [request.headers["authorization"].removeprefix("Bearer token-") for request in receiver.requests]


@pytest.mark.parametrize(("prefix", "kind"), [("pacs", "report"), ("fhir", "fhir")])
@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, ["1", "1"]), ("3599", ["1", "1"]), (30, ["1", "2"])])
def test_a_token_is_kept_until_it_nearly_expires(receiver, issuer, prefix, kind, lifetime, tokens):
    issuer.lifetime = lifetime
    server = with_oauth(prefix, receiver, issuer)
    server.send(message := result(kind), deliver(server, message))
    asked = issuer.requests[0]

    assert tokens_seen(receiver) == tokens
    assert parse_qs(asked.body.decode()) == {"grant_type": ["client_credentials"], "scope": ["write read"]}
    assert base64.b64decode(asked.headers["authorization"].removeprefix("Basic ")) == b"triage:p%40ss%20word"


def test_a_revoked_token_is_renewed_once_within_the_attempt(receiver, issuer):
    server = with_oauth("fhir", receiver, issuer)
    receiver.answer = lambda request: (200 if request.headers["authorization"].endswith("2") else 401, b"")
    deliver(server, result("fhir"))

    receiver.answer = lambda _: (401, b"")
    with pytest.raises(OutageError, match="401"):
        deliver(server, result("fhir"))
    assert tokens_seen(receiver) == ["1", "2", "2", "3"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, b'{"error": "invalid_client", "error_description": "p@ss word"}'), "401 with invalid_client"),
        ((200, b"<html>Log in</html>"), "200 with no access token"),
        ((200, b"{}"), "200 with no access token"),
        ((503, b""), "503 with no access token"),
    ],
)
def test_without_a_token_nothing_is_sent(receiver, issuer, answer, cause):
    issuer.answer = lambda _: answer

    with pytest.raises(OutageError, match=rf"^The token endpoint of the PACS answered {cause}\.$"):
        with_oauth("pacs", receiver, issuer).check()
    assert receiver.requests == []


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"PACS_URL": "127.0.0.1:1/dicom-web"}, "CXR_TRIAGE_PACS_URL"),
        ({"PACS_URL": "dicom://127.0.0.1:1"}, "dicom://AET@host:port"),
        ({"PACS_URL": "dicom://PACS@127.0.0.1"}, "dicom://AET@host:port"),
        ({"PACS_URL": "dicom://A_TITLE_THAT_IS_TOO_LONG@127.0.0.1:1"}, "1 to 16 characters"),
        ({"PACS_URL": "dicom://PACS@127.0.0.1:1", "PACS_TOKEN": "hunter2"}, "PACS_TOKEN is for DICOMweb"),
        ({"PACS_URL": "dicom://PACS@127.0.0.1:1", "PACS_CA_FILE": __file__}, "dicoms://"),
        ({"PACS_URL": "https://127.0.0.1:1", "PACS_CA_FILE": __file__}, "no certificate"),
        ({"PACS_PASSWORD": "hunter2"}, "PACS_USERNAME"),
        ({"PACS_TOKEN": "hunter2", "PACS_USERNAME": "triage"}, "not both"),
        ({"HL7_URL": "mllp://127.0.0.1"}, "mllp://host:port"),
        ({"HL7_URL": "http://127.0.0.1:1"}, "CXR_TRIAGE_HL7_URL"),
        ({"HL7_URL": "mllps://127.0.0.1:1", "HL7_CLIENT_CERT": __file__}, "unencrypted key"),
        ({"FHIR_OAUTH_CLIENT_SECRET": "hunter2"}, "needs CXR_TRIAGE_FHIR_OAUTH_TOKEN_URL"),
        ({"WEBHOOK_URL": "http://127.0.0.1:1"}, "WEBHOOK_SECRET"),
        ({"WEBHOOK_URL": "http://127.0.0.1:1", "WEBHOOK_SECRET": "whsec_hunter2hunter2hun"}, "base64"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"CXR_TRIAGE_{name}", value)

    with pytest.raises(SetupError, match=cause) as raised:
        open_destinations(DeliverySettings.load())
    assert "hunter2" not in str(raised.value)
