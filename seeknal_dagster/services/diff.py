"""Compares a project's definitions with a git commit."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seeknal_dagster.analysis.definition_diff import (
    Change,
    compare_interfaces,
    compare_nodes,
    find_downstream_nodes,
)
from seeknal_dagster.common.errors import Diagnostic, ProjectError
from seeknal_dagster.editing import git
from seeknal_dagster.editing.flows.interfaces import read_interfaces
from seeknal_dagster.editing.snapshots import create_snapshot
from seeknal_dagster.editing.validation import select_blocking_errors, select_errors
from seeknal_dagster.engine.runners.registry import get_runner
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.loader import find_project_root, read_project
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project


@dataclass(frozen=True)
class DiffResult:
    """The changes from a commit to the working files."""

    commit: str
    nodes: list[Change]
    interfaces: list[Change]
    downstream_ids: list[str]
    commit_errors: list[Diagnostic]
    """Errors in the commit. The nodes that they prevent from loading count as added."""
    errors: list[Diagnostic]
    """Unconnected inputs and unset parameters in the working files."""

    @property
    def has_changes(self) -> bool:
        return bool(self.nodes or self.interfaces)

    def to_json(self) -> dict[str, Any]:
        """Serialize for `diff --json`. The keys are a public format."""
        return {
            "commit": self.commit,
            "nodes": [change.to_json() for change in self.nodes],
            "interfaces": [change.to_json() for change in self.interfaces],
            "downstream": self.downstream_ids,
        }


def diff_project(directory: Path, revision: str = "HEAD") -> DiffResult:
    """Compare the project that contains `directory` with its version in `revision`.

    Raises:
        UsageError: If the project is not in a git repository, or `revision` is not a commit.
        ProjectError: If the working files are invalid.
    """
    files = DiskFiles(find_project_root(directory))
    after = read_project(files)
    commit = git.require_commit(files.root, revision)
    if errors := select_blocking_errors(after.warnings):
        warnings = [diagnostic for diagnostic in after.warnings if diagnostic.is_warning]
        raise ProjectError([*errors, *warnings])
    snapshot = create_snapshot(files.root, git.read_definitions(files.root, commit))
    before = read_project(snapshot)
    nodes = compare_nodes(before, after, _get_code)
    return DiffResult(
        commit=commit,
        nodes=nodes,
        interfaces=list(compare_interfaces(read_interfaces(snapshot), read_interfaces(files))),
        downstream_ids=find_downstream_nodes(nodes, before, after),
        commit_errors=select_blocking_errors(before.warnings),
        errors=select_errors(after.warnings),
    )


def _get_code(node: Node, project: Project) -> object:
    return get_runner(node).get_code(node.task, project)
