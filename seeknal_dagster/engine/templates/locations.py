"""Resolve a `file` or `destination` parameter to a local path or an S3 URL."""

import os
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import MissingFileError, NodeError
from seeknal_dagster.connectors.files.listing import SourceFile, list_files
from seeknal_dagster.connectors.s3.client import S3Client, S3Object, is_s3_url
from seeknal_dagster.graph.project import Project

_URI = re.compile(r"[A-Za-z][\w+.-]*://")


@dataclass(frozen=True)
class LocalLocation:
    """A local file, directory or glob pattern."""

    base: Path
    """The prefix that is never interpreted as a glob pattern."""
    relative_path: str
    allowed_root: Path | None = None
    """For a path set at run time, the directory that symbolic links must not lead out of."""

    @property
    def address(self) -> str:
        """The absolute path or pattern."""
        return str(self.base / self.relative_path)

    def list_files(self, source_type: str) -> list[SourceFile]:
        """Return the matching files. Those in a directory must have a suffix of `source_type`.

        Raises:
            NodeError: No file matches, or one is outside `allowed_root`.
        """
        name = self.address if self.relative_path.startswith("~") else self.relative_path
        if not (files := list_files(self.base, name, source_type)):
            raise MissingFileError(
                f"No file matches {self.address}. Check the path, and its connection's `root` "
                "in profiles.yml."
            )
        for file in files if self.allowed_root else ():
            self.resolve_path(file.path)
        if self.base == Path("/"):
            return [replace(file, name=str(file.path)) for file in files]
        return files

    def resolve_path(self, path: Path) -> Path:
        """Return `path` with symbolic links resolved. Raise NodeError if it leaves
        `allowed_root`.
        """
        resolved = path.resolve()
        if self.allowed_root and not resolved.is_relative_to(self.allowed_root.resolve()):
            raise _build_outside_root_error(self.relative_path, str(self.allowed_root))
        return resolved


@dataclass(frozen=True)
class S3Location:
    """An S3 URL or glob pattern, with the settings that access it."""

    address: str
    settings: Mapping[str, Any]
    environ: Mapping[str, str]

    @property
    def client(self) -> S3Client:
        """A new client for the location's endpoint."""
        return S3Client(self.settings, self.environ)

    def list_objects(self) -> list[S3Object]:
        """Return the matching objects. Raise NodeError if there are none."""
        if not (matches := list(self.client.glob_objects(self.address))):
            raise MissingFileError(f"No object matches {self.address}. Check the address.")
        return matches


FileLocation = LocalLocation | S3Location


def resolve_location(
    path: str, declared: str, connection: Mapping[str, Any], project: Project
) -> FileLocation:
    """Resolve `path` against the `root` of `connection`.

    `declared` is the value in the project's files. Only that value may be outside the root.

    Raises:
        NodeError: The connection type or the scheme is unsupported, or `path` is outside the root.
    """
    connection_type, root = connection["type"], str(connection.get("root") or "")
    if connection_type not in ("local", "s3"):
        raise NodeError(
            f"A connection of type {connection_type} has no files. Use one of type local or s3."
        )
    path, declared = path.removeprefix("file://"), declared.removeprefix("file://")
    if _URI.match(path) and not is_s3_url(path):
        raise NodeError(
            f"{path} has an unsupported scheme. A path must be local, or start with s3://."
        )
    if connection_type == "local":
        root = os.path.normpath(
            project.root / Path(root or project.target_directory / "exports").expanduser()
        )
    if not (_is_absolute(path) or _is_absolute(root)):
        raise NodeError(f"Write {path} as s3://bucket/key, or give its connection a `root`.")

    address = _normalize_address(path if _is_absolute(path) else f"{root}/{path}")
    allowed_roots = [root] if root else []
    if _is_absolute(declared):
        allowed_roots.append(re.split(r"\{\{|[*?[]", declared)[0].rpartition("/")[0] or "/")
    candidates = map(_normalize_address, allowed_roots)
    allowed_root = next((prefix for prefix in candidates if _is_within(address, prefix)), None)
    if allowed_root is None and not (path == declared and _is_absolute(path)):
        raise _build_outside_root_error(
            path, allowed_roots[-1] if allowed_roots else "its connection"
        )
    if is_s3_url(address):
        return S3Location(address, connection if connection_type == "s3" else {}, project.environ)
    base = Path(root if _is_within(address, root) else "/")
    enforced_root = Path(allowed_root) if allowed_root and path != declared else None
    return LocalLocation(base, str(Path(address).relative_to(base)), enforced_root)


def _is_absolute(path: str) -> bool:
    return path.startswith("/") or is_s3_url(path)


def _normalize_address(address: str) -> str:
    if not is_s3_url(address):
        return posixpath.normpath("/" + address.lstrip("/"))
    return "s3://" + posixpath.normpath(address.partition("://")[2])


def _is_within(address: str, directory: str) -> bool:
    return bool(directory) and f"{address}/".startswith(f"{directory.rstrip('/')}/")


def _build_outside_root_error(path: str, directory: str) -> NodeError:
    return NodeError(
        f"The path {path} leads outside {directory}. Keep it inside, or add a connection with "
        "another `root` to profiles.yml."
    )
