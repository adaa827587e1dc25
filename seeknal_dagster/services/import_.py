"""Unpacks a project's ZIP file."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, UsageError
from seeknal_dagster.editing.archives import read_archive
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.editing.validation import select_errors
from seeknal_dagster.formats.loader import read_project


@dataclass(frozen=True)
class ImportResult:
    """The project that was unpacked."""

    root: Path
    file_count: int
    node_count: int
    skipped_names: list[str]
    """The archive entries that are not definitions."""
    errors: list[Diagnostic]


def import_project(archive: Path, output_directory: Path) -> ImportResult:
    """Extract the definitions in `archive` into `output_directory`, without executing any.

    Raises:
        UsageError: If `archive` is invalid or unsafe, or `output_directory` contains anything
            other than `.git`.
    """
    contents, root = read_archive(archive), output_directory.resolve()
    if root.exists() and (root.is_file() or {path.name for path in root.iterdir()} - {".git"}):
        raise UsageError(f"{root} exists and is not an empty directory. Name a new one.")
    write_files_atomically({root / name: content for name, content in contents.files.items()})
    project = read_project(root)
    return ImportResult(
        root=root,
        file_count=len(contents.files),
        node_count=len(project.graph.nodes),
        skipped_names=contents.skipped_names,
        errors=select_errors(project.warnings),
    )
