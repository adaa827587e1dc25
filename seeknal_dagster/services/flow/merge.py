"""Installs and runs the git merge driver for a flow's JSON files."""

from pathlib import Path

from seeknal_dagster.editing.flows import merge_driver
from seeknal_dagster.editing.flows.merge_driver import FileMergeResult
from seeknal_dagster.formats.loader import find_project_root


def install_flow_merge_driver(directory: Path) -> None:
    """Register the driver for the project that contains `directory`.

    Raises:
        UsageError: If the project is not in a git repository.
    """
    merge_driver.install_merge_driver(find_project_root(directory))


def merge_flow_file(
    base: Path, ours: Path, theirs: Path, path: Path, marker_size: int = 7
) -> FileMergeResult:
    """Merge three versions of the project file `path`, overwriting `ours` with the result."""
    return merge_driver.merge_file(base, ours, theirs, path, marker_size)
