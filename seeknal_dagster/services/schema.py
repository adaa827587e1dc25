"""Saves the JSON Schemas of a project's YAML files."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.formats.json_schemas import build_schema_files
from seeknal_dagster.formats.loader import find_project_root


@dataclass(frozen=True)
class SchemaResult:
    """The schema files that were written, relative to the project root."""

    files: list[Path]


def write_schemas(directory: Path) -> SchemaResult:
    """Write every JSON Schema into the project that contains `directory`."""
    root = find_project_root(directory)
    files = build_schema_files(root)
    write_files_atomically({path: text.encode() for path, text in files.items()})
    return SchemaResult([path.relative_to(root) for path in files])
