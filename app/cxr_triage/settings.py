"""The `CXR_TRIAGE_*` variables of the models and the server, and the base of every other section.

Each package declares its own section, and `cxr_triage.runtime.settings` joins them.
"""

import os
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    DirectoryPath,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from cxr_triage.errors import SetupError

PREFIX = "CXR_TRIAGE_"
MIB = 2**20

Device = Literal["auto", "cpu", "cuda"]

_LINK_NAME = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")


def _expand_home(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


OptionalFile = Annotated[FilePath | None, BeforeValidator(_expand_home)]
"""A setting that names a file which must exist. It may begin with `~`."""
OptionalFolder = Annotated[DirectoryPath | None, BeforeValidator(_expand_home)]
"""A setting that names a folder which must exist. It may begin with `~`."""


def is_service_link(name: str, value: object) -> bool:
    """Tell whether Kubernetes injected this variable, whose name is given without the prefix.

    A service called cxr-triage-dicom gives every pod `CXR_TRIAGE_DICOM_PORT=tcp://...`. That is the name of
    a real setting, so only the value tells the two apart.
    """
    name = name.upper()
    if name.rpartition("_")[2] == "PORT" and str(value).startswith(("tcp://", "udp://", "sctp://")):
        return True
    return _LINK_NAME.fullmatch(name) is not None


class Variables(BaseSettings):
    """A section of the settings. An empty variable counts as unset, because compose files pass them so."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls) -> Self:
        """Read the environment. The error names a bad variable but not its value, which may be a secret."""
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            name = f"{PREFIX}{first['loc'][0]}: ".upper() if first["loc"] else ""
            cause = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise SetupError("bad_setting", f"{name}{cause}.") from None

    @model_validator(mode="before")
    @classmethod
    def _drop_service_links(cls, values: dict[str, object]) -> dict[str, object]:
        return {name: value for name, value in values.items() if not is_service_link(name, value)}


class Settings(Variables):
    """Which models run, and where. Every command that assesses films reads these."""

    models_dir: OptionalFolder = Field(
        default=None,
        description="A bundle, or a folder of them. They join the shipped ones, and replace any of the same "
        "name.",
    )
    default_model: str | None = Field(
        default=None,
        description="The bundle that gates films, sets priority, and answers when no model is named.",
    )
    device: Device = Field(default="auto", description="`auto`, `cpu` or `cuda`.")
    workers: int | None = Field(default=None, ge=1, description="How many films are worked on at once.")
    name_diseases: bool = Field(
        default=False,
        description="Whether the reason, the page and the results that are sent may name a disease.",
    )
    adult_age: int = Field(
        default=18, ge=0, le=120, description="The film of a younger patient is never routine."
    )

    @field_validator("device", mode="before")
    @classmethod
    def _read_device_in_any_case(cls, value: str) -> str:
        return value.strip().lower()


class Role(StrEnum):
    """What a key may do besides having a film assessed, which every key may."""

    SENDER = "sender"
    """Store films by STOW-RS."""
    READER = "reader"
    """List and open studies, and mark them read."""
    OPERATOR = "operator"
    """See monitoring, the audit trail and undelivered results, and give results up."""


@dataclass(frozen=True)
class ApiKey:
    """One of the keys that callers may present."""

    secret: SecretStr
    roles: frozenset[Role]


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "cxr-triage")


class ServerSettings(Variables):
    """Who may call the service, how much it takes on, and where it keeps its data."""

    api_keys: Annotated[dict[str, ApiKey], NoDecode] = Field(
        default={}, description="Comma-separated keys, each `KEY`, `NAME:KEY` or `NAME:ROLE:KEY`."
    )
    tls_cert: OptionalFile = Field(default=None, description="A PEM file with the certificate and its chain.")
    tls_key: OptionalFile = Field(default=None, description="A PEM file with the unencrypted private key.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="`debug`, `info`, `warning` or `error`."
    )
    shadow: bool = Field(default=False, description="Assess and record films, but send no result anywhere.")
    data_dir: Annotated[Path, BeforeValidator(_expand_home)] = Field(
        default_factory=_default_data_dir, description="Where the SQLite database lies."
    )
    max_queue: int = Field(default=64, ge=0, description="How many films may wait for a worker.")
    max_film_mib: int = Field(default=256, ge=1, le=256, description="The size of one uploaded film.")
    max_buffered_mib: int = Field(default=512, ge=1, description="Uploaded bytes in memory, all told.")
    client_timeout: float = Field(
        default=20, gt=0, allow_inf_nan=False, description="Seconds to wait for a client."
    )

    @field_validator("api_keys", mode="before")
    @classmethod
    def _parse_api_keys(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        keys: dict[str, ApiKey] = {}
        for place, entry in enumerate(filter(str.strip, value.split(",")), 1):
            name, key = _parse_api_key(entry, place)
            if name in keys or any(key.secret == other.secret for other in keys.values()):
                raise ValueError(f"entry {place} repeats a name or a key")
            keys[name] = key
        if value.strip() and not keys:
            raise ValueError("it is set, but holds no key")
        return keys

    @field_validator("log_level", mode="before")
    @classmethod
    def _read_log_level_in_any_case(cls, value: str) -> str:
        return value.strip().lower()

    @model_validator(mode="after")
    def _check_server_settings_agree(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError(f"{PREFIX}TLS_KEY needs {PREFIX}TLS_CERT")
        if self.max_buffered_mib < self.max_film_mib:
            raise ValueError(f"{PREFIX}MAX_BUFFERED_MIB must be at least {PREFIX}MAX_FILM_MIB")
        return self


def _parse_api_key(entry: str, place: int) -> tuple[str, ApiKey]:
    """Return the name and the key. A key without a name is known by its place in the list."""
    *labels, secret = (text.strip() for text in entry.split(":"))
    if not secret or len(labels) > 2:
        raise ValueError(f"entry {place} is not KEY, NAME:KEY or NAME:ROLE:KEY")
    if labels and secret.lower() in tuple(Role):  # A role would be a key that anybody could guess.
        raise ValueError(f"entry {place} ends with a role. Write NAME:ROLE:KEY")
    name = labels[0] if labels and labels[0] else f"key-{place}"
    roles = frozenset(Role)
    if len(labels) == 2:
        try:
            roles = frozenset(Role(word.strip().lower()) for word in labels[1].split("+"))
        except ValueError:
            raise ValueError(f"entry {place} has an unknown role. The roles are {', '.join(Role)}") from None
    return name, ApiKey(SecretStr(secret), roles)
