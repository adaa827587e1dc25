"""JSON posts to webhooks. A URL's path and query act as a secret, so errors name only the host."""

import json
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import SplitResult, unquote, urlsplit

import requests

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError

DEFAULT_TIMEOUT_SECONDS = 10.0


class WebhookError(NodeError):
    """The URL is invalid, or the server did not accept the request."""


def post_json(url: str, body: object, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
    """Post the notification `body` as JSON with secrets masked, as `post_bytes` does."""
    post_bytes(url, json.dumps(secrets.mask_data(body), default=str).encode(), timeout, {})


def post_bytes(url: str, content: bytes, timeout: float, headers: Mapping[str, str]) -> None:
    """Post the JSON document `content` to `url`, once.

    Args:
        url: An HTTP or HTTPS URL. Credentials in it are sent as Basic authentication.
        content: The request body.
        timeout: The seconds to wait for the connection, and for each read.
        headers: Additional headers, which override the defaults.

    Raises:
        WebhookError: The request fails, or the response status is not 2xx.
    """
    parts = _parse_url(url.strip())
    all_headers = {"Content-Type": "application/json", "User-Agent": "seeknal-dagster"}
    if parts.username is not None:
        all_headers |= build_basic_auth_header(
            unquote(parts.username), unquote(parts.password or "")
        )
    all_headers |= {name: value.lstrip(" \t") for name, value in headers.items()}
    system_trust = ssl.get_default_verify_paths()
    try:
        with requests.post(
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(),
            data=content,
            headers=all_headers,
            timeout=timeout,
            # Following a redirect would repeat the POST as a GET, and lose the message.
            allow_redirects=False,
            # Without an `auth`, requests would send the credentials in .netrc.
            auth=lambda request: request,
            # The bundled certificates lack the private authorities that the system trusts.
            verify=system_trust.cafile or system_trust.capath or True,
            stream=True,
        ) as response:
            status_code = response.status_code
    except (OSError, ValueError) as error:
        cause = _describe_failure(error, timeout)
    else:
        if 200 <= status_code < 300:
            return
        # The server's own reason phrase may repeat the URL.
        phrase = next((status.phrase for status in HTTPStatus if status == status_code), "")
        cause = f"answered {status_code} {phrase}".strip()
    # Raised outside the handler, because the chained exception would contain the URL.
    raise WebhookError(f"The webhook at {parts.hostname} {cause}.")


def build_basic_auth_header(user: str, password: str) -> dict[str, str]:
    """Return the `Authorization` header for HTTP Basic authentication, encoded as UTF-8."""
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


def _parse_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    raise WebhookError("The webhook's URL is not valid. Write it as https://host/path.")


def _describe_failure(error: Exception, timeout: float) -> str:
    if isinstance(error, ValueError):
        return "cannot be called, since its host or a header has a character that HTTP forbids"
    # requests and urllib3 wrap the error of the socket or of the HTTP parser.
    cause: BaseException = error
    while not (isinstance(cause, OSError) and cause.strerror) and cause.__context__:
        if isinstance(cause, TimeoutError | HTTPException):
            break
        cause = cause.__context__
    if isinstance(cause, TimeoutError):
        return f"did not answer within {timeout:g}s"
    if isinstance(cause, HTTPException) and not isinstance(cause, OSError):
        return "did not answer in HTTP"
    return f"cannot be reached: {getattr(cause, 'strerror', None) or 'connection lost'}"
