"""Loads a project. All diagnostics are collected before any error is raised."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from seeknal_dagster.common.errors import DiagnosticCollector, UsageError
from seeknal_dagster.common.permissions import restrict_directory
from seeknal_dagster.formats.files import DiskFiles, ProjectFiles
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.node_files import list_node_files, read_node_file
from seeknal_dagster.formats.registry import LINK_PASSES
from seeknal_dagster.formats.settings import (
    ENV_NAME_PATTERN,
    PROJECT_FILE,
    get_default_env,
    read_common_snippets,
    read_environ,
    read_profile,
    read_settings,
)
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import DEFAULT_ENV, Project
from seeknal_dagster.graph.validation import build_graph


def _is_project(directory: Path) -> bool:
    """Return whether `directory` has a project file, `seeknal/` or `flow.json`."""
    return _has_marker_file(directory) or (directory / "seeknal").is_dir()


def _has_marker_file(directory: Path) -> bool:
    files = DiskFiles(directory)
    return bool(files.find_yaml_file(directory / PROJECT_FILE)) or files.is_file(
        directory / "flow.json"
    )


def find_project_root(start: Path) -> Path:
    """Return the resolved root of the project that contains the directory `start`.

    Raises:
        UsageError: If `start` does not exist or is not in a project.
    """
    start = start.resolve()
    if not start.is_dir():
        raise UsageError(f"The directory {start} does not exist.")
    if _is_project(start):
        return start
    for directory in start.parents:
        if _has_marker_file(directory) or start.is_relative_to(directory / "seeknal"):
            return directory
    raise UsageError(
        f"{start} is not a project: it has no {PROJECT_FILE}, seeknal/ or flow.json. "
        "Change to the project's directory, pass -C DIR, or create a project with "
        "`seeknal-dagster init`."
    )


def load_project(
    source: str | os.PathLike[str] | ProjectFiles,
    env: str | None = None,
    profile: Path | None = None,
    drafts: Sequence[Path] = (),
) -> Project:
    """Load a valid project, and restrict the permissions of its private directories.

    The arguments are those of `read_project`.

    Raises:
        ProjectError: With every diagnostic, if any is an error.
        UsageError: If an argument is invalid.
    """
    project = read_project(source, env, profile, drafts)
    for directory in project.private_directories:
        restrict_directory(directory)
    DiagnosticCollector(list(project.warnings)).raise_errors()
    return project


def read_project(
    source: str | os.PathLike[str] | ProjectFiles,
    env: str | None = None,
    profile: Path | None = None,
    drafts: Sequence[Path] = (),
) -> Project:
    """Read as much of a project as is valid. The result's `warnings` include the errors.

    Args:
        source: The project's files, or a directory in the project to read them from disk.
        env: The environment name. None is that in SEEKNAL_DAGSTER_ENV, or else `default_env`.
        profile: The profile file to read instead of profiles.yml.
        drafts: Node files whose nodes replace the project's nodes with the same ids.

    Raises:
        UsageError: If `source` is not a project, `env` is invalid, or `profile` does not exist.
    """
    files = (
        source if isinstance(source, ProjectFiles) else DiskFiles(find_project_root(Path(source)))
    )
    diagnostics = DiagnosticCollector()
    environ = read_environ(files, diagnostics)
    settings, project_file = read_settings(files, diagnostics)
    env = get_default_env(settings, environ) if env is None else env
    validate_env_name(env)
    connections = read_profile(files, env, profile, environ, diagnostics)
    load_context = LoadContext(
        files, diagnostics, settings, connections, read_common_snippets(files, diagnostics)
    )

    nodes = _run_link_passes(_read_nodes(load_context, drafts), load_context)
    graph = build_graph(
        nodes, diagnostics, load_context.invalid_node_ids, load_context.required_refs
    )
    if any(project_file.get_value(key) for key in ("schedules", "sensors", "on_failure")):
        from seeknal_dagster.formats.project_automation import read_project_automation

        with diagnostics.collect_errors():
            automation = read_project_automation(project_file, graph, load_context)
            settings = replace(settings, automation=automation)
    return Project(
        root=files.root,
        env=env,
        graph=graph,
        settings=settings,
        profile=connections,
        common=load_context.common,
        environ=environ,
        warnings=tuple(sorted(set(diagnostics.diagnostics))),
    )


def validate_env_name(env: str) -> None:
    """Raise UsageError unless `env` can name an environment."""
    if not env.strip():
        raise UsageError("The environment name is empty. Pass a name, or omit it for the default.")
    if not re.fullmatch(ENV_NAME_PATTERN, env):
        raise UsageError(f"'{env}' cannot name an environment. Use letters, digits, _, . and -.")
    if sys.platform == "darwin" and env != DEFAULT_ENV == env.lower():
        # The file system ignores case, so the two names would share one store.
        raise UsageError(f"'{env}' cannot name an environment. Write '{DEFAULT_ENV}'.")


def _read_nodes(load_context: LoadContext, drafts: Sequence[Path]) -> list[Node]:
    draft_nodes = [node for path in drafts for node in read_node_file(path.resolve(), load_context)]
    nodes = [
        node
        for path in list_node_files(load_context.files)
        for node in read_node_file(path, load_context)
    ]
    if load_context.files.exists(load_context.root / "flow.json"):
        from seeknal_dagster.formats.duckpad.flow import read_flow

        with load_context.diagnostics.collect_errors():
            nodes += read_flow(load_context)
    drafts_by_id: Mapping[str, Node] = {node.id: node for node in draft_nodes}
    return [node for node in nodes if node.id not in drafts_by_id] + draft_nodes


def _run_link_passes(nodes: list[Node], load_context: LoadContext) -> list[Node]:
    kinds = {node.kind for node in nodes}
    for link_pass in LINK_PASSES:
        if link_pass.trigger_kind in kinds:
            nodes = link_pass.link_nodes(nodes, load_context)
    return nodes
