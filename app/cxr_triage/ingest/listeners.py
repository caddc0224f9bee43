"""The listeners that the settings turn on, and what they need from the rest of the service."""

from collections.abc import Callable, Sequence
from typing import Protocol

from cxr_triage.errors import SetupError
from cxr_triage.ingest.intake import StoreStatus
from cxr_triage.ingest.settings import ListenerSettings
from cxr_triage.ingest.tcp import Endpoint, TcpListener, is_loopback, tls_context
from cxr_triage.settings import MIB, PREFIX, ServerSettings

_THIS_MACHINE = ("127.0.0.1", "::1")


class Receive(Protocol):
    """The intake, run on the service's workers."""

    def __call__(self, content: bytes, *, too_large: bool, sender: str) -> StoreStatus:
        """Return once a DICOM file is committed, or raise OverloadedError. The caller holds its bytes."""


class Capacity(Protocol):
    """The service's bounds on waiting films and on uploaded bytes, which every way in shares."""

    def admit(self) -> None:
        """Raise OverloadedError if the queue is full."""

    def hold(self, size: int) -> None:
        """Count bytes that have arrived, or raise OverloadedError if there is no room for them."""

    def release(self, size: int) -> None:
        """Stop counting bytes."""


def open_listeners(
    settings: ListenerSettings,
    limits: ServerSettings,
    *,
    host: str,
    receive: Receive,
    capacity: Capacity,
    apply: Callable[..., Sequence[object]],
) -> list[TcpListener]:
    """Build each listener that has a port, without starting it. `host` is where the service listens for HTTP.

    pynetdicom and hl7apy are imported only when they are needed, which keeps start-up short.
    """
    host = settings.listener_host or host
    listeners: list[TcpListener] = []
    if settings.dicom_port is not None:
        from cxr_triage.ingest.dicom_listener import DicomListener

        tls = tls_context(
            "DICOM_TLS", settings.dicom_tls_cert, settings.dicom_tls_key, settings.dicom_tls_client_ca
        )
        hosts = [sender.host for sender in settings.dicom_senders]
        endpoint = Endpoint(
            host, settings.dicom_port, hosts, settings.listener_proxies, tls, limits.client_timeout
        )
        max_bytes = limits.max_film_mib * MIB
        listeners.append(
            DicomListener(
                endpoint, settings.dicom_senders, receive=receive, capacity=capacity, max_bytes=max_bytes
            )
        )
    if settings.hl7_port is not None:
        from cxr_triage.ingest.hl7_listener import Hl7Listener

        if not (settings.hl7_senders or is_loopback(host)):
            message = f"On {host}, {PREFIX}HL7_PORT needs {PREFIX}HL7_SENDERS, the hosts that may call it."
            raise SetupError("bad_setting", message)
        tls = tls_context("HL7_TLS", settings.hl7_tls_cert, settings.hl7_tls_key, settings.hl7_tls_client_ca)
        hosts = list(settings.hl7_senders or _THIS_MACHINE)
        endpoint = Endpoint(
            host, settings.hl7_port, hosts, settings.listener_proxies, tls, limits.client_timeout
        )
        listeners.append(Hl7Listener(endpoint, settings, apply=apply))
    return listeners
