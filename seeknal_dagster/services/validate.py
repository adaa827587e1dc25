"""Loads a project and checks its files, without running user code."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import Diagnostic
from seeknal_dagster.formats.files import ProjectFiles
from seeknal_dagster.formats.loader import load_project
from seeknal_dagster.graph.project import Project


@dataclass(frozen=True)
class ValidationResult:
    """A valid project, which is the first argument of the other services."""

    project: Project
    node_count: int
    warnings: tuple[Diagnostic, ...]


def validate_project(
    source: Path | ProjectFiles, env: str | None = None, profile: Path | None = None
) -> ValidationResult:
    """Load and validate a project.

    Args:
        source: The project directory, or its files with an overlay of unsaved edits.
        env: The environment. None selects the default one.
        profile: A profiles.yml to use instead of the project's.

    Raises:
        ProjectError: With every diagnostic, if at least one is an error.
    """
    project = load_project(source, env, profile)
    return ValidationResult(project, len(project.graph.nodes), project.warnings)
