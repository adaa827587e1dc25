"""Reads seeknal_project.yml, profiles.yml, .env and the snippets in seeknal/common/."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from seeknal_dagster.common import secrets
from seeknal_dagster.common.errors import DiagnosticCode, DiagnosticCollector, UsageError
from seeknal_dagster.formats.config.field_types import ByteSize, CaseInsensitive, Text, TextList
from seeknal_dagster.formats.config.models import ConfigModel
from seeknal_dagster.formats.config.retention import RetentionConfig
from seeknal_dagster.formats.config.validation import read_config
from seeknal_dagster.formats.files import ProjectFiles
from seeknal_dagster.formats.syntax.documents import Document
from seeknal_dagster.formats.syntax.yaml_parser import read_yaml_mapping
from seeknal_dagster.graph.environments import EnvironmentProfile
from seeknal_dagster.graph.nodes import StoreName
from seeknal_dagster.graph.project import DEFAULT_ENV, Profile, Settings
from seeknal_dagster.graph.retention import Retention

PROJECT_FILE = "seeknal_project.yml"
ENV_NAME_PATTERN = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}"
ENV_VARIABLE = "SEEKNAL_DAGSTER_ENV"


class ScriptSettingsConfig(ConfigModel):
    """The `scripts` block of seeknal_project.yml."""

    allowed_libraries: TextList = []


class CodeSettingsConfig(ConfigModel):
    """The `code` block of seeknal_project.yml."""

    allowed_packages: TextList | None = None


class ProjectConfig(ConfigModel):
    """The keys of seeknal_project.yml."""

    forbids_extra_keys: ClassVar[bool] = False
    ignored_keys: ClassVar[tuple[str, ...]] = (
        "version",
        "profile",
        "config-version",
        "state_backend",
    )

    name: Text | None = None
    description: Text | None = None
    store: Annotated[StoreName, CaseInsensitive] = "parquet"
    store_url: str | None = Field(None, description="s3://bucket/prefix, for the parquet store")
    store_connection: Text | None = Field(None, description="The S3 connection in profiles.yml")
    retention: RetentionConfig | None = None
    default_env: Text | None = Field(
        None, pattern=f"^{ENV_NAME_PATTERN}$", description="The environment to use without --env"
    )
    threads: int | None = Field(None, ge=1)
    memory_limit: ByteSize | None = None
    scripts: ScriptSettingsConfig | None = None
    code: CodeSettingsConfig | None = None
    # Read by `formats.project_automation`, after the graph is built.
    schedules: Any = None
    sensors: Any = None
    on_failure: Any = None


class ProfilesFileConfig(ConfigModel):
    """The keys of profiles.yml."""

    forbids_extra_keys: ClassVar[bool] = False

    connections: dict[str, dict[str, Any]] = {}
    source_defaults: dict[str, dict[str, Any] | None] = {}
    materialization: dict[str, Any] = {}


class SnippetConfig(ConfigModel):
    """One entry of a file in seeknal/common/."""

    forbids_extra_keys: ClassVar[bool] = False

    id: Text
    ref: Text | None = None
    params: dict[str, Any] = {}
    value: Any = None
    sql: Text | None = None


class CommonConfig(ConfigModel):
    """The keys of a file in seeknal/common/."""

    forbids_extra_keys: ClassVar[bool] = False

    sources: list[SnippetConfig] = []
    rules: list[SnippetConfig] = []
    transformations: list[SnippetConfig] = []


def read_settings(
    files: ProjectFiles, diagnostics: DiagnosticCollector
) -> tuple[Settings, Document]:
    """Return the project's settings and the document that defines them.

    A missing or invalid project file yields the default settings.
    """
    document = Document(PROJECT_FILE, {})
    if path := files.find_yaml_file(files.root / PROJECT_FILE):
        with diagnostics.collect_errors():
            document = read_yaml_mapping(path, files)
            config = read_config(ProjectConfig, document, diagnostics)
            allowed = config.code.allowed_packages if config.code else None
            settings = Settings(
                name=config.name or files.root.name,
                store=config.store,
                store_url=config.store_url,
                store_connection=config.store_connection,
                retention=config.retention.to_retention(Retention())
                if config.retention
                else Retention(),
                default_env=config.default_env or DEFAULT_ENV,
                threads=config.threads,
                memory_limit=int(config.memory_limit) if config.memory_limit else None,
                allowed_packages=None if allowed is None else tuple(allowed),
                allowed_script_libraries=tuple(
                    config.scripts.allowed_libraries if config.scripts else ()
                ),
            )
            return settings, document
    return Settings(name=files.root.name), document


def read_environ(files: ProjectFiles, diagnostics: DiagnosticCollector) -> Mapping[str, str]:
    """Return the process environment merged over the nearest .env file.

    Its secrets are registered for masking. `os.environ` is not modified, so that two projects in
    one process do not share a .env file.
    """
    environ = dict(os.environ)
    candidates = (directory / ".env" for directory in [files.root, *files.root.parents][:4])
    if path := next(filter(files.is_file, candidates), None):
        from io import StringIO

        from dotenv import dotenv_values

        with diagnostics.collect_errors():
            values = dotenv_values(stream=StringIO(files.read_text(path)))
            # A node can read the file itself, so overridden values are masked too.
            secrets.register_secret({name: values[name] for name in values.keys() & environ.keys()})
            environ = {name: value for name, value in values.items() if value is not None} | environ
    # PWD is a directory, and GOOGLE_APPLICATION_CREDENTIALS names a file.
    secrets.register_secret(
        {
            name: value
            for name, value in environ.items()
            if not (value.startswith("/") and os.path.lexists(value))
        }
    )
    return environ


def get_default_env(settings: Settings, environ: Mapping[str, str]) -> str:
    """Return the environment to use where none is named."""
    return environ.get(ENV_VARIABLE) or settings.default_env


def read_default_env(files: ProjectFiles) -> str:
    """Return `get_default_env` without loading the nodes. Raises ProjectError for invalid files."""
    diagnostics = DiagnosticCollector()
    env = get_default_env(read_settings(files, diagnostics)[0], read_environ(files, diagnostics))
    diagnostics.raise_errors()
    return env


def read_profile(
    files: ProjectFiles,
    env: str,
    profile_path: Path | None,
    environ: Mapping[str, str],
    diagnostics: DiagnosticCollector,
) -> Profile:
    """Return the profile of the environment `env`, and register its secrets.

    The file is `profile_path` if that is set. Otherwise it is looked up in the project and then in
    Seeknal's shared directory, which `environ` may override.

    Raises:
        UsageError: If `profile_path` does not exist.
    """
    if profile_path and not files.is_file(profile_path):
        raise UsageError(f"There is no profile file {profile_path}.")
    shared_directory = Path(environ.get("SEEKNAL_BASE_CONFIG_PATH") or Path.home() / ".seeknal")

    def read_named_profile(name: str) -> Profile | None:
        candidates = (
            files.find_yaml_file(directory / name) for directory in (files.root, shared_directory)
        )
        path = profile_path or next(filter(None, candidates), None)
        return _read_profile_file(path, files, diagnostics) if path else None

    default_profile = read_named_profile("profiles.yml") or Profile()
    if profile_path or env == DEFAULT_ENV:
        return default_profile
    if env_profile := read_named_profile(f"profiles-{env}.yml"):
        return EnvironmentProfile(**vars(env_profile), default_profile=default_profile)
    return default_profile


def _read_profile_file(
    path: Path, files: ProjectFiles, diagnostics: DiagnosticCollector
) -> Profile:
    with diagnostics.collect_errors():
        config = read_config(ProfilesFileConfig, read_yaml_mapping(path, files), diagnostics)
        defaults = {name.lower(): params or {} for name, params in config.source_defaults.items()}
        for settings in (*config.connections.values(), *defaults.values(), config.materialization):
            secrets.register_secret(settings)
        return Profile(
            connections=config.connections,
            source_defaults=defaults,
            materialization=config.materialization,
        )
    return Profile()


def read_common_snippets(files: ProjectFiles, diagnostics: DiagnosticCollector) -> dict[str, str]:
    """Return the values of the snippets in seeknal/common/, by placeholder name."""
    common: dict[str, str] = {}
    for section in ("sources", "rules", "transformations"):
        if path := files.find_yaml_file(files.root / "seeknal" / "common" / f"{section}.yml"):
            with diagnostics.collect_errors():
                document = read_yaml_mapping(path, files)
                snippets = getattr(read_config(CommonConfig, document, diagnostics), section)
                for index, snippet in enumerate(snippets):
                    position = document.get_position(section, index)
                    values = _get_placeholder_values(section, snippet)
                    if None in values.values():
                        key = {"rules": "value", "transformations": "sql"}.get(section, "params")
                        diagnostics.add_error(
                            position,
                            f"'{snippet.id}' has no value.",
                            f"Set `{key}:`.",
                            code=DiagnosticCode.MISSING_PARAMETER_VALUE,
                        )
                    if values.keys() & common.keys():
                        diagnostics.add_error(
                            position,
                            f"Duplicate id '{snippet.id}'.",
                            "Remove one of the two.",
                            code=DiagnosticCode.DUPLICATE_ID,
                        )
                    common |= {name: str(value) for name, value in values.items()}
    return common


def _get_placeholder_values(section: str, snippet: SnippetConfig) -> dict[str, object]:
    if section == "rules":
        return {f"rules.{snippet.id}": snippet.value}
    if section == "transformations":
        return {f"transforms.{snippet.id}": snippet.sql}
    values = {**({"ref": snippet.ref} if snippet.ref else {}), **snippet.params}
    return {f"{snippet.id}.{key}": value for key, value in values.items()}
