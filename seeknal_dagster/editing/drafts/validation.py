"""Reads a draft file, and validates it against the project."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import DiagnosticCollector, ProjectError, UsageError
from seeknal_dagster.common.permissions import restrict_directory
from seeknal_dagster.editing.drafts.snippets import SnippetDraft, read_snippet_draft
from seeknal_dagster.editing.validation import validate_edit
from seeknal_dagster.formats.files import DiskFiles, format_path
from seeknal_dagster.formats.load_context import LoadContext
from seeknal_dagster.formats.node_files import YAML_SUFFIXES, read_node_file
from seeknal_dagster.graph.nodes import Node
from seeknal_dagster.graph.project import Project


@dataclass(frozen=True)
class NodeDraft:
    """A draft that defines nodes."""

    project: Project
    """The project, with the draft's nodes replacing those that have the same ids."""
    node_ids: list[str]


def validate_draft(
    path: Path, root: Path, env: str | None = None, profile: Path | None = None
) -> SnippetDraft | NodeDraft:
    """Load the draft at the resolved `path` for a preview in the project in `root`.

    Raises:
        UsageError: If `path` is not a draft file, or defines nothing.
        ProjectError: If the draft, or the project with the draft's nodes, is invalid.
    """
    require_draft_file(path)
    files = DiskFiles(root)
    if snippet := read_snippet_draft(path, files):
        return snippet
    result = validate_edit(files, {}, drafts=[path], env=env, profile=profile, baselines=())
    for directory in result.project.private_directories:
        restrict_directory(directory)
    if result.new_errors:
        raise ProjectError(result.new_diagnostics)
    return NodeDraft(result.project, [node.id for node in read_draft_nodes(path, result.project)])


def require_draft_file(path: Path) -> None:
    """Raise UsageError unless `path` is an existing YAML or Python file."""
    if not path.is_file():
        raise UsageError(f"There is no file {path}. `seeknal-dagster draft` writes one.")
    if path.suffix.lower() not in (*YAML_SUFFIXES, ".py"):
        raise UsageError(f"{path.name} is not a node file: expected the suffix .yml or .py.")


def read_draft_nodes(path: Path, project: Project) -> list[Node]:
    """Return the nodes in `path`, before rules are merged into the nodes that they check.

    Raises:
        UsageError: If the file defines no node.
    """
    if nodes := read_node_file(path, create_load_context(project)):
        return nodes
    requirement = (
        "a decorated function, such as @transform" if path.suffix == ".py" else "`kind` and `name`"
    )
    raise UsageError(f"{format_path(path, project.root)} defines no node. It needs {requirement}.")


def create_load_context(project: Project) -> LoadContext:
    """Create a context for reading single node files with the settings of `project`."""
    files = DiskFiles(project.root)
    return LoadContext(
        files, DiagnosticCollector(), project.settings, project.profile, project.common
    )
