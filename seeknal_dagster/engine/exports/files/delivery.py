"""Resolve, redirect, guard, publish and record a file or directory that a caller has staged."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from seeknal_dagster.common.atomic_files import move_atomically
from seeknal_dagster.common.errors import NodeError
from seeknal_dagster.common.hashing import compute_digest
from seeknal_dagster.connectors.s3.client import split_url
from seeknal_dagster.engine.context.error_translation import describe_full_disk
from seeknal_dagster.engine.context.execution_context import ExecutionContext
from seeknal_dagster.engine.context.reasons import ReasonCode, RunReason
from seeknal_dagster.engine.context.request import NodeRequest
from seeknal_dagster.engine.context.results import RunnerResult
from seeknal_dagster.engine.exports.appends.directories import list_files_recursively
from seeknal_dagster.engine.exports.destinations.addresses import (
    Address,
    get_bucket_address,
    get_file_address,
)
from seeknal_dagster.engine.exports.destinations.partitioning import find_sharing_partition
from seeknal_dagster.engine.exports.destinations.redirection import (
    get_redirect_path,
    get_redirect_root,
    report_redirect,
)
from seeknal_dagster.engine.exports.destinations.upstream_sources import require_unread_files
from seeknal_dagster.engine.templates.locations import FileLocation, LocalLocation
from seeknal_dagster.graph.project import Project
from seeknal_dagster.storage.commits import Commit

_SIGNATURE_STATE_KEY = "exported"

FileAdder = Callable[[Path], None]
"""Adds the staged files to the given destination directory, which keeps its other files."""


def resolve_file_destination(
    request: NodeRequest, get_location: Callable[[Project], FileLocation]
) -> FileLocation:
    """Return the location to write, which under `--env` may be a redirect path.

    `get_location` returns the declared location in the environment of a project.
    """

    def get_address(project: Project) -> Address:
        if isinstance(location := get_location(project), LocalLocation):
            return get_file_address(Path(location.address))
        bucket = get_bucket_address(location.address, location.settings, location.environ)
        return replace(bucket, resource=(bucket.resource, split_url(location.address)[1]))

    location = get_location(request.project)
    redirect_path = get_redirect_path(request, get_address, Path(location.address).name)
    return LocalLocation(redirect_path.parent, redirect_path.name) if redirect_path else location


def check_exported_file(
    location: FileLocation, previous: Commit, *, requires_signature: bool
) -> RunReason | None:
    """Return a reason to export again if `location` is missing or changed since `previous`.

    An export that adds files to a directory records no signature. That counts as a change only
    with `requires_signature`.
    """
    if (signature := _compute_signature(location)) is None:
        return RunReason(ReasonCode.EXPORT_MISSING)
    recorded = previous.state.get(_SIGNATURE_STATE_KEY)
    if signature == recorded or (recorded is None and not requires_signature):
        return None
    return RunReason(ReasonCode.EXPORT_CHANGED)


def require_unshared_path(request: NodeRequest, get_path: Callable[[NodeRequest], object]) -> None:
    """Raise NodeError if `get_path` gives an equal value for another partition of the node."""
    if other := find_sharing_partition(request, get_path):
        raise NodeError(
            f"The partition {other.key} has the same destination, so each would overwrite the "
            "other. Put {{ partition }} in the path."
        )


def deliver_file(
    execution: ExecutionContext,
    result: RunnerResult,
    staged_path: Path,
    location: FileLocation,
    *,
    add_files: FileAdder | None = None,
    overwrites: bool = False,
) -> None:
    """Move a staged file or directory to `location` atomically, and record that in `result`.

    Args:
        execution: The exporting node's context.
        result: Receives the destination and its signature.
        staged_path: The complete export, in scratch space.
        location: The result of `resolve_file_destination`.
        add_files: Called to add to the destination directory, instead of replacing it.
        overwrites: Whether a directory may be replaced even if this node did not write it.

    Raises:
        NodeError: The destination is not writable, is protected, or is read by an upstream source.
    """
    request = execution.request
    execution.raise_if_aborted()
    if isinstance(location, LocalLocation):
        try:
            _publish_local(request, result, staged_path, location, add_files, overwrites)
        except OSError as error:  # its own path may end in part of a secret, which is not masked
            cause = describe_full_disk(error) or f"{error.strerror}. Choose another destination."
            raise NodeError(f"{location.address} cannot be written. {cause}") from None
    elif staged_path.is_file():
        require_unread_files(request, location, [""])
        location.client.upload_file(staged_path, location.address, execution.raise_if_aborted)
    else:
        raise NodeError(
            "An export to S3 writes one file. Remove the COPY option that creates a directory."
        )
    result.state[_SIGNATURE_STATE_KEY] = None if add_files else _compute_signature(location)
    result.metadata["destination"] = location.address
    if Path(location.address).is_relative_to(get_redirect_root(request.project)):
        report_redirect(execution, result, Path(location.address))


def merge_directory(staged_path: Path, path: Path) -> None:
    """Move each file under `staged_path` to the same relative path under `path`."""
    for file in list_files_recursively(staged_path):
        move_atomically(file, path / file.relative_to(staged_path))


def _publish_local(
    request: NodeRequest,
    result: RunnerResult,
    staged_path: Path,
    location: LocalLocation,
    add_files: FileAdder | None,
    overwrites: bool,
) -> None:
    project, path = request.project, location.resolve_path(Path(location.address))
    is_in_store = path.is_relative_to(project.state_directory.resolve())
    contains_root = any(
        root.resolve().is_relative_to(path) for root in (project.root, location.base)
    )
    if is_in_store or (contains_root and not add_files):
        raise NodeError(f"An export cannot replace {path}. Choose another destination.")
    if path.exists() and path.is_dir() == staged_path.is_file():
        actual, staged = ("directory", "file") if path.is_dir() else ("file", "directory")
        raise NodeError(f"{path} is a {actual}, and the export is a {staged}. Choose another path.")
    names = [str(file.relative_to(staged_path)) for file in list_files_recursively(staged_path)]
    require_unread_files(request, location, names, replaces_directory=not add_files)
    if staged_path.is_file():
        move_atomically(staged_path, path)
        return
    staged_path.mkdir(exist_ok=True)
    if add_files:
        path.mkdir(parents=True, exist_ok=True)
        add_files(path)
    elif overwrites or _is_replaceable_directory(request, result, path):
        # The intent is recorded first, so that a run killed before its commit can be repeated.
        intent_path = _get_intent_path(request)
        intent_path.parent.mkdir(parents=True, exist_ok=True)
        intent_path.write_text(_hash_names_and_sizes(staged_path))
        move_atomically(staged_path, path)
    else:
        raise NodeError(
            f"{path} contains files that this export did not write. Empty it, or add the option "
            "OVERWRITE, OVERWRITE_OR_IGNORE or APPEND."
        )


def _is_replaceable_directory(request: NodeRequest, result: RunnerResult, path: Path) -> bool:
    """Return whether `path` has no files, or exactly those of this node's previous export."""
    if not list_files_recursively(path):
        return True
    if _compute_signature(LocalLocation(path, "")) == result.state.get(_SIGNATURE_STATE_KEY):
        return True
    # Modification times change when a project is copied.
    intent_path = _get_intent_path(request)
    return intent_path.exists() and intent_path.read_text() == _hash_names_and_sizes(path)


def _get_intent_path(request: NodeRequest) -> Path:
    name = compute_digest(request.project.env, tuple(request.commit_key))
    return request.project.state_directory / "exported_directories" / name


def _compute_signature(location: FileLocation) -> str | None:
    """Return a value that changes with any file at `location`, or None if it does not exist."""
    if not isinstance(location, LocalLocation):
        s3_object = location.client.find_object(location.address)
        return s3_object.version if s3_object else None
    path = Path(location.address)
    if not path.exists():
        return None
    return compute_digest(
        [(name, stat.st_size, stat.st_mtime_ns) for name, stat in _stat_files(path)]
    )


def _hash_names_and_sizes(path: Path) -> str:
    return compute_digest([(name, stat.st_size) for name, stat in _stat_files(path)])


def _stat_files(path: Path) -> list[tuple[str, os.stat_result]]:
    return [(str(file.relative_to(path)), file.stat()) for file in list_files_recursively(path)]
