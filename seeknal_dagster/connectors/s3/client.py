"""Access to objects on S3 or on an S3-compatible server."""

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.s3.sessions import (
    PROVIDER_VARIABLES,
    create_session,
    get_dotenv_variables,
)

_URL = re.compile(r"s3a?://([^/]+)/?(.*)", re.IGNORECASE | re.DOTALL)
_VARIABLES = {
    "endpoint": ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
    "region": ("AWS_REGION", "AWS_DEFAULT_REGION"),
}
_CREDENTIALS = {
    "key_id": "AWS_ACCESS_KEY_ID",
    "secret": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
}
_CHUNK_BYTES = 1 << 20

_clients: dict[str, Any] = {}
_clients_lock = threading.Lock()


@dataclass(frozen=True)
class S3Object:
    """One version of an object."""

    url: str
    version: str
    """The ETag, which changes with the content."""
    size: int


def is_s3_url(text: str) -> bool:
    """Return whether `text` is an `s3://` or `s3a://` URL."""
    return _URL.fullmatch(text) is not None


def split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the key of `url`. Raise NodeError if it is not an S3 URL."""
    if not (match := _URL.fullmatch(url)):
        raise NodeError(f"{url} is not an S3 address. Write it as s3://bucket/key.")
    return match[1], match[2]


def get_endpoint(settings: Mapping[str, Any], environ: Mapping[str, str]) -> str | None:
    """Return the endpoint URL in the connection's `settings` or in `environ`, if there is one."""
    return _read_access_settings(settings, environ).get("endpoint")


def resolve_access_settings(
    settings: Mapping[str, Any], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the endpoint, region and credentials for a client other than boto3.

    Such a client looks for a profile only in `os.environ`, so one that .env selects is resolved
    here.
    """
    access = _read_access_settings(settings, environ)
    if not PROVIDER_VARIABLES.intersection(get_dotenv_variables(environ)):
        return access
    with S3Client.translate_errors("S3"):
        session = create_session(environ)
        profile = session.get_scoped_config()
        resolved = {"endpoint": profile.get("endpoint_url"), "region": profile.get("region")}
        if "key_id" not in access and (credentials := session.get_credentials()):
            resolved |= zip(_CREDENTIALS, credentials.get_frozen_credentials(), strict=False)
    secrets.register_secret(resolved)
    return {key: value for key, value in resolved.items() if value} | access


def _read_access_settings(
    settings: Mapping[str, Any], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the endpoint, region and credentials in `settings`, else in the AWS_* variables."""
    access = {
        key: settings.get(key) or next(filter(None, map(environ.get, names)), None)
        for key, names in _VARIABLES.items()
    }
    for key, variable in _CREDENTIALS.items():
        access[key] = settings.get(key) if settings.get("key_id") else environ.get(variable)
    secrets.register_secret(access)
    if access["endpoint"] and "://" not in access["endpoint"]:
        is_insecure = str(settings.get("use_ssl")).lower() in ("false", "no", "0")
        access["endpoint"] = f"{'http' if is_insecure else 'https'}://{access['endpoint']}"
    return {key: str(value) for key, value in access.items() if value}


class S3Client:
    """A thread-safe client. Use its boto3 `client` only inside `translate_errors`."""

    def __init__(self, settings: Mapping[str, Any], environ: Mapping[str, str]) -> None:
        access = _read_access_settings(settings, environ)
        style = {"path": "path", "vhost": "virtual"}.get(str(settings.get("url_style")), "auto")
        cache_key = repr(
            (access, style, [item for item in environ.items() if item[0].startswith("AWS_")])
        )
        with _clients_lock, self.translate_errors("S3"):  # creating a client takes 0.1 s
            if cache_key not in _clients:
                _clients[cache_key] = _create_client(access, style, environ)
        self.client = _clients[cache_key]
        self._prefetched: tuple[str, Sequence[S3Object]] | None = None

    def prefetch_listing(self, prefix_url: str) -> None:
        """List the objects under a prefix once. Later lookups there use the result."""
        if (match := _URL.fullmatch(prefix_url)) and "/" in prefix_url[match.end(1) :]:
            prefix_url = f"s3://{match[1]}/{re.split(r'[*?[]', match[2], maxsplit=1)[0]}"
            with suppress(NodeError):  # the credentials may allow reading, and not listing
                objects = sorted(self.list_objects(prefix_url), key=_get_url)
                self._prefetched = prefix_url, objects

    def list_objects(self, prefix_url: str) -> Sequence[S3Object]:
        """Return the objects whose URLs start with `prefix_url`, in key order."""
        bucket, prefix = split_url(prefix_url)
        if (prefetched := self._find_prefetched(bucket, prefix)) is not None:
            return prefetched
        with self.translate_errors(prefix_url):
            pages = self.client.get_paginator("list_objects_v2").paginate(
                Bucket=bucket, Prefix=prefix
            )
            return [
                S3Object(f"s3://{bucket}/{item['Key']}", item["ETag"], item["Size"])
                for page in pages
                for item in page.get("Contents", [])
                if not item["Key"].endswith("/")
            ]

    def find_object(self, url: str) -> S3Object | None:
        """Return the object at `url`, or None if it does not exist."""
        bucket, key = split_url(url)
        if (prefetched := self._find_prefetched(bucket, key)) is not None:
            return next((item for item in prefetched[:1] if split_url(item.url)[1] == key), None)
        with self.translate_errors(url):
            try:
                head = self.client.head_object(Bucket=bucket, Key=key)
            except self.client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "404":
                    raise
                return None
        return S3Object(url, head["ETag"], head["ContentLength"])

    def glob_objects(self, pattern: str) -> Sequence[S3Object]:
        """Return the objects that match the URL `pattern`, or the object with exactly that URL.

        `*`, `?` and `[...]` match within one path segment, and `**` matches any number of segments.
        """
        bucket, key = split_url(pattern)
        prefix = re.split(r"[*?[]", key, maxsplit=1)[0]
        if prefix == key:
            return [match] if key and (match := self.find_object(pattern)) else []
        objects = self.list_objects(f"s3://{bucket}/{prefix}")
        exact_matches = [item for item in objects if split_url(item.url)[1] == key]
        parts = key.split("/")
        return exact_matches or [
            i for i in objects if _matches_glob(split_url(i.url)[1].split("/"), parts)
        ]

    def download_object(
        self, item: S3Object, path: Path, check_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        """Download `item` to `path`. Raise NodeError if the object has changed since its
        listing.
        """
        bucket, key = split_url(item.url)
        with self.translate_errors(item.url):
            body = self.client.get_object(Bucket=bucket, Key=key, IfMatch=item.version)["Body"]
            with body, path.open("wb") as file:
                for chunk in body.iter_chunks(_CHUNK_BYTES):
                    check_cancelled()
                    file.write(chunk)

    def upload_file(
        self, path: Path, url: str, check_cancelled: Callable[[], None] = lambda: None
    ) -> None:
        """Upload `path` to `url` atomically: readers see the old object or the complete new one."""
        bucket, key = split_url(url)
        with self.translate_errors(url):
            self.client.upload_file(str(path), bucket, key, Callback=lambda _: check_cancelled())

    def _find_prefetched(self, bucket: str, prefix: str) -> Sequence[S3Object] | None:
        url = f"s3://{bucket}/{prefix}"
        if not (self._prefetched and url.startswith(self._prefetched[0])):
            return None
        objects = self._prefetched[1]
        first, end = (
            bisect_left(objects, each, key=_get_url) for each in (url, f"{url}\U0010ffff")
        )
        return objects[first:end]

    @staticmethod
    @contextmanager
    def translate_errors(url: str) -> Iterator[None]:
        """Convert boto3's errors in the block to a NodeError that names `url`."""
        boto3_errors = import_optional_module("boto3.exceptions", "s3")
        botocore_errors = import_optional_module("botocore.exceptions", "s3")
        try:
            yield
        except botocore_errors.NoCredentialsError:
            raise NodeError(
                f"There are no credentials for {url}. Give its connection `key_id` and `secret`, "
                "or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        except (
            botocore_errors.BotoCoreError,
            botocore_errors.ClientError,
            boto3_errors.Boto3Error,
        ) as error:
            if "PreconditionFailed" in str(error):
                raise NodeError(f"{url} changed while it was in use. Run again.") from None
            raise NodeError(
                f"{url}: {error}\nCheck the address and the connection's settings."
            ) from None


def _get_url(item: S3Object) -> str:
    return item.url


def _create_client(access: Mapping[str, str], style: str, environ: Mapping[str, str]) -> Any:
    config = import_optional_module("botocore.config", "s3").Config(
        s3={"addressing_style": style},
        connect_timeout=10,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=32,
    )
    session = import_optional_module("boto3", "s3").Session(
        botocore_session=create_session(environ)
    )
    try:
        return session.client(
            "s3",
            endpoint_url=access.get("endpoint"),
            region_name=access.get("region"),
            aws_access_key_id=access.get("key_id"),
            aws_secret_access_key=access.get("secret"),
            aws_session_token=access.get("session_token"),
            config=config,
        )
    except ValueError as error:
        raise NodeError(f"{error}. Write it as https://host:port.") from None


def _matches_glob(names: Sequence[str], patterns: Sequence[str]) -> bool:
    reached = {0}
    for pattern in patterns:
        if pattern == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], pattern)}
    return len(names) in reached
