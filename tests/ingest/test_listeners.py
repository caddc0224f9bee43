"""The listeners alone, with a stand-in for the intake: who gets in, the limits, and each answer."""

import io
import logging
import socket
import ssl
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import hl7
import numpy as np
import pytest
from pydicom import dcmread, uid
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from cxr_triage.errors import OverloadedError, SetupError
from cxr_triage.ingest import tcp
from cxr_triage.ingest.hl7_listener import MAX_MESSAGE_BYTES
from cxr_triage.ingest.intake import Failure, StoreStatus
from cxr_triage.ingest.listeners import open_listeners
from cxr_triage.ingest.mllp import frame
from cxr_triage.ingest.settings import ListenerSettings
from cxr_triage.runtime.workers import WorkerPool
from cxr_triage.settings import MIB, ServerSettings
from tests import films
from tests.hospital import SENDERS, association, c_store, is_accepted, order, run_dcmtk, send_hl7
from tests.machine import need
from tests.server import wait_for

CR = uid.ComputedRadiographyImageStorage


@pytest.fixture
def listen():
    """Start both listeners. `.files` and `.events` keep what they commit; `.on_commit` runs first."""

    def start(*, host="127.0.0.1", limits=None, **settings):
        site = SimpleNamespace(files=[], events=[], on_commit=lambda: None)
        site.pool = WorkerPool(1, max_queue=0, max_bytes=4 * MIB)

        def receive(content, *, too_large, sender):
            failure = site.on_commit()
            site.files.append(SimpleNamespace(content=content, too_large=too_large, sender=sender))
            return StoreStatus(failure=failure)

        def apply(*events):
            site.on_commit()
            site.events.extend(events)
            return events

        chosen = ListenerSettings(**{"dicom_port": 0, "dicom_senders": SENDERS, "hl7_port": 0, **settings})
        site.listeners = open_listeners(
            chosen,
            ServerSettings(**limits or {}),
            host=host,
            receive=receive,
            capacity=site.pool,
            apply=apply,
        )
        for listener in site.listeners:
            listener.start()
            stack.callback(listener.stop)
        site.dicom, site.hl7 = (listener.port for listener in site.listeners)
        return site

    with ExitStack() as stack:
        yield start


def blank_film(mib):
    return films.write(films.stored_dataset(np.zeros((int(512 * mib), 1024), "u2"), 12))


def holds_nothing(pool):
    with suppress(OverloadedError):
        pool.hold(4 * MIB)
        pool.release(4 * MIB)
        return True
    return False


def connect(port, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", port), timeout=30, source_address=(source, 0))


def is_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


def fail():
    raise RuntimeError("Doe^Jane")


@pytest.mark.parametrize("option", ["-xe", "-xi", "-xb", "-xd", "--max-send-pdu=4096"])
def test_dcmtk_echoes_and_stores_in_each_plain_transfer_syntax(listen, tmp_path, option):
    site = listen()
    sent = films.dataset()
    (tmp_path / "film").write_bytes(films.write(sent))
    peer = ["-aet", "PACS", "-aec", "CXRTRIAGE", "127.0.0.1", site.dicom]
    assert run_dcmtk("echoscu", *peer).returncode == 0
    assert run_dcmtk("storescu", "-R", "+C", *option.split("="), *peer, tmp_path / "film").returncode == 0

    [file] = site.files
    assert file.sender == "PACS"
    assert np.array_equal(dcmread(io.BytesIO(file.content)).pixel_array, sent.pixel_array)


def test_a_compressed_film_of_a_private_class_arrives_as_it_was_sent(listen):
    site = listen()
    dataset = films.dataset(SOPClassUID="1.2.392.200036.9125.1.1.2")
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.compress(uid.JPEGLSLossless)
    assert c_store(site.dicom, films.write(dataset)) == 0
    received = dcmread(io.BytesIO(site.files[0].content))
    assert received.file_meta.TransferSyntaxUID == uid.JPEGLSLossless
    assert received.PixelData == dataset.PixelData


def test_no_sender_is_made_to_compress_lossily_and_only_storage_is_offered(listen):
    contexts = [
        (CR, [uid.JPEGBaseline8Bit, uid.JPEGLSLossless, uid.ExplicitVRLittleEndian]),
        (uid.SecondaryCaptureImageStorage, [uid.JPEGBaseline8Bit]),
        (StorageCommitmentPushModel,),
    ]
    with association(listen().dicom, *contexts) as opened:
        accepted = [context.transfer_syntax[0] for context in opened.accepted_contexts]
    assert accepted == [uid.JPEGLSLossless, uid.JPEGBaseline8Bit]


@pytest.mark.parametrize(
    ("caller", "reason"),
    [
        ({"calling": "PACS", "source": "127.0.0.2"}, 3),
        ({"calling": "WARD", "source": "127.0.0.1"}, 3),
        ({"calling": "PACS", "source": "127.0.1.7"}, 3),
        ({"called": "OTHER"}, 7),
        ({"calling": "WARD", "source": "127.0.1.7"}, None),
        ({"calling": "BY NAME"}, None),
    ],
)
def test_a_sender_needs_its_own_ae_title_and_its_own_host(listen, caller, reason):
    site = listen(dicom_senders=f"{SENDERS}, WARD@127.0.1.0/24, BY NAME@localhost")
    with association(site.dicom, (Verification,), **caller) as opened:
        assert opened.is_established == (reason is None)
        assert opened.acceptor.primitive.diagnostic == reason


def test_hl7_is_taken_from_listed_hosts_only(listen):
    site = listen(hl7_senders="127.0.0.2")
    for source in ("127.0.0.1", "127.0.0.2"):
        with connect(site.hl7, source) as connection, suppress(ConnectionError):
            connection.sendall(frame(order(accession=source).encode()))
            connection.recv(4096)
    assert [event.accession_number for event in site.events] == ["127.0.0.2"]


def test_only_a_listed_proxy_can_name_the_sender(listen):
    site = listen(hl7_senders="192.0.2.1", listener_proxies="127.0.0.2")
    for proxy, sender in [("127.0.0.1", "192.0.2.1"), ("127.0.0.2", "192.0.2.9"), ("127.0.0.2", "192.0.2.1")]:
        with connect(site.hl7, proxy) as connection, suppress(ConnectionError):
            line = f"PROXY TCP4 {sender} 127.0.0.1 4711 2575\r\n".encode()
            connection.sendall(line + frame(order(accession=f"{proxy} {sender}").encode()))
            connection.recv(4096)
    assert [event.accession_number for event in site.events] == ["127.0.0.2 192.0.2.1"]


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"DICOM_PORT": "104"}, "DICOM_PORT needs CXR_TRIAGE_DICOM_SENDERS"),
        ({"DICOM_PORT": "104", "DICOM_SENDERS": " , "}, "DICOM_PORT needs CXR_TRIAGE_DICOM_SENDERS"),
        ({"DICOM_SENDERS": "10.0.0.1"}, "entry 1 must be AET@host"),
        ({"DICOM_SENDERS": "A@pacs,B@10.0.0.1:104"}, "entry 2 .* no port"),
        ({"HL7_SENDERS": "*"}, "entry 1 needs a host"),
        ({"HL7_SENDERS": "10.0.0.256"}, "entry 1 needs a host"),
        ({"HL7_ACCESSION_FIELDS": "PID-3"}, "HL7_ACCESSION_FIELDS"),
        ({"HL7_CHARACTER_SET": "utf-16"}, "HL7_CHARACTER_SET"),
        ({"HL7_TIME_ZONE": "Paris"}, "HL7_TIME_ZONE"),
        ({"DICOM_TLS_CLIENT_CA": __file__}, "needs CXR_TRIAGE_DICOM_TLS_CERT"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(f"CXR_TRIAGE_{name}", value)
    with pytest.raises(SetupError, match=cause):
        ListenerSettings.load()


def test_a_listener_that_cannot_work_says_why(listen):
    with pytest.raises(SetupError, match="HL7_PORT needs CXR_TRIAGE_HL7_SENDERS"):
        listen(host="0.0.0.0")
    with pytest.raises(SetupError, match="DICOM_TLS_CERT"):
        listen(dicom_tls_cert=__file__)
    running = listen()
    with pytest.raises(SetupError, match=f"Cannot listen for C-STORE on 127.0.0.1, port {running.dicom}"):
        listen(dicom_port=running.dicom)
    assert "in use" in running.listeners[0].check()
    with pytest.raises(SetupError, match="LISTENER_HOST"):
        listen(dicom_senders="PACS@192.0.2.1").listeners[0].check()


def test_tls_lets_in_only_a_sender_with_a_certificate_and_waits_for_no_other(listen, tmp_path):
    pem = tmp_path / "tls.pem"
    request = (
        "req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=triage -addext subjectAltName=IP:127.0.0.1"
    )
    pem.write_bytes(
        subprocess.run([need("openssl"), *request.split()], capture_output=True, check=True).stdout
    )
    (tmp_path / "film").write_bytes(blank_film(1))
    site = listen(dicom_tls_cert=pem, dicom_tls_client_ca=pem, hl7_tls_cert=pem)
    peer = ["-aet", "PACS", "-aec", "CXRTRIAGE", "127.0.0.1", site.dicom, tmp_path / "film"]

    with connect(site.dicom):  # This one never shakes hands.
        assert run_dcmtk("storescu", *peer).returncode != 0
        assert run_dcmtk("storescu", "+tla", "+cf", pem, *peer).returncode != 0
        assert run_dcmtk("storescu", "+tls", pem, pem, "+cf", pem, *peer).returncode == 0
    assert len(site.files) == 1
    with ssl.create_default_context(cafile=pem).wrap_socket(
        connect(site.hl7), server_hostname="127.0.0.1"
    ) as tls:
        tls.sendall(frame(order().encode()))
        assert b"MSA|AA" in tls.recv(4096)


def test_an_answer_waits_for_the_commit_even_when_the_service_is_stopping(listen):
    site = listen(limits={"client_timeout": 3})
    entered = threading.Barrier(3)
    commit = threading.Event()

    def slowly():
        entered.wait(30)
        commit.wait(30)

    site.on_commit = slowly
    with ThreadPoolExecutor(4) as pool, connect(site.hl7) as idle:
        stored = pool.submit(c_store, site.dicom, blank_film(0.1))
        ordered = pool.submit(is_accepted, site.hl7, order())
        entered.wait(30)
        stops = [pool.submit(listener.stop) for listener in site.listeners]
        assert is_closed(idle)
        assert not any(future.done() for future in (stored, ordered, *stops))
        commit.set()
        assert stored.result() == 0
        assert ordered.result()


def test_a_fault_makes_the_sender_try_again_and_logs_no_patient(listen, caplog):
    caplog.set_level(logging.DEBUG, "cxr_triage")
    site = listen()
    site.on_commit = fail
    assert c_store(site.dicom, films.dicom()) == 0xA700
    assert send_hl7(site.hl7, order()) is None
    site.on_commit = lambda: Failure.NOT_AS_ITS_CLASS
    assert c_store(site.dicom, films.dicom()) == 0xA900
    assert "Doe" not in str(caplog.messages)


def test_overload_gets_a_status_to_retry_and_the_association_goes_on(listen):
    site = listen()
    film = dcmread(io.BytesIO(blank_film(2)))
    with association(site.dicom, (CR, uid.ExplicitVRLittleEndian)) as opened:
        site.pool.hold(3 * MIB)
        assert opened.send_c_store(film).Status == 0xA700
        site.pool.release(3 * MIB)
        assert site.pool.call(lambda: opened.send_c_store(film).Status) == 0xA700
        assert opened.send_c_store(film).Status == 0
        assert holds_nothing(site.pool)
    assert len(site.files) == 1


def test_only_the_start_of_a_film_past_the_limit_is_kept(listen):
    site = listen(limits={"max_film_mib": 2})
    assert [c_store(site.dicom, blank_film(mib)) for mib in (1.9, 9)] == [0, 0]
    assert [(file.too_large, len(file.content) > MIB) for file in site.files] == [
        (False, True),
        (True, False),
    ]
    assert holds_nothing(site.pool)


@pytest.mark.parametrize("then", [b"", struct.pack(">BxI", 4, 2**31), b"\x04\x00\x00"])
def test_a_sender_that_stalls_or_claims_a_huge_pdu_is_dropped_and_its_memory_freed(listen, then):
    site = listen(limits={"client_timeout": 1.5})
    with association(site.dicom, (CR,)) as opened:
        fragment = struct.pack(">BxIIBB", 4, 400_006, 400_002, 1, 0) + bytes(400_000)
        opened.dul.socket.send(fragment)
        wait_for(lambda: not holds_nothing(site.pool))
        opened.dul.socket.send(then)
        wait_for(lambda: opened.is_aborted and holds_nothing(site.pool))
    assert site.files == []


def test_past_the_limit_an_association_is_rejected_for_now_and_strangers_take_no_place(listen, monkeypatch):
    monkeypatch.setattr(tcp, "MAX_CONNECTIONS", 1)
    site = listen()
    with connect(site.dicom, "127.0.0.2"), association(site.dicom, (Verification,)) as first:
        with association(site.dicom, (Verification,)) as second:
            assert second.acceptor.primitive.result_str == "Rejected Transient"
        assert first.send_c_echo().Status == 0


def test_one_hl7_connection_carries_messages_however_they_are_cut(listen):
    site = listen()
    too_large = order(f10="BIG") + "NTE|||" + "x" * MAX_MESSAGE_BYTES
    texts = [order(f10="1"), "nonsense", too_large, order(f10="2")]
    stream = b"\r\n".join(frame(text.encode()) for text in texts)
    with connect(site.hl7) as connection:
        for piece in (stream[:1], stream[1:50], stream[50:-1], stream[-1:]):
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        frames = connection.makefile("rb").read().split(b"\x1c\r")[:-1]
    answers = [hl7.parse(one.lstrip(b"\x0b")) for one in frames]
    assert [(answer["MSA.1"], answer["MSA.2"]) for answer in answers] == [
        ("AA", "1"),
        ("AE", ""),
        ("AE", "BIG"),
        ("AA", "2"),
    ]
    assert "8 MiB" in answers[2]["MSA.3"]
    assert len(site.events) == 2


def test_an_hl7_connection_may_idle_between_messages_but_not_within_one(listen):
    site = listen(limits={"client_timeout": 0.5})
    with connect(site.hl7) as idle, connect(site.hl7) as stalled:
        stalled.sendall(frame(order().encode())[:-5])
        assert is_closed(stalled)
        idle.sendall(frame(order().encode()))
        assert b"MSA|AA" in idle.recv(4096)
    assert len(site.events) == 1
