"""Packs a project's definitions into a ZIP file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, UsageError
from seeknal_dagster.editing.archives import check_sizes, create_archive
from seeknal_dagster.editing.definition_files import list_definition_files
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.editing.inline_secrets import register_project_secrets, reject_inline_secrets
from seeknal_dagster.editing.validation import select_errors
from seeknal_dagster.formats.loader import read_project
from seeknal_dagster.graph.names import sanitize_name


@dataclass(frozen=True)
class ExportResult:
    """The archive that was written, and the errors of the project in it."""

    archive: Path
    file_count: int
    errors: list[Diagnostic]


def export_project(
    directory: Path,
    archive: Path | None = None,
    *,
    force: bool = False,
    not_secret: Collection[str] = (),
) -> ExportResult:
    """Write the definitions of the project that contains `directory` to `archive`.

    Args:
        directory: A directory of the project.
        archive: The ZIP file. By default `target/<project name>.zip`, which is always replaced.
        force: Whether to replace `archive` if it exists.
        not_secret: `FILE` or `FILE:LINE` locations to exempt from the credential check.

    Raises:
        UsageError: If `archive` exists, or the files exceed a size limit.
        ProjectError: If a definition contains a credential.
    """
    project = read_project(directory)
    if archive and archive.exists() and not force:
        raise UsageError(f"{archive} exists. Name another file, or pass --force to replace it.")
    archive = (
        archive or project.target_directory / f"{sanitize_name(project.settings.name, '-')}.zip"
    )
    paths = {name: project.root / name for name in list_definition_files(project)}
    check_sizes({name: path.stat().st_size for name, path in paths.items()}, "the project")
    files = {name: path.read_bytes() for name, path in paths.items()}
    register_project_secrets(project.root)
    reject_inline_secrets(files, not_secret)
    write_files_atomically({archive: create_archive(files)})
    return ExportResult(archive, len(files), select_errors(project.warnings))
