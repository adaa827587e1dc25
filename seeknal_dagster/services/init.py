"""Creates a project."""

from dataclasses import dataclass
from pathlib import Path

from seeknal_dagster.common.errors import UsageError
from seeknal_dagster.editing.drafts import starter_project
from seeknal_dagster.editing.file_writes import write_files_atomically
from seeknal_dagster.formats.files import DiskFiles
from seeknal_dagster.formats.json_schemas import build_schema_files
from seeknal_dagster.formats.settings import PROJECT_FILE


@dataclass(frozen=True)
class InitResult:
    """A new project."""

    name: str
    root: Path
    files: list[Path]
    """The files written, relative to `root`, except the JSON Schemas and `.gitignore`."""


def init_project(
    directory: Path, *, name: str | None = None, description: str | None = None, force: bool = False
) -> InitResult:
    """Create a runnable project in `directory`, keeping any existing nodes and profiles.

    Raises:
        UsageError: If `directory` has a project file and `force` is false.
    """
    root = directory.resolve()
    name, files = name or root.name, DiskFiles(root)
    if (existing := files.find_yaml_file(root / PROJECT_FILE)) and not force:
        raise UsageError(f"{root} is a project already. Pass --force to replace {existing.name}.")
    texts = starter_project.render_project_file(root, name, description)
    samples = starter_project.render_sample_files(root)
    has_nodes = any((root / "seeknal").rglob("*.*")) or (root / "flow.json").exists()
    if not (has_nodes or any(map(Path.exists, samples))):
        texts |= samples
    if not files.find_yaml_file(root / "profiles.yml"):
        texts |= starter_project.render_profiles_file(root)
    contents = {path: text.encode() for path, text in (texts | build_schema_files(root)).items()}
    write_files_atomically(contents | starter_project.render_gitignore(root))
    return InitResult(name, root, [path.relative_to(root) for path in texts])
