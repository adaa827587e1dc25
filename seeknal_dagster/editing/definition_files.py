"""Distinguishes a project's definitions from its data, results and connection settings."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from seeknal_dagster.common.errors import ProjectError, UsageError
from seeknal_dagster.formats.files import DiskFiles, format_path
from seeknal_dagster.formats.python.modules import ModuleLoader, list_project_modules
from seeknal_dagster.graph.project import Project

FileContents = Mapping[str, bytes]
"""File contents by POSIX path, relative to the project root."""

PROFILE_PATTERN = "profiles*.y*ml"

_DEFINITION_DIRECTORIES = ("seeknal", "templates", "components", "nodes")

_PRIVATE_PATH = re.compile(
    r"^target/|(^|/)(\.|__pycache__/|__MACOSX/)|^(seeknal/)?profiles(-[^/]*)?\.ya?ml$",
    re.IGNORECASE,
)
_DEFINITION_PATH = re.compile(
    r"seeknal_project\.ya?ml|(flow|documentation|variables|extensions|views)\.json"
    r"|README\.md|pyproject\.toml|workspace\.yaml"
    r"|(templates|nodes|components/[^/]+)/[^/]+\.(?i:sql)|components/[^/]+\.(?i:json)"
    r"|seeknal/.+\.(?i:ya?ml|sql|js)|.+\.py"
)


def is_definition(name: str) -> bool:
    """Return whether the relative path `name` is a definition that may be shared."""
    return _DEFINITION_PATH.fullmatch(name) is not None and not _PRIVATE_PATH.search(name)


def list_definition_files(project: Project) -> list[str]:
    """Return the sorted relative paths of the definitions of `project`.

    A Python file outside `seeknal/` is included only if the project runs or imports it.

    Raises:
        UsageError: If a node runs a file that cannot be shared.
    """
    root = project.root
    paths = [path for path in root.iterdir() if path.suffix != ".py" and path.is_file()]
    paths += [path for name in _DEFINITION_DIRECTORIES for path in _walk_files(root / name)]
    paths += [path for path in [root / "definitions.py"] if path.is_file()]
    tasks = (node.task.as_python or node.task.as_code for node in project.graph.nodes.values())
    for file in {task.script.file for task in tasks if task}:
        if Path(file).is_absolute() or not is_definition(file):
            raise UsageError(
                f"A node runs {file}, which is outside the project or in a directory that is "
                "never exported. Move it next to the node's file."
            )
        paths.append(root / file)
    modules = ModuleLoader(DiskFiles(root))
    for path in {path for path in paths if path.suffix == ".py"}:
        with suppress(ProjectError):  # loading the project has reported it
            paths += [module.path for module in list_project_modules(modules.load_module(path))]
    return sorted(filter(is_definition, {format_path(path, root) for path in paths}))


def _walk_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files that are not hidden, following symbolic links that form no cycle."""
    if directory.is_dir() and (real_path := directory.resolve()) not in ancestors:
        for path in directory.iterdir():
            if not path.name.startswith("."):
                yield from [path] if path.is_file() else _walk_files(path, (*ancestors, real_path))
