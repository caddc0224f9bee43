"""The settings of the C-STORE and HL7 listeners, and of which films are assessed."""

import codecs
import re
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator, model_validator
from pydantic_settings import NoDecode

from cxr_triage.settings import PREFIX, OptionalFile, Variables

_AE_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_HOST_NAME = re.compile(r"(?=.*[A-Za-z])[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_ORDER_FIELD = re.compile(r"(IPC|OBR|ORC)-[1-9]\d?")


@dataclass(frozen=True)
class DicomSender:
    """An application that may send films: its AE title, and the host that it calls from."""

    ae_title: str
    host: str


def _split(value: object) -> object:
    if isinstance(value, str):
        return tuple(entry.strip() for entry in value.split(",") if entry.strip())
    return value


def _checked_host(text: str, place: int) -> str:
    host = text.strip().removeprefix("[").removesuffix("]")
    if not _HOST_NAME.fullmatch(host):
        try:
            ip_network(host)
        except ValueError:
            cause = "needs a host name, an IP address or a network such as 10.1.2.0/24, with no port"
            raise ValueError(f"entry {place} {cause}") from None
    return host


_List = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_Port = Annotated[int | None, Field(ge=0, le=65535)]


class ListenerSettings(Variables):
    """The listeners for C-STORE and HL7. Each is off until its port is set."""

    listener_host: str | None = Field(
        default=None,
        description="The address that C-STORE and HL7 listen on. By default it is the `--host` of `serve`.",
    )
    listener_proxies: _List = Field(
        default=(),
        description="Hosts that relay C-STORE and HL7, and name the sender with the PROXY protocol (v1).",
    )
    dicom_port: _Port = Field(
        default=None, description="Take C-STORE and C-ECHO on this port, as `CXRTRIAGE`."
    )
    dicom_senders: Annotated[tuple[DicomSender, ...], NoDecode] = Field(
        default=(),
        description="Who may call that port: `AET@host`, comma-separated. A host is a name, an address or a "
        "network.",
    )
    dicom_tls_cert: OptionalFile = Field(
        default=None, description="A PEM certificate. With it, the C-STORE port speaks only TLS."
    )
    dicom_tls_key: OptionalFile = Field(
        default=None, description="Its unencrypted key, if that is a separate file."
    )
    dicom_tls_client_ca: OptionalFile = Field(
        default=None, description="If set, C-STORE senders must show a certificate that this CA has signed."
    )
    hl7_port: _Port = Field(
        default=None, description="Take HL7 v2 orders, final reports and patient updates on this port."
    )
    hl7_senders: _List = Field(
        default=(),
        description="The hosts that may call that port, comma-separated. Without a list, it listens only on "
        "loopback.",
    )
    hl7_tls_cert: OptionalFile = Field(
        default=None, description="A PEM certificate. With it, the HL7 port speaks only TLS."
    )
    hl7_tls_key: OptionalFile = Field(
        default=None, description="Its unencrypted key, if that is a separate file."
    )
    hl7_tls_client_ca: OptionalFile = Field(
        default=None, description="If set, HL7 senders must show a certificate that this CA has signed."
    )
    hl7_accession_fields: _List = Field(
        default=("IPC-1", "OBR-18", "OBR-3", "ORC-3", "OBR-2"),
        description="Where incoming messages hold the accession number. The first field with a value counts.",
    )
    hl7_character_set: str = Field(
        default="utf-8",
        description="The character set of incoming messages whose MSH-18 is empty, such as `windows-1252`.",
    )
    hl7_time_zone: ZoneInfo | None = Field(
        default=None,
        description="The zone of incoming times with no offset, such as `Europe/Paris`. By default it is "
        "this machine's.",
    )

    @field_validator("dicom_senders", mode="before")
    @classmethod
    def _read_senders(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        senders = []
        for place, entry in enumerate(filter(str.strip, value.split(",")), 1):
            ae_title, _, host = entry.rpartition("@")
            if not _AE_TITLE.fullmatch(ae_title.strip()):
                raise ValueError(f"entry {place} must be AET@host, with an AE title of 1 to 16 characters")
            senders.append(DicomSender(ae_title.strip(), _checked_host(host, place)))
        return senders

    @field_validator("hl7_senders", "listener_proxies")
    @classmethod
    def _check_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_checked_host(host, place) for place, host in enumerate(hosts, 1))

    @field_validator("hl7_accession_fields")
    @classmethod
    def _check_fields(cls, fields: tuple[str, ...]) -> tuple[str, ...]:
        fields = tuple(field.upper() for field in fields)
        if not fields or not all(map(_ORDER_FIELD.fullmatch, fields)):
            raise ValueError("list fields of IPC, OBR or ORC, such as OBR-18")
        return fields

    @field_validator("hl7_character_set")
    @classmethod
    def _check_character_set(cls, name: str) -> str:
        try:
            if "MSH".encode(name) == b"MSH":
                return codecs.lookup(name).name
        except LookupError:
            pass
        raise ValueError("name a character set that extends ASCII, such as utf-8 or windows-1252")

    @model_validator(mode="after")
    def _check_listeners(self) -> Self:
        if self.dicom_port is not None and not self.dicom_senders:
            raise ValueError(
                f"{PREFIX}DICOM_PORT needs {PREFIX}DICOM_SENDERS, the list of who may send films, "
                "such as PACS@10.1.2.3"
            )
        for protocol in ("dicom", "hl7"):
            for name in (f"{protocol}_tls_key", f"{protocol}_tls_client_ca"):
                if getattr(self, name) and not getattr(self, f"{protocol}_tls_cert"):
                    raise ValueError(f"{PREFIX}{name.upper()} needs {PREFIX}{protocol.upper()}_TLS_CERT")
        return self


class EligibilitySettings(Variables):
    """Which films from a PACS are assessed. By default all are. The others are listed as not assessed."""

    min_age: int | None = Field(default=None, ge=0, description="Assess no patient under this age, in years.")
    max_age: int | None = Field(default=None, ge=0, description="Assess no patient over this age, in years.")
    stations: _List = Field(
        default=(), description="Assess only films from these stations: comma-separated patterns, as `ER-*`."
    )
    excluded_stations: _List = Field(default=(), description="Assess no film from these stations.")
    descriptions: _List = Field(
        default=(),
        description="Assess only films whose study, series or protocol is described so: comma-separated "
        "patterns, as `*chest*`.",
    )
    excluded_descriptions: _List = Field(default=(), description="Assess no film that is described so.")

    @model_validator(mode="after")
    def _check_ages(self) -> Self:
        if self.min_age is not None and self.max_age is not None and self.min_age > self.max_age:
            raise ValueError(f"{PREFIX}MIN_AGE must not be above {PREFIX}MAX_AGE")
        return self
