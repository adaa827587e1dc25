"""Determine the required and installed packages of a script's environment, without starting uv."""

import json
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from seeknal_dagster.common.errors import NodeError, Position
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.engine.workers.packages.compatibility import find_required_constraints
from seeknal_dagster.engine.workers.packages.constraints import (
    CONSTRAINTS,
    add_uv_settings,
    get_uv_settings,
    list_constrained_packages,
    read_constraint_settings,
    read_project_uv_settings,
)
from seeknal_dagster.engine.workers.packages.local import LocalPackage, find_local_packages
from seeknal_dagster.engine.workers.packages.script_lock import read_script_lock
from seeknal_dagster.engine.workers.uv_command import (
    LaunchSpec,
    build_launch_spec,
    get_cache_directory,
    write_private_file,
)
from seeknal_dagster.graph.project import Project
from seeknal_dagster.graph.scripts import Script
from seeknal_dagster.runtime.packages import list_packages
from seeknal_dagster.storage.warehouse import Warehouse

# uv keeps an environment that satisfies the header, even after one of these has changed.
_RESOLVER_VARIABLES = (
    *("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY"),
    *("UV_FIND_LINKS", "UV_EXCLUDE_NEWER", "UV_RESOLUTION", "UV_PRERELEASE", "UV_NO_SOURCES"),
    *("UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_NO_CONFIG"),
)


@dataclass(frozen=True)
class Installation:
    """The interpreter version and the package versions that an environment contains."""

    python_version: str
    versions: Mapping[str, str]


@dataclass(frozen=True)
class _EnvironmentRecord:
    """The last worker's report on an environment, stored beside the launcher."""

    site_packages: str = ""
    python_version: str = ""
    constraints: list[str] = field(default_factory=list)
    """From `find_required_constraints`."""
    local_digests: Mapping[str, str] = field(default_factory=dict)
    """The `content_digest` of each local package when it was installed."""

    @classmethod
    def from_json(cls, text: bytes) -> "_EnvironmentRecord":
        stored = json.loads(text)
        return cls(
            stored["site_packages"],
            stored["python_version"],
            stored["constraints"],
            stored["local_digests"],
        )

    def to_json(self) -> str:
        return json.dumps(
            {
                "site_packages": self.site_packages,
                "python_version": self.python_version,
                "constraints": self.constraints,
                "local_digests": self.local_digests,
            }
        )


class ScriptEnvironment:
    """One uv script environment, for the duration of one run or plan."""

    def __init__(
        self, key: str, header: Mapping[str, Any], lock_text: str | None, script: Script
    ) -> None:
        self.key = key
        self._header, self._lock_text = header, lock_text
        self._unpinned_packages = set(script.added_packages) - list_constrained_packages(header)
        self.local_packages = {
            name: LocalPackage.from_path(path) for name, path in find_local_packages(header).items()
        }
        self._record_path = get_cache_directory() / "workers" / f"environment-{key}.json"
        self._record = _EnvironmentRecord()
        with suppress(OSError, KeyError, TypeError, ValueError):
            self._record = _EnvironmentRecord.from_json(self._record_path.read_bytes())
        self.installation = self._read_installation()
        """None until uv has built the environment."""

    def build_launch_spec(self, project: Project) -> LaunchSpec:
        """Return the command that starts a worker, and reinstalls edited local packages."""
        header = add_uv_settings(self._header, {CONSTRAINTS: self._record.constraints})
        outdated_packages = [
            name
            for name, package in self.local_packages.items()
            if self.installation is None
            or self._record.local_digests.get(name) != package.content_digest
        ]
        if outdated_packages:  # until the worker reports, any version of them may be installed
            self._save_record(replace(self._record, local_digests={}))
        return build_launch_spec(header, project, self.key, self._lock_text, outdated_packages)

    def register_report(self, report: Mapping[str, Any]) -> bool:
        """Record a worker's start-up `report`. Return False if the worker must be relaunched."""
        required = find_required_constraints(report["versions"], self._unpinned_packages)
        if missing := [text for text in required if text not in self._record.constraints]:
            self._record = _EnvironmentRecord(constraints=[*self._record.constraints, *missing])
            self.installation = None
            return False
        local_digests = {
            name: package.content_digest
            for name, package in self.local_packages.items()
            if not package.is_modified()
        }
        site_packages, python_version = report["site_packages"], report["python_version"]
        self._save_record(
            _EnvironmentRecord(
                site_packages, python_version, self._record.constraints, local_digests
            )
        )
        self.installation = Installation(python_version, report["versions"])
        return True

    def has_changed_since(self, installation: Installation | None) -> bool:
        """Return whether a node that has just run may have used packages other than
        `installation`.
        """
        if any(package.is_modified() for package in self.local_packages.values()):
            return True
        return not installation == self.installation == self._read_installation()

    def _read_installation(self) -> Installation | None:
        versions = self._record.site_packages and list_packages(self._record.site_packages)
        return Installation(self._record.python_version, versions) if versions else None

    def _save_record(self, record: _EnvironmentRecord) -> None:
        if record != self._record:
            self._record = record
            with suppress(OSError):  # without it, the next run starts uv to list the versions
                write_private_file(self._record_path, record.to_json())


class _ScriptEnvironments:
    """The environments of a project's scripts. Scripts with equal requirements share one."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._uv_settings = read_project_uv_settings(project)
        self._constraint_settings = read_constraint_settings(project, self._uv_settings)
        self._by_script: dict[str, ScriptEnvironment] = {}
        self._by_key: dict[str, ScriptEnvironment] = {}
        self._lock = threading.Lock()

    def get_environment(self, script: Script) -> ScriptEnvironment:
        """Return the script's environment. Raises NodeError if its lock file is unusable."""
        script_key = compute_digest(script.file, script.header)
        with self._lock:
            if script_key not in self._by_script:
                self._by_script[script_key] = self._resolve_environment(script)
            return self._by_script[script_key]

    def _resolve_environment(self, script: Script) -> ScriptEnvironment:
        header, lock_text = self._apply_constraints(script)
        variables = [self._project.environ.get(name) for name in _RESOLVER_VARIABLES]
        key = compute_digest(
            *(header, lock_text, self._uv_settings, variables, self._list_local_wheels(header)),
            *(script.added_packages, sys.version, sys.base_prefix),
        )
        if key not in self._by_key:
            self._by_key[key] = ScriptEnvironment(key, header, lock_text, script)
        return self._by_key[key]

    def _apply_constraints(self, script: Script) -> tuple[dict[str, Any], str | None]:
        header = add_uv_settings(script.header, self._constraint_settings)
        lock = read_script_lock(self._project.root, script.file)
        if lock is None:
            return header, None
        conflict = lock.find_conflict(header)
        if conflict is None:
            return add_uv_settings(header, {CONSTRAINTS: lock.get_pins()}), lock.text
        if self._project.environ.get("UV_LOCKED", "").lower() in ("1", "true", "yes", "on"):
            raise NodeError(
                f'The lock file does not satisfy "{conflict}", and UV_LOCKED is set. '
                f"Run `uv lock --script {script.file}`.",
                Position(lock.file),
            )
        return header, lock.text  # uv keeps the locked versions that satisfy the header

    def _list_local_wheels(self, header: Mapping[str, Any]) -> list[tuple[str, int, int]]:
        """List the `find-links` wheels, since adding one must upgrade the environment."""
        locations = self._project.environ.get("UV_FIND_LINKS", "").split(",")
        for settings in (self._uv_settings, get_uv_settings(header)):
            links = settings.get("find-links")
            locations += map(str, links) if isinstance(links, list) else []
        wheels = []
        for location in filter(None, locations):
            directory = Path(self._project.root, location.removeprefix("file://"))
            with suppress(OSError), os.scandir(directory) as entries:
                wheels += [
                    (entry.name, entry.stat().st_size, entry.stat().st_mtime_ns)
                    for entry in entries
                    if entry.name.endswith((".whl", ".tar.gz", ".zip"))
                ]
        return sorted(wheels)


def get_environment(script: Script, warehouse: Warehouse) -> ScriptEnvironment:
    """Return the script's environment.

    Files are read once per `warehouse`, so all nodes of a run see the same state of them.
    """
    return warehouse.get_or_create(_ScriptEnvironments).get_environment(script)
