"""A loaded project: its graph, settings and connection profile."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import Diagnostic, NodeError, suggest_name
from seeknal_dagster.graph.automation import Automation
from seeknal_dagster.graph.graph import Graph
from seeknal_dagster.graph.nodes import StoreName
from seeknal_dagster.graph.retention import Retention

STATE_DIRECTORY = ".seeknal-dagster"
DEFAULT_ENV = "default"

_VARIABLE = re.compile(r"\$\{(\w+)(?::([^}]*))?\}|\$([A-Za-z_]\w*)")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The content of seeknal_project.yml."""

    name: str
    store: StoreName = "parquet"
    store_url: str | None = None
    """The S3 URL of the parquet store, or None to keep it in the project directory."""
    store_connection: str | None = None
    retention: Retention = field(default_factory=Retention)
    default_env: str = DEFAULT_ENV
    """The environment of commands and definitions that name none."""
    threads: int | None = None
    memory_limit: int | None = None
    allowed_packages: tuple[str, ...] | None = None
    allowed_script_libraries: tuple[str, ...] = ()
    automation: Automation | None = None


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The content of profiles.yml. Variables are expanded on use, so unused ones may be unset."""

    connections: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    source_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    materialization: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class Project:
    """A project as loaded for the environment `env`."""

    root: Path
    env: str = DEFAULT_ENV
    graph: Graph
    settings: Settings
    profile: Profile = field(repr=False)
    common: Mapping[str, str] = field(repr=False)
    """The snippets in seeknal/common/, by dotted name."""
    environ: Mapping[str, str] = field(repr=False)
    """The variables of .env, overridden by those of the process."""
    warnings: tuple[Diagnostic, ...] = ()

    @property
    def state_directory(self) -> Path:
        return self.root / STATE_DIRECTORY

    @property
    def target_directory(self) -> Path:
        target = self.root / "target"
        return target if self.env == DEFAULT_ENV else target / "environments" / self.env

    @property
    def private_directories(self) -> tuple[Path, ...]:
        """The directories that hold state, stored tables or copies of their rows."""
        return (
            self.state_directory,
            self.target_directory / "intermediate",
            self.target_directory / "rejected",
        )

    def get_connection(self, name: str) -> dict[str, Any]:
        """Return the settings of the connection `name`, with variables expanded.

        Raises:
            NodeError: The connection is not defined, or one of its variables is not set.
        """
        connections = {"local": {"type": "local"}, **self.profile.connections}
        if name not in connections:
            hint = suggest_name(name, connections, "Add it under `connections:` in profiles.yml.")
            raise NodeError(f"There is no connection '{name}'. {hint}")
        settings: dict[str, Any] = self.expand_variables(connections[name])
        if settings.get("type") == "local" and not settings.get("root"):
            settings["root"] = str(self.target_directory / "exports")
        return settings

    def expand_variables(self, value: Any, name: str = "") -> Any:
        """Expand ${NAME}, ${NAME:default} and $NAME in the setting `name`, registering secrets.

        Raises:
            NodeError: A variable without a default is not set.
        """
        if isinstance(value, Mapping):
            return {key: self.expand_variables(item, str(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand_variables(item, name) for item in value]
        if isinstance(value, str):
            value = _VARIABLE.sub(lambda match: self._resolve_variable(match, name), value)
        secrets.register_secret(value, name)
        return value

    def _resolve_variable(self, match: re.Match[str], setting: str) -> str:
        variable = match[1] or match[3]
        value = self.environ.get(variable, match[2])
        if value is not None:
            secrets.register_secret(value, variable)
            return value
        if match[3] and secrets.is_secret_name(setting):
            # What follows the $ may be part of a password, so the message omits it.
            raise NodeError(
                f"`{setting}` has a $ that names no environment variable. Set the variable, "
                "or put the whole value in one and write ${NAME}."
            )
        raise NodeError(
            f"The environment variable {variable} is not set. Export it, add it to .env, "
            f"or give a default: ${{{variable}:default}}."
        )
