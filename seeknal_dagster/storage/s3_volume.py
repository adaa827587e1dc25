"""The parquet store's files on S3. A commit is a conditional PUT, which only one writer wins."""

import json
import random
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from seeknal_dagster.common.atomic_files import write_atomically
from seeknal_dagster.common.errors import NodeError, StorageError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.common.permissions import create_private_directory
from seeknal_dagster.connectors.s3.client import S3Client, is_s3_url, split_url
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.store import STORE_DIRECTORY

_MAX_DELETE_KEYS = 1000  # S3's limit for one request
_MAX_CONFLICT_RETRIES = 20
_MAX_CONCURRENT_READS = 16
_CHUNK_BYTES = 1 << 20
_WRITER_METADATA_KEY = "writer"
_PROBE_KEY = f"{STORE_DIRECTORY}/.conditional-put"


class S3Volume:
    """A `Volume` under an S3 prefix. Every accepted write is durable, so `durable` is ignored."""

    def __init__(self, s3: S3Client, url: str, cache_directory: Path | None = None) -> None:
        """`cache_directory` receives local copies of the files that `read_files` returns."""
        self._cache_directory = cache_directory
        self._etags: dict[str, str] = {}
        self._s3, self._client, self._url = s3, s3.client, url
        self._bucket, self._prefix = split_url(url)
        self._has_conditional_writes = False

    @classmethod
    def from_project(cls, project: Project) -> "S3Volume":
        """Open the project's `store_url`. Raises StorageError for invalid settings."""
        settings = project.settings
        try:
            url = project.expand_variables(settings.store_url, "store_url")
            if not is_s3_url(url):
                raise NodeError(f"Expected s3://bucket/prefix, got {url}.")
            name = settings.store_connection
            connection = project.get_connection(name) if name else {}
            if name and str(connection.get("type", "s3")).lower() != "s3":
                raise NodeError(f"The connection '{name}' must have `type: s3`.")
            client = S3Client(connection, project.environ)
            return cls(client, url.rstrip("/"), project.state_directory / "record-cache")
        except NodeError as error:
            raise StorageError(f"The store at `store_url` cannot be opened. {error}") from None

    def list_directory(self, directory: str) -> dict[str, int]:
        """Return the object sizes by name. A common prefix has size 0."""
        prefix = self._get_object_key(f"{directory}/")
        sizes: dict[str, int] = {}
        with self._translate_errors(directory):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/"):
                sizes |= {item["Prefix"][:-1]: 0 for item in page.get("CommonPrefixes", [])}
                sizes |= {item["Key"]: item["Size"] for item in page.get("Contents", [])}
        return {key[len(prefix) :]: size for key, size in sizes.items() if key != prefix}

    def read_bytes(self, key: str) -> bytes:
        """Return the object's content."""
        with self._open_object(key) as response:
            content: bytes = response["Body"].read()
        return content

    def list_tree(self, directory: str) -> Mapping[str, Mapping[str, int]]:
        """Return the object sizes by directory and name, with a request per thousand objects."""
        root = self.get_uri(f"{directory}/")
        with self._translate_errors(directory):
            objects = self._s3.list_objects(root)
        listings: dict[str, dict[str, int]] = {}
        for item in objects:
            key = split_url(item.url)[1][len(split_url(root)[1]) :]
            path, _, name = key.rpartition("/")
            listings.setdefault(path, {})[name] = item.size
            self._etags[f"{directory}/{key}"] = item.version
        return listings

    def read_files(self, group: str, keys: Sequence[str]) -> Mapping[str, bytes]:
        """Download concurrently the objects whose ETags are not in the local cache."""
        path = self._cache_directory and self._cache_directory / compute_digest(self._url, group)
        cached: dict[str, str] = {}
        with suppress(OSError, ValueError):
            cached = json.loads(path.read_bytes()) if path else {}
        downloaded: dict[str, str] = {}

        def read_file(key: str) -> str | None:
            if (text := cached.get(self._etags[key])) is None:
                with suppress(FileNotFoundError), self._open_object(key) as response:
                    text = downloaded[response["ETag"]] = response["Body"].read().decode("latin-1")
            return text

        with ThreadPoolExecutor(_MAX_CONCURRENT_READS) as pool:
            texts = dict(zip(keys, pool.map(read_file, keys), strict=True))
        if path and downloaded:
            etags = cached.keys() & map(self._etags.get, keys)
            with suppress(OSError):
                create_private_directory(path.parents[1])
                path.parent.mkdir(exist_ok=True)
                write_atomically(path, json.dumps({e: cached[e] for e in etags} | downloaded))
        return {key: text.encode("latin-1") for key, text in texts.items() if text is not None}

    def create_file(self, key: str, content: bytes, durable: bool) -> bool:
        """Create the object with a conditional PUT. Return False if it exists."""
        self._require_conditional_writes()
        return self._put_if_absent(key, content)

    def put_file(self, key: str, source: Path, durable: bool) -> None:
        """Upload `source`."""
        with self._translate_errors(key):
            self._s3.upload_file(source, self.get_uri(key))

    def verify_file(self, key: str, source: Path, durable: bool) -> bool:
        """Return True: an object is stored completely or not at all."""
        return True

    def get_file(self, key: str, destination: Path) -> None:
        """Download the object to `destination`."""
        with self._open_object(key) as response, destination.open("wb") as file:
            shutil.copyfileobj(response["Body"], file, _CHUNK_BYTES)

    def delete_files(self, keys: Iterable[str]) -> None:
        """Delete the objects in batches. Raises OSError on failure."""
        objects = [{"Key": self._get_object_key(key)} for key in keys]
        try:
            for start in range(0, len(objects), _MAX_DELETE_KEYS):
                batch = {"Objects": objects[start : start + _MAX_DELETE_KEYS], "Quiet": True}
                with self._translate_errors(""):
                    response = self._client.delete_objects(Bucket=self._bucket, Delete=batch)
                for failure in response.get("Errors", []):
                    raise StorageError(f"{failure['Key']} cannot be deleted: {failure['Code']}.")
        except StorageError as error:
            # The same error type as LocalVolume, so that a failed cleanup does not fail a commit.
            raise OSError(str(error)) from None

    def get_uri(self, key: str) -> str:
        """Return the object's s3:// URL."""
        return f"{self._url}/{key}"

    def _put_if_absent(self, key: str, content: bytes) -> bool:
        writer = uuid.uuid4().hex
        location = {"Bucket": self._bucket, "Key": self._get_object_key(key)}
        with self._translate_errors(key):
            for _ in range(_MAX_CONFLICT_RETRIES):
                try:
                    self._client.put_object(
                        **location,
                        Body=content,
                        IfNoneMatch="*",
                        Metadata={_WRITER_METADATA_KEY: writer},
                    )
                    return True
                except self._client.exceptions.ClientError as error:
                    code = error.response["Error"]["Code"]
                    if code == "PreconditionFailed":
                        # The client retries after a lost response, so this call may be the writer.
                        return self._get_writer_id(key) == writer
                    if code != "ConditionalRequestConflict":
                        raise
                time.sleep(random.uniform(0.02, 0.2))
        raise StorageError(f"{self.get_uri(key)} has conflicting concurrent writes. Run again.")

    def _get_writer_id(self, key: str) -> str | None:
        try:
            with self._open_object(key) as response:
                return {name.lower(): value for name, value in response["Metadata"].items()}.get(
                    _WRITER_METADATA_KEY
                )
        except FileNotFoundError:
            return None

    def _require_conditional_writes(self) -> None:
        """Reject a server that ignores If-None-Match, on which two conflicting commits succeed."""
        if (
            not self._has_conditional_writes
            and self._put_if_absent(_PROBE_KEY, b"")
            and self._put_if_absent(_PROBE_KEY, b"")
        ):
            raise StorageError(
                f"The server of {self._url} ignores conditional writes (If-None-Match), which "
                "keep concurrent runs from losing data. Upgrade the server, or change `store_url`."
            )
        self._has_conditional_writes = True

    def _get_object_key(self, key: str) -> str:
        return f"{self._prefix}/{key}" if self._prefix else key

    @contextmanager
    def _open_object(self, key: str) -> Iterator[Any]:
        with self._translate_errors(key):
            try:
                response = self._client.get_object(
                    Bucket=self._bucket, Key=self._get_object_key(key)
                )
            except self._client.exceptions.NoSuchKey:
                raise FileNotFoundError(self.get_uri(key)) from None
            with response["Body"]:
                yield response

    @contextmanager
    def _translate_errors(self, key: str) -> Iterator[None]:
        try:
            with self._s3.translate_errors(self.get_uri(key)):
                yield
        except NodeError as error:
            raise StorageError(str(error)) from None
