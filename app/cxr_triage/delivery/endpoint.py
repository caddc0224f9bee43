"""An HTTP address that takes results."""

import ssl
from collections.abc import Mapping
from pathlib import Path

import httpx

from cxr_triage.errors import SetupError, TriageError

_TIMEOUT = httpx.Timeout(20, connect=5)
_OUTAGES = (401, 429, 502, 503, 504)


class DeliveryError(TriageError):
    """This result was not taken. Others may be."""


class OutageError(DeliveryError):
    """No result is likely to be taken now."""


class Endpoint:
    """Follows no redirect and uses no proxy, so patient data goes only where it was told to."""

    def __init__(
        self, name: str, url: httpx.URL, *, ca_file: Path | None, auth: tuple[str, str] | None = None
    ) -> None:
        self._name, self._url = name, url
        try:
            verify = ssl.create_default_context(cafile=ca_file)
        except OSError:
            raise SetupError("bad_setting", f"{ca_file} holds no certificate in PEM form.") from None
        self._client = httpx.Client(auth=auth, verify=verify, timeout=_TIMEOUT, trust_env=False)

    def post(self, content: bytes, headers: Mapping[str, str]) -> httpx.Response:
        try:
            response = self._client.post(self._url, content=content, headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise OutageError("unreachable", f"{self._name} cannot be reached: {error}") from None
        except httpx.HTTPError as error:  # Its text may quote the answer.
            raise DeliveryError(
                "no_answer", f"{self._name} gave no answer: {type(error).__name__}."
            ) from None
        if response.status_code in _OUTAGES:
            raise OutageError("unavailable", f"{self._name} answered {response.status_code}.")
        return response

    def refusal(self, response: httpx.Response, detail: str = "") -> DeliveryError:
        return DeliveryError("refused", f"{self._name} answered {response.status_code}{detail}.")

    def close(self) -> None:
        self._client.close()
