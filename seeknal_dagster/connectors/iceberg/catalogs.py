"""Opening of a REST or SQL catalog from a connection's settings and the environment."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.connectors.base.optional_dependencies import import_optional_module
from seeknal_dagster.connectors.s3.client import resolve_access_settings

_REQUEST_TIMEOUT_SECONDS = 60
_S3_PROPERTIES = {
    "endpoint": "s3.endpoint",
    "region": "s3.region",
    "key_id": "s3.access-key-id",
    "secret": "s3.secret-access-key",
    "session_token": "s3.session-token",
}
_KEYCLOAK = ("KEYCLOAK_TOKEN_URL", "KEYCLOAK_CLIENT_ID", "KEYCLOAK_CLIENT_SECRET")
# pyiceberg reads these two properties as mappings, and all others as text under dotted names.
_NESTED_PROPERTIES = ("auth", "ssl")
_FSSPEC_FILE_IO = "pyiceberg.io.fsspec.FsspecFileIO"

_creation_lock = threading.Lock()


def open_catalog(
    name: str, settings: Mapping[str, Any], root: Path, environ: Mapping[str, str]
) -> Any:
    """Return the pyiceberg catalog `name`. Relative paths in `settings` are under `root`.

    Raises:
        NodeError: No catalog is configured, or a REST catalog rejects the request.
    """
    uri = str(settings.get("catalog_uri") or settings.get("uri") or "")
    uri = uri or environ.get("LAKEKEEPER_URI") or environ.get("LAKEKEEPER_URL") or ""
    if "://" not in uri:
        raise NodeError(
            "No Iceberg catalog is specified. Set `catalog_uri` to a REST catalog's https://... "
            "or a SQL catalog's sqlite:///catalog.db, or set LAKEKEEPER_URI."
        )
    warehouse = str(settings.get("warehouse") or environ.get("LAKEKEEPER_WAREHOUSE") or "")
    access = resolve_access_settings(settings, environ)
    if "endpoint" in access:
        access.setdefault("region", "us-east-1")  # or the client asks Amazon where the bucket is
    properties = {_S3_PROPERTIES[key]: value for key, value in access.items()}
    user_properties = _normalize_properties(settings.get("properties") or {})
    if uri.startswith(("http://", "https://")):
        properties |= _get_auth_properties(settings, environ)
        properties["warehouse"] = warehouse or "seeknal-warehouse"
        return _open_rest_catalog(name, uri, properties | user_properties)
    if uri.startswith("sqlite:///"):
        uri = f"sqlite:///{root / uri.removeprefix('sqlite:///')}"
    # SQLAlchemy 2.1 defaults to psycopg 3, but the `cluster` extra installs psycopg2.
    if uri.startswith("postgresql://") and find_spec("psycopg2") and not find_spec("psycopg"):
        uri = uri.replace("postgresql", "postgresql+psycopg2", 1)
    if warehouse:
        properties["warehouse"] = warehouse if "://" in warehouse else f"file://{root / warehouse}"
    catalog_class = _subclass_catalog(
        import_optional_module("pyiceberg.catalog.sql", "iceberg").SqlCatalog
    )
    return retry_on_conflict(lambda: catalog_class(name, uri=uri, **properties | user_properties))


def retry_on_conflict(create: Callable[[], Any]) -> Any:
    """Call `create`, and once more after a database error.

    A SQL catalog checks for an object and then creates it, which races with other processes.
    """
    conflict_error = import_optional_module("sqlalchemy.exc", "iceberg").DBAPIError
    with _creation_lock:
        try:
            return create()
        except conflict_error:
            return create()


def _get_auth_properties(settings: Mapping[str, Any], environ: Mapping[str, str]) -> dict[str, Any]:
    if token := (
        settings.get("token") or settings.get("bearer_token") or environ.get("LAKEKEEPER_TOKEN")
    ):
        secrets.register_secret(token)
        return {"token": str(token)}
    if not all(map(environ.get, _KEYCLOAK)):
        return {}
    url, client, secret = (environ[name] for name in _KEYCLOAK)
    secrets.register_secret(secret)
    options = {"token_url": url, "client_id": client, "client_secret": secret}
    return {"auth": {"type": "oauth2", "oauth2": options}}


def _normalize_properties(properties: object) -> dict[str, Any]:
    """Convert nested mappings and dotted names alike to the form that pyiceberg reads."""
    if not isinstance(properties, Mapping):
        raise NodeError(
            "`properties` must be a mapping, as in `properties: {s3.region: eu-west-1}`."
        )
    normalized: dict[str, Any] = {}
    for name, value in _flatten_mapping(properties):
        secrets.register_secret(value, name.rpartition(".")[2])
        *parents, key = name.split(".")
        if parents and parents[0] in _NESTED_PROPERTIES:
            mapping = normalized
            for parent in parents:
                mapping = mapping.setdefault(parent, {})
            mapping[key] = value
        elif name in _NESTED_PROPERTIES:
            raise NodeError(f"`properties.{name}` must be a mapping of pyiceberg's settings.")
        else:
            normalized[name] = str(value).lower() if isinstance(value, bool) else str(value)
    return normalized


def _flatten_mapping(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _subclass_catalog(base: Any) -> Any:
    """Return a catalog class with a request timeout, which reads S3 without s3fs."""

    def create_session(catalog: Any) -> Any:
        session = base._create_session(catalog)
        session.request = partial(session.request, timeout=_REQUEST_TIMEOUT_SECONDS)
        return session

    def load_file_io(
        catalog: Any, properties: Mapping[str, Any] | None = None, location: str | None = None
    ) -> Any:
        merged = {**catalog.properties, **(properties or {})}
        is_s3 = (location or "").startswith(("s3://", "s3a://", "s3n://"))
        # Lakekeeper and Nessie name this class in the catalog's or the table's configuration.
        if merged.get("py-io-impl") == _FSSPEC_FILE_IO and is_s3 and not find_spec("s3fs"):
            merged["py-io-impl"] = "pyiceberg.io.pyarrow.PyArrowFileIO"
        if merged.get("s3.endpoint") and not merged.get("client.region"):
            merged.setdefault("s3.region", "us-east-1")  # or pyarrow asks Amazon for the region
        for name in ("s3.secret-access-key", "s3.session-token"):
            secrets.register_secret(merged.get(name))
        return base._load_file_io(catalog, merged, location)

    methods = {"_create_session": create_session, "_load_file_io": load_file_io}
    return type(base.__name__, (base,), methods)


def _open_rest_catalog(name: str, uri: str, properties: Mapping[str, Any]) -> Any:
    catalog = _subclass_catalog(
        import_optional_module("pyiceberg.catalog.rest", "iceberg").RestCatalog
    )
    uri = uri.rstrip("/")
    # Lakekeeper serves its catalog under /catalog, which projects leave out. Others do not.
    candidates = [uri] if urlsplit(uri).path.endswith("/catalog") else [f"{uri}/catalog", uri]
    failures = []
    for candidate in candidates:
        try:
            return catalog(name, uri=candidate, **properties)
        except import_optional_module("pyiceberg.exceptions", "iceberg").RESTError as error:
            response = getattr(error.__cause__, "response", None)
            failures.append((getattr(response, "status_code", None), candidate, error))
    # A 404 from the candidate that is not the catalog must not hide the other's error.
    relevant = [failure for failure in failures if failure[0] != 404] or failures
    causes = (f"{url}: HTTP {status}, {type(e).__name__}: {e}" for status, url, e in relevant)
    if any(status in (401, 403) for status, _, _ in relevant):
        hint = "The request is unauthorized. Check `token`, or the KEYCLOAK_* variables."
    else:
        hint = "Check `catalog_uri` and `warehouse`."
    raise NodeError("\n".join([*causes, hint]))
