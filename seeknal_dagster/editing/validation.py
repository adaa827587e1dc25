"""Validates an edit before it is saved, by loading the project through an overlay."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic, DiagnosticCode
from seeknal_dagster.formats.duckpad.flatten import is_incomplete
from seeknal_dagster.formats.files import OverlayFiles, ProjectFiles
from seeknal_dagster.formats.loader import read_project
from seeknal_dagster.graph.project import Project

FileChanges = Mapping[Path, bytes | None]
"""The new content of each file by absolute path. None deletes the file."""

_CODES_THAT_CITE_A_LINE = (DiagnosticCode.DUPLICATE_ID, DiagnosticCode.TABLE_NAME_COLLISION)


@dataclass(frozen=True)
class EditValidation:
    """The project with an edit applied, and the diagnostics that the edit introduces."""

    project: Project
    new_diagnostics: list[Diagnostic]
    """The errors and warnings that no baseline has."""

    @property
    def new_errors(self) -> list[Diagnostic]:
        return select_errors(self.new_diagnostics)


def validate_edit(
    files: ProjectFiles,
    changes: FileChanges,
    *,
    drafts: Sequence[Path] = (),
    env: str | None = None,
    profile: Path | None = None,
    baselines: Iterable[ProjectFiles] | None = None,
) -> EditValidation:
    """Load the project as it would be after an edit. Nothing is written.

    Args:
        files: The project before the edit.
        changes: The files that the edit writes or deletes.
        drafts: Node files outside `seeknal/`, whose nodes replace those with the same ids.
        env: The environment to load.
        profile: A profiles file to use instead of the environment's.
        baselines: The versions whose diagnostics are not new, by default `files`. They are
            iterated only if the edited project has diagnostics.
    """
    project = read_project(OverlayFiles(files, changes), env, profile, drafts)
    known: Counter[Hashable] = Counter()
    if project.warnings:
        for baseline in [files] if baselines is None else baselines:
            known |= Counter(map(_get_identity, read_project(baseline, env, profile).warnings))
    added = Counter(map(_get_identity, project.warnings)) - known
    return EditValidation(
        project,
        [diagnostic for diagnostic in project.warnings if _get_identity(diagnostic) in added],
    )


def select_errors(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return the diagnostics that prevent a run."""
    return [diagnostic for diagnostic in diagnostics if not diagnostic.is_warning]


def select_blocking_errors(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Return the errors other than unconnected inputs and unset parameters of flow nodes.

    A flow is built one edit at a time, so those two do not block an edit.
    """
    return [error for error in select_errors(diagnostics) if not is_incomplete(error)]


def _get_identity(diagnostic: Diagnostic) -> Hashable:
    """Return a key that is stable when an edit moves the diagnostic to another line."""
    message = None if diagnostic.code in _CODES_THAT_CITE_A_LINE else diagnostic.message
    return diagnostic.position.file, diagnostic.code, diagnostic.is_warning, message
