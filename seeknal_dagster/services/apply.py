"""Moves a draft into the project."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, ProjectError
from seeknal_dagster.editing.drafts.applying import plan_draft_move
from seeknal_dagster.editing.drafts.snippets import read_snippet_draft
from seeknal_dagster.editing.drafts.validation import require_draft_file
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.editing.validation import FileChanges, validate_edit
from seeknal_dagster.formats.files import DiskFiles, format_path
from seeknal_dagster.formats.loader import find_project_root, read_project


@dataclass(frozen=True)
class ChangedFile:
    """A file that was written or removed."""

    path: str
    """Relative to the project root, if the file is inside it."""
    is_removed: bool


@dataclass(frozen=True)
class ApplyResult:
    """The files that applying a draft changed, and the draft's warnings."""

    files: list[ChangedFile]
    warnings: list[Diagnostic]


def apply_draft(
    directory: Path,
    draft: Path,
    *,
    force: bool = False,
    env: str | None = None,
    profile: Path | None = None,
) -> ApplyResult:
    """Move the file `draft` into the project that contains `directory`.

    Raises:
        UsageError: If `draft` is not a draft, or would replace a definition without `force`.
        ProjectError: If the project would have a new error. No file is changed.
    """
    files, draft = DiskFiles(find_project_root(directory)), draft.resolve()
    project = read_project(files, env, profile)
    require_draft_file(draft)
    warnings: list[Diagnostic] = []
    changes: FileChanges
    if snippet := read_snippet_draft(draft, files):
        changes = {
            snippet.get_path(files): snippet.render_common_file(files, force).encode(),
            draft: None,
        }
    else:
        # Validate in place first, so that diagnostics point to the draft file.
        in_place = validate_edit(files, {}, drafts=[draft], env=env, profile=profile)
        if in_place.new_errors:
            raise ProjectError(in_place.new_diagnostics)
        warnings, changes = in_place.new_diagnostics, plan_draft_move(draft, project, force)
    if errors := validate_edit(files, changes, env=env, profile=profile).new_errors:
        raise ProjectError(errors)
    write_files_atomically(changes)
    changed_files = [
        ChangedFile(format_path(path, files.root), is_removed=content is None)
        for path, content in changes.items()
    ]
    return ApplyResult(changed_files, warnings)
