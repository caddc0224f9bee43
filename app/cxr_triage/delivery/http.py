"""Requests to a destination's web server, with its login, within the limits on time and size."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

import httpx
from pydantic import AnyUrl

from cxr_triage.delivery.connection import (
    MAX_ANSWER_BYTES,
    Deadline,
    answer_too_large,
    no_answer,
    tls_context,
    unreachable,
)
from cxr_triage.delivery.destination import DeliveryError, OutageError
from cxr_triage.delivery.settings import HttpOptions

if TYPE_CHECKING:
    from authlib.oauth2.rfc6749 import OAuth2Token

_NOT_ABOUT_THE_RESULT = (401, 403, 404, 405, 407, 408, 429)
"""The client errors that come from the login, the address or the load, and so would meet any result."""
_LOGIN_HINT = " Check the credentials and their rights."
_HINTS = {401: _LOGIN_HINT, 403: _LOGIN_HINT, 404: " Check the URL."}
_OAUTH_ERRORS = ("invalid_client", "invalid_grant", "invalid_request", "invalid_scope", "unauthorized_client")
_RENEW_SECONDS = 60
"""A token is renewed this long before it expires."""


@dataclass(frozen=True)
class Answer:
    """A web server's status and body."""

    status: int
    body: bytes
    """Reading stops just past the limit on size, so the body of a longer answer is only its start."""

    @property
    def is_too_large(self) -> bool:
        """Whether the body was cut short."""
        return len(self.body) > MAX_ANSWER_BYTES

    @property
    def is_success(self) -> bool:
        """Whether the status is 2xx."""
        return httpx.codes.is_success(self.status)


class HttpClient:
    """A client for one web server.

    It follows no redirect and uses no proxy, so patient data goes only where it was told to go.
    """

    def __init__(self, name: str, url: AnyUrl, options: HttpOptions) -> None:
        self._name = name
        self._url = httpx.URL(str(url))
        self._options = options
        self._client = _open_client(tls_context(options.ca_file, options.client_cert))
        self._oauth = OAuthTokens(name, options) if options.oauth_token_url else None

    def request(
        self,
        method: str,
        path: str = "",
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Answer:
        """Send a request to a path under the server's URL. Raise OutageError if no answer comes in time."""
        url = self._url.copy_with(path=f"{self._url.path.rstrip('/')}/{path}") if path else self._url
        url = url.copy_merge_params(query) if query else url
        with Deadline(self._options.timeout) as deadline:

            def exchange() -> Answer:
                request = self._client.build_request(method, url, headers=headers, content=body)
                return _exchange(self._name, self._client, request, deadline, self._log_in(request, deadline))

            answer = exchange()
            if answer.status == HTTPStatus.UNAUTHORIZED and self._oauth:
                self._oauth.forget()  # The server may have revoked the token before its time.
                answer = exchange()
        return answer

    def refusal(self, answer: Answer, detail: str = "") -> DeliveryError:
        """Describe an answer that is no success, without quoting it, since it may name the patient."""
        if answer.is_success and answer.is_too_large:
            return answer_too_large(self._name)
        message = f"The {self._name} answered {answer.status}{detail}.{_HINTS.get(answer.status, '')}"
        if httpx.codes.is_client_error(answer.status) and answer.status not in _NOT_ABOUT_THE_RESULT:
            return DeliveryError("refused", message)
        # A 500 may come from a full disk, or from something in this one result.
        return OutageError("refused" if answer.status == 500 else "unavailable", message)

    def close(self) -> None:
        """Release the client."""
        self._client.close()
        if self._oauth:
            self._oauth.close()

    def _log_in(self, request: httpx.Request, deadline: Deadline) -> httpx.Auth | None:
        options = self._options
        if self._oauth:
            request.headers["Authorization"] = f"Bearer {self._oauth.token(deadline)}"
        elif options.token:
            request.headers["Authorization"] = f"Bearer {options.token.get_secret_value()}"
        elif options.username:
            password = options.password.get_secret_value() if options.password else ""
            return httpx.BasicAuth(options.username, password)
        return None


class OAuthTokens:
    """Access tokens by the client credentials grant of RFC 6749 4.4, each kept until it nearly expires.

    Authlib writes the request and reads the token. We carry them ourselves, within the attempt's limits.
    """

    def __init__(self, name: str, options: HttpOptions) -> None:
        self._name = f"token endpoint of the {name}"
        self._options = options
        self._token: OAuth2Token | None = None
        tls = tls_context(options.ca_file, options.client_cert)
        tls.load_default_certs()  # A public login service may guard a server that has a private CA.
        self._client = _open_client(tls)

    def token(self, deadline: Deadline) -> str:
        """Give a token that is still valid, and fetch one if need be."""
        if self._token is None or self._token.is_expired(leeway=_RENEW_SECONDS):
            self._token = self._fetch(deadline)
        return str(self._token["access_token"])

    def forget(self) -> None:
        """Drop the token, so that the next request fetches another."""
        self._token = None

    def close(self) -> None:
        """Release the client."""
        self._client.close()

    def _fetch(self, deadline: Deadline) -> OAuth2Token:
        # Authlib loads a cryptography library, which a service without OAuth2 can start without.
        from authlib.oauth2 import ClientAuth, OAuth2Client, OAuth2Error
        from authlib.oauth2.client import DEFAULT_HEADERS
        from authlib.oauth2.rfc6749.parameters import prepare_token_request

        options = self._options
        secret = options.oauth_client_secret and options.oauth_client_secret.get_secret_value()
        url, headers, form = ClientAuth(options.oauth_client_id, secret).prepare(
            "POST",
            str(options.oauth_token_url),
            dict(DEFAULT_HEADERS),
            prepare_token_request("client_credentials", scope=options.oauth_scope),
        )
        request = self._client.build_request("POST", url, headers=headers, content=form)
        answer = _exchange(self._name, self._client, request, deadline)
        response = httpx.Response(answer.status, content=answer.body, request=request)
        detail = "no access token"
        try:
            token = OAuth2Client(session=None).parse_response_token(response)
            if answer.is_success and token and token.get("access_token"):
                return token
        except OAuth2Error as error:
            detail = error.error if error.error in _OAUTH_ERRORS else detail
        except ValueError, httpx.HTTPError:
            pass
        raise OutageError("no_token", f"The {self._name} answered {answer.status} with {detail}.")


def _open_client(tls: ssl.SSLContext) -> httpx.Client:
    return httpx.Client(
        verify=tls,
        trust_env=False,
        # A compressed answer could swell past the limit on size.
        headers={"Accept-Encoding": "identity", "User-Agent": "cxr-triage"},
        # Each request opens its own connection, which its deadline can then watch.
        limits=httpx.Limits(max_keepalive_connections=0),
    )


def _exchange(
    name: str,
    client: httpx.Client,
    request: httpx.Request,
    deadline: Deadline,
    auth: httpx.Auth | None = None,
) -> Answer:
    def watch_connection(event: str, details: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            deadline.watch(details["return_value"].get_extra_info("socket"))

    request.extensions["trace"] = watch_connection
    request.extensions["timeout"] = httpx.Timeout(None, connect=deadline.connect_seconds).as_dict()
    try:
        response = client.send(request, auth=auth, stream=True)
        try:
            body = _read_body(response)
        finally:
            response.close()
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise unreachable(name, error) from None
    except httpx.HTTPError, OSError:  # Its text may quote the answer.
        raise no_answer(name, deadline) from None
    if deadline.passed:  # An answer that states no length looks whole when it is cut.
        raise no_answer(name, deadline)
    return Answer(response.status_code, body)


def _read_body(response: httpx.Response) -> bytes:
    body = bytearray()
    for chunk in response.iter_raw():
        body += chunk
        if len(body) > MAX_ANSWER_BYTES:
            break
    return bytes(body)
