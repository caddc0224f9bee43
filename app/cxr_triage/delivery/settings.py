"""Where results go. docs/integration.md explains these settings."""

from typing import Self

from pydantic import FilePath, HttpUrl, SecretStr, model_validator

from cxr_triage.settings import PREFIX, Variables


class DeliverySettings(Variables):
    pacs_url: HttpUrl | None = None
    pacs_username: str | None = None
    pacs_password: SecretStr = SecretStr("")
    pacs_token: SecretStr | None = None
    pacs_ca_file: FilePath | None = None
    webhook_url: HttpUrl | None = None
    webhook_secret: SecretStr = SecretStr("")
    webhook_ca_file: FilePath | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.pacs_password and not self.pacs_username:
            raise ValueError(f"{PREFIX}PACS_PASSWORD needs {PREFIX}PACS_USERNAME")
        if self.pacs_token and self.pacs_username:
            raise ValueError(f"Set {PREFIX}PACS_TOKEN or {PREFIX}PACS_USERNAME, not both")
        if self.webhook_url and len(self.webhook_secret) < 16:
            raise ValueError(f"{PREFIX}WEBHOOK_URL needs a {PREFIX}WEBHOOK_SECRET of 16 characters or more")
        return self
