"""Normalize the addresses of destinations, so that equivalent settings compare equal."""

import ipaddress
import os
import posixpath
import socket
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from seeknal_dagster.connectors.base.identifiers import split_qualified_name
from seeknal_dagster.connectors.s3.client import get_endpoint, split_url
from seeknal_dagster.engine.sources import databases
from seeknal_dagster.graph.environments import LOCATION_SETTINGS
from seeknal_dagster.graph.project import Project

_LOCAL_HOST = frozenset({"localhost"})
_DEFAULT_PORTS = {"postgresql": 5432, "postgres": 5432, "mysql": 3306, "starrocks": 9030}
_DEFAULT_VALUES = {
    "host": ("localhost", "127.0.0.1", "::1"),
    "port": ("5432", "3306"),
    "database": ("postgres",),
    "schema": ("public",),
}


@dataclass(frozen=True)
class Address:
    """The normalized location of a file, URL, bucket or table."""

    resource: Hashable
    """The path, bucket or table on the server, or a resolved local path."""
    host: str = ""
    port: str = ""
    is_isolated: bool = False
    """The connection's `isolated` setting: compare host names without resolving them."""


def is_same_address(first: Address, second: Address, if_unresolved: bool) -> bool:
    """Return whether two addresses refer to one resource. This may query DNS.

    `if_unresolved` is the result when it depends on a host name that does not resolve.
    """
    if (first.resource, first.port) != (second.resource, second.port):
        return False
    hosts = [address.host.lower().rstrip(".").strip("[]") for address in (first, second)]
    if hosts[0] == hosts[1]:
        return True
    if first.is_isolated or second.is_isolated or not all(hosts):
        return False
    resolved = list(map(_resolve_host, hosts))
    if all(resolved):
        return not resolved[0].isdisjoint(resolved[1])
    # A name that does not resolve cannot be an alias of the local host.
    return if_unresolved and _LOCAL_HOST not in resolved


def get_file_address(path: Path) -> Address:
    """Return the address of a local path, with symbolic links resolved."""
    return Address(path.resolve())


def get_url_address(url: str, settings: Mapping[str, Any]) -> Address:
    """Return the address of `url`, ignoring its scheme, credentials and fragment."""
    try:
        parts = urlsplit(url.strip())
        port = "" if parts.port in (None, 80, 443) else str(parts.port)
    except ValueError:
        return Address(url)
    path = posixpath.normpath("/" + unquote(parts.path).lstrip("/"))
    resource = path, tuple(sorted(parse_qsl(parts.query, keep_blank_values=True)))
    return Address(resource, parts.hostname or "", port, _is_isolated(settings))


def get_bucket_address(
    url: str, settings: Mapping[str, Any], environ: Mapping[str, str]
) -> Address:
    """Return the address of the bucket in the S3 `url`, at the endpoint that `settings` select."""
    server = get_url_address(get_endpoint(settings, environ) or "", settings)
    # Every regional endpoint of AWS serves one namespace of buckets.
    host = "" if server.host.endswith(".amazonaws.com") else server.host
    return Address(split_url(url)[0].lower(), host, server.port, server.is_isolated)


def get_table_address(project: Project, settings: Mapping[str, Any], table: str) -> Address:
    """Return the address of `table` in the database of `settings`, with defaults applied."""
    values = {str(key).lower(): str(value) for key, value in settings.items() if value}
    database_type = values.get("type", "").lower()
    parts = [part.lower() for part in split_qualified_name(table)]
    if database_type in ("sqlite", "duckdb"):
        file = Path(values.get("path") or values.get("database", "")).expanduser()
        return Address(((project.root / file).resolve(), ".".join(parts).removeprefix("main.")))
    if database_type == "iceberg":
        return _get_iceberg_address(project, values, parts)
    database = values.get("database") or values.get("dbname")
    if database_type in ("mysql", "starrocks"):
        resource = [(database or "").lower(), *parts][-2:]
    else:
        resource = [database or "postgres", *[values.get("schema", "public").lower(), *parts][-2:]]
    host = values.get("host", "localhost")
    port = values.get("port", str(_DEFAULT_PORTS.get(database_type))).strip().lstrip("0")
    is_socket = host.startswith(("/", "@"))
    return Address(tuple(resource), "localhost" if is_socket else host, port, _is_isolated(values))


def _get_iceberg_address(project: Project, values: Mapping[str, str], parts: list[str]) -> Address:
    environ = project.environ
    uri = values.get("catalog_uri") or values.get("uri") or environ.get("LAKEKEEPER_URI")
    uri = uri or environ.get("LAKEKEEPER_URL", "")
    if uri.startswith("sqlite:///"):
        return Address(((project.root / uri.removeprefix("sqlite:///")).resolve(), *parts))
    server = get_url_address(uri.rstrip("/").removesuffix("/catalog"), values)
    if uri.startswith("http"):  # a REST catalog is identified by its warehouse, not by its name
        warehouse = values.get("warehouse") or environ.get("LAKEKEEPER_WAREHOUSE")
        parts = [warehouse or "seeknal-warehouse", *parts[1:]]
    port = "" if server.port in ("5432", "3306") else server.port
    return Address((server.resource, *parts), server.host, port, server.is_isolated)


def _is_isolated(settings: Mapping[str, Any]) -> bool:
    return str(settings.get("isolated")).lower() == "true"


def _resolve_host(host: str) -> frozenset[str]:
    """Return the IP addresses of `host`: `_LOCAL_HOST` if one is local, or none on failure."""
    if host == "localhost" or host.endswith(".localhost"):
        return _LOCAL_HOST
    try:
        results = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return frozenset()
    addresses = set()
    for *_, socket_address in results:
        address = ipaddress.ip_address(socket_address[0])
        addresses.add(getattr(address, "ipv4_mapped", None) or address)
    return _LOCAL_HOST if any(map(_is_local_address, addresses)) else frozenset(map(str, addresses))


def _is_local_address(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> bool:
    if address.is_loopback or address.is_unspecified:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    # Binding sends nothing, and succeeds only for the address of a local interface.
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((str(address), 0))
        return True
    return False


def normalize_table_settings(settings: Mapping[str, Any], table: str) -> list[tuple[str, str]]:
    """Return the settings that locate `table`, without credentials and default values.

    Unlike an `Address`, the result is hashed into fingerprints, so its form must not change.
    """
    values = {
        key.lower().replace("dbname", "database"): str(value)
        for key, value in settings.items()
        if value
    }
    location = {key: values[key] for key in LOCATION_SETTINGS if key in values}
    if not location.get("host", "/").startswith("/"):  # a socket directory is case-sensitive
        location["host"] = location["host"].lower()
    location = {
        key: value for key, value in location.items() if value not in _DEFAULT_VALUES.get(key, ())
    }
    if not location.get("catalog_uri", "http").startswith("http"):
        location.pop("warehouse", None)  # in a SQL catalog it only locates new tables
    if "path" in location:
        location["path"] = os.path.normpath(location["path"])
    if values["type"].lower() != "sqlite" and len(split_qualified_name(table)) > 1:
        # A qualified name overrides the default schema, which MySQL calls a database.
        location.pop("database" if databases.uses_mysql_protocol(settings) else "schema", None)
    return sorted(location.items())
