"""The `CXR_TRIAGE_*` variables. docs/settings.md describes them."""

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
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


class Variables(BaseSettings):
    """A group of settings. An empty variable counts as unset, as compose files pass them."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    @classmethod
    def load(cls) -> Self:
        """From the environment. The error names a bad variable but not its value, which may be a secret."""
        try:
            return cls()
        except ValidationError as error:
            first = error.errors()[0]
            name = f"{PREFIX}{first['loc'][0]}: ".upper() if first["loc"] else ""
            cause = first["msg"].removeprefix("Value error, ").rstrip(".")
            raise SetupError("bad_setting", f"{name}{cause}.") from None


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "cxr-triage")


class Settings(Variables):
    api_keys: Annotated[dict[str, SecretStr], NoDecode] = {}
    """By name."""
    data_dir: Path = Field(default_factory=_default_data_dir)
    models_dir: DirectoryPath | None = None
    default_model: str | None = None
    device: Device = "auto"
    workers: int | None = Field(default=None, ge=1)
    max_queue: int = Field(default=64, ge=0)
    max_film_mib: int = Field(default=256, ge=1, le=256)
    max_buffered_mib: int = Field(default=512, ge=1)
    client_timeout: float = Field(default=20, gt=0, allow_inf_nan=False)
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @field_validator("api_keys", mode="before")
    @classmethod
    def _name_keys(cls, value: object) -> object:
        """`KEY` or `NAME:KEY`, separated by commas. A key without a name is known by its place."""
        if not isinstance(value, str):
            return value
        keys: dict[str, str] = {}
        for place, entry in enumerate(filter(str.strip, value.split(",")), 1):
            name, _, key = (text.strip() for text in entry.rpartition(":"))
            name = name or f"key-{place}"
            if not key or ":" in name:
                raise ValueError(f"entry {place} is neither KEY nor NAME:KEY")
            if name in keys or key in keys.values():
                raise ValueError(f"entry {place} repeats a name or a key")
            keys[name] = key
        return keys

    @field_validator("device", "log_level", mode="before")
    @classmethod
    def _in_any_case(cls, value: str) -> str:
        return value.strip().lower()

    @field_validator("data_dir", "models_dir", "tls_cert", "tls_key", mode="before")
    @classmethod
    def _from_home(cls, value: str | Path | None) -> Path | None:
        return None if value is None else Path(value).expanduser()

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError(f"{PREFIX}TLS_KEY needs {PREFIX}TLS_CERT")
        if self.max_buffered_mib < self.max_film_mib:
            raise ValueError(f"{PREFIX}MAX_BUFFERED_MIB must be at least {PREFIX}MAX_FILM_MIB")
        return self
