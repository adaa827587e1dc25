"""Writes the first version of a node's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.drafts.creation import (
    DraftOptions,
    parse_draft_kind,
    render_draft_files,
)
from seeknal_dagster.editing.drafts.draft_templates import KINDS_WITH_COLUMN_NAMES
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.formats.loader import read_project
from seeknal_dagster.graph.nodes import Output
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.warehouse import Warehouse


@dataclass(frozen=True)
class DraftResult:
    """The files of a new draft."""

    files: list[Path]
    """Relative to the project root. The draft itself is first."""
    input_id: str | None
    has_guessed_columns: bool
    """Whether the draft uses example column names, because its input is not stored."""


def create_draft(
    directory: Path,
    kind: str,
    name: str,
    *,
    description: str | None = None,
    is_python: bool = False,
    dependencies: Sequence[str] = (),
    input_ref: str | None = None,
    force: bool = False,
    env: str | None = None,
) -> DraftResult:
    """Write a draft in the root of the project that contains `directory`.

    Args:
        directory: A directory of the project.
        kind: The node kind, with `-` or `_` between words.
        name: The node name.
        description: The node description.
        is_python: Whether to write the Python form instead of YAML.
        dependencies: Requirement specifiers for the Python file's header.
        input_ref: The output to read. By default, the first source.
        force: Whether to replace an existing draft. A template is never replaced.
        env: The environment whose stored input supplies the column names.

    Raises:
        UsageError: If an argument is invalid for `kind`, or a file exists.
    """
    kind, project = parse_draft_kind(kind), read_project(directory, env)
    if input_ref:
        output: Output | None = project.graph.find_output(input_ref)
    else:
        output = _find_default_input(project, f"{kind}.{name}")
    input_id = output.id if output else None
    columns = _read_stored_columns(project, output) if output else []
    options = DraftOptions(kind, name, description, is_python, dependencies, input_id, columns)
    files = render_draft_files(options, project.root)
    for path in files:
        is_draft = path.parent == project.root
        if path.exists() and not (force and is_draft):
            hint = "Pass --force to replace it" if is_draft else "Use another name"
            raise UsageError(f"{path.relative_to(project.root)} exists already. {hint}.")
    write_files_atomically({path: text.encode() for path, text in files.items()})
    return DraftResult(
        [path.relative_to(project.root) for path in files],
        input_id,
        has_guessed_columns=output is not None and not columns and kind in KINDS_WITH_COLUMN_NAMES,
    )


def _find_default_input(project: Project, node_id: str) -> Output | None:
    outputs = (output for node in project.graph if node.id != node_id for output in node.outputs)
    tables = (output for output in outputs if output.port.has_table)
    return min(tables, key=lambda output: output.node.kind != "source", default=None)


def _read_stored_columns(project: Project, output: Output) -> list[tuple[str, str]]:
    with Warehouse(project) as warehouse:
        tables = [
            commit.tables.get(output.table_name)
            for _, commit in warehouse.list_commits(output.node)
        ]
    return list(tables[-1].parts[-1].columns) if tables and tables[-1] else []
