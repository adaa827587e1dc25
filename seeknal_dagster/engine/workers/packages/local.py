"""Hash the packages that are installed from a local path, since uv misses edits to them."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import xxhash

from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.workers.packages.constraints import get_uv_settings

_FILE_REQUIREMENT = re.compile(r"\s*([\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(file:\S+)")
_BUILD_OUTPUTS = ("build", "dist", "target")
_MAX_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class LocalPackage:
    """The state of a path dependency's files at the time they were read."""

    path: Path
    content_digest: str
    stat_digest: str
    """Unlike `content_digest`, it also changes when an edit is undone."""

    @classmethod
    def from_path(cls, path: Path) -> "LocalPackage":
        """Hash the source files under `path`."""
        files = _stat_files(path)
        contents = [(name, _hash_file(path / name, status)) for name, status in files]
        return cls(path, compute_digest(contents), _hash_statuses(files))

    def is_modified(self) -> bool:
        """Return whether any file has changed since `from_path`."""
        return _hash_statuses(_stat_files(self.path)) != self.stat_digest


def find_local_packages(header: Mapping[str, Any]) -> dict[str, Path]:
    """Return paths by package name, including the path dependencies of those packages."""
    paths = dict(_list_path_sources(header, header["dependencies"], Path("/")))
    pending = list(paths.values())
    for directory in pending:
        with suppress(OSError, ValueError, AttributeError, TypeError):  # uv reports a bad file
            pyproject = tomllib.loads((directory / "pyproject.toml").read_text(encoding="utf-8"))
            requirements = pyproject.get("project", {}).get("dependencies", [])
            for name, path in _list_path_sources(pyproject, requirements, directory):
                if name not in paths:
                    paths[name] = path
                    pending.append(path)
    return paths


def _list_path_sources(
    document: Mapping[str, Any], requirements: list[str], base_directory: Path
) -> Iterator[tuple[str, Path]]:
    settings = get_uv_settings(document)
    for text in [*requirements, *settings.get("override-dependencies", [])]:
        if match := _FILE_REQUIREMENT.match(str(text)):
            yield match[1], base_directory / unquote(urlsplit(match[2]).path)
    sources = settings.get("sources")
    for name, alternatives in sources.items() if isinstance(sources, dict) else ():
        for source in alternatives if isinstance(alternatives, list) else [alternatives]:
            if isinstance(source, dict) and isinstance(source.get("path"), str):
                yield name, (base_directory / source["path"]).resolve()


def _stat_files(path: Path) -> list[tuple[str, os.stat_result]]:
    """Return the source files under `path` by relative name, without build outputs."""
    files = [path] if path.is_file() else []
    visited = set()
    for directory_name, subdirectories, names in os.walk(path, followlinks=True):
        directory = Path(directory_name)
        if "pyvenv.cfg" in names or directory.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(directory.resolve())
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not (name.startswith(".") or name.endswith((".egg-info", "__pycache__")))
            and not (directory == path and name in _BUILD_OUTPUTS)
        )
        files += [directory / name for name in sorted(names) if not name.startswith(".")]
    statuses = []
    for file in files:
        with suppress(OSError):
            statuses.append((str(file.relative_to(path)), file.stat()))
    return statuses


def _hash_statuses(files: list[tuple[str, os.stat_result]]) -> str:
    return compute_digest([(name, status.st_size, status.st_ctime_ns) for name, status in files])


def _hash_file(path: Path, status: os.stat_result) -> object:
    if 0 < status.st_size <= _MAX_HASHED_BYTES:
        with suppress(OSError):
            return xxhash.xxh3_128_hexdigest(path.read_bytes())
    return status.st_size and (status.st_size, status.st_mtime_ns)
