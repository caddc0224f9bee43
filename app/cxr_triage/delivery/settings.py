"""The variables that say where results go. docs/destinations.md explains them."""

import base64
import binascii
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import (
    AnyUrl,
    Field,
    HttpUrl,
    SecretStr,
    UrlConstraints,
    field_validator,
    model_validator,
)

from cxr_triage.settings import PREFIX, OptionalFile, Variables

DICOM_SCHEMES = ("dicom", "dicoms")
TLS_SCHEMES = ("https", "dicoms", "mllps")

_PacsUrl = Annotated[
    AnyUrl, UrlConstraints(allowed_schemes=["http", "https", *DICOM_SCHEMES], host_required=True)
]
_MllpUrl = Annotated[AnyUrl, UrlConstraints(allowed_schemes=["mllp", "mllps"], host_required=True)]

_WEBHOOK_SECRET_PREFIX = "whsec_"
_SHORTEST_WEBHOOK_KEY = 16
_TLS_FIELDS = ("ca_file", "client_cert")
_OAUTH_REQUIRED = ("oauth_token_url", "oauth_client_id", "oauth_client_secret")
_LOGIN_FIELDS = ("username", "password", "token", *_OAUTH_REQUIRED, "oauth_scope")

_CA_FILE = "A PEM file with the private CA that signed its certificate."
_CLIENT_CERT = "A PEM file with our certificate and its key, if it asks for one."
_TOKEN_URL = "The token endpoint, for OAuth2 client credentials."


@dataclass(frozen=True)
class HttpOptions:
    """How to talk to one web server: the limit on time, TLS, and a login by Basic, a token or OAuth2."""

    timeout: float
    ca_file: Path | None = None
    client_cert: Path | None = None
    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    oauth_token_url: HttpUrl | None = None
    oauth_client_id: str | None = None
    oauth_client_secret: SecretStr | None = None
    oauth_scope: str | None = None


class DeliverySettings(Variables):
    """The destinations. Each is in use when its URL is set."""

    pacs_url: _PacsUrl | None = Field(
        None,
        description="The PACS: its DICOMweb root, or `dicom://AET@host:port` for C-STORE "
        "(`dicoms://` with TLS).",
    )
    pacs_calling_aet: str = Field("CXRTRIAGE", description="Our AE title when we call the PACS by C-STORE.")
    pacs_username: str | None = Field(None, description="The user, for Basic authentication.")
    pacs_password: SecretStr | None = Field(None, description="That user's password.")
    pacs_token: SecretStr | None = Field(None, description="A fixed Bearer token.")
    pacs_oauth_token_url: HttpUrl | None = Field(None, description=_TOKEN_URL)
    pacs_oauth_client_id: str | None = Field(None, description="The OAuth2 client.")
    pacs_oauth_client_secret: SecretStr | None = Field(None, description="That client's secret.")
    pacs_oauth_scope: str | None = Field(None, description="The scope to ask for.")
    pacs_ca_file: OptionalFile = Field(None, description=_CA_FILE)
    pacs_client_cert: OptionalFile = Field(None, description=_CLIENT_CERT)

    hl7_url: _MllpUrl | None = Field(
        None, description="Where ORU^R01 messages go: `mllp://host:port` (`mllps://` with TLS)."
    )
    hl7_sending_facility: str = Field("", description="MSH-4 of our messages.")
    hl7_receiving_application: str = Field("", description="MSH-5 of our messages.")
    hl7_receiving_facility: str = Field("", description="MSH-6 of our messages.")
    hl7_ca_file: OptionalFile = Field(None, description=_CA_FILE)
    hl7_client_cert: OptionalFile = Field(None, description=_CLIENT_CERT)

    fhir_url: HttpUrl | None = Field(None, description="The base URL of a FHIR R4 server.")
    fhir_patient_system: AnyUrl | None = Field(None, description="The `system` of your patient IDs.")
    fhir_accession_system: AnyUrl | None = Field(None, description="The `system` of your accession numbers.")
    fhir_username: str | None = Field(None, description="The user, for Basic authentication.")
    fhir_password: SecretStr | None = Field(None, description="That user's password.")
    fhir_token: SecretStr | None = Field(None, description="A fixed Bearer token.")
    fhir_oauth_token_url: HttpUrl | None = Field(None, description=_TOKEN_URL)
    fhir_oauth_client_id: str | None = Field(None, description="The OAuth2 client.")
    fhir_oauth_client_secret: SecretStr | None = Field(None, description="That client's secret.")
    fhir_oauth_scope: str | None = Field(None, description="The scope to ask for.")
    fhir_ca_file: OptionalFile = Field(None, description=_CA_FILE)
    fhir_client_cert: OptionalFile = Field(None, description=_CLIENT_CERT)

    webhook_url: HttpUrl | None = Field(None, description="Where each study's priority is posted.")
    webhook_secret: SecretStr = Field(
        SecretStr(""), description="Signs the webhook: `whsec_` and base64, or any 16 characters or more."
    )
    webhook_ca_file: OptionalFile = Field(None, description=_CA_FILE)

    delivery_timeout: float = Field(
        20, gt=0, le=120, description="Seconds that one attempt at a destination may take in all."
    )

    def http_options(self, destination: Literal["pacs", "fhir"]) -> HttpOptions:
        """Gather the variables that say how to talk to one destination."""
        given = {field: getattr(self, f"{destination}_{field}") for field in (*_TLS_FIELDS, *_LOGIN_FIELDS)}
        return HttpOptions(self.delivery_timeout, **given)

    @property
    def pacs_called_aet(self) -> str:
        """The AE title of the PACS, from a `dicom://` URL."""
        return unquote(self.pacs_url.username or "") if self.pacs_url else ""

    @property
    def webhook_key(self) -> bytes:
        """The key that signs the webhook. Standard Webhooks writes a key as `whsec_` and base64."""
        secret = self.webhook_secret.get_secret_value()
        if not secret.startswith(_WEBHOOK_SECRET_PREFIX):
            return secret.encode()
        # Some tools leave the padding out, and surplus padding is ignored.
        return base64.b64decode(secret.removeprefix(_WEBHOOK_SECRET_PREFIX).encode() + b"==")

    @field_validator("pacs_calling_aet")
    @classmethod
    def _check_calling_aet(cls, title: str) -> str:
        if not _is_ae_title(title):
            raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
        return title

    @field_validator("pacs_token", "fhir_token")
    @classmethod
    def _check_bearer_token(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()  # A token that was read from a file ends in a newline.
        if not (text.isascii() and text.isprintable()):
            raise ValueError("a token is one line of ASCII characters")
        return SecretStr(text)

    @field_validator("hl7_url")
    @classmethod
    def _check_mllp_url(cls, url: AnyUrl | None) -> AnyUrl | None:
        if url and not url.port:
            raise ValueError("write it as mllp://host:port")
        return url

    @model_validator(mode="after")
    def _check_dicom_url(self) -> Self:
        if not self.pacs_url or self.pacs_url.scheme not in DICOM_SCHEMES:
            return self
        if not (_is_ae_title(self.pacs_called_aet) and self.pacs_url.port) or self.pacs_url.password:
            raise ValueError(
                f"Write {PREFIX}PACS_URL as dicom://AET@host:port, with an AE title of 1 to 16 characters"
            )
        for field in _LOGIN_FIELDS:
            if getattr(self, f"pacs_{field}"):
                raise ValueError(f"{_variable('pacs', field)} is for DICOMweb, and C-STORE cannot use it")
        return self

    @model_validator(mode="after")
    def _check_tls_is_on(self) -> Self:
        """Whoever names a certificate expects TLS, so patient data must not then leave in the clear."""
        for destination, url in (("pacs", self.pacs_url), ("hl7", self.hl7_url)):
            for field in _TLS_FIELDS:
                if url and url.scheme in ("dicom", "mllp") and getattr(self, f"{destination}_{field}"):
                    raise ValueError(
                        f"{_variable(destination, field)} needs TLS: "
                        f"begin {_variable(destination, 'url')} with {url.scheme}s://"
                    )
        return self

    @model_validator(mode="after")
    def _check_logins(self) -> Self:
        for destination in ("pacs", "fhir"):
            given = [field for field in _LOGIN_FIELDS if getattr(self, f"{destination}_{field}")]
            if "password" in given and "username" not in given:
                raise ValueError(
                    f"{_variable(destination, 'password')} needs {_variable(destination, 'username')}"
                )
            oauth = [field for field in given if field.startswith("oauth")]
            missing = [field for field in _OAUTH_REQUIRED if field not in given]
            if oauth and missing:
                raise ValueError(
                    f"{_variable(destination, oauth[0])} needs {_variable(destination, missing[0])}"
                )
            ways = [_variable(destination, f) for f in ("token", "username", "oauth_token_url") if f in given]
            if len(ways) > 1:
                raise ValueError(f"Set {ways[0]} or {ways[1]}, not both")
        return self

    @model_validator(mode="after")
    def _check_webhook_secret(self) -> Self:
        if not self.webhook_url:
            return self
        try:
            key = self.webhook_key
        except binascii.Error:
            raise ValueError(f"In {PREFIX}WEBHOOK_SECRET, what follows whsec_ must be base64") from None
        if len(key) < _SHORTEST_WEBHOOK_KEY:
            raise ValueError(
                f"{PREFIX}WEBHOOK_URL needs a {PREFIX}WEBHOOK_SECRET of 16 characters or more, "
                "or of 16 bytes or more after whsec_"
            )
        return self


def _variable(destination: str, field: str) -> str:
    return f"{PREFIX}{destination}_{field}".upper()


def _is_ae_title(title: str) -> bool:
    """Apply the rules of PS3.5 Table 6.2-1."""
    printable = title.isascii() and title.isprintable() and "\\" not in title
    return printable and bool(title.strip()) and len(title) <= 16
